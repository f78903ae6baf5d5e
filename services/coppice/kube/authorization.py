"""Keeps the Authorization header fresh without ever blocking the event loop.

Fetching may run an exec plugin, which can take seconds or hang, so it happens on a thread of its own.
"""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

import structlog

log = structlog.get_logger()

_SHORTEST_PAUSE = 1
_LONGEST_PAUSE = 60
_PATIENCE_SECONDS = 30

Fetch = Callable[[], str | None]


class Authorization:
    """`refresh` renews a token that says it is expiring; `reload` gets a new one whatever it says."""

    def __init__(self, header: str | None, refresh: Fetch, reload: Fetch) -> None:
        self._header = header
        self._refresh = refresh
        self._reload = reload
        self._fetching: Future[None] | None = None
        self._next_refresh = self._next_reload = time.monotonic()

    def __call__(self) -> str | None:
        """The header as last fetched."""
        if self._header and not self._fetching and time.monotonic() >= self._next_refresh:
            self._start(self._refresh)
        return self._header

    async def replaces(self, rejected: str | None) -> bool:
        """Call it after a 401. Says whether there is another header to try."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                if self._header == rejected:
                    await self._fetched()
                if self._header == rejected and not self._fetching and time.monotonic() >= self._next_reload:
                    self._next_reload = time.monotonic() + _SHORTEST_PAUSE
                    self._start(self._reload)
                if self._header == rejected:
                    await self._fetched()
        return self._header != rejected

    async def _fetched(self) -> None:
        if fetching := self._fetching:
            await asyncio.wrap_future(fetching)

    def _start(self, fetch: Fetch) -> None:
        done: Future[None] = Future()
        # A running future cannot be cancelled by one of its waiters.
        done.set_running_or_notify_cancel()
        self._fetching = done

        def run() -> None:
            started = time.monotonic()
            try:
                self._header = fetch() or self._header
            except Exception as error:
                log.warning("keeping the previous token", error=type(error).__name__)
            # A plugin may answer with the same expiring token for minutes; a slow one is asked less often.
            pause = min(max(_SHORTEST_PAUSE, 20 * (time.monotonic() - started)), _LONGEST_PAUSE)
            self._next_refresh, self._fetching = time.monotonic() + pause, None
            done.set_result(None)

        # A daemon, so that a hung plugin cannot keep the process from ending.
        threading.Thread(target=run, daemon=True).start()
