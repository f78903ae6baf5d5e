"""A work queue that holds each key once, in order of arrival."""

import asyncio
from collections.abc import Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)


class WorkQueue(Generic[Key]):
    """For one consumer that handles a key without yielding, so no key is ever worked twice at once."""

    def __init__(self) -> None:
        self._waiting: set[Key] = set()
        self._order: asyncio.Queue[Key] = asyncio.Queue()
        self._timers: dict[Key, asyncio.TimerHandle] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, key: Key) -> None:
        if key not in self._waiting:
            self._waiting.add(key)
            self._order.put_nowait(key)

    def add_after(self, key: Key, seconds: float) -> None:
        """A key has one timer, and the earliest request wins."""
        loop = asyncio.get_running_loop()
        if timer := self._timers.get(key):
            if timer.when() <= loop.time() + seconds:
                return
            timer.cancel()
        # uvloop rounds to milliseconds, and gives a handle with no time for a delay that rounds to 0.
        self._timers[key] = loop.call_later(max(seconds, 0.001), self._fire, key)

    async def get(self) -> Key:
        # Yield even when work is waiting, or a busy queue would starve the watches.
        await asyncio.sleep(0)
        key = await self._order.get()
        self._waiting.remove(key)
        return key

    def _fire(self, key: Key) -> None:
        del self._timers[key]
        self.add(key)
