"""Releases a gang's pods to the scheduler."""

from collections.abc import Iterator

from coppice.api import labels
from coppice.api.kinds import GANG, POD_GANG_SET
from coppice.controller.actions import Note, Patch, Step
from coppice.controller.conditions import is_true
from coppice.controller.decisions.quorum import is_complete, is_ready, is_scheduled
from coppice.controller.workload import Workload

# By name, so that anyone else's gate stays.
_LIFT_GATE = {"spec": {"schedulingGates": [{"name": labels.GATE, "$patch": "delete"}]}}


def release(workload: Workload, gang: str, _now: float) -> Iterator[Step]:
    if not may_release(workload, gang):
        return
    note = Note("GangReleased", f"Released pods of {gang} to the scheduler")
    for clique in workload.index.gang(gang).gated.values():
        for pod in clique.holders.values():
            if pod.gated:
                yield Patch(pod, _LIFT_GATE, note=note)


def may_release(workload: Workload, gang: str) -> bool:
    tally = workload.index.gang(gang).tally
    live = workload.owned(GANG, gang)
    if not tally.gated or waits_for_base(workload, gang):
        return False
    if tally.created > tally.gated:
        # Once a gang has run, a replacement does not wait for some other pod that cannot be created.
        running = live is not None and is_true(live.status, "InitiallyScheduled")
        return is_complete(workload, gang) or (running and not tally.doomed)
    if not is_complete(workload, gang):
        return False
    if live is None:
        return workload.current_plan is None
    return (
        sum(len(entry.get("podReferences") or ()) for entry in live.spec.get("podgroups", ()))
        >= tally.created
    )


def base_of(workload: Workload, gang: str) -> str:
    """Empty for a base gang."""
    posted = workload.index.posted(next(iter(workload.index.gang(gang).cliques), ""))
    return posted[0].base_gang if posted else ""


def waits_for_base(workload: Workload, gang: str) -> bool:
    base = base_of(workload, gang)
    is_legacy = workload.root is not None and workload.root.kind is POD_GANG_SET
    return bool(base) and not (is_ready if is_legacy else is_scheduled)(workload, base)
