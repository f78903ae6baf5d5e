"""The metadata watches that carry on from a survey's lists and keep its ledger current."""

import asyncio
import contextlib
from collections.abc import Callable

from coppice.api.kinds import POD, Kind
from coppice.deleter import hierarchy
from coppice.deleter.graph import Node
from coppice.deleter.ledger import Ledger
from coppice.deleter.retries import retry_after
from coppice.deleter.survey import Listing
from coppice.kube import errors
from coppice.kube.backoff import backoff
from coppice.kube.client import Client


class Watches:
    """Each starts as soon as its list ends, and holds its events back until there is a ledger to feed."""

    def __init__(
        self, client: Client, namespace: str, tasks: asyncio.TaskGroup, wake: Callable[[], None]
    ) -> None:
        self._client = client
        self._namespace = namespace
        self._tasks = tasks
        self._wake = wake
        self._running: dict[Kind, asyncio.Task[None]] = {}
        self._broken: dict[Kind, str] = {}
        self._feeding = asyncio.Event()

    @property
    def blindness(self) -> str:
        """Why an owner could be orphaned now without our hearing of it; empty if none could."""
        return next((cause for kind, cause in self._broken.items() if kind in hierarchy.OWNERS), "")

    def follow(self, listing: Listing) -> None:
        if earlier := self._running.pop(listing.kind, None):
            earlier.cancel()
            self._broken.pop(listing.kind, None)
        if not listing.empty or listing.kind in hierarchy.ESSENTIAL:
            self._running[listing.kind] = self._tasks.create_task(self._run(listing))

    def feed(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._feeding.set()

    def stop(self) -> None:
        for task in self._running.values():
            task.cancel()

    def _tell(self, change: str, node: Node) -> None:
        if change != "DELETED":
            self._ledger.observe(node)
        elif node.ref.kind is POD and node.deleting and not node.grace_seconds:
            # Its containers have stopped, so it need not be looked up to rule out a lost label.
            self._ledger.reread(node.ref.uid, None)
        else:
            self._ledger.vanish(node.ref.uid)

    async def _run(self, listing: Listing) -> None:
        kind, version = listing.kind, listing.version
        failures = 0
        while True:
            events = self._client.watch(
                kind,
                self._namespace,
                resource_version=version,
                labels=listing.labels,
                fields=listing.fields,
                metadata_only=True,
            )
            asked, cause = 0.0, "the watch ended"
            try:
                async with contextlib.aclosing(events):
                    async for change, item in events:
                        await self._feeding.wait()
                        if change != "BOOKMARK":
                            self._tell(change, Node.of(kind, item))
                        version, failures = item["metadata"]["resourceVersion"], 0
                        self._wake()
            except errors.Expired:
                await self._feeding.wait()
                self._ledger.halt()
                self._wake()
                return
            except errors.ApiError as error:
                asked, cause = retry_after(error), str(error)
            failures += 1
            self._broken[kind] = cause
            await asyncio.sleep(asked + backoff(failures, first=0.05, longest=2))
            del self._broken[kind]
