"""Counts an operator's writes from the API server's own metrics, refused ones included.

The metrics do not say who asked. Left out is what only others write during a bring-up: bindings, the status
of pods, nodes and autoscalers, endpoints, the scheduler's events, and Leases.
"""

import asyncio
import re
from typing import NamedTuple

from coppice.sandbox.bench.bare import BareClient

_SERIES = re.compile(r"^apiserver_request_total\{(.*)\} (\S+)$", re.MULTILINE)
_LABEL = re.compile(r'(\w+)="([^"]*)"')
_WRITES = {"POST", "PUT", "PATCH", "APPLY", "DELETE", "DELETECOLLECTION"}
_OTHERS_GROUPS = {"events.k8s.io", "coordination.k8s.io", "discovery.k8s.io"}
_OTHERS_RESOURCES = {"endpoints", "nodes", "namespaces"}
_OTHERS_SUBRESOURCES = {("pods", "binding"), ("pods", "status"), ("horizontalpodautoscalers", "status")}
_QUIET_SECONDS = 2


class Writes(NamedTuple):
    objects: int
    events: int


def count_writes(metrics: str) -> Writes:
    objects = events = 0
    for text, count in _SERIES.findall(metrics):
        series = dict(_LABEL.findall(text))
        resource = series["resource"]
        if (
            series["verb"] not in _WRITES
            or series["group"] in _OTHERS_GROUPS
            or resource in _OTHERS_RESOURCES
            or (resource, series["subresource"]) in _OTHERS_SUBRESOURCES
        ):
            continue
        if resource == "events":
            events += int(float(count))
        else:
            objects += int(float(count))
    return Writes(objects, events)


async def writes_so_far(client: BareClient) -> Writes:
    return count_writes((await client.send("GET", "/metrics", accept="text/plain")).decode())


async def until_quiet(client: BareClient) -> None:
    """Returns when nothing but events has been written for a while."""
    before, now = None, (await writes_so_far(client)).objects
    while now != before:
        await asyncio.sleep(_QUIET_SECONDS)
        before, now = now, (await writes_so_far(client)).objects
