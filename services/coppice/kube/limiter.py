"""Bounds the requests in flight, and shares them out in turn among the jobs that are waiting."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Hashable

from coppice.kube import errors

# Requests that were in flight together are throttled together, which is one signal and not many.
_SHRINK_INTERVAL = 0.25


class Limiter:
    """The limit halves on a 429 and creeps back up to `cap` as requests succeed."""

    def __init__(
        self, cap: int, qps: float | None = None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.cap = cap
        self.limit = float(cap)
        self._gap = 1 / qps if qps else 0
        self._clock = clock
        self._in_flight = 0
        # In order of turn.
        self._waiting: dict[Hashable, deque[asyncio.Future[None]]] = {}
        self._next_start = self._next_shrink = clock()
        self._timer: asyncio.Handle | None = None

    @contextlib.asynccontextmanager
    async def slot(self, job: Hashable) -> AsyncIterator[None]:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(job, deque()).append(turn)
        self._admit()
        try:
            await turn
            yield
            self.limit = min(self.cap, self.limit + 1 / self.limit)
        except errors.Throttled:
            if self._clock() >= self._next_shrink:
                self._next_shrink = self._clock() + _SHRINK_INTERVAL
                self.limit = max(1, self.limit / 2)
            raise
        finally:
            if not turn.cancelled():
                self._in_flight -= 1
                self._admit()

    def _admit(self) -> None:
        while self._waiting and self._in_flight < int(self.limit) and not self._timer:
            if (early := self._next_start - self._clock()) > 0:
                self._timer = asyncio.get_running_loop().call_later(max(early, 0.001), self._resume)
                return
            job = next(iter(self._waiting))
            turns = self._waiting.pop(job)
            turn = turns.popleft()
            if turns:
                self._waiting[job] = turns
            if not turn.cancelled():
                self._in_flight += 1
                # A timer fires a little late; the slack keeps that from lowering the rate.
                self._next_start = max(self._next_start, self._clock() - 0.005) + self._gap
                turn.set_result(None)

    def _resume(self) -> None:
        self._timer = None
        self._admit()
