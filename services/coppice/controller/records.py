"""What the controller keeps of each object. Records are never changed; an event replaces one."""

import functools
import sys
import zlib
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from coppice.api import Json, labels, names
from coppice.api.footprint import Footprint, footprint, scheduling_view
from coppice.api.kinds import CLIQUE, Kind
from coppice.controller.conditions import find_condition, is_true


class Owner(NamedTuple):
    """An object's controller."""

    kind: str
    name: str
    uid: str


@dataclass(slots=True, eq=False)
class Resource:
    """Any object but a pod."""

    kind: Kind
    namespace: str
    name: str
    uid: str
    version: str
    generation: int
    created: str
    labels: dict[str, str]
    annotations: dict[str, str]
    owner: Owner | None
    # Owner references other than the controller's, which an adoption has to keep.
    co_owners: tuple[Json, ...]
    deleting: bool
    finalizers: tuple[str, ...]
    spec: Json
    status: Json

    @property
    def replicas(self) -> int:
        return int(self.spec.get("replicas", 0))

    @property
    def minimum(self) -> int:
        """How many replicas must be up. Scaling below minAvailable lowers it, and at zero it is idle."""
        return min(max(int(self.spec.get("minAvailable", self.replicas)), 1), self.replicas)

    def index(self, label: str) -> int:
        return number(self.labels.get(label), -1)


@dataclass(slots=True, eq=False)
class Pod:
    namespace: str
    name: str
    uid: str
    version: str
    created: str
    owner: Owner | None
    deleting: bool
    # Empty for a pod that is not labelled as part of a set.
    set_name: str
    clique: str
    # From the hostname, which cannot be edited. -1 when it is not "<clique>-<index>".
    index: int
    template_hash: str
    cycle: int
    # By our gate; `held` is by anyone's.
    gated: bool
    held: bool
    node: str
    # Where admission reserved room for it, and where the scheduler is making some.
    reserved: str
    nominated: str
    footprint: Footprint
    # Its `scheduling_view`, for as long as it is gated.
    shape: bytes
    # The server chose its name, as it does for Grove's pods.
    generated: bool
    # The scheduler's message, while it finds no node.
    unschedulable: str
    # Its containers wait for start-order parents.
    unstarted: bool
    ready: bool
    failing: bool
    finished: bool

    @property
    def live(self) -> bool:
        return not (self.deleting or self.finished)


def checksum(pod_spec: Json) -> str:
    return f"{zlib.crc32(orjson.dumps(pod_spec, option=orjson.OPT_SORT_KEYS)):08x}"


def is_edited(clique: Resource) -> bool:
    """Someone else has changed its podSpec. A clique that we have not written to yet is trusted."""
    recorded = clique.annotations.get(labels.POD_SPEC_CHECKSUM)
    return recorded is not None and recorded != checksum(clique.spec.get("podSpec", {}))


def number(text: str | None, default: int) -> int:
    """Labels and annotations can be edited by hand, so nothing in them may raise."""
    return int(text) if text and text.isascii() and text.isdecimal() and len(text) < 10 else default


def trim_resource(kind: Kind, item: Json) -> Resource:
    metadata = item["metadata"]
    spec = item.get("spec") or {}
    if kind is CLIQUE and "podSpec" in spec:
        spec = {**spec, "podSpec": shared(orjson.dumps(spec["podSpec"]))}
    references = metadata.get("ownerReferences", ())
    return Resource(
        kind=kind,
        namespace=sys.intern(metadata.get("namespace", "")),
        name=metadata["name"],
        uid=metadata["uid"],
        version=metadata["resourceVersion"],
        generation=metadata.get("generation", 0),
        created=metadata["creationTimestamp"],
        labels={key: sys.intern(value) for key, value in metadata.get("labels", {}).items()},
        annotations=metadata.get("annotations", {}),
        owner=controller_of(metadata),
        co_owners=tuple(reference for reference in references if not reference.get("controller")),
        deleting="deletionTimestamp" in metadata,
        finalizers=tuple(metadata.get("finalizers", ())),
        spec=spec,
        status=item.get("status") or {},
    )


def trim_pod(item: Json) -> Pod:
    metadata, spec, status = item["metadata"], item["spec"], item.get("status", {})
    tags, notes = metadata.get("labels", {}), metadata.get("annotations", {})
    managed = tags.get(labels.MANAGED_BY) == labels.MANAGER and labels.CLIQUE in tags
    clique = tags.get(labels.CLIQUE, "")
    prefix, _, index = spec.get("hostname", "").rpartition("-")
    gates = spec.get("schedulingGates", ())
    scheduling = find_condition(status, "PodScheduled")
    ready = is_true(status, "Ready")
    gated = any(gate["name"] == labels.GATE for gate in gates)
    # Without the pin, the pods of one template share one view.
    view = scheduling_view(spec if gated else {**spec, "affinity": None})
    return Pod(
        namespace=sys.intern(metadata["namespace"]),
        name=metadata["name"],
        uid=metadata["uid"],
        version=metadata["resourceVersion"],
        created=sys.intern(metadata["creationTimestamp"]),
        owner=controller_of(metadata),
        deleting="deletionTimestamp" in metadata,
        set_name=sys.intern(tags.get(labels.PART_OF, "")) if managed else "",
        clique=sys.intern(clique),
        index=number(index, -1) if prefix == clique else -1,
        template_hash=sys.intern(tags.get(labels.TEMPLATE_HASH, "")),
        cycle=number(notes.get(labels.CYCLE), 0),
        gated=gated,
        held=bool(gates),
        node=sys.intern(spec.get("nodeName", "")),
        reserved=sys.intern(notes.get(labels.RESERVED_NODE, "")) if managed and not gated else "",
        nominated=status.get("nominatedNodeName", ""),
        footprint=footprint(view),
        shape=view if gated else b"",
        generated="generateName" in metadata,
        unschedulable=(
            sys.intern(scheduling.get("message") or "no node fits")
            if scheduling.get("reason") == "Unschedulable"
            else ""
        ),
        unstarted=not notes.get(labels.START)
        and any(container["name"] == names.WAIT_CONTAINER for container in spec.get("initContainers", ())),
        ready=ready,
        failing=not ready and _is_failing(status),
        finished=status.get("phase") in ("Succeeded", "Failed"),
    )


@functools.lru_cache(maxsize=4096)
def shared(encoded: bytes) -> Json:
    """One decoded copy for the thousands of objects that were made from one template."""
    decoded: Json = orjson.loads(encoded)
    return decoded


def controller_of(metadata: Json) -> Owner | None:
    for reference in metadata.get("ownerReferences", ()):
        if reference.get("controller"):
            return Owner(*(sys.intern(reference[key]) for key in ("kind", "name", "uid")))
    return None


def _is_failing(status: Json) -> bool:
    """As opposed to still starting, which may take any time."""
    containers = status.get("containerStatuses", [])
    return any(container.get("started") and not container.get("ready") for container in containers) or any(
        container.get("lastState", {}).get("terminated", {}).get("exitCode", 0) != 0
        for container in (*status.get("initContainerStatuses", ()), *containers)
    )
