"""Mirrors each PodGang as the PodGroup of the set's scheduler."""

from collections.abc import Iterator

from coppice.api.kinds import GANG
from coppice.controller.actions import Step
from coppice.controller.admission.state import Obstacle
from coppice.controller.backends import BACKENDS
from coppice.controller.backends.base import minimum_of
from coppice.controller.decisions.children import converge
from coppice.controller.records import Resource
from coppice.controller.render.children import Wanted
from coppice.controller.topology import topology_obstacle
from coppice.controller.workload import Workload


def sync_pod_group(workload: Workload, name: str, _now: float) -> Iterator[Step]:
    backend, root, gang = BACKENDS.get(workload.traits.scheduler), workload.root, workload.owned(GANG, name)
    if not (backend and root and gang and backend.kind in workload.surroundings.served):
        return

    def wanted(live: Resource | None) -> Wanted:
        # The scheduler keeps marks of its own here, so none is ever removed.
        tags, notes = (live.labels, live.annotations) if live else ({}, {})
        theirs = {key: tags[key] for key in backend.schedulers_labels if key in tags}
        spec = backend.spec(root, gang, live, workload.surroundings)
        return Wanted(tags | gang.labels | theirs, notes | gang.annotations, spec)

    yield from converge(workload, backend.kind, name, gang, wanted)


def backend_obstacle(workload: Workload, gang: str) -> Obstacle | None:
    """It holds back a first release only. What becomes of a running gang is the scheduler's business."""
    backend, tally = BACKENDS.get(workload.traits.scheduler), workload.index.gang(gang).tally
    if not (backend and workload.root) or tally.created > tally.gated:
        return None
    if lack := backend.lacks(workload.root, workload.surroundings):
        return Obstacle("SchedulerNotInstalled", f"{workload.traits.scheduler} cannot run it: {lack}")
    return topology_obstacle(workload)


def pod_group_is_in_place(workload: Workload, name: str) -> bool:
    """With its present minimum, so that the scheduler never admits a part of the gang."""
    backend = BACKENDS.get(workload.traits.scheduler)
    if backend is None:
        return True
    gang, live = workload.owned(GANG, name), workload.owned(backend.kind, name)
    return bool(gang and live and live.spec.get("minMember") == minimum_of(gang))
