"""A set as a tree of gangs, groups, cliques and pods, each with its state."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from coppice.api import Json, labels
from coppice.cli.live.inventory import Clique, Item, LiveSet, kind_name, natural
from coppice.cli.live.pods import Pod, State
from coppice.cli.output import counted, some_of
from coppice.controller.conditions import is_true

GOOD_STATES = frozenset({"Available", "Running", "Ready", "Idle"})
_PLACES_SHOWN = 4


@dataclass(slots=True)
class Branch:
    kind: str
    name: str
    state: str
    detail: str = ""
    # Pods.
    ready: int = 0
    desired: int = 0
    children: Sequence["Branch"] = ()
    # Of a group: those of its replicas that are in this gang.
    replicas: Sequence[int] = ()

    @property
    def troubled(self) -> bool:
        return self.state not in GOOD_STATES or any(child.troubled for child in self.children)

    def as_data(self) -> Json:
        data: Json = {"kind": self.kind, "name": self.name, "state": self.state, "detail": self.detail}
        if self.replicas:
            data["replicas"] = list(self.replicas)
        if self.kind != "Pod":
            data |= {"readyPods": self.ready, "desiredPods": self.desired}
            data["children"] = [child.as_data() for child in self.children]
        return data


def outline(live: LiveSet) -> Branch:
    members = live.by_gang
    gangs = [
        _gang(live, name, members.get(name, [])) for name in sorted({*live.gangs, *members}, key=natural)
    ]
    idle = [
        Branch(group.kind.name, name, "Terminating" if group.deleting else "Idle")
        for name, group in live.groups.items()
        if not group.replicas
    ]
    children = [*gangs, *idle, *map(_pod, live.loose_pods), *map(_leftover, live.garbage)]
    return Branch(live.kind, live.name, *_set_state(live), live.ready, live.desired, children)


def _set_state(live: LiveSet) -> tuple[str, str]:
    root = live.root
    if root is None:
        return "Gone", "its dependents are being deleted" if live.garbage else "its dependents were orphaned"
    if root.deleting:
        return "Deleting", ""
    notes = [f"{live.available_replicas} of {counted(root.replicas, 'replica')} available"]
    accepted = live.condition("Accepted")
    if accepted.get("observedGeneration") != root.generation:
        notes.append("the controller has not seen this spec")
    elif accepted.get("status") == "False":
        return "Rejected", accepted.get("message", "")
    if live.condition("UpdateInProgress").get("status", "False") != "False":
        notes.append("updating" if is_true(root.status, "UpdateInProgress") else "update stalled")
    if (topology := live.condition("TopologyLevelsUnavailable")).get("status", "False") != "False":
        notes.append(topology.get("message", ""))
    state = "Available" if live.whole else "Degraded" if live.available else "Unavailable"
    return state if root.replicas else "Idle", "; ".join(notes)


def _gang(live: LiveSet, name: str, cliques: list[Clique]) -> Branch:
    by_group = defaultdict(list)
    for clique in cliques:
        by_group[clique.group].append(clique)
    children = [_clique(clique) for clique in by_group.pop("", ())]
    children += [_group(group, members) for group, members in by_group.items()]
    resource = live.gangs.get(name)
    listed = (entry["name"] for entry in resource.spec.get("podgroups", ())) if resource else ()
    missing = [Branch("PodClique", each, "Missing") for each in listed if each not in live.cliques]

    obstacle = live.obstacle(name)
    if missing or not cliques or not all(clique.scheduled for clique in cliques):
        state = obstacle.get("reason", "Pending")
        detail = f"waiting for base gang {live.behind_base[name]}" if name in live.behind_base else ""
    else:
        state = "Running" if all(clique.available for clique in cliques) else "Starting"
        domains = resource.status.get("domains", {}).values() if resource else ()
        places = sorted({value for domain in domains for value in domain.values()}, key=natural)
        detail = f"in {some_of(places, _PLACES_SHOWN)}" if places else ""
    detail = obstacle.get("message", detail)
    if resource and resource.deleting:
        state = "Terminating"
    return Branch("PodGang", name, state, detail, *_totals(children), [*children, *missing])


def _group(name: str, cliques: list[Clique]) -> Branch:
    children = [_clique(clique) for clique in cliques]
    ready, desired = _totals(children)
    state = _readiness(ready, desired, all(clique.available for clique in cliques))
    replicas = sorted({clique.resource.index(labels.GROUP_REPLICA) for clique in cliques})
    return Branch("PodCliqueScalingGroup", name, state, "", ready, desired, children, replicas)


def _clique(clique: Clique) -> Branch:
    resource = clique.resource
    state = (
        "Terminating" if resource.deleting else _readiness(clique.ready, resource.replicas, clique.available)
    )
    notes = []
    if clique.ready < resource.replicas:
        notes.append(f"needs {resource.minimum}")
    if len(clique.live) < resource.replicas:
        notes.append("pods missing")
    if clique.outdated:
        notes.append("outdated pods")
    pods = [_pod(pod) for pod in clique.pods]
    return Branch("PodClique", clique.name, state, "; ".join(notes), clique.ready, resource.replicas, pods)


def _readiness(ready: int, desired: int, available: bool) -> str:
    if not desired:
        return "Idle"
    return "Ready" if ready >= desired else "Degraded" if available else "Unavailable"


def _pod(pod: Pod) -> Branch:
    notes = [pod.node and f"on {pod.node}", pod.detail]
    if pod.state is State.TERMINATING and pod.finalizers:
        notes.append(f"finalizers {', '.join(pod.finalizers)}")
    return Branch("Pod", pod.name, pod.state.value, "; ".join(filter(None, notes)))


def _leftover(item: Item) -> Branch:
    return Branch(kind_name(item), item.name, "Leftover", "its owner is gone")


def _totals(branches: list[Branch]) -> tuple[int, int]:
    return sum(each.ready for each in branches), sum(each.desired for each in branches)
