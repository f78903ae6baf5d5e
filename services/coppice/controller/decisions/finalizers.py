"""Removes Grove's finalizers, which nobody else would. This goes on while a set is being deleted."""

from collections.abc import Iterator

from coppice.api.kinds import CLIQUE, GROUP
from coppice.controller.actions import Patch, Step
from coppice.controller.takeover import GROVE_FINALIZERS
from coppice.controller.tasks import qualified
from coppice.controller.workload import Workload


def drop_finalizers(workload: Workload, task: str, _now: float) -> Iterator[Step]:
    name = task.partition("/")[2]
    namesakes = (*workload.sets.values(), *(workload.children[kind].get(name) for kind in (GROUP, CLIQUE)))
    for holder in filter(None, namesakes):
        if qualified(holder.kind, holder.name) == task and not GROVE_FINALIZERS.isdisjoint(holder.finalizers):
            others = [each for each in holder.finalizers if each not in GROVE_FINALIZERS]
            yield Patch(holder, {"metadata": {"finalizers": others or None}}, exact=True, needs_set=False)
