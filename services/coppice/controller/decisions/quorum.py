"""Whether enough of a gang, a group or a set replica is there. It reads the index, never pods."""

from typing import NamedTuple

from coppice.api import names
from coppice.api.kinds import CLIQUE, GANG, GROUP
from coppice.controller.conditions import is_true
from coppice.controller.counts import Tally
from coppice.controller.records import Resource
from coppice.controller.workload import Workload


def has_all_cliques(workload: Workload, gang: str) -> bool:
    tally = workload.index.gang(gang).tally
    if workload.plan:
        return gang in workload.plan.gangs and tally.cliques == len(workload.plan.gangs[gang].cliques)
    live = workload.owned(GANG, gang)
    return live is not None and tally.cliques - tally.idle >= len(live.spec.get("podgroups", ()))


def is_complete(workload: Workload, gang: str) -> bool:
    """Every pod of the gang exists."""
    tally = workload.index.gang(gang).tally
    return tally.created == tally.desired and has_all_cliques(workload, gang)


def is_scheduled(workload: Workload, gang: str) -> bool:
    """Every clique has its minimum bound to nodes."""
    tally = workload.index.gang(gang).tally
    return tally.scheduled == tally.cliques and has_all_cliques(workload, gang)


def has_been_bound(workload: Workload, gang: str) -> bool:
    """It has been scheduled at some time."""
    live = workload.owned(GANG, gang)
    return workload.ticket(gang).bound or (live is not None and is_true(live.status, "InitiallyScheduled"))


def is_ready(workload: Workload, gang: str) -> bool:
    tally = workload.index.gang(gang).tally
    return tally.available == tally.cliques and has_all_cliques(workload, gang)


def is_available(workload: Workload, clique: str) -> bool:
    posted = workload.index.posted(clique)
    return bool(posted and posted[1].available)


def unit_is_available(group: Resource, unit: Tally) -> bool:
    return unit.available == len(group.spec.get("cliqueNames", ()))


class Replicas(NamedTuple):
    """How many of a group's replicas are in each state. One that lacks a member is in none."""

    scheduled: int
    available: int
    updated: int
    # No member is breached.
    sound: int


def count_replicas(workload: Workload, group: Resource) -> Replicas:
    members = len(group.spec.get("cliqueNames", ()))
    # Bounded by what exists, since the count itself may be one that the planner has refused.
    existing = {
        posted[0].group_replica
        for posted in map(workload.index.posted, workload.index.group(group.name).cliques)
        if posted
    }
    units = [
        workload.index.unit(group.name, replica).tally
        for replica in existing
        if 0 <= replica < group.replicas
    ]
    units = [unit for unit in units if unit.cliques == members]
    return Replicas(
        scheduled=sum(unit.scheduled == members for unit in units),
        available=sum(unit.available == members for unit in units),
        updated=sum(unit.available == members and not unit.stale for unit in units),
        sound=sum(not unit.breached for unit in units),
    )


class Part(NamedTuple):
    """A standalone clique or a group of one set replica."""

    is_group: bool
    available: bool
    updated: bool


def parts_of(workload: Workload, root: Resource, replica: int) -> list[Part]:
    """Named by the set's own spec, whose list of names cannot change, so that this needs no layout."""
    template = root.spec.get("template", {})
    groups = template.get("podCliqueScalingGroups") or ()
    members = {name for group in groups for name in group.get("cliqueNames", ())}
    parts = []
    for clique in template.get("cliques", ()):
        if clique["name"] not in members:
            name = names.child(root.name, replica, clique["name"])
            posted = workload.index.posted(name) if workload.owned(CLIQUE, name) else None
            available = bool(posted and posted[1].available)
            parts.append(Part(False, available, available and not (posted and posted[1].stale)))
    for each in groups:
        group = workload.owned(GROUP, names.child(root.name, replica, each["name"]))
        available = bool(group and count_replicas(workload, group).available >= group.minimum)
        parts.append(
            Part(True, available, available and not (group and workload.index.group(group.name).tally.stale))
        )
    return parts
