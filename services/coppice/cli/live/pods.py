"""What a pod is doing, in a word and in a sentence."""

from enum import StrEnum
from typing import NamedTuple

from coppice.api import Json, labels
from coppice.controller.conditions import find_condition
from coppice.controller.records import Owner, trim_pod

_ON_ITS_WAY = ("ContainerCreating", "PodInitializing")


class State(StrEnum):
    READY = "Ready"
    TERMINATING = "Terminating"
    FINISHED = "Finished"
    # By our gate, and by someone else's.
    GATED = "Gated"
    HELD = "HeldByOtherGate"
    PENDING = "Pending"
    UNSCHEDULABLE = "Unschedulable"
    WAITING = "WaitingForStartOrder"
    STARTING = "Starting"
    CANNOT_START = "CannotStart"
    CRASHING = "Crashing"
    NOT_READY = "NotReady"


class Pod(NamedTuple):
    namespace: str
    name: str
    uid: str
    set_name: str
    owner: Owner | None
    clique: str
    rank: int
    # The server chose its name, as it does for Grove's pods.
    generated: bool
    template_hash: str
    node: str
    finalizers: tuple[str, ...]
    # Its containers have stopped, and only finalizers keep it.
    stopped: bool
    # When its grace period ends, if it is terminating.
    deadline: str
    state: State
    detail: str
    # The one that `detail` is about.
    container: str

    @property
    def live(self) -> bool:
        return self.state not in (State.TERMINATING, State.FINISHED)


def pod_of(item: Json) -> Pod:
    metadata, record = item["metadata"], trim_pod(item)
    return Pod(
        record.namespace,
        record.name,
        record.uid,
        record.set_name,
        record.owner,
        record.clique,
        record.index,
        record.generated,
        record.template_hash,
        record.node,
        tuple(metadata.get("finalizers", ())),
        metadata.get("deletionGracePeriodSeconds") == 0,
        metadata.get("deletionTimestamp", ""),
        *_state(item, record.unstarted),
    )


def _state(item: Json, unstarted: bool) -> tuple[State, str, str]:
    spec, status = item["spec"], item.get("status", {})
    if "deletionTimestamp" in item["metadata"]:
        return State.TERMINATING, "", ""
    if status.get("phase") in ("Succeeded", "Failed"):
        return State.FINISHED, status.get("message") or status.get("reason") or status["phase"], ""
    if find_condition(status, "Ready").get("status") == "True":
        return State.READY, "", ""
    if not spec.get("nodeName"):
        return *_unbound_state(spec, status), ""
    containers = status.get("containerStatuses", [])
    for container in (*status.get("initContainerStatuses", ()), *containers):
        if trouble := _trouble(container):
            return *trouble, container["name"]
    if unstarted:
        return State.WAITING, "", ""
    if failing := [each["name"] for each in containers if each.get("started") and not each.get("ready")]:
        return (
            State.NOT_READY,
            f"container {failing[0]} runs but does not pass its readiness probe",
            failing[0],
        )
    if containers and all(each.get("ready") for each in containers):
        return State.NOT_READY, find_condition(status, "Ready").get("message") or "it is not ready", ""
    return State.STARTING, "", ""


def _unbound_state(spec: Json, status: Json) -> tuple[State, str]:
    gates = [gate["name"] for gate in spec.get("schedulingGates", ())]
    if others := [gate for gate in gates if gate != labels.GATE]:
        return State.HELD, ", ".join(others)
    if gates:
        return State.GATED, ""
    scheduling = find_condition(status, "PodScheduled")
    if scheduling.get("reason") == "Unschedulable":
        return State.UNSCHEDULABLE, scheduling.get("message") or "no node fits"
    return State.PENDING, f"waiting for {spec.get('schedulerName', 'the scheduler')}"


def _trouble(container: Json) -> tuple[State, str] | None:
    if container.get("ready"):
        return None
    name, state = container["name"], container.get("state", {})
    waiting = state.get("waiting", {})
    reason = waiting.get("reason", "")
    if reason and reason not in (*_ON_ITS_WAY, "CrashLoopBackOff"):
        return State.CANNOT_START, ": ".join(
            filter(None, (f"container {name}", reason, waiting.get("message")))
        )
    ended = state.get("terminated") or container.get("lastState", {}).get("terminated", {})
    if ended.get("exitCode") or reason == "CrashLoopBackOff":
        how = f"exited with code {ended.get('exitCode', 0)} ({ended.get('reason', 'Error')})"
        return State.CRASHING, f"container {name} {how}, restart count {container.get('restartCount', 0)}"
    return None
