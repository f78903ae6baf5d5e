"""The one routine that carries actions out. A batch runs in the background and reports on each action."""

import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import TypeVar

import structlog
from opentelemetry import trace

from coppice.api import Json
from coppice.api.kinds import POD
from coppice.controller.actions import Action, Create, Patch, Remove, RestartCliques, WriteStatus, subject_of
from coppice.controller.backends import POD_GROUP_KINDS
from coppice.controller.caches import Caches
from coppice.controller.reconcile import Batch
from coppice.controller.records import Pod, Resource
from coppice.controller.setbacks import Problem
from coppice.controller.tasks import Task
from coppice.controller.workload import Workload
from coppice.kube import errors
from coppice.kube.client import Client
from coppice.kube.fan_out import for_each, together
from coppice.kube.limiter import Limiter
from coppice_client import CallError, Deleter
from coppice_client.v1 import deleter_pb2

log = structlog.get_logger()
_tracer = trace.get_tracer("coppice")

Item = TypeVar("Item")
Work = tuple[Task, Action]
# Not tried after all; it is decided again.
SKIPPED = Problem("")
Report = Callable[[Task, Action, Problem | None], None]

# Reading each owner is affordable for a few replacements. For more, the set has to do.
_OWNERS_TO_CONFIRM = 4


class Applier:
    def __init__(self, client: Client, deleter: Deleter, caches: Caches, max_concurrency: int) -> None:
        self.client = client
        self.deleter = deleter
        self.caches = caches
        self.limiter = Limiter(max_concurrency)

    async def apply(self, workload: Workload, batch: Batch, report: Report) -> None:
        """Calls `report` once for each action: on failure at once, on success when the cache shows it."""
        attributes: dict[str, str | int] = {"coppice.actions": len(batch.work)}
        with _tracer.start_as_current_span(f"apply {batch.concern.name.lower()}", attributes=attributes):
            await _Run(self, workload, batch, report).run()


class _Run:
    def __init__(self, applier: Applier, workload: Workload, batch: Batch, report: Report) -> None:
        self._applier = applier
        self._client = applier.client
        self._workload = workload
        self._root = workload.root
        self._batch = batch
        self._report = report
        self._problems: list[Problem] = []

    async def run(self) -> None:
        creates: defaultdict[str, list[Work]] = defaultdict(list)
        removals: list[tuple[Task, Remove]] = []
        others: list[Work] = []
        unconfirmed = await self._confirm_owners()
        for task, action in self._batch.work:
            if problem := next(
                filter(None, (unconfirmed.get(each.uid) for each in self._owners(action))), None
            ):
                self._fail(task, action, problem)
            elif isinstance(action, Create):
                creates[action.family].append((task, action))
            elif isinstance(action, Remove):
                removals.append((task, action))
            else:
                others.append((task, action))
        families = map(self._start_slowly, creates.values())
        await together((*families, self._remove(removals), self._each(others, self._attempt)))
        if self._problems:
            trace.get_current_span().set_status(trace.StatusCode.ERROR, f"{len(self._problems)} failed")
            # The server's words can quote a pod's environment, so they go to the set's status and not here.
            log.warning(
                "writes failed",
                set=self._workload.name,
                namespace=self._workload.namespace,
                concern=self._batch.concern.name.lower(),
                failed=len(self._problems),
                refused=sum(problem.refused for problem in self._problems),
            )

    def _owners(self, action: Action) -> tuple[Resource, ...]:
        """Those that must still be there for the action to make sense."""
        match action:
            case Create(owner=owner) | Patch(adopter=Resource() as owner) if self._root:
                return self._root, owner
            case RestartCliques() if self._root:
                return (self._root,)
        return ()

    async def _confirm_owners(self) -> dict[str, Problem]:
        """Reads them live, because the watches may show a child's removal before its owner's."""
        actions = [action for _, action in self._batch.work]
        owners = {owner.uid: owner for action in actions for owner in self._owners(action)}
        if len(owners) > _OWNERS_TO_CONFIRM and self._root:
            adopters = (action.adopter for action in actions if isinstance(action, Patch) and action.adopter)
            owners = {owner.uid: owner for owner in (self._root, *adopters)}
        restarts = any(isinstance(action, RestartCliques) for action in actions)
        problems: dict[str, Problem] = {}

        async def confirm(owner: Resource) -> None:
            try:
                read = partial(self._client.get, owner.kind, owner.namespace, owner.name, metadata_only=True)
                live = await self._request(read)
            except errors.ApiError as error:
                problems[owner.uid] = _problem(error)
                return
            if (
                live["uid"] != owner.uid
                or "deletionTimestamp" in live
                or (restarts and live["generation"] != owner.generation)
            ):
                problems[owner.uid] = Problem(f"{owner.kind.name} {owner.name} has changed")

        await self._each(owners.values(), confirm)
        return problems

    async def _start_slowly(self, family: list[Work]) -> None:
        """Sends one, then ever more, and stops at a refusal: an exhausted quota costs one request."""
        size, sent = 1, 0
        refused = False

        async def attempt(work: Work) -> None:
            nonlocal refused
            if refused:
                self._report(*work, SKIPPED)
            elif problem := await self._attempt(work):
                refused |= problem.refused

        while sent < len(family):
            await self._each(family[sent : sent + size], attempt)
            sent, size = sent + size, size * 8

    async def _attempt(self, work: Work) -> Problem | None:
        task, action = work
        if self._has_lapsed(action):
            self._report(task, action, SKIPPED)
            return None
        try:
            version = await self._write(action)
        except errors.ApiError as error:
            if isinstance(error, errors.Conflict) and isinstance(action, WriteStatus):
                # Routine: a patch to the object, often our own, got there first.
                self._report(task, action, _problem(error))
                return None
            return self._fail(task, action, _problem(error))
        # An object that goes with its last finalizer comes back with its old version.
        if (
            isinstance(action, Patch | WriteStatus)
            and version == action.target.version
            and not action.target.deleting
        ):
            # Something undoes it, such as a mutating webhook. Trying again at once would never end.
            message = f"a write to {action.subjects[0].kind.name} {action.target.name} had no effect"
            return self._fail(task, action, Problem(message, refused=True))
        self._applier.caches.when_written(
            action.subjects[0].kind, version, partial(self._report, task, action, None)
        )
        return None

    def _has_lapsed(self, action: Action) -> bool:
        """A batch takes time. Whatever is given an owner that has gone meanwhile is collected as garbage."""
        if isinstance(action, WriteStatus) or (isinstance(action, Patch) and not action.needs_set):
            return False
        root = self._workload.active_root
        if not (root and self._root and root.uid == self._root.uid):
            return True
        return any(
            not (cached := self._workload.owned(owner.kind, owner.name)) or cached.uid != owner.uid
            for owner in self._owners(action)
            if owner.uid != root.uid
        )

    async def _write(self, action: Action) -> str:
        """Returns the resource version that the write led to."""
        namespace = self._workload.namespace
        match action:
            case Create(kind, body):
                for rival in action.rivals:
                    await self._rule_out(rival)
                # An older scheduler's CRD must not silently drop a gang's minimums.
                strict = kind in POD_GROUP_KINDS
                send = partial(self._client.create, kind, namespace, body, metadata_only=True, strict=strict)
            case WriteStatus(target, status):
                body = {
                    "metadata": {"name": target.name, "resourceVersion": target.version},
                    "status": status,
                }
                send = partial(
                    self._client.replace,
                    target.kind,
                    namespace,
                    body,
                    subresource="status",
                    metadata_only=True,
                )
            case Patch(target):
                kind = subject_of(target).kind
                send = partial(
                    self._client.patch,
                    kind,
                    namespace,
                    target.name,
                    _with_preconditions(action),
                    patch_type="strategic-merge" if kind is POD else "merge",
                    metadata_only=True,
                    strict=kind in POD_GROUP_KINDS,
                )
            case RestartCliques(stages):
                await self._hear(action.witness)
                return await self._write_stages(stages)
            case Remove():
                raise AssertionError("the controller deletes nothing itself")
        return str((await self._request(send))["resourceVersion"])

    async def _rule_out(self, pod: str) -> None:
        read = partial(self._client.get, POD, self._workload.namespace, pod, metadata_only=True)
        with contextlib.suppress(errors.NotFound):
            if "deletionTimestamp" not in await self._request(read):
                raise errors.Conflict(f"Pod {pod} already has this index")

    async def _hear(self, witness: Pod | None) -> None:
        if witness:
            read = partial(self._client.get, POD, witness.namespace, witness.name, metadata_only=True)
            if (await self._request(read))["resourceVersion"] != witness.version:
                raise errors.Conflict(f"Pod {witness.name} has changed")

    async def _write_stages(self, stages: Iterable[Iterable[Patch]]) -> str:
        versions: list[str] = []
        failures: list[errors.ApiError] = []

        async def write(patch: Patch) -> None:
            try:
                if not failures:
                    versions.append(await self._write(patch))
            except errors.ApiError as error:
                failures.append(error)

        for stage in stages:
            await self._each(stage, write)
        if failures:
            raise failures[0]
        return max(versions, key=int)

    async def _remove(self, removals: list[tuple[Task, Remove]]) -> None:
        if not removals:
            return
        guards = {guard.uid: guard for _, action in removals for guard in action.guards}
        request = deleter_pb2.DeleteVictimsRequest(
            guards=[
                deleter_pb2.Guard(object=_reference(each), generation=each.generation)
                for each in guards.values()
            ],
            victims=[
                deleter_pb2.Victim(
                    object=_reference(action.target),
                    resource_version=action.target.version if action.exact else "",
                )
                for _, action in removals
            ],
        )
        try:
            response = await self._applier.deleter.delete_victims(request)
        except CallError as error:
            for task, action in removals:
                self._fail(task, action, Problem(f"the deleter did not answer: {error.code.name}"))
            return
        deleted = set(response.deleted_uids)
        failed = {
            each.object.uid: Problem(each.message, each.reason == "Refused") for each in response.failed
        }
        for task, action in removals:
            if action.target.uid in deleted:
                done = partial(self._report, task, action, None)
                self._applier.caches.when_removed(action.subjects[0].kind, action.target, done)
            else:
                spared = Problem(
                    f"{action.subjects[0].kind.name} {action.target.name} changed before it could be deleted"
                )
                self._fail(task, action, failed.get(action.target.uid, spared))

    async def _request(self, send: Callable[[], Awaitable[Json]]) -> Json:
        async with self._applier.limiter.slot((self._workload, self._batch.concern)):
            metadata: Json = (await send())["metadata"]
            return metadata

    async def _each(self, items: Iterable[Item], handle: Callable[[Item], Awaitable[object]]) -> None:
        """With a quarter of the limit at most, so that one set's slow calls leave room for others."""
        await for_each(items, handle, max(self._applier.limiter.cap // 4, 1))

    def _fail(self, task: Task, action: Action, problem: Problem) -> Problem:
        self._problems.append(problem)
        self._report(task, action, problem)
        return problem


def _with_preconditions(patch: Patch) -> Json:
    metadata = {**patch.body.get("metadata", {}), "uid": patch.target.uid}
    if patch.exact:
        metadata["resourceVersion"] = patch.target.version
    return {**patch.body, "metadata": metadata}


def _problem(error: errors.ApiError) -> Problem:
    retry_after = error.retry_after if isinstance(error, errors.Transient) else 0
    return Problem(str(error), isinstance(error, errors.Refused), retry_after)


def _reference(target: Resource | Pod) -> deleter_pb2.ObjectRef:
    kind = subject_of(target).kind
    return deleter_pb2.ObjectRef(kind=kind.name, namespace=target.namespace, name=target.name, uid=target.uid)
