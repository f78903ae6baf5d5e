"""How far an update has come, as the statuses of a set, its groups and its cliques record it.

The set's status is also the rollout's memory: it says that an update is open and whose turn it is,
and the rollout acts only on what has been recorded there.
"""

from typing import NamedTuple, Self

from coppice.api import Json
from coppice.controller.conditions import Verdict, elapses, seconds_of, timestamp
from coppice.controller.counts import Clique
from coppice.controller.decisions.quorum import has_been_bound
from coppice.controller.plan import Plan
from coppice.controller.records import Resource
from coppice.controller.takeover import grove_has_finished, is_our_hash
from coppice.controller.workload import Workload


def is_open(status: Json) -> bool:
    return "updateProgress" in status and "updateEndedAt" not in status["updateProgress"]


def start_times(status: Json) -> list[float]:
    """Of a set's update and of its current turn, which outlasts edits. It has been open since both."""
    progress = status.get("updateProgress", {})
    stamps = (each.get("updateStartedAt") for each in (progress, *progress.get("currentlyUpdating", ())))
    return [seconds_of(stamp) for stamp in stamps if stamp]


class Update(NamedTuple):
    """What a set's status has on record."""

    # None for a new set, and for one that Grove has served so far.
    hash: str | None
    open: bool
    # The set replica whose turn it is.
    replica: int | None

    @classmethod
    def of(cls, root: Resource) -> Self:
        turns = root.status.get("updateProgress", {}).get("currentlyUpdating")
        recorded = root.status.get("currentGenerationHash")
        return cls(
            recorded if is_our_hash(recorded) else None,
            is_open(root.status),
            turns[0]["replicaIndex"] if turns else None,
        )


def set_progress(workload: Workload, root: Resource, plan: Plan, now: float) -> Json:
    """The set's currentGenerationHash and updateProgress, less its counts."""
    update, layout = Update.of(root), plan.layout
    progress, total = dict(root.status.get("updateProgress", {})), workload.index.total.tally
    # What OnDelete has left alone is left alone after a switch of strategy too, until the next edit.
    spared = progress.pop("onDelete", False) and update.hash == layout.generation_hash
    # So is what it has left alone under Grove, which shows as outdated pods after an update that has ended.
    spared = spared or bool(progress and total.outdated and grove_has_finished(root))
    if update.hash != layout.generation_hash:
        # A new set has something to update only if it has adopted pods, and it may not have met them yet.
        if update.hash or (total.stale and not spared):
            progress = {"updateStartedAt": timestamp(now)}
            if update.replica is not None:
                progress["currentlyUpdating"] = root.status["updateProgress"]["currentlyUpdating"]
        elif not workload.agenda.has_met_its_cliques():
            return {}
    elif total.outdated and not (update.open or spared):
        # Outdated pods can also turn up without an edit, by adoption for one.
        progress = {"updateStartedAt": timestamp(now)}
    if progress and "updateEndedAt" not in progress:
        turns = progress.pop("currentlyUpdating", None)
        replica = None if layout.update_on_delete else _whose_turn(workload, plan, update.replica)
        if replica is not None:
            started = {"replicaIndex": replica, "updateStartedAt": timestamp(now)}
            progress["currentlyUpdating"] = turns if turns and replica == update.replica else [started]
        elif layout.update_on_delete or _all_finished(workload, plan):
            progress["updateEndedAt"] = timestamp(now)
    if progress and (layout.update_on_delete or (spared and not _all_finished(workload, plan))):
        progress["onDelete"] = True
    return {
        "currentGenerationHash": layout.generation_hash,
        **({"updateProgress": progress} if progress else {}),
    }


def _all_finished(workload: Workload, plan: Plan) -> bool:
    """Cliques that have yet to be pruned hold it up too: scaling back would keep their pods."""
    return workload.index.total.tally.cliques == len(plan.cliques) and all(
        _is_finished(workload, plan, each) for each in range(plan.layout.replicas)
    )


def _is_finished(workload: Workload, plan: Plan, replica: int) -> bool:
    tally = workload.index.replica(replica).tally
    return tally.cliques == plan.clique_counts[replica] and not tally.stale and tally.ready == tally.desired


def _is_back(workload: Workload, plan: Plan, replica: int) -> bool:
    """Finished, but for scaled gangs that have never had room. No update took those down."""
    tally = workload.index.replica(replica).tally
    if tally.stale or tally.cliques != plan.clique_counts[replica]:
        return False
    waiting = (
        workload.index.gang(name).tally
        for name in plan.gangs_of[replica]
        if plan.gangs[name].base_gang and not has_been_bound(workload, name)
    )
    return tally.ready + sum(gang.desired for gang in waiting if not gang.assigned) == tally.desired


def _whose_turn(workload: Workload, plan: Plan, current: int | None) -> int | None:
    """A replica keeps its turn until it is whole again, so that only one is ever short on purpose."""
    replicas = range(plan.layout.replicas)
    if current is not None and current in replicas and not _is_back(workload, plan, current):
        return current
    tallies = {replica: workload.index.replica(replica).tally for replica in replicas}
    return min(
        (replica for replica, tally in tallies.items() if tally.stale),
        key=lambda replica: (tallies[replica].assigned > 0, not tallies[replica].breached, replica),
        default=None,
    )


def is_behind(clique: Clique, plan: Plan) -> bool:
    """Some pod is outdated, or the pods that took their place are not all ready yet."""
    assert clique.resource
    tally, status = clique.tally(), clique.resource.status
    replacing = is_open(status) or status.get("currentPodTemplateHash") not in (None, clique.target_hash)
    return bool(tally.stale) or (
        replacing and not plan.layout.update_on_delete and tally.ready < tally.desired
    )


class Standing(NamedTuple):
    """Where a clique or a group stands with the latest template."""

    set_replica: int
    # The hashes that it is to reach, by their names in updateProgress.
    targets: dict[str, str]
    behind: bool
    # Something has been replaced since its status was last written.
    advanced: bool


def child_progress(root: Resource, plan: Plan, status: Json, standing: Standing, now: float) -> Json | None:
    """The next updateProgress of a clique or a group."""
    old: Json | None = status.get("updateProgress")
    update, stamp = Update.of(root), timestamp(now)
    on_target = old is not None and all(old.get(key) == value for key, value in standing.targets.items())
    if standing.behind and plan.layout.update_on_delete:
        if on_target and not is_open(status):
            return old
        return {"updateStartedAt": stamp, "updateEndedAt": stamp, **standing.targets}
    if standing.behind and update.open and (update.replica == standing.set_replica or is_open(status)):
        if old and on_target and is_open(status):
            return {**old, "lastProgressAt": stamp} if standing.advanced else old
        return {"updateStartedAt": stamp, "lastProgressAt": stamp, **standing.targets}
    if old and is_open(status):
        return {**old, "updateEndedAt": stamp}
    return old


def stalls_at(status: Json, deadline: float) -> float | None:
    """When an open update will have made no progress for `deadline` seconds."""
    last = status.get("updateProgress", {}).get("lastProgressAt")
    return elapses(last, deadline) if deadline and last and is_open(status) else None


STALLED = "ProgressDeadlineExceeded"


def update_verdict(status: Json, stalled: str, waiting: str = "") -> Verdict | None:
    """The UpdateInProgress condition. `stalled` is what is past its deadline, `waiting` why nothing moves."""
    if "updateProgress" not in status:
        return None
    if not is_open(status):
        return Verdict(False, "NoActiveUpdate", "No update is running")
    if stalled:
        return Verdict(None, STALLED, f"{stalled} has made no progress within its progressDeadline")
    return Verdict(True, "Progressing", waiting or "Pods are being replaced")
