"""Binds released pods in the scheduler's place, which at 50 a second would take most of a benchmark's time.

This happens only between measures, and for every side alike.
"""

import contextlib
import functools
from collections import Counter

import orjson

from coppice.api.kinds import NODE, POD
from coppice.kube import errors
from coppice.kube.client import Client
from coppice.kube.fan_out import for_each
from coppice.sandbox.bench.bare import IN_FLIGHT, BareClient, collection
from coppice.sandbox.bench.observer import Pod
from coppice.sandbox.errors import SandboxError


async def bind_all(client: Client, bare: BareClient, namespace: str, pods: list[Pod]) -> None:
    """Each goes to the node reserved for it, or else to the emptiest one that its node selector allows."""
    nodes = [node["metadata"] for node in await client.list_all(NODE, metadata_only=True)]
    load = Counter(pod.node for pod in pods)

    @functools.cache
    def allowed(selector: frozenset[tuple[str, str]]) -> list[str]:
        if names := [node["name"] for node in nodes if selector <= node["labels"].items()]:
            return names
        raise SandboxError(f"no node of the sandbox has the labels {dict(selector)}")

    async def bind(pod: Pod) -> None:
        node = pod.reserved_node or min(allowed(frozenset(pod.selector.items())), key=load.__getitem__)
        load[node] += 1
        body = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": pod.name},
            "target": {"name": node},
        }
        with contextlib.suppress(errors.Conflict):  # The scheduler got there first.
            await bare.send("POST", f"{collection(POD, namespace)}/{pod.name}/binding", orjson.dumps(body))

    await for_each((pod for pod in pods if not pod.node), bind, IN_FLIGHT)
