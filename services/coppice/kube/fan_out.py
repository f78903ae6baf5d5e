"""Runs many calls at once. A failure, or a cancellation, leaves none of them running."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

Item = TypeVar("Item")


async def together(calls: Iterable[Awaitable[Item]]) -> list[Item]:
    tasks = [asyncio.ensure_future(call) for call in calls]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def for_each(items: Iterable[Item], work: Callable[[Item], Awaitable[object]], at_once: int) -> None:
    """Starts them in order."""
    items = list(items)
    remaining = iter(items)

    async def worker() -> None:
        for item in remaining:
            await work(item)

    await together(worker() for _ in range(min(len(items), at_once)))
