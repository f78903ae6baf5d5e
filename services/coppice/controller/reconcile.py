"""Runs a workload's due decisions and gathers their actions into batches. It never waits and does no I/O."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import structlog

from coppice.controller.actions import Action, AskForRoom, Blocked, Step, WaitFor, WaitForLayout, WaitUntil
from coppice.controller.agenda import Agenda
from coppice.controller.decisions import (
    child_status,
    children,
    claims,
    finalizers,
    gates,
    pod_groups,
    pods,
    recovery,
    rollout,
    start_order,
    stranded,
)
from coppice.controller.decisions.set_status import set_status
from coppice.controller.tasks import STATUS_CONCERNS, Concern, Task
from coppice.controller.workload import Workload

log = structlog.get_logger()

Decision = Callable[[Workload, str, float], Iterator[Step]]

DECISIONS: dict[Concern, Decision] = {
    Concern.FINALIZERS: finalizers.drop_finalizers,
    Concern.GROUP: children.sync_group,
    Concern.CLIQUE: children.sync_clique,
    Concern.CLAIMS: claims.sync_claims,
    Concern.SERVICE: children.sync_service,
    Concern.AUTOSCALER: children.sync_autoscaler,
    Concern.PODS: pods.fill,
    Concern.GANG: children.sync_gang,
    Concern.POD_GROUP: pod_groups.sync_pod_group,
    Concern.GATES: gates.release,
    Concern.START_ORDER: start_order.start,
    Concern.SURPLUS_PODS: pods.trim,
    Concern.STRANDED: stranded.take_back,
    Concern.ROLLOUT: rollout.roll,
    Concern.RECOVERY: recovery.recover,
    Concern.CLIQUE_STATUS: child_status.clique_status,
    Concern.GROUP_STATUS: child_status.group_status,
    Concern.GANG_STATUS: child_status.gang_status,
    Concern.SET_STATUS: set_status,
}

# A concern has at most twice this many actions in flight. The rest stays undecided, so none goes stale.
BATCH_SIZE = 96
# A workload yields to the others after this many decisions.
_TASKS_PER_TURN = 500


class Batch(NamedTuple):
    concern: Concern
    work: list[tuple[Task, Action]]


class Turn(NamedTuple):
    batches: list[Batch]
    # There is more to decide right away.
    unfinished: bool


def reconcile(workload: Workload, now: float) -> Turn:
    agenda = workload.agenda
    agenda.advance(now)
    if workload.active_root and workload.answer is None:
        return Turn([], False)
    batches = []
    allowance = _TASKS_PER_TURN
    for concern in Concern:
        due = agenda.due[concern]
        if not workload.active_root and concern not in (Concern.FINALIZERS, Concern.SET_STATUS):
            due.clear()
        if not _has_work(agenda, concern):
            continue
        batch, in_bulk = Batch(concern, []), agenda.is_in_bulk()
        while due and allowance and len(batch.work) < BATCH_SIZE:
            allowance -= 1
            task = Task(concern, next(iter(due)))
            del due[task.name]
            if in_bulk and child_status.can_wait(workload, task):
                agenda.put_off[task] = None
            else:
                _decide(workload, task, batch, now)
        if batch.work:
            batches.append(batch)
    agenda.recall(BATCH_SIZE)
    return Turn(batches, any(_has_work(agenda, concern) for concern in Concern))


def _has_work(agenda: Agenda, concern: Concern) -> bool:
    return bool(agenda.due[concern]) and agenda.in_flight[concern] <= BATCH_SIZE


def _steps(workload: Workload, task: Task, now: float) -> Iterator[Step]:
    """An object that trips a decision up, perhaps edited by hand, must not take every other set down too."""
    try:
        yield from DECISIONS[task.concern](workload, task.name, now)
    except Exception:
        log.exception("decision failed", namespace=workload.namespace, set=workload.name, task=str(task))
        yield WaitUntil(now + 10)


def _decide(workload: Workload, task: Task, batch: Batch, now: float) -> None:
    agenda = workload.agenda
    agenda.blocked.pop(task, None)
    in_line = True
    for step in _steps(workload, task, now):
        in_line &= isinstance(step, WaitUntil) and task.concern in STATUS_CONCERNS
        match step:
            case WaitUntil(time):
                agenda.mark_at(task, time)
            case WaitFor(subject):
                agenda.mark_after(task, subject)
            case WaitForLayout():
                agenda.awaiting_layout.add(task)
            case AskForRoom():
                agenda.asking_for_room.add(task.name)
            case Blocked(reason):
                if reason:
                    agenda.blocked[task] = reason
            case _ if busy := next((each for each in step.subjects if each in agenda.busy), None):
                agenda.mark_after(task, busy)
            case _ if (retry_at := agenda.setbacks.retry_at(step)) > now:
                agenda.mark_at(task, retry_at)
            case _ if len(batch.work) == BATCH_SIZE:
                agenda.mark(*task)
                return
            case _:
                agenda.begin(task, step)
                batch.work.append((task, step))
    if in_line and task in agenda.unconfirmed:
        _confirm(workload, task, now)


def _confirm(workload: Workload, task: Task, now: float) -> None:
    agenda = workload.agenda
    if agenda.is_writing(task, now):
        agenda.mark_at(task, now + workload.pace)
        return
    agenda.unconfirmed.remove(task)
    # A status that was checked before its object had been adopted or mended has to be checked again.
    for status in _statuses_of(workload, task):
        agenda.await_confirmation([status])
        if status.name not in agenda.due[status.concern]:
            agenda.mark_at(status, now + workload.pace)
    if workload.root:
        pace = workload.pace if agenda.unconfirmed else 0
        agenda.mark_at(Task(Concern.SET_STATUS, workload.root.kind.name), now + pace)


def _statuses_of(workload: Workload, task: Task) -> Iterator[Task]:
    if task.concern is Concern.GROUP:
        yield Task(Concern.GROUP_STATUS, task.name)
    elif task.concern is Concern.CLIQUE:
        yield Task(Concern.CLIQUE_STATUS, task.name)
        if (posted := workload.index.posted(task.name)) and posted[0].group:
            yield Task(Concern.GROUP_STATUS, posted[0].group)
