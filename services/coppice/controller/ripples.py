"""Carries a change in one clique's counts up through its set, marking each decision that it can affect."""

import math

from coppice.api import labels
from coppice.api.kinds import GANG
from coppice.controller.actions import Subject
from coppice.controller.admission.state import Ticket
from coppice.controller.counts import NOTHING, Clique, Place, Tally
from coppice.controller.decisions import quorum
from coppice.controller.tasks import Concern, Task
from coppice.controller.workload import Workload


def post(workload: Workload, clique: Clique, now: float) -> None:
    before = workload.index.posted(clique.name)
    workload.index.post(clique)
    after = workload.index.posted(clique.name)
    if after:
        _mark_own_tasks(workload, clique, after[1], now)
    elif not clique.pods:
        del workload.cliques[clique.name]
    if before and (after is None or after[0] != before[0]):
        _mark_above(workload, before[0], before[1], NOTHING, now)
        before = None
    if after:
        _mark_above(workload, after[0], before[1] if before else NOTHING, after[1], now)


def _mark_own_tasks(workload: Workload, clique: Clique, tally: Tally, now: float) -> None:
    if tally.created < tally.desired:
        workload.agenda.mark(Concern.PODS, clique.name)
    if clique.leaving or clique.finished:
        workload.agenda.mark(Concern.SURPLUS_PODS, clique.name)
    mark_paced(workload, Concern.CLIQUE_STATUS, clique.name, now)


def _mark_above(workload: Workload, place: Place, old: Tally, new: Tally, now: float) -> None:
    agenda, index = workload.agenda, workload.index
    gang = index.gang(place.gang).tally
    if workload.broken.get(place.set_replica):
        agenda.mark(Concern.RECOVERY, str(place.set_replica))
    if index.replica(place.set_replica).tally.outdated:
        agenda.mark(Concern.ROLLOUT, str(place.set_replica))
    if gang.gated:
        agenda.mark(Concern.GATES, place.gang)
    if old == new:
        return
    _follow_admission(workload, place.gang, old, new, now)

    if (old.created, old.leaving, old.desired, old.cliques) != (
        new.created,
        new.leaving,
        new.desired,
        new.cliques,
    ):
        # The first release waits for the PodGang's references; later changes can be gathered.
        if gang.gated == gang.desired:
            agenda.mark(Concern.GANG, place.gang)
            agenda.mark(Concern.SERVICE, place.gang)
        else:
            mark_paced(workload, Concern.GANG, place.gang, now)
    if gang.created == gang.desired or gang.scheduled == gang.cliques:
        agenda.wake(Subject(GANG, place.gang))
    quorum_moved = (old.scheduled, old.available, old.cliques) != (new.scheduled, new.available, new.cliques)
    if quorum_moved and not place.base_gang and gang.scheduled == gang.cliques:
        for waiting in _scaled_gangs_with_gates(workload, place):
            agenda.mark(Concern.GATES, waiting)
    if gang.unstarted and (new.available > old.available or new.unstarted > old.unstarted):
        agenda.mark(Concern.START_ORDER, place.gang)
    if place.group:
        mark_paced(workload, Concern.GROUP_STATUS, place.group, now)
        if old.outdated and not new.outdated:
            for member in index.unit(place.group, place.group_replica).cliques:
                agenda.mark(Concern.CLIQUE, member)
    mark_paced(workload, Concern.GANG_STATUS, place.gang, now)
    mark_set_status(workload, now)


def _follow_admission(workload: Workload, name: str, old: Tally, new: Tally, now: float) -> None:
    gang = workload.index.gang(name).tally
    if not gang.cliques:
        workload.tickets.pop(name, None)
        return
    ticket = workload.tickets.get(name) or workload.tickets.setdefault(name, Ticket())
    was_stuck = gang.unschedulable or old.unschedulable or ticket.obstacle
    overdue = now >= ticket.progress_at + workload.surroundings.config.bind_deadline
    if new.created < old.created and was_stuck and overdue:
        ticket.strandings += 1
    newly_stuck = gang.unschedulable and gang.unschedulable == new.unschedulable - old.unschedulable
    if newly_stuck or (old.created, old.gated, old.assigned) != (new.created, new.gated, new.assigned):
        ticket.progress_at = now
    if gang.desired and quorum.is_scheduled(workload, name):
        ticket.bound = True
        if new.assigned > old.assigned and gang.assigned + gang.gated == gang.created:
            ticket.strandings = 0
    if not gang.gated:
        ticket.obstacle = None
    if gang.unschedulable or ticket.obstacle:
        workload.agenda.mark(Concern.STRANDED, name)


def _scaled_gangs_with_gates(workload: Workload, base: Place) -> set[str]:
    gated = workload.index.replica(base.set_replica).gated.values()
    return {clique.resource.labels.get(labels.GANG, "") for clique in gated if clique.resource}


def mark_set_status(workload: Workload, now: float) -> None:
    if workload.root:
        mark_paced(workload, Concern.SET_STATUS, workload.root.kind.name, now)


def mark_paced(workload: Workload, concern: Concern, name: str, now: float) -> None:
    # On a grid, so that changes which came close together are written in one batch.
    pace = workload.pace
    workload.agenda.mark_at(Task(concern, name), math.ceil(now / pace + 0.5) * pace)
