"""Kubernetes events for `kubectl describe`. A run of similar ones becomes one."""

import asyncio
import time
from dataclasses import dataclass

import structlog

from coppice.api.kinds import EVENT
from coppice.controller.actions import Note
from coppice.controller.conditions import timestamp
from coppice.controller.records import Resource
from coppice.kube import errors
from coppice.kube.client import Client

log = structlog.get_logger()

_FIRST_WINDOW = 0.5
_LONGEST_WINDOW = 60


@dataclass
class _Run:
    note: Note
    count: int = 0


class Recorder:
    """Best effort: an event that cannot be written is dropped."""

    def __init__(self, client: Client, tasks: asyncio.TaskGroup) -> None:
        self._client = client
        self._tasks = tasks
        self._runs: dict[tuple[str, str], _Run] = {}

    def record(self, root: Resource, note: Note) -> None:
        key = root.uid, note.reason
        if key not in self._runs:
            self._runs[key] = _Run(note)
            self._tasks.create_task(self._drain(key, root))
        run = self._runs[key]
        run.note = note
        run.count += 1

    async def _drain(self, key: tuple[str, str], root: Resource) -> None:
        run, window = self._runs[key], _FIRST_WINDOW
        while True:
            await asyncio.sleep(window)
            if not run.count:
                del self._runs[key]
                return
            more, run.count = run.count - 1, 0
            await self._write(run.note.about or root, run.note, more)
            window = min(window * 3, _LONGEST_WINDOW)

    async def _write(self, about: Resource, note: Note, more: int) -> None:
        now = timestamp(time.time())
        body = {
            "metadata": {"generateName": f"{about.name[:200]}-"},
            "involvedObject": {
                "apiVersion": about.kind.api_version,
                "kind": about.kind.name,
                "namespace": about.namespace,
                "name": about.name,
                "uid": about.uid,
            },
            "type": "Warning" if note.warning else "Normal",
            "reason": note.reason,
            "message": note.message[:1000] + (f" (and {more} more like it)" if more else ""),
            "source": {"component": "coppice-controller"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        log.info(
            "event recorded", reason=note.reason, namespace=about.namespace, name=about.name, times=more + 1
        )
        try:
            await self._client.create(EVENT, about.namespace or "default", body, metadata_only=True)
        except errors.ApiError as error:
            log.debug("event dropped", reason=note.reason, code=error.code)
