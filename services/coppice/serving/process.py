"""The life of a long-running command: one event loop, ended by SIGINT or SIGTERM."""

import asyncio
import contextlib
import signal
from collections.abc import Coroutine
from typing import Any

import uvloop


def run_until_signal(main: Coroutine[Any, Any, None]) -> None:
    """The first signal cancels `main`; later ones are ignored, so that its cleanup can finish."""

    async def supervise() -> None:
        task = asyncio.create_task(main)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        with contextlib.suppress(asyncio.CancelledError):
            await task

    uvloop.run(supervise())
