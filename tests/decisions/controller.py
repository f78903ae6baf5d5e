"""One life of the controller: its real decisions, inside a model of its watches, loop and applier.

Whatever the real one awaits is a generator here, which yields wherever something else could get in between.
"""

from collections import deque
from functools import partial

import orjson

from coppice.api.kinds import POD, POD_CLIQUE_SET
from coppice.controller import changes, planning, ripples
from coppice.controller.actions import Create, Patch, Remove, RestartCliques, WriteStatus, subject_of
from coppice.controller.reconcile import reconcile
from coppice.controller.records import trim_pod, trim_resource
from coppice.controller.setbacks import Problem
from coppice.controller.surroundings import Surroundings
from coppice.controller.workload import Answer, Workload
from coppice.kube import errors
from coppice.planner.layout import lay_out
from coppice.serving.config import ControllerConfig
from tests.decisions.facts import SET, Facts
from tests.decisions.store import NAMESPACE, is_deleting, name_of


class _SteadyWorkload(Workload):
    # The real pace moves with the pod count, and so with the order of a set of names. A walk must repeat.
    pace = 0.2


class Cache:
    """Objects as far as the watches have shown them, folded into a workload."""

    def __init__(self, objects, now, rng):
        self.objects = {kind: {} for kind in objects}
        self.records = {kind: {} for kind in objects}
        surroundings = Surroundings(
            ControllerConfig(gang_scheduling=False), lambda key: key[1] in self.objects[POD]
        )
        self.workload = _SteadyWorkload(NAMESPACE, SET, surroundings)
        for kind in rng.sample(list(objects), len(objects)):
            for name, item in sorted(objects[kind].items()):
                self.fold(kind, name, item, now)

    def fold(self, kind, name, item, now):
        old, new = self.records[kind].pop(name, None), None
        self.objects[kind].pop(name, None)
        if item:
            self.objects[kind][name] = item
            self.records[kind][name] = new = trim_pod(item) if kind is POD else trim_resource(kind, item)
        fold = {POD: changes.pod_changed, POD_CLIQUE_SET: changes.set_changed}.get(
            kind, changes.child_changed
        )
        fold(self.workload, old, new, now)


class Controller:
    def __init__(self, store, faults, judge, rng):
        self.store, self.faults, self.judge, self.rng = store, faults, judge, rng
        self.cache = Cache(store.objects, store.now, rng)
        self.workload = self.cache.workload
        self.events = {kind: deque() for kind in store.objects}
        self.jobs = []
        self.actions = []
        self._planning = False
        self._plan_at = 0
        self._reached = dict.fromkeys(store.objects, store.version)
        self._awaited = []

    def notify(self, kind, old, new):
        self.events[kind].append((self.store.version, name_of(new or old), new))

    def deliver(self, kind, count):
        for _ in range(min(count, len(self.events[kind]))):
            self._reached[kind], name, item = self.events[kind].popleft()
            self.cache.fold(kind, name, item, self.store.now)
            self._report_successes()

    def advance(self, job):
        if next(job, "ended") == "ended":
            self.jobs.remove(job)

    def next_timer(self):
        retry = (
            self._plan_at if planning.needs_layout(self.workload) and not self.faults.planner_down else None
        )
        return min(filter(None, (retry, self.workload.agenda.next_timer())), default=None)

    def serve(self):
        if planning.needs_layout(self.workload) and not self._planning and self.store.now >= self._plan_at:
            self._planning = True
            self.jobs.append(self._plan())
        turn = reconcile(self.workload, self.store.now)
        seen = Facts(self.cache.objects) if turn.batches else None
        for batch in turn.batches:
            # The order of a batch can follow string hashes, which differ from one process to the next.
            work = sorted(batch.work, key=lambda each: min(subject.name for subject in each[1].subjects))
            self.actions += work
            self.jobs += [self._apply(task, action, self.workload.root, seen) for task, action in work]

    def _plan(self):
        workload, root = self.workload, self.workload.root
        if root:
            asked, request = (
                Answer(workload.revision, root.generation),
                planning.layout_request(workload, root),
            )
            yield
        if root and workload.root and workload.root.uid == root.uid:
            if self.faults.planner_down:
                self._plan_at = self.store.now + 3
                planning.answered(workload, asked._replace(error="UNAVAILABLE"), None, self.store.now)
            else:
                response = lay_out(
                    orjson.loads(request.manifest), request.group_replicas, request.clique_replicas
                )
                planning.take_layout(workload, asked, response, self.store.now)
        self._planning = False

    def _apply(self, task, action, root, seen):
        agenda = self.workload.agenda
        try:
            if self._confirm_owners(action, root):
                yield
            active = self.workload.active_root
            if not isinstance(action, WriteStatus | Remove) and not (active and active.uid == root.uid):
                agenda.end(task, action)
                return
            watched = partial(self.judge.watching, task, action, seen)
            is_shown = yield from self._carry_out(action, watched)
            yield
        except errors.ApiError as error:
            yield
            agenda.fail(task, action, Problem(str(error), isinstance(error, errors.Refused)), self.store.now)
            ripples.mark_set_status(self.workload, self.store.now)
        else:
            self._awaited.append((is_shown, task, action))
            self._report_successes()

    def _report_successes(self):
        for each in [each for each in self._awaited if each[0]()]:
            self._awaited.remove(each)
            self.workload.agenda.succeed(*each[1:])

    def _confirm_owners(self, action, root):
        match action:
            case Create(owner=owner) | Patch(adopter=owner) if owner:
                self._confirm((root, owner), generations=False)
            case RestartCliques():
                self._confirm((root,), generations=True)
            case _:
                return False
        return True

    def _confirm(self, owners, generations):
        for owner in owners:
            live = self.store.get(owner.kind, owner.name, owner.uid)
            if not live or (generations and live["metadata"]["generation"] != owner.generation):
                raise errors.Conflict(f"{owner.name} has changed")

    def _carry_out(self, action, watched):
        """Returns a test for whether the cache shows the result."""
        kind = action.subjects[0].kind
        if isinstance(action, Remove):
            self._send(self._remove, action, watched)
            records, target = self.cache.records[kind], action.target
            return lambda: not (each := records.get(target.name)) or each.uid != target.uid or each.deleting
        if isinstance(action, RestartCliques):
            for stage in action.stages:
                for patch in self.rng.sample(sorted(stage, key=lambda each: each.target.name), len(stage)):
                    version = self._send(self._write, patch, watched)
                    yield
        else:
            version = self._send(self._write, action, watched)
            if not isinstance(action, Create):
                assert version != int(action.target.version), f"a write that changes nothing: {action}"
        return lambda: self._reached[kind] >= version

    def _send(self, request, action, watched):
        if self.rng.random() < self.faults.failure_rate:
            raise self.rng.choice((errors.Transient, errors.Transient, errors.Refused))("not carried out")
        with watched():
            version = request(action)
        if self.rng.random() < self.faults.failure_rate:
            raise errors.Transient("carried out, but the answer was lost")
        return version

    def _write(self, action):
        match action:
            case Create(kind, body):
                if any((pod := self.store.get(POD, name)) and not is_deleting(pod) for name in action.rivals):
                    raise errors.Conflict("another pod has this index")
                item = self.store.create(kind, body)
            case WriteStatus(target, status):
                item = self.store.write_status(target.kind, target.name, status, target.version)
            case Patch(target, body):
                version = target.version if action.exact else None
                item = self.store.patch(subject_of(target).kind, target.name, body, target.uid, version)
        return int(item["metadata"]["resourceVersion"])

    def _remove(self, action):
        """The deleter's DeleteVictims."""
        if self.faults.deleter_down:
            raise errors.Transient("the deleter did not answer")
        self._confirm(action.guards, generations=True)
        kind, target = action.subjects[0].kind, action.target
        live = self.store.get(kind, target.name, target.uid)
        if not live or is_deleting(live):
            return
        if action.exact and live["metadata"]["resourceVersion"] != target.version:
            raise errors.Conflict(f"{target.name} changed before it could be deleted")
        if not Facts(self.store.objects).is_controlled(live):
            raise errors.Refused("no set controls it")
        self.store.delete(kind, target.name)
