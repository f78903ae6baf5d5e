"""What the simulated kubelet remembers of a pod, and the status that it reports for each state."""

import math
from dataclasses import dataclass
from enum import StrEnum

import structlog

from coppice.api import Json, labels, names
from coppice.sandbox.nodes import START_AFTER, STATE, STOP_AFTER

log = structlog.get_logger()


class State(StrEnum):
    STARTING = "starting"
    READY = "ready"
    UNREADY = "unready"
    CRASHING = "crashing"
    FAILED = "failed"
    SUCCEEDED = "succeeded"


_PHASES = {State.STARTING: "Pending", State.FAILED: "Failed", State.SUCCEEDED: "Succeeded"}


@dataclass(frozen=True, slots=True)
class Pod:
    namespace: str
    name: str
    uid: str
    version: str
    node: str
    containers: tuple[tuple[str, str], ...]  # name, image
    init_containers: tuple[tuple[str, str, bool], ...]  # name, image, is a sidecar
    conditions: list[Json]
    start_time: str
    restarts: int
    state: State
    wanted: State
    start_after: float  # infinite while the start order holds the pod back
    stop_after: float
    terminating: bool
    stopped: bool  # the final delete has been sent
    has_finalizers: bool


def trim(pod: Json) -> Pod:
    metadata, spec, status = pod["metadata"], pod["spec"], pod["status"]
    annotations = metadata.get("annotations", {})
    init_containers = tuple(
        (each["name"], each["image"], each.get("restartPolicy") == "Always")
        for each in spec.get("initContainers", ())
    )
    held = not annotations.get(labels.START) and any(
        each[0] == names.WAIT_CONTAINER for each in init_containers
    )
    return Pod(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        version=metadata["resourceVersion"],
        node=spec["nodeName"],
        containers=tuple((each["name"], each["image"]) for each in spec["containers"]),
        init_containers=init_containers,
        conditions=status.get("conditions", []),
        start_time=status.get("startTime", ""),
        restarts=max((each["restartCount"] for each in status.get("containerStatuses", ())), default=0),
        state=_state_of(status),
        wanted=_wanted(metadata["name"], annotations.get(STATE)),
        start_after=math.inf if held else _seconds(metadata["name"], annotations, START_AFTER),
        stop_after=_seconds(metadata["name"], annotations, STOP_AFTER),
        terminating="deletionTimestamp" in metadata,
        stopped=metadata.get("deletionGracePeriodSeconds") == 0,
        has_finalizers=bool(metadata.get("finalizers")),
    )


def status_for(pod: Pod, state: State, now: str) -> Json:
    """A merge patch for the status of a pod that enters `state`."""
    initialized = state is not State.STARTING or not pod.init_containers
    ready = state is State.READY
    restarts = pod.restarts + (state is State.CRASHING)
    sidecar_state = State.READY if state in (State.UNREADY, State.CRASHING) else state
    init_state = State.SUCCEEDED if initialized else State.STARTING
    return {
        "phase": _PHASES.get(state, "Running"),
        "startTime": pod.start_time or now,
        "conditions": conditions_with(
            pod, {"Initialized": initialized, "ContainersReady": ready, "Ready": ready}, now
        ),
        "containerStatuses": [
            _container(name, image, state, restarts, now) for name, image in pod.containers
        ],
        "initContainerStatuses": [
            _container(name, image, sidecar_state, 0, now)
            if sidecar
            else _container(name, image, init_state, 0, now) | {"ready": initialized}
            for name, image, sidecar in pod.init_containers
        ],
    }


def conditions_with(pod: Pod, changes: dict[str, bool], now: str) -> list[Json]:
    conditions = {condition["type"]: condition for condition in pod.conditions}
    for name, holds in changes.items():
        if conditions.get(name, {}).get("status") != str(holds):
            conditions[name] = {"type": name, "status": str(holds), "lastTransitionTime": now}
    return list(conditions.values())


def _container(name: str, image: str, state: State, restarts: int, now: str) -> Json:
    def exited(code: int) -> Json:
        reason = "Error" if code else "Completed"
        return {"terminated": {"exitCode": code, "reason": reason, "startedAt": now, "finishedAt": now}}

    current: Json = {"running": {"startedAt": now}}
    if state is State.STARTING:
        current = {"waiting": {"reason": "ContainerCreating"}}
    elif state is State.CRASHING:
        current = {"waiting": {"reason": "CrashLoopBackOff"}}
    elif state in (State.FAILED, State.SUCCEEDED):
        current = exited(1 if state is State.FAILED else 0)
    return {
        "name": name,
        "image": image,
        "imageID": "",
        "ready": state is State.READY,
        "started": "running" in current,
        "restartCount": restarts,
        "state": current,
        "lastState": exited(1) if state is State.CRASHING else {},
    }


def _state_of(status: Json) -> State:
    for state, phase in _PHASES.items():
        if status.get("phase") == phase:
            return state
    if any("waiting" in each.get("state", ()) for each in status.get("containerStatuses", ())):
        return State.CRASHING
    ready = any(each["type"] == "Ready" and each["status"] == "True" for each in status.get("conditions", ()))
    return State.READY if ready else State.UNREADY


def _wanted(pod: str, value: str | None) -> State:
    try:
        return State(value or State.READY)
    except ValueError:
        log.warning("annotation ignored", pod=pod, key=STATE, value=value, expected=", ".join(State))
        return State.READY


def _seconds(pod: str, annotations: dict[str, str], key: str) -> float:
    value = annotations.get(key) or "0"
    if value == "never":
        return math.inf
    try:
        if float(value) >= 0:
            return float(value)
    except ValueError:
        pass
    log.warning("annotation ignored", pod=pod, key=key, value=value, expected="seconds, or never")
    return 0
