"""Replaces all pods of some cliques and keeps the cliques, so that no scaling is undone."""

from collections.abc import Collection, Iterable

import msgspec

from coppice.api import labels
from coppice.controller.actions import Note, Patch, RestartCliques
from coppice.controller.counts import Clique, Restart
from coppice.controller.decisions.updates import Update
from coppice.controller.plan import Plan
from coppice.controller.records import Pod, Resource
from coppice.controller.render.children import wanted_clique
from coppice.controller.render.patches import patch_towards


def restart(
    root: Resource,
    plan: Plan,
    cliques: Iterable[Clique],
    prompted_by: Collection[str],
    order: Restart,
    note: Note,
    witness: Pod | None = None,
) -> RestartCliques | None:
    """Moves `cliques` to a new cycle, and to the latest template once the set's status has it on record."""
    switch = Update.of(root).hash == plan.layout.generation_hash
    first: list[Patch] = []
    last: list[Patch] = []
    planned = [clique for clique in cliques if clique.name in plan.cliques]
    reached = {
        clique.name: clique.resource
        for clique in planned
        if clique.resource and clique.restart.cause == order.cause and clique.name not in prompted_by
    }
    # Where a count has changed since the order's first patches, new ranks could collide with theirs.
    keeping_ranks = {
        _unit(plan, name)
        for name, live in reached.items()
        if live.annotations.get(labels.POD_INDEX_OFFSET) != _offset(plan, name)
    }
    for clique in planned:
        live = clique.resource
        if not live or clique.name in reached:
            continue
        # Adopted pods can be ahead of their clique.
        cycle = max([clique.restart.cycle, *(pod.cycle for pod in clique.pods.values())]) + 1
        stamp = msgspec.json.encode(msgspec.structs.replace(order, cycle=cycle)).decode()
        body = patch_towards(live, wanted_clique(root, plan, clique.name, live)) if switch else {}
        notes = body.setdefault("metadata", {}).setdefault("annotations", {})
        notes[labels.RESTART] = stamp
        if plan.cliques[clique.name].group and _unit(plan, clique.name) not in keeping_ranks:
            # A group replica restarts whole, which is the one moment at which its ranks can be dealt anew.
            notes[labels.POD_INDEX_OFFSET] = _offset(plan, clique.name)
        # A count may be changed only by a patch that fails when someone else has just changed it.
        notes.pop(labels.TEMPLATE_REPLICAS, None)
        body.get("spec", {}).pop("replicas", None)
        (last if clique.name in prompted_by else first).append(Patch(live, body))
    stages = tuple(tuple(stage) for stage in (first, last) if stage)
    return RestartCliques(stages, note, witness) if stages else None


def _unit(plan: Plan, clique: str) -> tuple[str, int]:
    planned = plan.cliques[clique]
    return planned.group, planned.group_replica


def _offset(plan: Plan, clique: str) -> str:
    return str(plan.template_of(clique).message.pod_index_offset)
