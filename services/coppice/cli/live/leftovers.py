"""Finds what keeps deleted objects from going."""

from collections.abc import Iterator
from datetime import datetime

from coppice.api.kinds import CLIQUE, GANG, GROUP, POD, SET_KINDS
from coppice.api.labels import FOREGROUND, ORPHAN
from coppice.cli.live.causes import Cause, Surroundings, lost_node
from coppice.cli.live.inventory import Item, LiveSet, kind_name
from coppice.cli.live.pods import Pod
from coppice.controller.records import Resource

# Kubernetes removes these itself.
_OWN_FINALIZERS = (FOREGROUND, ORPHAN)
# How long after its grace period a pod is taken for stuck.
_LATE_SECONDS = 30
_READ_KINDS = frozenset(kind.name for kind in (POD, CLIQUE, GANG, GROUP, *SET_KINDS))


def stuck(live: LiveSet, around: Surroundings) -> Iterator[Cause]:
    """What will not go unless someone acts, the most telling first."""
    items = [*live.garbage, *live.contents]
    pods = [item for item in items if isinstance(item, Pod) and item.deadline and not item.stopped]
    reported = live.root.status.get("deletion", {}).get("blockers", ()) if live.root else ()
    for blocker in reported:
        if blocker.get("reason") == "Refused":
            yield _reported(blocker, "lift the RBAC rule or admission policy; the delete is tried again")
    for pod in pods:
        if pod.node in around.lost_nodes:
            yield lost_node(pod, f"pod {pod.name} is terminating on", around)
    for item in items:
        yield from _finalizers(item, around)
    for blocker in reported:
        # A status can be stale, so it is believed only for kinds that we have not read.
        if blocker.get("reason") == "Finalizer" and blocker.get("kind") not in _READ_KINDS:
            yield _reported(blocker, "see to the controller that owns the finalizer")
    for pod in pods:
        if around.now > datetime.fromisoformat(pod.deadline).timestamp() + _LATE_SECONDS:
            look = around.kubectl(pod.namespace, "describe", "pod", pod.name)
            message = f"pod {pod.name} is still stopping on node {pod.node}, past its grace period"
            yield Cause("StuckTerminating", message, f"see to the kubelet on that node: {look}")
    if live.root:
        yield from _finalizers(live.root, around)


def still_going(live: LiveSet, around: Surroundings) -> Cause:
    """For a deletion that nothing is known to hold."""
    items = [*live.garbage, *(live.contents if live.root else ())]
    if stopping := [item for item in items if isinstance(item, Pod) and item.deadline]:
        last = max(stopping, key=lambda pod: pod.deadline)
        message = f"pod {last.name} is stopping on node {last.node}; its grace period ends at {last.deadline}"
        return Cause("Terminating", message, "wait")
    return Cause(
        "Deleting",
        "nothing is known to hold it, and the deleter or Kubernetes' collector is at work",
        "wait; if it is slow, see that the deleter runs, for the collector alone takes 20 objects a second",
    )


def _reported(blocker: dict[str, str], step: str) -> Cause:
    return Cause(
        blocker["reason"], f"{blocker.get('kind')} {blocker.get('name')}: {blocker.get('message')}", step
    )


def _finalizers(item: Item, around: Surroundings) -> Iterator[Cause]:
    due = item.deleting if isinstance(item, Resource) else item.stopped
    names = [name for name in item.finalizers if name not in _OWN_FINALIZERS]
    if due and names:
        kind = kind_name(item)
        edit = around.kubectl(item.namespace, "edit", kind.lower(), item.name)
        yield Cause(
            "Finalizer",
            f"{kind} {item.name} is held by the finalizer {', '.join(names)}",
            f"see to the controller that owns the finalizer; if that is gone for good, remove it: {edit}",
        )
