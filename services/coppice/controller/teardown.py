"""Hands what a deleted owner has left behind to the deleter, and follows a foreground deletion's progress."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from itertools import islice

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
# A scale-in is swept once it has ended, or has stranded the pods of this many cliques.
_MOST_GATHERED = 2000
# A cascade is busy if it has this many objects left, and has taken this many steps since its last report.
_BUSY_LEFT, _BUSY_STEPS = 256, 50
# It stays so for this long, or for three reports of a very large one.
_BUSY_SECONDS = 3
SWEEP = Owner("", "", "")
_WITHOUT_DELETER = "the deleter cannot be reached, so only Kubernetes' slower collector is at work"


def targets(workload: Workload) -> set[Owner]:
    """The cascades that should be running, with SWEEP standing for many small ones."""
    dependents = workload.dependents
    sets, running = set(dependents.sets), dependents.running
    # Kubernetes' collector works from the top, and what it strands is part of a cascade that is running.
    if not workload.active_root and any(owner.kind in SET_KIND_NAMES for owner in (*sets, *running)):
        return sets
    if len(dependents.groups) > _SEPARATE_CASCADES:
        return sets | {SWEEP}
    large = sets | dependents.groups
    if 0 < len(dependents.others) < _MOST_GATHERED and workload.agenda.is_removing(CLIQUE):
        return large
    covered = tuple(f"{owner.name}-" for owner in (*large, *running) if owner.kind == GROUP.name)
    uncovered = (
        each for each in dependents.others if not (each.kind == CLIQUE.name and each.name.startswith(covered))
    )
    rest = set(islice(uncovered, _SEPARATE_CASCADES + 1))
    many = len(rest) > _SEPARATE_CASCADES or (rest and SWEEP in running)
    # A gang is no cascade's target, but it can leave a PodGroup behind.
    many = many or any(owner.kind == GANG.name for owner in rest)
    return large | ({SWEEP} if many else rest)


async def tear_down(workload: Workload, target: Owner, deleter: Deleter, touched: Callable[[], None]) -> None:
    """Calls the deleter until the caches show that there is nothing left to call it for."""
    dependents = workload.dependents
    dependents.running.add(target)
    if dependents.count(target) >= _BUSY_LEFT:
        # Its first report is a survey away.
        dependents.busy_until[target.name] = time.time() + 2 * _BUSY_SECONDS
    repeats = 0
    while target in targets(workload):
        before = dependents.all()
        started, longest = time.monotonic(), 60
        try:
            if target is SWEEP:
                await deleter.sweep(
                    deleter_pb2.SweepRequest(namespace=workload.namespace, set_name=workload.name)
                )
            else:
                await _follow(workload, target, deleter, touched)
        except CallError as error:
            longest = 3
            _show(workload, target, _stalled("DeleterUnavailable", _WITHOUT_DELETER), touched)
            log.warning(
                "deleter call failed", namespace=workload.namespace, set=workload.name, code=error.code.name
            )
        # What is left may be beyond the deleter's power, such as an object that it may not delete.
        repeats = repeats + 1 if before <= dependents.all() else 1
        # After many deletes the caches are behind, and would ask for a survey that finds nothing.
        catching_up = min((time.monotonic() - started) / 10, 2)
        await asyncio.sleep(max(backoff(repeats, first=0.05, longest=longest), catching_up))
    dependents.running.remove(target)
    dependents.busy_until.pop(target.name, None)


async def _follow(workload: Workload, target: Owner, deleter: Deleter, touched: Callable[[], None]) -> None:
    reference = deleter_pb2.ObjectRef(
        kind=target.kind, namespace=workload.namespace, name=target.name, uid=target.uid
    )
    request = deleter_pb2.RunCascadeRequest(target=reference, set_name=workload.name)
    last = deleter_pb2.Cascade()
    async with contextlib.aclosing(deleter.run_cascade(request)) as updates:
        async for update in updates:
            if is_busy(last, update.cascade):
                size = sum(kind.found for kind in update.cascade.kinds)
                workload.dependents.busy_until[target.name] = time.time() + max(_BUSY_SECONDS, size / 2500)
            last = update.cascade
            _show(workload, target, _as_status(last), touched)


def is_busy(before: deleter_pb2.Cascade, after: deleter_pb2.Cascade) -> bool:
    """As opposed to small, nearly done, or waiting out grace periods."""
    was, now = (sum(kind.marked + kind.gone for kind in each.kinds) for each in (before, after))
    return now - was >= _BUSY_STEPS and sum(kind.found - kind.gone for kind in after.kinds) >= _BUSY_LEFT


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
