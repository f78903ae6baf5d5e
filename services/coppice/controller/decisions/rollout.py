"""Replaces outdated pods within a budget: by pod in a standalone clique, by replica in a group."""

from collections.abc import Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

from coppice.api import names
from coppice.api.kinds import CLIQUE, GROUP
from coppice.controller.actions import Note, Remove, Step, Subject, WaitForLayout, WaitUntil, subject_of
from coppice.controller.counts import Clique, Restart, Sum
from coppice.controller.decisions.quorum import is_scheduled, unit_is_available
from coppice.controller.decisions.restarts import restart
from coppice.controller.decisions.updates import Update, start_times
from coppice.controller.plan import Plan
from coppice.controller.records import Resource, is_edited
from coppice.controller.workload import Workload

Item = TypeVar("Item")


class Unit(NamedTuple, Generic[Item]):
    """What is replaced in one step."""

    item: Item
    outdated: bool
    up: bool
    # Its replacement has been ordered, and the cache may not show that yet.
    chosen: bool


def choose(units: Iterable[Unit[Item]], wanted: int, max_unavailable: int) -> Iterator[Unit[Item]]:
    """Outdated units that are down cost nothing. The others go in order, as far as the budget allows."""
    units = list(units)
    unavailable = wanted - sum(unit.up and not unit.chosen for unit in units)
    yield from (unit for unit in units if unit.outdated and not (unit.up or unit.chosen))
    candidates = [unit for unit in units if unit.outdated and unit.up and not unit.chosen]
    yield from candidates[: max(max_unavailable - unavailable, 0)]


def roll(workload: Workload, name: str, now: float) -> Iterator[Step]:
    replica, root, plan = int(name), workload.root, workload.current_plan
    if not (root and workload.index.replica(replica).tally.outdated):
        return
    if plan is None:
        yield WaitForLayout()
        return
    update = Update.of(root)
    if plan.layout.update_on_delete or not update.open or update.hash != plan.layout.generation_hash:
        return
    if workload.agenda.doubts_end > now:
        # No event announces that a doubt has given its share of the budget back.
        yield WaitUntil(workload.agenda.doubts_end)
    its_turn = update.replica == replica
    for each in plan.standalone_of.get(replica, ()):
        if (clique := workload.clique(each)) and clique.tally().outdated:
            budget = plan.template_of(each).message.rolling_update.max_unavailable
            yield from _roll_clique(workload, root, clique, budget if its_turn else 0, now)
    if its_turn and not is_scheduled(workload, names.set_replica(root.name, replica)):
        # A group replica that was taken down now would stay gated until the whole base gang has room.
        its_turn = False
        yield WaitForLayout()
    for each in plan.groups_of.get(replica, ()):
        if (group := workload.owned(GROUP, each)) and workload.index.group(each).tally.outdated:
            budget = plan.group_template_of(each).rolling_update.max_unavailable
            yield from _roll_group(workload, root, plan, group, budget if its_turn else 0, now)


def _awaits_restoring(clique: Clique) -> bool:
    """If a webhook keeps editing it, replacing its pods would never end."""
    return bool(clique.resource and clique.is_switched and is_edited(clique.resource))


def _roll_clique(
    workload: Workload, root: Resource, clique: Clique, budget: int, now: float
) -> Iterator[Step]:
    resource = clique.resource
    if not resource or not clique.is_switched or _awaits_restoring(clique):
        return  # A replacement would be outdated too.
    units = (
        Unit(
            pod,
            pod.template_hash != clique.target_hash,
            pod.ready,
            workload.agenda.is_replacing(subject_of(pod), now),
        )
        for pod in sorted(clique.holders.values(), key=lambda pod: (pod.created, pod.index))
    )
    for unit in choose(units, resource.replicas, budget):
        note = Note("PodReplaced", f"Deleted Pod {unit.item.name} to update it")
        # A pod that was free to take because it was down is spared if it has come up since.
        yield Remove(unit.item, (root, resource), exact=not unit.up, note=note)


def _order(root: Resource, members: Iterable[Clique], now: float) -> Restart:
    """One that has reached only some members is carried on, while its update is open and its goal stands."""
    members = sorted(members, key=lambda clique: clique.name)
    goal = f"update to {' '.join(clique.target_hash for clique in members)} from cycles "
    starts = start_times(root.status)
    last = max((clique.restart for clique in members), key=lambda order: order.at)
    reached = (clique for clique in members if clique.restart.cause == last.cause)
    is_current = last.cause.startswith(goal) and last.at >= min(starts, default=0)
    if is_current and not any(clique.tally().outdated for clique in reached):
        return last
    # A retry that has yet to see the first attempt comes to the same cause.
    cause = goal + " ".join(str(clique.restart.cycle) for clique in members)
    # The other times may be from another controller, whose clock was ahead.
    return Restart(cause=cause, at=max(now, last.at + 0.001, *starts))


def _roll_group(
    workload: Workload, root: Resource, plan: Plan, group: Resource, budget: int, now: float
) -> Iterator[Step]:
    def unit(replica: int) -> Unit[tuple[int, Sum]]:
        members = workload.index.unit(group.name, replica)
        chosen = any(workload.agenda.is_replacing(Subject(CLIQUE, name), now) for name in members.cliques)
        return Unit(
            (replica, members), members.tally.outdated > 0, unit_is_available(group, members.tally), chosen
        )

    replicas = min(group.replicas, plan.groups[group.name].replicas)
    for each in choose(map(unit, range(replicas)), replicas, budget):
        replica, members = each.item
        if len(members.cliques) < len(plan.group_template_of(group.name).clique_names):
            continue  # It only looks down if a member has yet to be adopted, and it would go a second time.
        if any(map(_awaits_restoring, members.cliques.values())):
            continue
        outdated = [name for name, clique in members.cliques.items() if clique.tally().outdated]
        order = _order(root, members.cliques.values(), now)
        note = Note(
            "PodCliqueScalingGroupReplicaReplaced",
            f"Replacing replica {replica} of {group.name} to update it",
        )
        if action := restart(root, plan, members.cliques.values(), outdated, order, note):
            yield action
