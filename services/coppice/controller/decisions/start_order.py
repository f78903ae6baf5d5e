"""Lets a pod's containers start once its clique's parents are ready."""

from collections.abc import Iterator

from coppice.controller.actions import Patch, Step
from coppice.controller.decisions.quorum import is_available
from coppice.controller.records import Resource
from coppice.controller.render.pods import MAY_START
from coppice.controller.workload import Workload


def parents_are_ready(workload: Workload, clique: Resource) -> bool:
    return all(is_available(workload, parent) for parent in clique.spec.get("startsAfter") or ())


def start(workload: Workload, gang: str, _now: float) -> Iterator[Step]:
    members = workload.index.gang(gang)
    if not members.tally.unstarted:
        return
    for clique in members.cliques.values():
        if clique.resource and clique.tally().unstarted and parents_are_ready(workload, clique.resource):
            for pod in clique.holders.values():
                if pod.unstarted:
                    yield Patch(pod, {"metadata": {"annotations": MAY_START}})
