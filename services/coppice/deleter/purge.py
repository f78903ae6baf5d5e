"""One round of the routine behind cascades and sweeps: survey, judge, then delete bottom-up."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator, Collection

from opentelemetry import trace

from coppice.api.kinds import POD, SET_KINDS
from coppice.deleter import hierarchy
from coppice.deleter.graph import Node, Ref
from coppice.deleter.ledger import Ledger
from coppice.deleter.progress import Progress, failure
from coppice.deleter.reader import UNREADABLE
from coppice.deleter.remover import Api, start_batch
from coppice.deleter.survey import Scope, Survey
from coppice.deleter.watches import Watches
from coppice.kube import errors
from coppice.kube.fan_out import together

_tracer = trace.get_tracer("coppice")

_BATCH_SIZE = 128
# A level with more owners than this above one batch is left to the watch: reading each would cost
# half as much again as deleting its pods.
_MOST_REREADS = 8
# Lets owners whose pods vanish one by one gather into a batch.
_GATHER_SECONDS = 0.25


class Round:
    """Made by `new_round`. Call `open` once, then `drain` and `linger` as needed."""

    def __init__(self, api: Api, scope: Scope, progress: Progress, tasks: asyncio.TaskGroup) -> None:
        # Why some kind is missing from the survey, in which case the job is not done.
        self.unlisted: errors.ApiError | None = None
        self._api = api
        self._scope = scope
        self._progress = progress
        self._tasks = tasks
        self._news = asyncio.Event()
        self._watches = Watches(api.reader.client, scope.namespace, tasks, self._news.set)
        self._batches: set[asyncio.Task[None]] = set()

    async def open(self, *, roots_only: bool = False, fresh_after: str = "") -> Ledger:
        """Objects created after the timestamp `fresh_after` are spared."""
        with _tracer.start_as_current_span("survey") as span:
            survey = Survey(
                self._api.reader, self._scope, self._watches.follow, expected=self._progress.outstanding()
            )
            await survey.read(roots_only=roots_only)
            fresh = [uid for uid, node in survey.nodes.items() if fresh_after and node.created > fresh_after]
            self._ledger = ledger = Ledger(survey.nodes, survey.gone, fresh)
            self._progress.begin_round(ledger, survey.absent)
            self.unlisted = next(iter(survey.failures.values()), None)
            span.set_attributes({"objects": len(ledger.nodes), "garbage": len(ledger.doomed)})
            ledger.start(await self._unbound_pods(), secrets.token_hex(4))
        self._watches.feed(ledger)
        # Lets in the events that came during the survey.
        await asyncio.sleep(0)
        return ledger

    async def drain(self) -> None:
        """Deletes until nothing more can be done without waiting for others."""
        while True:
            self._news.clear()
            if uids := self._ledger.take(_BATCH_SIZE):
                batch = await start_batch(self._api, self, uids, self._tasks)
                self._batches.add(batch)
                batch.add_done_callback(self._batch_ended)
            elif self._batches:
                await self._news.wait()
            else:
                return
            if len(uids) < _BATCH_SIZE and len(self._ledger.doomed) > _BATCH_SIZE:
                await asyncio.sleep(_GATHER_SECONDS)

    async def linger(self, until: float) -> bool:
        """Waits for news, and returns False if none came before that monotonic time."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._news.wait(), max(0, until - time.monotonic()))
        return self._news.is_set()

    def close(self) -> None:
        self._watches.stop()

    async def confirm(self, uids: list[str]) -> None:
        ledger = self._ledger
        for level in hierarchy.LEVELS[:-1]:
            owners = [ref for ref in ledger.ancestors(uids) if ref.kind in level]
            if len(owners) > _MOST_REREADS and level is not SET_KINDS:
                owners = [ref for ref in owners if ledger.is_unconfirmed(ref.uid)]
            await together(self._reread(ref) for ref in owners)

    def claim(self, uid: str) -> Node | None:
        ledger = self._ledger
        node = ledger.claim(uid)
        if node and (cause := self._watches.blindness):
            raise errors.Transient(f"its owners cannot be watched: {cause}")
        if node and any(ledger.is_unconfirmed(ref.uid) for ref in ledger.ancestors([uid])):
            raise errors.Transient("its owner has to be read again")
        return node

    def accepted(self, uid: str, *, gone: bool) -> None:
        self._ledger.accepted(uid, gone=gone)
        self._progress.failures.pop(uid, None)
        self._news.set()

    def changed(self, uid: str, node: Node | None) -> None:
        self._ledger.reread(uid, node)

    def failed(self, uid: str, error: errors.ApiError) -> None:
        if node := self._ledger.nodes.get(uid):
            self._progress.failures[uid] = failure(node.ref, error)
            self._ledger.tried(uid)

    async def _reread(self, ref: Ref) -> None:
        try:
            self._ledger.reread(ref.uid, await self._api.reader.node(ref))
        except UNREADABLE:
            self._ledger.spare(ref.uid)

    async def _unbound_pods(self) -> Collection[str]:
        nodes = (self._ledger.nodes[uid] for uid in self._ledger.doomed)
        # The order matters only if they cannot all be sent at once.
        if sum(node.ref.kind is POD and not node.deleting for node in nodes) <= self._api.limiter.cap:
            return ()
        uids, _ = await self._api.reader.collect(
            POD,
            self._scope.namespace,
            lambda item: str(item["metadata"]["uid"]),
            labels=self._scope.selector(POD),
            fields="spec.nodeName=",
        )
        return set(uids)

    def _batch_ended(self, batch: asyncio.Task[None]) -> None:
        self._batches.discard(batch)
        self._news.set()


@contextlib.asynccontextmanager
async def new_round(api: Api, scope: Scope, progress: Progress) -> AsyncIterator[Round]:
    """No watch or request outlives the block."""
    try:
        async with asyncio.TaskGroup() as tasks:
            with contextlib.closing(Round(api, scope, progress, tasks)) as current:
                yield current
    except ExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        raise group.exceptions[0] from None
