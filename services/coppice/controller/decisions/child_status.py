"""The statuses of cliques, groups and gangs. Each comes from the index and is written only if it differs."""

from collections.abc import Iterator
from itertools import islice

from coppice.api import Json, labels
from coppice.api.kinds import CLIQUE, GANG, GROUP
from coppice.controller.actions import Note, Step, WaitUntil, WriteStatus
from coppice.controller.conditions import Verdict, is_true, merge_conditions
from coppice.controller.counts import Clique, Tally
from coppice.controller.decisions import quorum, updates
from coppice.controller.decisions.gates import obstacle_of
from coppice.controller.decisions.recovery import BREACHED, REPLICA_RECYCLED, has_run
from coppice.controller.decisions.updates import Standing, Update
from coppice.controller.records import Resource
from coppice.controller.tasks import Concern, Task
from coppice.controller.workload import Workload

_SET_HASH = "currentPodCliqueSetGenerationHash"
# A PodGang has a size limit. The domain of any further scope is known from its pods alone.
_RECORDED_DOMAINS = 256
_UPDATING = Verdict(None, "UpdateInProgress", "An update is replacing pods")
_MANY_GANGS = 100


def can_wait(workload: Workload, task: Task) -> bool:
    """A status that claims nothing yet may wait for bulk work to end, which would outdate it in seconds."""
    if task.concern is Concern.CLIQUE_STATUS:
        live = workload.children[CLIQUE].get(task.name)
        # One that has run holds the timer of its breach, and an update's progress has a deadline.
        return live is not None and not any(
            map(live.status.get, ("scheduledReplicas", "ranWith", "updateProgress"))
        )
    if task.concern is Concern.GANG_STATUS and len(workload.tickets) >= _MANY_GANGS:
        live, plan = workload.children[GANG].get(task.name), workload.current_plan
        if plan and task.name not in plan.gangs:
            return True  # It is about to be deleted.
        # That it has been scheduled is to be remembered, and an obstacle is to be told.
        return live is not None and not (
            live.status or quorum.has_been_bound(workload, task.name) or obstacle_of(workload, task.name)
        )
    return False


def clique_status(workload: Workload, name: str, now: float) -> Iterator[Step]:
    clique, root, plan = workload.clique(name), workload.root, workload.plan
    if not (clique and clique.resource and root):
        return
    live, tally = clique.resource, clique.tally()
    status = {
        **live.status,
        "observedGeneration": live.generation,
        "replicas": tally.created + tally.leaving,
        "readyReplicas": tally.ready,
        "scheduledReplicas": tally.assigned,
        "scheduleGatedReplicas": tally.held,
        "updatedReplicas": updated_count(workload, live, tally.created - tally.outdated),
    }
    if labels.GROUP not in live.labels:
        status["hpaPodSelector"] = selector(workload, {labels.CLIQUE: name})

    deadline = 0.0
    if plan and name in plan.cliques:
        deadline = plan.template_of(name).message.rolling_update.progress_deadline_seconds
        hashes = {_SET_HASH: plan.layout.generation_hash, "currentPodTemplateHash": clique.target_hash}
        standing = Standing(
            plan.cliques[name].set_replica,
            {
                "podCliqueSetGenerationHash": plan.layout.generation_hash,
                "podTemplateHash": clique.target_hash,
            },
            behind=updates.is_behind(clique, plan),
            advanced=status["updatedReplicas"] > live.status.get("updatedReplicas", 0),
        )
        if progress := updates.child_progress(root, plan, live.status, standing, now):
            status["updateProgress"] = progress
        if not standing.behind:
            status |= hashes

    if not live.minimum:
        status.pop("ranWith", None)
    elif tally.scheduled:
        status["ranWith"] = {"cycle": clique.restart.cycle, "minAvailable": live.minimum}
    if has_run(clique, status) and not has_run(clique, live.status):
        # Time spent waiting for a first node does not count towards terminationDelay.
        status["conditions"] = merge_conditions(status, {BREACHED: None}, now)
    verdicts: dict[str, Verdict | None] = {
        "PodCliqueScheduled": (
            Verdict(True, "SufficientScheduledPods", "At least minAvailable pods are scheduled")
            if tally.scheduled
            else Verdict(False, "InsufficientScheduledPods", "Fewer than minAvailable pods are scheduled")
        ),
        BREACHED: _UPDATING if updates.is_open(status) else _clique_breach(tally),
    }
    yield from _finish(live, status, verdicts, deadline, now)


def _clique_breach(tally: Tally) -> Verdict:
    if not tally.scheduled:
        return Verdict(
            True, "ScheduledReplicasBelowMinAvailable", "Fewer than minAvailable pods are scheduled"
        )
    if tally.breached:
        return Verdict(True, "InsufficientReadyPods", "Fewer than minAvailable pods are ready or starting")
    return Verdict(False, "SufficientReadyPods", "At least minAvailable pods are ready or starting")


def group_status(workload: Workload, name: str, now: float) -> Iterator[Step]:
    live, root, plan = workload.owned(GROUP, name), workload.root, workload.plan
    if not (live and root):
        return
    members, replicas = workload.index.group(name), quorum.count_replicas(workload, live)
    status = {
        **live.status,
        "observedGeneration": live.generation,
        "replicas": live.replicas,
        "scheduledReplicas": replicas.scheduled,
        "availableReplicas": replicas.available,
        "updatedReplicas": updated_count(workload, live, replicas.updated),
        "selector": selector(workload, {labels.GROUP: name}),
    }

    deadline = 0.0
    if plan and name in plan.groups:
        deadline = plan.group_template_of(name).rolling_update.progress_deadline_seconds
        target, tally = plan.layout.generation_hash, members.tally
        settled = live.status.get(_SET_HASH) == target and not (tally.stale or updates.is_open(live.status))
        behind = 0 if settled else sum(updates.is_behind(clique, plan) for clique in members.cliques.values())
        counts = {
            "updatedPodCliquesCount": tally.cliques - behind,
            "totalPodCliquesCount": live.replicas * len(live.spec.get("cliqueNames", ())),
        }
        done_before = live.status.get("updateProgress", {}).get("updatedPodCliquesCount", 0)
        standing = Standing(
            plan.groups[name].set_replica,
            {"podCliqueSetGenerationHash": target},
            behind=behind > 0 or (updates.is_open(live.status) and tally.ready < tally.desired),
            advanced=counts["updatedPodCliquesCount"] > done_before,
        )
        if progress := updates.child_progress(root, plan, live.status, standing, now):
            status["updateProgress"] = progress | counts
        if not standing.behind:
            status[_SET_HASH] = target

    breached = replicas.sound < live.minimum
    verdicts: dict[str, Verdict | None] = {
        BREACHED: _UPDATING if updates.is_open(status) else _group_breach(breached),
        "GangTerminationInProgress": (
            Verdict(True, "GangTerminationActive", "The set replica has been recycled and is not back yet")
            if breached and any(map(_is_being_recycled, members.cliques.values()))
            else None
        ),
    }
    yield from _finish(live, status, verdicts, deadline, now)


def _group_breach(breached: bool) -> Verdict:
    if breached:
        reason = "InsufficientAvailablePodCliqueScalingGroupReplicas"
        return Verdict(True, reason, "Fewer than minAvailable replicas are ready or starting")
    reason = "SufficientAvailablePodCliqueScalingGroupReplicas"
    return Verdict(False, reason, "At least minAvailable replicas are ready or starting")


def _is_being_recycled(clique: Clique) -> bool:
    recycled = clique.restart.cause.startswith(REPLICA_RECYCLED)
    return recycled and clique.resource is not None and not has_run(clique, clique.resource.status)


def gang_phase(workload: Workload, name: str) -> str:
    if not quorum.is_scheduled(workload, name):
        return "Pending"
    return "Running" if quorum.is_ready(workload, name) else "Starting"


def gang_status(workload: Workload, name: str, now: float) -> Iterator[Step]:
    live = workload.owned(GANG, name)
    if live is None:
        return
    phase, tally = gang_phase(workload, name), workload.index.gang(name).tally
    initialized = is_true(live.status, "Initialized") or quorum.is_complete(workload, name)
    has_been_bound = quorum.has_been_bound(workload, name) or (phase != "Pending" and tally.desired > 0)
    ticket, obstacle = workload.ticket(name), obstacle_of(workload, name)
    unscheduled = obstacle or ("InsufficientScheduledPods", "Some clique has less than its minimum scheduled")
    verdicts: dict[str, Verdict | None] = {
        "Initialized": (
            Verdict(True, "PodGangPodsCreated", "All pods have been created")
            if initialized
            else Verdict(False, "PodGangPodsCreationPending", "Some pods have not been created yet")
        ),
        "Scheduled": (
            Verdict(True, "SufficientScheduledPods", "Every clique has its minimum scheduled")
            if phase != "Pending"
            else Verdict(False, *unscheduled)
        ),
        "Held": Verdict(True, *obstacle) if obstacle else None,
        **({"Admitted": ticket.admitted} if ticket.admitted else {}),
        "InitiallyScheduled": (
            Verdict(True, "SufficientScheduledPods", "The gang has been fully scheduled at least once")
            if has_been_bound
            else None
        ),
        "Ready": (
            Verdict(True, "SufficientReadyPods", "Every clique has its minimum ready")
            if phase == "Running"
            else Verdict(False, "InsufficientReadyPods", "Some clique has less than its minimum ready")
        ),
        "Unhealthy": (
            Verdict(True, BREACHED, "Some clique has fallen below its minimum")
            if has_been_bound and tally.breached
            else None
        ),
    }
    status = {**live.status, "phase": phase, "conditions": merge_conditions(live.status, verdicts, now)}
    if ticket.domains:
        status["domains"] = dict(
            islice((live.status.get("domains", {}) | ticket.domains).items(), _RECORDED_DOMAINS)
        )
    if status != live.status:
        yield WriteStatus(live, status)


def selector(workload: Workload, narrower: dict[str, str]) -> str:
    # Not labels.selector: a refused set has a status too, and its name need not be a label value.
    return ",".join(f"{key}={value}" for key, value in (labels.of_set(workload.name) | narrower).items())


def updated_count(workload: Workload, live: Resource, counted: int) -> int:
    """Without a layout, whatever still waits for its turn in an update would pass for updated."""
    if workload.plan is None and workload.root and Update.of(workload.root).open:
        return min(counted, int(live.status.get("updatedReplicas", 0)))
    return counted


def _finish(
    live: Resource, status: Json, verdicts: dict[str, Verdict | None], deadline: float, now: float
) -> Iterator[Step]:
    stalls_at = updates.stalls_at(status, deadline)
    if stalls_at and stalls_at > now:
        yield WaitUntil(stalls_at)
    stalled = live.name if stalls_at and stalls_at <= now else ""
    verdicts["UpdateInProgress"] = updates.update_verdict(status, stalled)
    status["conditions"] = merge_conditions(status, verdicts, now)
    if status == live.status:
        return
    note = None
    if live.minimum and live.status.get("scheduledReplicas") and not status["scheduledReplicas"]:
        message = f"{live.kind.name} {live.name} has no scheduled replica left"
        note = (
            None if updates.is_open(status) else Note("AllScheduledReplicasLost", message, True, about=live)
        )
    yield WriteStatus(live, status, note)
