"""Releases a gang's pods to the scheduler."""

from collections.abc import Iterator

from coppice.api.kinds import GANG, POD_GANG_SET
from coppice.controller.actions import AskForRoom, Note, Patch, Step, WaitFor, subject_of
from coppice.controller.admission.policy import is_admitted_here
from coppice.controller.admission.state import Obstacle
from coppice.controller.backends import BACKENDS
from coppice.controller.conditions import find_condition
from coppice.controller.decisions.pod_groups import backend_obstacle, pod_group_is_in_place
from coppice.controller.decisions.quorum import has_been_bound, is_complete, is_ready, is_scheduled
from coppice.controller.records import Pod
from coppice.controller.render.release import LIFT_GATE, seated
from coppice.controller.workload import Workload


def release(workload: Workload, gang: str, _now: float) -> Iterator[Step]:
    if needs_room(workload, gang):
        yield AskForRoom()
    note = Note("GangReleased", f"Released pods of {gang} to the scheduler")
    seats = workload.ticket(gang).seats
    for seat in seats.values():
        if (subject := subject_of(seat.pod)) in workload.agenda.busy:
            yield WaitFor(subject)
        elif pod := workload.kept(seat.pod):
            yield Patch(pod, seated(seat._replace(pod=pod)), note=note)
    if not is_admitted_here(workload) and _may_release(workload, gang):
        yield from (Patch(pod, LIFT_GATE, note=note) for pod in _due(workload, gang) if pod.uid not in seats)


def needs_room(workload: Workload, gang: str) -> bool:
    """Nothing but admission holds some of its pods back."""
    unseated = workload.index.gang(gang).tally.gated > len(workload.ticket(gang).seats)
    return unseated and is_admitted_here(workload) and _may_release(workload, gang)


def obstacle_of(workload: Workload, gang: str) -> Obstacle | None:
    """What keeps pods of a gang gated although their turn has come."""
    if not is_admitted_here(workload):
        return backend_obstacle(workload, gang) if workload.index.gang(gang).tally.gated else None
    if not needs_room(workload, gang):
        return None
    ticket, live = workload.ticket(gang), workload.owned(GANG, gang)
    recorded = find_condition(live.status, "Held") if live and not ticket.answered else {}
    return Obstacle(recorded["reason"], recorded["message"]) if recorded else ticket.obstacle


def _due(workload: Workload, gang: str) -> Iterator[Pod]:
    backend = BACKENDS.get(workload.traits.scheduler)
    only_minimums = backend and backend.has_one_count and not is_scheduled(workload, gang)
    for clique in workload.index.gang(gang).gated.values():
        wanted = clique.resource.minimum if only_minimums and clique.resource else float("inf")
        yield from (pod for index, pod in clique.holders.items() if pod.gated and index < wanted)


def _may_release(workload: Workload, gang: str) -> bool:
    tally = workload.index.gang(gang).tally
    if not tally.gated or waits_for_base(workload, gang):
        return False
    if tally.created > tally.gated:
        # Once a gang has run, a replacement does not wait for some other pod that cannot be created.
        return is_complete(workload, gang) or (has_been_bound(workload, gang) and not tally.doomed)
    if not is_complete(workload, gang) or backend_obstacle(workload, gang):
        return False
    if not pod_group_is_in_place(workload, gang):
        return False
    live = workload.owned(GANG, gang)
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
