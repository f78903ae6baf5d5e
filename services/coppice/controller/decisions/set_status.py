"""The status of a set: its counts, and in plain words what it is waiting for."""

from collections.abc import Iterator

from coppice.api import Json, labels
from coppice.api.kinds import GROUP
from coppice.controller.actions import Note, Step, WaitUntil, WriteStatus
from coppice.controller.admission.policy import admission_verdict
from coppice.controller.conditions import Verdict, find_condition, merge_conditions, timestamp
from coppice.controller.decisions import quorum, updates
from coppice.controller.decisions.child_status import selector, updated_count
from coppice.controller.decisions.gates import base_of, obstacle_of, waits_for_base
from coppice.controller.records import Resource
from coppice.controller.topology import levels_unavailable
from coppice.controller.workload import Workload

_SHOWN = 10


def set_status(workload: Workload, kind: str, now: float) -> Iterator[Step]:
    live = next((each for each in workload.sets.values() if each.kind.name == kind), None)
    root = workload.root
    if not (live and root):
        return
    if live is not root:
        verdict = Verdict(False, "NameTaken", f"metadata.name: an older {root.kind.name} has this name")
        status = {
            **live.status,
            "conditions": merge_conditions(live.status, {"Accepted": verdict}, now, live.generation),
        }
    elif root.deleting:
        if labels.FOREGROUND not in root.finalizers:
            return
        status = _while_deleting(workload, root, now)
    else:
        status = _while_serving(workload, root, now)
        # Errors are dropped once they stop coming back.
        if "lastErrors" in status:
            yield WaitUntil(now + 1)
    if status != live.status:
        yield WriteStatus(live, status, _news(live, status))


def _while_deleting(workload: Workload, root: Resource, now: float) -> Json:
    verdict = Verdict(False, "Deleting", "The set is being deleted")
    conditions = merge_conditions(
        root.status, {"Available": verdict, "Scheduled": None}, now, root.generation
    )
    status = {**root.status, "availableReplicas": 0, "updatedReplicas": 0, "conditions": conditions}
    return {**status, "deletion": workload.deletion} if workload.deletion else status


def _while_serving(workload: Workload, root: Resource, now: float) -> Json:
    replicas = [quorum.parts_of(workload, root, index) for index in _replicas_with_children(workload, root)]
    available = sum(all(part.available for part in parts) for parts in replicas)
    updated = sum(all(part.updated for part in parts) for parts in replicas)
    status = {
        **root.status,
        "replicas": root.replicas,
        "availableReplicas": available,
        "updatedReplicas": updated_count(workload, root, updated),
        "hpaPodSelector": selector(workload, {}),
    }
    if plan := workload.current_plan:
        status |= updates.set_progress(workload, root, plan, now)
        if "updateProgress" in status:
            status["updateProgress"] = status["updateProgress"] | _update_counts(workload, replicas)
        if not workload.agenda.unconfirmed:
            status["observedGeneration"] = plan.generation
    status.pop("lastErrors", None)
    if errors := _errors(workload, root, now):
        status["lastErrors"] = errors

    accepted = _accepted(workload, root)
    scheduled = _scheduled(workload, root, errors)
    verdicts: dict[str, Verdict | None] = {
        "Accepted": accepted,
        "Scheduled": scheduled,
        "Available": _available(workload, root, available, accepted, scheduled),
        "UpdateInProgress": updates.update_verdict(
            status, _stalled(workload, root), _update_waits(workload, status)
        ),
        "GangAdmission": admission_verdict(workload),
        "TopologyLevelsUnavailable": levels_unavailable(workload),
    }
    generation = workload.answer.generation if workload.answer else root.generation
    return {**status, "conditions": merge_conditions(root.status, verdicts, now, generation)}


def _replicas_with_children(workload: Workload, root: Resource) -> list[int]:
    """Never range(replicas), which may be a count that the planner has refused."""
    of_groups = (group.index(labels.SET_REPLICA) for group in workload.children[GROUP].values())
    return [index for index in {*workload.index.replicas(), *of_groups} if 0 <= index < root.replicas]


def _update_counts(workload: Workload, replicas: list[list[quorum.Part]]) -> Json:
    assert workload.plan
    parts = [part for parts in replicas for part in parts]
    return {
        "updatedPodCliquesCount": sum(part.updated for part in parts if not part.is_group),
        "totalPodCliquesCount": sum(map(len, workload.plan.standalone_of.values())),
        "updatedPodCliqueScalingGroupsCount": sum(part.updated for part in parts if part.is_group),
        "totalPodCliqueScalingGroupsCount": len(workload.plan.groups),
    }


def _errors(workload: Workload, root: Resource, now: float) -> list[Json]:
    """Refusals, and other failures once they have outlasted a few retries."""
    first_seen = {error["description"]: error["observedAt"] for error in root.status.get("lastErrors", ())}
    codes = {
        setback.problem.message: f"ERR_SYNC_{setback.action.subjects[0].kind.name.upper()}"
        for setback in workload.agenda.setbacks.current(now)
        if setback.problem.refused or setback.failures > 4
    }
    return [
        {
            "code": codes[message],
            "description": message,
            "observedAt": first_seen.get(message, timestamp(now)),
        }
        for message in sorted(codes)[:_SHOWN]
    ]


def _accepted(workload: Workload, root: Resource) -> Verdict:
    answer = workload.answer
    if answer and answer.violations:
        shown = [f"{violation.field}: {violation.message}" for violation in answer.violations[:_SHOWN]]
        more = [f"and {len(answer.violations) - _SHOWN} more"] if len(answer.violations) > _SHOWN else []
        reason = (
            "LimitExceeded" if any(violation.over_limit for violation in answer.violations) else "Invalid"
        )
        return Verdict(False, reason, "; ".join(shown + more))
    if answer and not answer.error:
        return Verdict(True, "Valid", "The spec is valid")
    known = find_condition(root.status, "Accepted")
    if known.get("observedGeneration") == root.generation and known["status"] != "Unknown":
        return Verdict(known["status"] == "True", known["reason"], known["message"])
    return Verdict(
        None, "PlannerUnavailable", "The planner cannot be reached, so the spec has not been checked"
    )


def _scheduled(workload: Workload, root: Resource, errors: list[Json]) -> Verdict:
    """Explains the first gang that is not scheduled."""
    gangs = workload.gangs()
    waiting = [gang for gang in gangs if not quorum.is_scheduled(workload, gang)]
    if waiting:
        reason, message = _why_waiting(workload, waiting[0], errors)
        return Verdict(
            False, reason, f"{len(waiting)} of {len(gangs)} gangs are waiting. {waiting[0]}: {message}"
        )
    if not gangs and root.replicas:
        return Verdict(False, "PodsPending", "No pod has been created")
    message = "Every gang has its minimum scheduled"
    for gang in gangs if workload.index.total.tally.gated else ():
        if obstacle := obstacle_of(workload, gang):
            return Verdict(True, "AllGangsScheduled", f"{message}. {gang}: {obstacle.message}")
    return Verdict(True, "AllGangsScheduled", message)


def _why_waiting(workload: Workload, gang: str, errors: list[Json]) -> tuple[str, str]:
    members = workload.index.gang(gang)
    if not quorum.is_complete(workload, gang):
        if errors:
            return "CreationFailed", errors[0]["description"]
        return "PodsPending", min(workload.agenda.blocked.values(), default="its pods are being created")
    if waits_for_base(workload, gang):
        return "WaitingForBaseGang", f"waiting for the base gang {base_of(workload, gang)}"
    if obstacle := obstacle_of(workload, gang):
        return obstacle
    if errors and members.tally.gated:
        return "ReleaseFailed", errors[0]["description"]
    if members.tally.unschedulable:
        pods = (pod for clique in members.cliques.values() for pod in clique.holders.values())
        pod = min((pod for pod in pods if pod.unschedulable), key=lambda pod: pod.name)
        return "Unschedulable", f"{pod.name}: {pod.unschedulable}"
    if members.tally.held > members.tally.gated:
        return "SchedulingGated", "a scheduling gate that is not Coppice's holds its pods"
    return "Scheduling", "waiting for the scheduler"


def _available(
    workload: Workload, root: Resource, available: int, accepted: Verdict, scheduled: Verdict
) -> Verdict:
    if available >= root.replicas:
        return Verdict(True, "AllReplicasAvailable", "Every replica has its minimum ready")
    counts = f"{available} of {root.replicas} replicas are available."
    tally = workload.index.total.tally
    if not (accepted.holds or tally.cliques):
        return Verdict(False, accepted.reason, f"{counts} {accepted.message}")
    if not scheduled.holds:
        return Verdict(False, scheduled.reason, f"{counts} {scheduled.message}")
    if tally.failing:
        return Verdict(
            False, "PodsFailing", f"{counts} {tally.failing} pods have crashed or fail their readiness probe"
        )
    if tally.unstarted and tally.ready + tally.unstarted == tally.created:
        return Verdict(
            False, "WaitingForStartOrder", f"{counts} {tally.unstarted} pods wait for their parents"
        )
    return Verdict(False, "PodsStarting", f"{counts} {tally.ready} of {tally.desired} pods are ready")


def _stalled(workload: Workload, root: Resource) -> str:
    plan, replica = workload.plan, updates.Update.of(root).replica
    if plan is None or replica is None:
        return ""
    cliques = (workload.clique(name) for name in plan.standalone_of.get(replica, ()))
    groups = (workload.owned(GROUP, name) for name in plan.groups_of.get(replica, ()))
    for child in (*(clique.resource for clique in cliques if clique), *groups):
        if child and find_condition(child.status, "UpdateInProgress").get("reason") == updates.STALLED:
            return child.name
    return ""


def _update_waits(workload: Workload, status: Json) -> str:
    """What an open update waits for, when that is not the pods that it is replacing."""
    plan, turns = workload.plan, status.get("updateProgress", {}).get("currentlyUpdating")
    if not (plan and updates.is_open(status)):
        return ""
    if not workload.index.total.tally.stale:
        return "Every pod is on the latest template, and the update ends when all are ready"
    if not turns:
        return ""
    replica = turns[0]["replicaIndex"]
    if not workload.index.replica(replica).tally.stale:
        return f"Replica {replica} is on the latest template, and the next follows when its pods are ready"
    for gang in plan.gangs_of.get(replica, ()):
        if obstacle_of(workload, gang):
            return f"Pods of {gang} are waiting to be scheduled, which can hold the update up"
    return ""


def _news(live: Resource, status: Json) -> Note | None:
    """The most important thing that a person would want to be told about this change."""

    def turned(kind: str, *keys: str) -> Json:
        old, new = find_condition(live.status, kind), find_condition(status, kind)
        return new if any(old.get(key) != new.get(key) for key in keys) else {}

    if (accepted := turned("Accepted", "status", "message")).get("status") == "False":
        return Note("Rejected", accepted["message"], warning=True, about=live)
    if update := turned("UpdateInProgress", "reason"):
        if update["reason"] == updates.STALLED:
            return Note(updates.STALLED, update["message"], warning=True)
        return Note("UpdateStarted" if update["status"] == "True" else "UpdateEnded", update["message"])
    if (available := turned("Available", "status")).get("status") == "True":
        return Note("Available", available["message"])
    return None
