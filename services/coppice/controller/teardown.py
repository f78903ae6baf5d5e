"""Hands what a deleted owner has left behind to the deleter, and follows a foreground deletion's progress."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

import structlog

from coppice.api import Json
from coppice.api.kinds import CLIQUE, GANG, GROUP, SET_KIND_NAMES
from coppice.controller.records import Owner
from coppice.controller.ripples import mark_set_status
from coppice.controller.workload import Workload
from coppice.kube.backoff import backoff
from coppice_client import CallError, Deleter
from coppice_client.v1 import deleter_pb2

log = structlog.get_logger()

# Each cascade lists pods for itself, so beyond this many one sweep of the whole set is cheaper.
_SEPARATE_CASCADES = 3
SWEEP = Owner("", "", "")
_WITHOUT_DELETER = "the deleter cannot be reached, so only Kubernetes' slower collector is at work"


def targets(workload: Workload) -> set[Owner]:
    """The cascades that should be running, with SWEEP standing for many small ones."""
    owners = workload.dependents.cascades
    if not owners:
        return set()
    sets = {owner for owner in owners if owner.kind in SET_KIND_NAMES}
    # Kubernetes' collector works from the top, and what it strands is part of a cascade that is running.
    running = workload.dependents.running
    if not workload.active_root and any(owner.kind in SET_KIND_NAMES for owner in (*sets, *running)):
        return sets
    covered = tuple(f"{owner.name}-" for owner in running if owner.kind == GROUP.name)
    rest = {
        owner for owner in owners - sets if not (owner.kind == CLIQUE.name and owner.name.startswith(covered))
    }
    many = len(rest) > _SEPARATE_CASCADES or (rest and SWEEP in running)
    # A gang is no cascade's target, but it can leave a PodGroup behind.
    many = many or any(owner.kind == GANG.name for owner in rest)
    return sets | ({SWEEP} if many else rest)


async def tear_down(workload: Workload, target: Owner, deleter: Deleter, touched: Callable[[], None]) -> None:
    """Calls the deleter until the caches show that there is nothing left to call it for."""
    call: Callable[[], Awaitable[object]] = (
        (
            lambda: deleter.sweep(
                deleter_pb2.SweepRequest(namespace=workload.namespace, set_name=workload.name)
            )
        )
        if target is SWEEP
        else (lambda: _follow(workload, target, deleter, touched))
    )
    workload.dependents.running.add(target)
    repeats = 0
    while target in targets(workload):
        before = set(workload.dependents.cascades)
        longest = 60
        try:
            await call()
        except CallError as error:
            longest = 3
            _show(workload, target, _stalled("DeleterUnavailable", _WITHOUT_DELETER), touched)
            log.warning(
                "deleter call failed", namespace=workload.namespace, set=workload.name, code=error.code.name
            )
        # What is left may be beyond the deleter's power, such as an object that it may not delete.
        repeats = repeats + 1 if before <= workload.dependents.cascades else 1
        await asyncio.sleep(backoff(repeats, first=0.05, longest=longest))
    workload.dependents.running.remove(target)


async def _follow(workload: Workload, target: Owner, deleter: Deleter, touched: Callable[[], None]) -> None:
    reference = deleter_pb2.ObjectRef(
        kind=target.kind, namespace=workload.namespace, name=target.name, uid=target.uid
    )
    request = deleter_pb2.RunCascadeRequest(target=reference, set_name=workload.name)
    async with contextlib.aclosing(deleter.run_cascade(request)) as updates:
        async for update in updates:
            _show(workload, target, _as_status(update.cascade), touched)


def _show(workload: Workload, target: Owner, deletion: Json, touched: Callable[[], None]) -> None:
    if workload.root and workload.root.uid == target.uid:
        workload.deletion = deletion
        mark_set_status(workload, time.time())
        touched()


def _stalled(reason: str, message: str) -> Json:
    """Without counts, as nobody keeps them true."""
    return {"blockers": [{"reason": reason, "message": message}], "blockerCount": 1}


def _as_status(cascade: deleter_pb2.Cascade) -> Json:
    if cascade.state == deleter_pb2.CASCADE_STATE_FAILED:
        return _stalled("CascadeFailed", cascade.error)
    return {
        "kinds": [
            {"kind": each.kind, "found": each.found, "marked": each.marked, "gone": each.gone}
            for each in cascade.kinds
        ],
        "blockers": [
            {
                "kind": each.object.kind,
                "name": each.object.name,
                "reason": each.reason,
                "message": each.message,
            }
            for each in cascade.blockers
        ],
        "blockerCount": cascade.blocker_count,
    }
