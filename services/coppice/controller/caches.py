"""The controller's watches. Each event goes to the workload that it belongs to."""

import asyncio
import re
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from coppice.api import Json, labels
from coppice.api.kinds import (
    CLAIM_TEMPLATE,
    CLIQUE,
    CONFIG_MAP,
    GROUP,
    KAI_TOPOLOGY,
    KARPENTER_POOL,
    NODE,
    POD,
    RESOURCE_CLAIM,
    SET_KIND_NAMES,
    SET_KINDS,
    TOPOLOGY_BINDING,
    Kind,
)
from coppice.controller import changes
from coppice.controller.admission.capacity import trim_node
from coppice.controller.admission.loop import Admission
from coppice.controller.backends import BACKENDS
from coppice.controller.records import Pod, Resource, controller_of, trim_pod, trim_resource
from coppice.controller.surroundings import AUTOSCALER_STATUS, OBSERVED_KINDS, Surroundings, trim_observed
from coppice.controller.traits import Traits
from coppice.controller.workload import CHILD_KINDS, OPTIONAL_KINDS, Workload
from coppice.kube.client import Client
from coppice.kube.informer import Informer, Key
from coppice.serving.config import ControllerConfig

_TOPOLOGY_KINDS = (TOPOLOGY_BINDING, KAI_TOPOLOGY)


class Listeners(NamedTuple):
    # Called with the key of each workload that an event has changed.
    touched: Callable[[Key], None]
    admission: Admission
    topology_changed: Callable[[], None]


class Caches:
    def __init__(
        self, client: Client, config: ControllerConfig, workloads: dict[Key, Workload], listeners: Listeners
    ) -> None:
        self.workloads = workloads
        self._listeners = listeners
        self._removals: dict[str, Callable[[], None]] = {}
        pods = Informer(client, POD, trim_pod, self._pod_changed)
        self.surroundings = Surroundings(config, pods.store.__contains__)
        self._informers: dict[Kind, Informer[Any]] = {POD: pods}
        for kind in SET_KINDS:
            self._informers[kind] = Informer(client, kind, partial(trim_resource, kind), self._set_changed)
        # Not selected by label: a child whose labels were edited away has to be found and mended.
        for kind in CHILD_KINDS:
            self._informers[kind] = Informer(client, kind, partial(_trim_child, kind), self._child_changed)
        for kind in OPTIONAL_KINDS:
            self._informers[kind] = Informer(
                client,
                kind,
                partial(trim_resource, kind),
                self._child_changed,
                labels=labels.MANAGED,
                on_served=partial(self._served_changed, kind),
            )
        for kind in OBSERVED_KINDS:
            namespace, name = AUTOSCALER_STATUS if kind is CONFIG_MAP else ("", "")
            self._informers[kind] = Informer(
                client,
                kind,
                partial(trim_observed, kind),
                self._observed_changed,
                namespace=namespace,
                fields=name and f"metadata.name={name}",
                on_served=partial(self._served_changed, kind),
            )
            self.surroundings.objects[kind] = self._informers[kind].store
        if config.gang_scheduling:
            self._informers[NODE] = Informer(client, NODE, trim_node, listeners.admission.node_changed)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for informer in self._informers.values():
                tasks.create_task(informer.run())

    async def synced(self) -> None:
        for informer in self._informers.values():
            await informer.synced.wait()

    def when_written(self, kind: Kind, resource_version: str, callback: Callable[[], None]) -> None:
        self._informers[kind].when_reached(resource_version, callback)

    def when_removed(self, kind: Kind, target: Resource | Pod, callback: Callable[[], None]) -> None:
        """Calls back once the cache shows the object as terminating or gone."""
        cached = self._informers[kind].store.get((target.namespace, target.name))
        if cached and cached.uid == target.uid and not cached.deleting:
            self._removals[target.uid] = callback
        else:
            callback()

    def _set_changed(self, old: Resource | None, new: Resource | None) -> None:
        self._route(old, new, lambda each: each.name, changes.set_changed)

    def _child_changed(self, old: Resource | None, new: Resource | None) -> None:
        self._route(old, new, _set_name_of, changes.child_changed)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        moved = old and new and old.clique != new.clique
        for before, after in ((old, None), (None, new)) if moved else ((old, new),):
            self._route(before, after, lambda pod: pod.set_name, changes.pod_changed)
        if self.surroundings.config.gang_scheduling:
            self._listeners.admission.pod_changed(old, new)

    def _served_changed(self, kind: Kind) -> None:
        if self._informers[kind].served:
            self.surroundings.served.add(kind)
        else:
            self.surroundings.served.discard(kind)
        self._spread(kind)

    def _observed_changed(self, old: Resource | None, new: Resource | None) -> None:
        changed = new or old
        assert changed
        if not (old and new and old.spec == new.spec):
            self._spread(changed.kind)
        elif changed.kind in _TOPOLOGY_KINDS:
            self._listeners.topology_changed()

    def _spread(self, kind: Kind) -> None:
        if kind in _TOPOLOGY_KINDS:
            self._listeners.topology_changed()
        self._listeners.admission.reconsider()
        now = time.time()
        for key, workload in self.workloads.items():
            if _bears_on(kind, workload.traits):
                changes.surroundings_changed(workload, now)
                self._listeners.touched(key)

    def _route(self, old: Any, new: Any, set_name: Callable[[Any], str], fold: Callable[..., None]) -> None:
        before, after = old and set_name(old), new and set_name(new)
        now = time.time()
        if before and before != after:
            fold(self._workload((old.namespace, before)), old, None, now)
        if after:
            fold(self._workload((new.namespace, after)), old if before == after else None, new, now)
        if old and (new is None or new.deleting) and (callback := self._removals.pop(old.uid, None)):
            callback()

    def _workload(self, key: Key) -> Workload:
        self._listeners.touched(key)
        if key not in self.workloads:
            self.workloads[key] = Workload(*key, self.surroundings)
        return self.workloads[key]


def _bears_on(kind: Kind, traits: Traits) -> bool:
    if kind in (CLAIM_TEMPLATE, RESOURCE_CLAIM):
        return traits.shares_claims
    if kind in _TOPOLOGY_KINDS:
        return bool(traits.packs)
    return kind in (CONFIG_MAP, KARPENTER_POOL) or traits.scheduler in BACKENDS


def _trim_child(kind: Kind, item: Json) -> Resource | None:
    """None for the cluster's other Services and autoscalers."""
    metadata = item["metadata"]
    owner = controller_of(metadata)
    managed = metadata.get("labels", {}).get(labels.MANAGED_BY) == labels.MANAGER
    if managed or (owner and owner.kind in (*SET_KIND_NAMES, GROUP.name)):
        return trim_resource(kind, item)
    return None


def _set_name_of(child: Resource) -> str:
    """Owner references outrank labels, which anyone may edit."""
    if child.owner and child.owner.kind in SET_KIND_NAMES:
        return child.owner.name
    labelled = child.labels.get(labels.PART_OF, "")
    if child.kind is CLIQUE and child.owner and child.owner.kind == GROUP.name:
        # A group is named "<set>-<replica>-<group>".
        named = re.match(r"(.+?)-\d+-", child.owner.name)
        if named and not child.owner.name.startswith(f"{labelled}-"):
            return named[1]
    return labelled
