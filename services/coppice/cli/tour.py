"""The steps of `coppice demo`. It changes the cluster as kubectl would, and only reads from the services."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from pathlib import Path

import grpc
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress
from rich.table import Table

from coppice.api import Json, kinds, labels
from coppice.cli.cascade_view import show_cascade
from coppice.cli.traces import trace_tree
from coppice.kube.client import Client
from coppice.sandbox import workloads
from coppice.sandbox.cluster import Sandbox, running_sandbox
from coppice.sandbox.collector import Span
from coppice.sandbox.errors import SandboxError
from coppice_client import CallError, Controller, Deleter
from coppice_client.v1 import controller_pb2, deleter_pb2

_NAMESPACE = "default"
_NODES = 16
_INSTANCES = 50
_STEP_SECONDS = 120
_POLL_SECONDS = 0.2


async def tour(directory: Path) -> None:
    console = Console(highlight=False, markup=False)
    console.print(f"Starting a Kubernetes control plane and {_NODES} simulated nodes", style="bold")
    async with running_sandbox(directory, _NODES) as sandbox, sandbox.control_plane.client() as kube:
        await sandbox.services.start()
        for service in sandbox.services:
            console.print(f"{service.name:<10}  gRPC on {service.address}")
        steps = _Steps(console, sandbox, kube)

        console.print("\nApplying simple1: a base gang, and two scaled gangs that wait for it", style="bold")
        console.print(_gang_table(await steps.bring_up(workloads.simple1())))

        console.print(f"\nApplying llm: {_INSTANCES} prefill and {_INSTANCES} decode instances", style="bold")
        large = (await steps.bring_up(workloads.disaggregated("llm", _INSTANCES))).workload

        console.print("\nDeleting llm, as `kubectl delete` does", style="bold")
        await steps.delete(large)

        console.print("\nThe trace of that deletion", style="bold")
        console.print(trace_tree(await steps.deletion_trace(large)))
    console.print("\nAll stopped. `coppice sandbox` runs such a cluster for your own use.")


class _Steps:
    def __init__(self, console: Console, sandbox: Sandbox, kube: Client) -> None:
        self._console = console
        self._sandbox = sandbox
        self._kube = kube

    async def bring_up(self, manifest: Json) -> controller_pb2.DescribeWorkloadResponse:
        name = manifest["metadata"]["name"]
        started = time.monotonic()
        await self._kube.create(kinds.POD_CLIQUE_SET, _NAMESPACE, manifest)
        async with (
            Controller(self._sandbox.services.controller.address) as controller,
            self._limited(f"starting {name}"),
        ):
            with Progress(
                "{task.description}", BarColumn(), MofNCompleteColumn(), console=self._console
            ) as bars:
                rows = [bars.add_task(f"Pods {stage}", total=None) for stage in ("created", "bound", "ready")]
                while True:
                    described = await _describe(controller, name)
                    pods = described.workload.pods
                    for row, count in zip(rows, (pods.created, pods.assigned, pods.ready), strict=True):
                        bars.update(row, completed=count, total=pods.desired or None)
                    if 0 < pods.desired == pods.ready and all(g.phase == "Running" for g in described.gangs):
                        break
                    await self._pause()
        self._console.print(f"{pods.ready} pods Ready in {time.monotonic() - started:.1f} s")
        return described

    async def delete(self, workload: controller_pb2.Workload) -> None:
        started = time.monotonic()
        await self._kube.delete(kinds.POD_CLIQUE_SET, _NAMESPACE, workload.name)
        async with (
            Deleter(self._sandbox.services.deleter.address) as deleter,
            self._limited(f"deleting {workload.name}"),
        ):
            await show_cascade(self._cascade(deleter, workload.uid), self._console)
            # The clock stops on the API's word, not the deleter's.
            selector = labels.selector(labels.of_set(workload.name))
            for kind in (kinds.POD, kinds.CLIQUE, kinds.GROUP, kinds.GANG):
                while await self._kube.list_all(kind, _NAMESPACE, labels=selector, metadata_only=True):
                    await self._pause()
        seconds = time.monotonic() - started
        self._console.print(f"{workload.pods.ready} pods and all their owners gone in {seconds:.1f} s")

    async def deletion_trace(self, workload: controller_pb2.Workload) -> list[Span]:
        """Waits for the deleter's span of the cascade and for everything above it."""
        async with self._limited("collecting the trace"):
            while True:
                spans = {span.span_id: span for span in self._sandbox.collector.spans}
                cascades = (span for span in spans.values() if span.name == "cascade")
                span = next((each for each in cascades if each.attributes["name"] == workload.name), None)
                while span and span.parent_id:
                    span = spans.get(span.parent_id)
                if span:
                    return [each for each in spans.values() if each.trace_id == span.trace_id]
                await self._pause()

    async def _cascade(self, deleter: Deleter, uid: str) -> AsyncIterator[deleter_pb2.Cascade]:
        # Following it with RunCascade could start the cascade, which is the controller's part.
        while True:
            listed = await deleter.list_cascades(deleter_pb2.ListCascadesRequest())
            if cascade := next((each for each in listed.cascades if each.target.uid == uid), None):
                yield cascade
                if cascade.state == deleter_pb2.CASCADE_STATE_DONE:
                    return
            await self._pause()

    async def _pause(self) -> None:
        self._sandbox.check()
        for service in self._sandbox.services:
            service.check()
        await asyncio.sleep(_POLL_SECONDS)

    @contextlib.asynccontextmanager
    async def _limited(self, step: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(_STEP_SECONDS):
                yield
        except TimeoutError:
            log = self._sandbox.services.controller.log[-2000:]
            raise SandboxError(
                f"{step} took over {_STEP_SECONDS} s. The controller's log ends:\n{log}"
            ) from None


async def _describe(controller: Controller, name: str) -> controller_pb2.DescribeWorkloadResponse:
    """Empty until the controller has seen the set."""
    try:
        return await controller.describe_workload(controller_pb2.DescribeWorkloadRequest(name=name))
    except CallError as error:
        if error.code not in (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.UNAVAILABLE):
            raise
        return controller_pb2.DescribeWorkloadResponse()


def _gang_table(described: controller_pb2.DescribeWorkloadResponse) -> Table:
    table = Table("GANG", "WAITS FOR", "PHASE", "CLIQUE", "READY", box=None, pad_edge=False)
    for gang in described.gangs:
        heading = gang.name, gang.base_gang or "-", gang.phase
        for clique in gang.cliques:
            table.add_row(*heading, clique.name, f"{clique.pods.ready}/{clique.pods.desired}")
            heading = "", "", ""
    return table
