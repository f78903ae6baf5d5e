"""A pod, made from its live PodClique alone so that it can be replaced without a layout."""

from collections.abc import Sequence

from coppice.api import Json, labels, names
from coppice.api.kinds import POD_GANG_SET
from coppice.controller.backends import BACKENDS
from coppice.controller.records import Resource, is_edited, number
from coppice.controller.render.children import owner_reference
from coppice.controller.render.claims import with_claims

_START_DIRECTORY = "/var/run/coppice"
# As process 1 the shell ignores SIGTERM unless it traps it, and it runs traps only while in `wait`.
_WAIT_SCRIPT = 'trap "exit 1" TERM; until [ -s "$1" ]; do sleep 1 & wait $!; done'
_GROUP_VARIABLES = frozenset({"GROVE_PCSG_NAME", "GROVE_PCSG_TEMPLATE_NUM_PODS", "GROVE_PCSG_INDEX"})


def pod_manifest(
    root: Resource,
    clique: Resource,
    *,
    name: str,
    index: int,
    cycle: int,
    may_start: bool,
    claims: Sequence[str] = (),
    init_image: str,
) -> Json:
    template = with_claims(clique.spec.get("podSpec", {}), claims)
    service = f"{root.name}-{clique.labels.get(labels.SET_REPLICA)}"
    variables = _variables(root, clique, service)
    rank = (
        number(clique.annotations.get(labels.POD_INDEX_OFFSET), 0) + index
        if labels.GROUP in clique.labels
        else None
    )
    own_gates = [gate for gate in template.get("schedulingGates") or () if gate.get("name") != labels.GATE]
    spec = {
        **template,
        "hostname": names.hostname(clique.name, index),
        "subdomain": service,
        "schedulerName": template.get("schedulerName") or names.DEFAULT_SCHEDULER,
        "schedulingGates": [*own_gates, {"name": labels.GATE}],
    }
    for key in ("containers", "initContainers"):
        spec[key] = [_with_variables(container, variables, rank) for container in template.get(key) or ()]
    notes = {
        key: value for key, value in clique.annotations.items() if not key.startswith(labels.STATE_PREFIX)
    }
    if cycle:
        notes[labels.CYCLE] = str(cycle)
    if clique.spec.get("startsAfter"):
        spec["initContainers"].append(_wait_container(init_image, spec["containers"]))
        spec["volumes"] = [*(template.get("volumes") or ()), _START_VOLUME]
        if may_start:
            notes |= MAY_START
    tags = {**clique.labels, labels.CLIQUE: clique.name, labels.POD_INDEX: str(index)}
    if backend := BACKENDS.get(spec["schedulerName"]):
        marks = backend.pod_marks(tags.get(labels.GANG, ""), clique.name)
        tags, notes = tags | marks.labels, notes | marks.annotations
    if is_edited(clique):
        # It matches no template, so the pod is outdated and is replaced once the clique has been restored.
        tags[labels.TEMPLATE_HASH] = "edited"
    return {
        "metadata": {
            "name": name,
            "labels": tags,
            "annotations": notes,
            "ownerReferences": [owner_reference(clique)],
        },
        "spec": spec,
    }


MAY_START = {labels.START: "true"}

_START_VOLUME = {
    "name": names.START_VOLUME,
    "downwardAPI": {
        "items": [{"path": "start", "fieldRef": {"fieldPath": f"metadata.annotations['{labels.START}']"}}]
    },
}


def _variables(root: Resource, clique: Resource, service: str) -> list[Json]:
    replica = clique.labels.get(labels.SET_REPLICA)
    variables: list[Json] = [
        {"name": "GROVE_PCS_NAME", "value": root.name},
        {"name": "GROVE_PCS_INDEX", "value": replica},
        {"name": "GROVE_PCLQ_NAME", "value": clique.name},
        {"name": "GROVE_HEADLESS_SERVICE", "value": f"{service}.{root.namespace}.svc.cluster.local"},
        {
            "name": "GROVE_PCLQ_POD_INDEX",
            "valueFrom": {"fieldRef": {"fieldPath": f"metadata.labels['{labels.POD_INDEX}']"}},
        },
    ]
    if root.kind is POD_GANG_SET:
        variables += [
            {"name": "GROVE_PGS_NAME", "value": root.name},
            {"name": "GROVE_PGS_INDEX", "value": replica},
        ]
    return variables


def _with_variables(container: Json, ours: list[Json], rank: int | None) -> Json:
    """Ours go first, because the user's may refer to them. The planner has put in the group's."""
    theirs = container.get("env") or []
    if rank is not None:
        of_group = [variable for variable in theirs if variable.get("name") in _GROUP_VARIABLES]
        ours = [*ours, *of_group, {"name": "GROVE_PCSG_POD_INDEX", "value": str(rank)}]
    taken = {variable["name"] for variable in ours}
    return {
        **container,
        "env": [*ours, *(variable for variable in theirs if variable.get("name") not in taken)],
    }


def _wait_container(image: str, containers: list[Json]) -> Json:
    # A copy of another container's numbers satisfies the same quotas and limit ranges and keeps the pod's
    # QoS class, and an init container's request is not added to the pod's.
    resources = (containers[0].get("resources") if containers else None) or {}
    return {
        "name": names.WAIT_CONTAINER,
        "image": image,
        "command": ["sh", "-c", _WAIT_SCRIPT, names.WAIT_CONTAINER, f"{_START_DIRECTORY}/start"],
        "volumeMounts": [{"name": names.START_VOLUME, "mountPath": _START_DIRECTORY, "readOnly": True}],
        "resources": {
            bound: {name: amounts[name] for name in ("cpu", "memory", "ephemeral-storage") if name in amounts}
            for bound in ("requests", "limits")
            if (amounts := resources.get(bound))
        },
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65532,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
