"""Asks the planner for a workload's layout, and marks the decisions that the answer can affect."""

import asyncio
import time
from collections.abc import Callable, Iterable

import orjson
import structlog

from coppice.api.kinds import CLIQUE, GANG, GROUP, Kind
from coppice.controller.changes import CONCERNS, review
from coppice.controller.plan import Plan
from coppice.controller.records import Resource
from coppice.controller.tasks import Concern, Task
from coppice.controller.workload import Answer, Workload
from coppice.kube.backoff import backoff
from coppice_client import CallError, Planner
from coppice_client.v1 import planner_pb2

log = structlog.get_logger()


def needs_layout(workload: Workload) -> bool:
    answer = workload.answer
    return bool(workload.active_root) and (
        not answer or answer.revision != workload.revision or bool(answer.error)
    )


def layout_request(workload: Workload, root: Resource) -> planner_pb2.LayoutRequest:
    metadata = {
        "name": root.name,
        "namespace": root.namespace,
        "labels": root.labels,
        "annotations": root.annotations,
    }
    manifest = {
        "apiVersion": root.kind.api_version,
        "kind": root.kind.name,
        "metadata": metadata,
        "spec": root.spec,
    }
    return planner_pb2.LayoutRequest(
        manifest=orjson.dumps(manifest).decode(),
        group_replicas=workload.scaled[GROUP],
        clique_replicas=workload.scaled[CLIQUE],
    )


def take_layout(workload: Workload, asked: Answer, response: planner_pb2.LayoutResponse, now: float) -> None:
    plan = None if response.violations else Plan(response.layout, asked.generation)
    answered(workload, asked._replace(violations=response.violations), plan, now)


def answered(workload: Workload, answer: Answer, plan: Plan | None, now: float) -> None:
    """Takes the planner's answer. A layout that differs only in counts disturbs only what was scaled."""
    old, agenda = workload.plan, workload.agenda
    first = workload.answer is None
    workload.answer = answer
    if plan:
        workload.plan = plan
        edited = old is None or old.generation != plan.generation
        tasks = list(_tasks_of(workload, plan, None if edited else old))
        review(workload, (), [name for concern, name in tasks if concern is Concern.CLIQUE], now)
        for task in (*tasks, *agenda.awaiting_layout):
            agenda.mark(*task)
        agenda.awaiting_layout.clear()
        if edited:
            agenda.unconfirmed.clear()
            agenda.await_confirmation([task for task in tasks if task.concern in _CONFIRMED])
    elif first:
        _mark_everything_live(workload)
    for kind in workload.sets:
        agenda.mark(Concern.SET_STATUS, kind.name)


# The set's observedGeneration waits for these, so that no child still looks finished when it rises.
_CONFIRMED = frozenset({*CONCERNS.values(), Concern.CLIQUE_STATUS, Concern.GROUP_STATUS})


def _tasks_of(workload: Workload, plan: Plan, old: Plan | None) -> Iterable[Task]:
    """Every task whose object is planned differently than in `old`; without one, every task."""
    for kind, planned in plan.objects.items():
        before = old.objects[kind] if old else None
        known = workload.children[kind] if before is None else before
        for name in {**dict.fromkeys(planned), **dict.fromkeys(known)}:
            if before is None or before.get(name) != planned.get(name):
                yield from (Task(concern, name) for concern in _concerns_of(kind))
    if old is None:
        for replica in map(str, range(plan.layout.replicas)):
            yield from (Task(Concern.ROLLOUT, replica), Task(Concern.RECOVERY, replica))


def _concerns_of(kind: Kind) -> tuple[Concern, ...]:
    if kind is CLIQUE:
        return Concern.CLIQUE, Concern.PODS, Concern.SURPLUS_PODS, Concern.CLIQUE_STATUS
    if kind is GANG:
        return Concern.GANG, Concern.POD_GROUP, Concern.GATES, Concern.START_ORDER, Concern.GANG_STATUS
    return (Concern.GROUP, Concern.GROUP_STATUS) if kind is GROUP else (CONCERNS[kind],)


def _mark_everything_live(workload: Workload) -> None:
    for kind, children in workload.children.items():
        for name in children:
            for concern in _concerns_of(kind):
                workload.agenda.mark(concern, name)


async def keep_planned(workload: Workload, planner: Planner, touched: Callable[[], None]) -> None:
    """Returns once the workload has an answer to its latest revision."""
    failures = 0
    while (root := workload.root) and needs_layout(workload):
        asked = Answer(workload.revision, root.generation)
        try:
            response = await planner.layout(layout_request(workload, root))
        except CallError as error:
            failures += 1
            if failures == 1:
                log.warning("no layout", namespace=root.namespace, set=root.name, code=error.code.name)
            if workload.root and workload.root.uid == root.uid:
                answered(workload, asked._replace(error=error.code.name), None, time.time())
                touched()
            await asyncio.sleep(backoff(failures, first=0.1, longest=3))
        else:
            if workload.root and workload.root.uid == root.uid:
                take_layout(workload, asked, response, time.time())
                touched()
