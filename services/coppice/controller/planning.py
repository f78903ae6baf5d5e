"""Asks the planner for a workload's layout."""

import asyncio
import time
from collections.abc import Callable

import orjson
import structlog

from coppice.api.kinds import CLIQUE, GROUP
from coppice.controller import changes
from coppice.controller.plan import Plan
from coppice.controller.records import Resource
from coppice.controller.workload import Answer, Workload
from coppice.kube.backoff import backoff
from coppice_client import CallError, Planner
from coppice_client.v1 import planner_pb2

log = structlog.get_logger()


def needs_layout(workload: Workload) -> bool:
    answer = workload.answer
    return bool(workload.active_root) and (
        not answer or answer.revision != workload.revision or bool(answer.error)
    )


def layout_request(workload: Workload, root: Resource) -> planner_pb2.LayoutRequest:
    metadata = {
        "name": root.name,
        "namespace": root.namespace,
        "labels": root.labels,
        "annotations": root.annotations,
    }
    manifest = {
        "apiVersion": root.kind.api_version,
        "kind": root.kind.name,
        "metadata": metadata,
        "spec": root.spec,
    }
    return planner_pb2.LayoutRequest(
        manifest=orjson.dumps(manifest).decode(),
        group_replicas=workload.scaled[GROUP],
        clique_replicas=workload.scaled[CLIQUE],
    )


def take_layout(workload: Workload, asked: Answer, response: planner_pb2.LayoutResponse, now: float) -> None:
    plan = None if response.violations else Plan(response.layout, asked.generation)
    changes.answered(workload, asked._replace(violations=response.violations), plan, now)


async def keep_planned(workload: Workload, planner: Planner, touched: Callable[[], None]) -> None:
    """Returns once the workload has an answer to its latest revision."""
    failures = 0
    while (root := workload.root) and needs_layout(workload):
        asked = Answer(workload.revision, root.generation)
        try:
            response = await planner.layout(layout_request(workload, root))
        except CallError as error:
            failures += 1
            if failures == 1:
                log.warning("no layout", namespace=root.namespace, set=root.name, code=error.code.name)
            if workload.root and workload.root.uid == root.uid:
                changes.answered(workload, asked._replace(error=error.code.name), None, time.time())
                touched()
            await asyncio.sleep(backoff(failures, first=0.1, longest=3))
        else:
            if workload.root and workload.root.uid == root.uid:
                take_layout(workload, asked, response, time.time())
                touched()
