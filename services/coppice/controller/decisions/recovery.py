"""Recycles what has been short of its minimum for longer than terminationDelay.

The timer is the clique's own MinAvailableBreached condition, so it survives a restart of the controller.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from coppice.api import Json
from coppice.api.kinds import GROUP
from coppice.controller.actions import Note, Step, WaitForLayout, WaitUntil
from coppice.controller.conditions import elapses, find_condition
from coppice.controller.counts import Clique, Place, Restart, Sum
from coppice.controller.decisions.restarts import restart
from coppice.controller.decisions.updates import is_open
from coppice.controller.plan import Plan
from coppice.controller.workload import Workload

BREACHED = "MinAvailableBreached"
REPLICA_RECYCLED = "set replica breached"
_FIRST_PAUSE = 10
_LONGEST_PAUSE = 600
# A breach this long after the last recycle is a new failure, not the same one again.
_STREAK_SECONDS = 1800


class Breach(NamedTuple):
    clique: str
    since: str
    due: float
    streak: int


def has_run(clique: Clique, status: Json) -> bool:
    """It has had its present minimum scheduled since it was last restarted."""
    ran = status.get("ranWith")
    return bool(
        clique.resource
        and ran
        and ran["cycle"] == clique.restart.cycle
        and ran["minAvailable"] >= clique.resource.minimum
    )


def breached_since(clique: Clique) -> str | None:
    """By its status. What has never run has not failed, however long it waits."""
    status = clique.resource.status if clique.resource else {}
    condition = find_condition(status, BREACHED)
    return (
        condition["lastTransitionTime"]
        if condition.get("status") == "True" and has_run(clique, status)
        else None
    )


def recover(workload: Workload, name: str, now: float) -> Iterator[Step]:
    replica, root, plan = int(name), workload.root, workload.current_plan
    if not (root and workload.broken.get(replica)):
        return
    if plan is None:
        yield WaitForLayout()
        return

    def recycle(scope: Sum, breaches: list[Breach], cause: str, reason: str, what: str) -> Iterator[Step]:
        first = min(breaches, key=lambda breach: (breach.since, breach.clique))
        order = Restart(
            cause=f"{cause} since {first.since}", at=now, streak=max(each.streak for each in breaches) + 1
        )
        message = f"Recycling {what}: {first.clique} has been below its minimum since {first.since}"
        prompted_by = {breach.clique for breach in breaches}
        if action := restart(
            root, plan, scope.cliques.values(), prompted_by, order, Note(reason, message, warning=True)
        ):
            yield action

    fatal: list[Breach] = []
    repairs: list[tuple[str, int, list[Breach]]] = []
    for group, units in _breaches(workload, plan, replica).items():
        expired = {
            index: due for index, unit in units.items() if (due := [each for each in unit if each.due <= now])
        }
        yield from (WaitUntil(each.due) for unit in units.values() for each in unit if each.due > now)
        live = workload.owned(GROUP, group)
        spare = live.replicas - live.minimum if live else 0
        if len(expired) > spare:
            fatal += [each for unit in expired.values() for each in unit]
        elif len(units) <= spare:
            repairs += [(group, index, unit) for index, unit in expired.items()]

    if fatal:
        scope = workload.index.replica(replica)
        yield from recycle(
            scope, fatal, REPLICA_RECYCLED, "PodCliqueSetReplicaDeleteSuccessful", f"replica {replica}"
        )
        return
    for group, index, unit in repairs:
        reason = "PodCliqueScalingGroupReplicaDeleteSuccessful"
        scope = workload.index.unit(group, index)
        yield from recycle(scope, unit, "group replica breached", reason, f"replica {index} of {group}")


def _breaches(workload: Workload, plan: Plan, replica: int) -> dict[str, dict[int, list[Breach]]]:
    """By group and group replica. The standalone cliques are one group, named "", with nothing to spare."""
    found: defaultdict[str, defaultdict[int, list[Breach]]] = defaultdict(lambda: defaultdict(list))
    for name in workload.broken[replica]:
        clique = workload.cliques[name]
        since = breached_since(clique)
        # The status is a moment behind, so the pods have to agree.
        if not (since and clique.resource and clique.tally().breached and name in plan.cliques):
            continue
        place = Place.of(clique.resource)
        group = workload.owned(GROUP, place.group)
        if group and is_open(group.status):
            continue
        streak = clique.restart.streak if elapses(since, 0) - clique.restart.at < _STREAK_SECONDS else 0
        pause = min(_FIRST_PAUSE * 2 ** min(streak - 1, 20), _LONGEST_PAUSE) if streak > 0 else 0
        due = elapses(since, plan.layout.termination_delay_seconds + pause)
        found[place.group][place.group_replica].append(Breach(name, since, due, streak))
    return {group: dict(units) for group, units in found.items()}
