"""The controller's main loop.

One task takes workloads from the queue and reconciles each without waiting. Whatever is slow, be it a
layout, a batch of writes or a cascade, runs as a background job that puts its workload back in the queue.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import structlog
from opentelemetry import context
from prometheus_client import Gauge, Histogram

from coppice.controller import teardown
from coppice.controller.actions import Action, Create, Note
from coppice.controller.admission.loop import Admission
from coppice.controller.apply import SKIPPED, Applier
from coppice.controller.bindings import Bindings
from coppice.controller.caches import Caches, Listeners
from coppice.controller.events import Recorder
from coppice.controller.planning import keep_planned, needs_layout
from coppice.controller.reconcile import reconcile
from coppice.controller.ripples import mark_set_status
from coppice.controller.setbacks import Problem
from coppice.controller.tasks import Task
from coppice.controller.tracing import ChangeTrace
from coppice.controller.workload import Workload
from coppice.kube.client import Client
from coppice.kube.informer import Key
from coppice.kube.queue import WorkQueue
from coppice.serving.config import ControllerConfig
from coppice_client import Deleter, Planner

log = structlog.get_logger()

_QUEUE_DEPTH = Gauge("coppice_queue_depth", "Sets waiting to be reconciled")
_RECONCILE_SECONDS = Histogram("coppice_reconcile_duration_seconds", "Time to run a set's due decisions")
# Events that arrive this close together are decided together, which makes for fewer and larger batches.
_GATHER_SECONDS = 0.01
_BULK_GATHER_SECONDS = 0.2

Job = Callable[[], Coroutine[Any, Any, None]]


@dataclass
class _Activity:
    trace: ChangeTrace = field(default_factory=ChangeTrace)
    jobs: set[Hashable] = field(default_factory=set)
    revision: int = 0


class ControlLoop:
    def __init__(self, client: Client, planner: Planner, deleter: Deleter, config: ControllerConfig) -> None:
        self._queue: WorkQueue[Key] = WorkQueue()
        self._activities: dict[Key, _Activity] = {}
        self._planner = planner
        self._deleter = deleter
        self._tasks = asyncio.TaskGroup()
        workloads: dict[Key, Workload] = {}
        self._admission = Admission(planner, workloads, self._touch)
        listeners = Listeners(self._touch, self._admission, lambda: self._bindings.stir())
        self.caches = Caches(client, config, workloads, listeners)
        self.synced = False
        self._applier = Applier(client, deleter, self.caches, config.max_concurrency)
        self._events = Recorder(client, self._tasks)
        self._bindings: Bindings = Bindings(client, self.caches.surroundings, self._events.record)

    async def run(self) -> None:
        """Runs until cancelled, and leaves no write in flight."""
        _QUEUE_DEPTH.set_function(self._queue.__len__)
        try:
            async with self._tasks:
                self._tasks.create_task(self.caches.run())
                await self.caches.synced()
                self.synced = True
                self._tasks.create_task(self._admission.run())
                self._tasks.create_task(self._bindings.run())
                log.info("caches synced", sets=len(self.caches.workloads))
                while True:
                    key = await self._queue.get()
                    if workload := self.caches.workloads.get(key):
                        self._serve(key, workload)
        finally:
            # A replica that has lost the lead has no queue, and must not hold on to its caches.
            _QUEUE_DEPTH.set_function(lambda: 0)

    def _touch(self, key: Key) -> None:
        workload = self.caches.workloads.get(key)
        in_bulk = workload and workload.agenda.is_in_bulk()
        self._queue.add_after(key, _BULK_GATHER_SECONDS if in_bulk else _GATHER_SECONDS)

    def _serve(self, key: Key, workload: Workload) -> None:
        activity = self._activities.get(key) or self._activities.setdefault(key, _Activity())
        touched = partial(self._touch, key)
        start = partial(self._start, key, workload, activity)
        if activity.revision != workload.revision:
            activity.revision = workload.revision
            self._admission.layout_changed()
        if needs_layout(workload):
            start("layout", partial(keep_planned, workload, self._planner, touched))

        with _RECONCILE_SECONDS.time():
            turn = reconcile(workload, time.time())
        for batch in turn.batches:
            start(
                object(), partial(self._applier.apply, workload, batch, partial(self._report, key, workload))
            )
        for target in teardown.targets(workload):
            start(target, partial(teardown.tear_down, workload, target, self._deleter, touched))

        while workload.agenda.asking_for_room:
            gang = workload.agenda.asking_for_room.pop()
            self._admission.ask(workload, gang, partial(activity.trace.context_for, workload))

        if turn.unfinished:
            self._queue.add(key)
        elif not (activity.jobs or workload.agenda.busy):
            activity.trace.end()
            if workload.is_empty:
                del self.caches.workloads[key], self._activities[key]
                return
        if (timer := workload.agenda.next_timer()) is not None:
            self._queue.add_after(key, timer - time.time())

    def _start(self, key: Key, workload: Workload, activity: _Activity, name: Hashable, job: Job) -> None:
        """Unless a job of that name is running."""
        if name in activity.jobs:
            return
        activity.jobs.add(name)
        parent = activity.trace.context_for(workload)

        async def run() -> None:
            context.attach(parent)
            await job()
            activity.jobs.remove(name)
            self._touch(key)

        self._tasks.create_task(run())

    def _report(
        self, key: Key, workload: Workload, task: Task, action: Action, problem: Problem | None
    ) -> None:
        note = None
        if problem is None:
            workload.agenda.succeed(task, action)
            note = action.note
        elif problem is SKIPPED:
            workload.agenda.end(task, action)
        else:
            workload.agenda.fail(task, action, problem, time.time())
            mark_set_status(workload, time.time())
            if problem.refused:
                note = Note(
                    "FailedCreate" if isinstance(action, Create) else "FailedWrite",
                    problem.message,
                    warning=True,
                )
        if note and workload.root:
            self._events.record(workload.root, note)
        self._touch(key)
