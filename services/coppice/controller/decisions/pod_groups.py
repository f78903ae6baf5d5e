"""Mirrors each PodGang as the PodGroup of the set's scheduler."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from coppice.api import labels
from coppice.api.kinds import GANG
from coppice.controller.actions import Step
from coppice.controller.admission.state import Obstacle
from coppice.controller.backends import BACKENDS
from coppice.controller.backends.base import Backend
from coppice.controller.decisions.children import converge
from coppice.controller.records import Resource
from coppice.controller.render.children import Wanted
from coppice.controller.render.gangs import wanted_gang
from coppice.controller.render.patches import patch_towards
from coppice.controller.topology import topology_obstacle
from coppice.controller.workload import Workload


def sync_pod_group(workload: Workload, name: str, _now: float) -> Iterator[Step]:
    backend, root, gang = BACKENDS.get(workload.traits.scheduler), workload.root, workload.owned(GANG, name)
    if not (backend and root and gang):
        return
    # A create that is sure to be refused would still be backing off when the cause has gone.
    if name in workload.children[backend.kind] or not backend.lacks(root, gang, None, workload.surroundings):
        yield from converge(workload, backend.kind, name, gang, partial(_wanted, workload, backend, gang))


def backend_obstacle(workload: Workload, name: str) -> Obstacle | None:
    """It holds back a first release only. What becomes of a running gang is the scheduler's business."""
    backend, tally = BACKENDS.get(workload.traits.scheduler), workload.index.gang(name).tally
    if not (backend and workload.root) or tally.created > tally.gated:
        return None
    gang, live = workload.owned(GANG, name), workload.owned(backend.kind, name)
    lack = backend.lacks(workload.root, gang, live, workload.surroundings)
    if lack := lack or _too_old(workload, backend, name):
        return Obstacle("SchedulerNotInstalled", f"{workload.traits.scheduler} cannot run it: {lack}")
    return topology_obstacle(workload)


def pod_group_is_in_place(workload: Workload, name: str) -> bool:
    """With its present minimums and constraints, since a pod stays where the scheduler first puts it."""
    backend, root, plan = BACKENDS.get(workload.traits.scheduler), workload.root, workload.plan
    if backend is None:
        return True
    gang, live = workload.owned(GANG, name), workload.owned(backend.kind, name)
    if not (root and plan and gang and live):
        return False
    return not (
        "spec" in patch_towards(gang, wanted_gang(workload, root, plan, name, gang))
        or "spec" in patch_towards(live, _wanted(workload, backend, gang, live))
    )


def _too_old(workload: Workload, backend: Backend, gang: str) -> str:
    """PodGroups are written strictly, so a CRD that would drop one of their fields refuses them."""
    for setback in workload.agenda.setbacks.current(now=0):
        _, found, field = setback.problem.message.partition("unknown field ")
        refused = found and setback.action.subjects[0].kind is backend.kind
        # The watch can show a retry's success before its reply has come.
        if refused and not pod_group_is_in_place(workload, gang):
            return f"its PodGroup has no field {field.partition(',')[0]}; Coppice needs {backend.release}"
    return ""


def _wanted(workload: Workload, backend: Backend, gang: Resource, live: Resource | None) -> Wanted:
    assert workload.root
    # The scheduler keeps marks of its own here, so none is ever removed.
    tags, notes, present = (live.labels, live.annotations, live.spec) if live else ({}, {}, {})
    theirs = {key: tags[key] for key in backend.schedulers_labels if key in tags}
    ours = {key: value for key, value in gang.annotations.items() if not key.startswith(labels.STATE_PREFIX)}
    spec = backend.spec(workload.root, gang, live, workload.surroundings)
    return Wanted(
        tags | gang.labels | theirs,
        notes | ours,
        {key: _laid_over(value, present.get(key)) for key, value in spec.items()},
    )


def _laid_over(wanted: Any, live: Any) -> Any:
    """Keeps what others have filled in, even inside a list of named entries, which a patch replaces whole."""
    if isinstance(wanted, dict):
        live = live if isinstance(live, dict) else {}
        merged = live | {key: _laid_over(value, live.get(key)) for key, value in wanted.items()}
        return {key: value for key, value in merged.items() if value is not None}
    if wanted and isinstance(wanted, list) and isinstance(wanted[0], dict):
        by_name = {entry.get("name"): entry for entry in live or ()}
        return [_laid_over(entry, by_name.get(entry["name"])) for entry in wanted]
    # A Go client writes an absent struct back as {}.
    return live if wanted is None and not live else wanted
