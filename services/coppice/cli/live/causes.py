"""Finds what keeps a set's pods from being ready, and what to do about it."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from coppice.api import Json
from coppice.cli.live.inventory import Clique, LiveSet
from coppice.cli.live.pods import Pod, State
from coppice.cli.output import counted, some_of

CHECK_CONTROLLER = "see that the controller runs, and read its log"
CHECK_PLANNER = "see that the planner runs, and read its log"
_IF_IT_LASTS = f"wait; if it lasts, {CHECK_CONTROLLER}"

# Causes come before what they cause.
_ORDER = (
    *("QuotaExceeded", "WriteFailed", "TopologyLevelsUnavailable", "SchedulerNotInstalled"),
    *("NodeUnreachable", "Crashing", "CannotStart", "NoRoom", "Unschedulable", "HeldByOtherGate"),
    *("NotReady", "Finished", "PodsMissing", "Pending", "Starting"),
)


class Cause(NamedTuple):
    reason: str
    message: str
    next_step: str


@dataclass(frozen=True)
class Surroundings:
    """What an answer needs besides the set."""

    now: float
    # By name, what is wrong with each node that is known not to be ready.
    lost_nodes: Mapping[str, str]
    # The --context and --kubeconfig that suggested commands need.
    flags: tuple[str, ...] = ()

    def kubectl(self, namespace: str, *words: str) -> str:
        """Quoted, so that it is safe to paste."""
        return shlex.join(["kubectl", *self.flags, *(("-n", namespace) if namespace else ()), *words])


def root_cause(live: LiveSet, around: Surroundings) -> Cause | None:
    """What holds a base gang below its minimum is told first, since everything else waits for that."""
    cliques = list(live.cliques.values())
    vital = [clique for clique in cliques if not (clique.available or clique.base_gang)]
    short = [clique for clique in cliques if not clique.available]
    refusal = next(_refusals(live, around), None)
    if refusal and not (live.available or vital):
        return refusal  # What is needed does not even exist.
    for suspects in (vital, short, cliques):
        if causes := list(_causes(live, suspects, around)):
            return min(causes, key=_rank)
    return refusal if live.missing_cliques else None


def _rank(cause: Cause) -> int:
    """Any other reason is why a gang is held."""
    return _ORDER.index(cause.reason if cause.reason in _ORDER else "NoRoom")


def _causes(live: LiveSet, cliques: list[Clique], around: Surroundings) -> Iterator[Cause]:
    incomplete = [clique.name for clique in cliques if len(clique.live) < clique.resource.replicas]
    gated = dict.fromkeys(each.gang for each in cliques if any(pod.state is State.GATED for pod in each.pods))
    if incomplete or any(not (live.obstacle(gang) or gang in live.behind_base) for gang in gated):
        yield from _refusals(live, around)
    if incomplete:
        yield Cause("PodsMissing", f"{some_of(incomplete)}: some pods have not been created", _IF_IT_LASTS)
    yield from (_held(gang, obstacle, around) for gang in gated if (obstacle := live.obstacle(gang)))
    by_state: dict[tuple[State, bool], list[Pod]] = defaultdict(list)
    for clique in cliques:
        for pod in clique.pods:
            if pod.state not in (State.READY, State.TERMINATING, State.GATED):
                by_state[pod.state, pod.node in around.lost_nodes].append(pod)
    for pods in by_state.values():
        if cause := _pod_cause(pods, around):
            yield cause


def _refusals(live: LiveSet, around: Surroundings) -> Iterator[Cause]:
    for error in live.root.status.get("lastErrors", ()) if live.root else ():
        message = error.get("description", "")
        if "exceeded quota" in message or "failed quota" in message:
            look = around.kubectl(live.namespace, "describe", "resourcequota")
            yield Cause("QuotaExceeded", message, f"raise the quota, or fit the set to it: {look}")
        else:
            yield Cause("WriteFailed", message, "fix what the API server objects to; Coppice keeps trying")


def _held(gang: str, obstacle: Json, around: Surroundings) -> Cause:
    reason, message = obstacle.get("reason", ""), obstacle.get("message", "")
    if reason == "NoRoom":
        step = "add nodes, free some, or ask for less; its pods start by themselves once they fit"
        return Cause(reason, f"no room for gang {gang}: {message}", step)
    if "Topology" in reason:
        reason, look = "TopologyLevelsUnavailable", around.kubectl("", "get", "clustertopologybindings")
        step = f"create the ClusterTopologyBinding, or add the level to it: {look}"
    elif reason == "SchedulerNotInstalled":
        step = "install the scheduler that the pods name, or create its queue"
    else:
        step = CHECK_PLANNER
    return Cause(reason, f"gang {gang} is held back: {message}", step)


def _pod_cause(pods: list[Pod], around: Surroundings) -> Cause | None:
    """`pods` are in the same state."""
    pod = pods[0]
    who = f"pod {pod.name}" + (f" (and {len(pods) - 1:,} more)" if len(pods) > 1 else "")
    if pod.node in around.lost_nodes:
        return lost_node(pod, f"{who} is on", around)
    describe = around.kubectl(pod.namespace, "describe", "pod", pod.name)
    logs = around.kubectl(pod.namespace, "logs", pod.name, "-c", pod.container)
    wording = {
        State.CRASHING: ("is crashing", f"read its last output: {logs} --previous"),
        State.CANNOT_START: ("cannot start", f"check its image, Secrets and ConfigMaps: {describe}"),
        State.UNSCHEDULABLE: ("finds no room", "add nodes, free some, or ask for less"),
        State.HELD: ("is held by a scheduling gate that is not Coppice's", "see to whatever owns that gate"),
        State.NOT_READY: ("is not ready", f"read its output: {logs}" if pod.container else describe),
        State.FINISHED: ("has ended and is to be replaced", f"see why it ended: {describe}"),
        State.PENDING: (
            "is not scheduled yet",
            f"wait; if it lasts, see that the scheduler runs: {describe}",
        ),
        State.STARTING: (f"is starting on {pod.node}", f"wait; if it lasts, read its events: {describe}"),
    }
    if pod.state not in wording:
        return None
    what, step = wording[pod.state]
    return Cause(pod.state.value, f"{who} {what}" + (f": {pod.detail}" if pod.detail else ""), step)


def lost_node(pod: Pod, lead: str, around: Surroundings) -> Cause:
    look = around.kubectl("", "describe", "node", pod.node)
    return Cause(
        "NodeUnreachable",
        f"{lead} node {pod.node}, which {around.lost_nodes[pod.node]}",
        f"bring the node back, or delete the Node once it is surely off: {look}",
    )


def controller_is_behind(live: LiveSet) -> Cause:
    """For when the objects show nothing wrong but that the controller has yet to act."""
    scheduled = live.condition("Scheduled")
    if scheduled.get("status") == "False":
        return Cause(scheduled.get("reason", ""), scheduled.get("message", ""), _IF_IT_LASTS)
    return Cause("ControllerBehind", "the controller has yet to take its next step", _IF_IT_LASTS)


def knock_on_effects(live: LiveSet) -> list[str]:
    """What waits in turn, and needs nothing done to it."""
    effects = []
    if live.behind_base:
        bases = some_of(list(dict.fromkeys(live.behind_base.values())))
        goal = "ready" if live.base_must_be_ready else "scheduled"
        effects.append(
            f"{counted(len(live.behind_base), 'scaled gang')}, for the base gang {bases} to be {goal}"
        )

    held = {name: sum(pod.state is State.WAITING for pod in each.pods) for name, each in live.cliques.items()}
    awaited = dict.fromkeys(
        parent
        for name, clique in live.cliques.items()
        if held[name]
        for parent in clique.resource.spec.get("startsAfter") or ()
        if parent not in live.cliques or not live.cliques[parent].available
    )
    if awaited:
        parents = some_of([parent for parent in awaited if not held.get(parent)] or list(awaited), 2)
        effects.append(f"{counted(sum(held.values()), 'pod')}, by start order, for {parents} to be ready")
    return effects
