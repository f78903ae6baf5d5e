"""Sorts the objects that were read into sets, by their owners' UIDs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from coppice.api import Json, labels, names
from coppice.api.kinds import CLIQUE, GANG, GROUP, POD_GANG_SET, SET_KINDS, Kind
from coppice.cli.live.pods import Pod, State
from coppice.controller.conditions import find_condition
from coppice.controller.records import Resource

Item = Resource | Pod


@dataclass
class Clique:
    resource: Resource
    pods: list[Pod] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.resource.name

    @property
    def gang(self) -> str:
        return self.resource.labels.get(labels.GANG, "")

    @property
    def base_gang(self) -> str:
        """Empty in a base gang."""
        return self.resource.labels.get(labels.BASE_GANG, "")

    @property
    def group(self) -> str:
        return self.resource.labels.get(labels.GROUP, "")

    @cached_property
    def live(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.live]

    @cached_property
    def ready(self) -> int:
        return sum(pod.state is State.READY for pod in self.pods)

    @property
    def available(self) -> bool:
        return self.ready >= self.resource.minimum

    @property
    def scheduled(self) -> bool:
        return sum(bool(pod.node) for pod in self.live) >= self.resource.minimum

    def same_hash(self, one: str, other: str) -> bool:
        """The hash that Grove gave a template counts as equal to ours for it."""
        inherited = self.resource.annotations.get(labels.INHERITED_HASH, "")
        return one == other or inherited in (f"{one}={other}", f"{other}={one}")

    @property
    def outdated(self) -> list[Pod]:
        wanted = self.resource.labels.get(labels.TEMPLATE_HASH, "")
        return [pod for pod in self.live if not self.same_hash(pod.template_hash, wanted)]


@dataclass
class LiveSet:
    """A set, or what is left of one. It includes orphans with its labels, since it would adopt them."""

    namespace: str
    name: str
    root: Resource | None
    groups: dict[str, Resource] = field(default_factory=dict)
    gangs: dict[str, Resource] = field(default_factory=dict)
    cliques: dict[str, Clique] = field(default_factory=dict)
    # Pods whose clique was deleted and left them behind on purpose.
    loose_pods: list[Pod] = field(default_factory=list)
    # What has its labels and an owner that is gone, such as an earlier namesake.
    garbage: list[Item] = field(default_factory=list)

    @property
    def kind(self) -> str:
        return self.root.kind.name if self.root else "Set"

    @property
    def identity(self) -> Json:
        return {"kind": self.kind, "namespace": self.namespace, "name": self.name}

    @property
    def available(self) -> bool:
        return self.root is not None and self.available_replicas >= self.root.replicas

    @property
    def whole(self) -> bool:
        return self.available and self.ready >= self.desired and not self.missing_cliques

    @property
    def pods(self) -> list[Pod]:
        return [pod for clique in self.cliques.values() for pod in clique.pods]

    @property
    def contents(self) -> list[Item]:
        """Bottom-up."""
        cliques = (clique.resource for clique in self.cliques.values())
        return [*self.pods, *self.loose_pods, *cliques, *self.gangs.values(), *self.groups.values()]

    @property
    def ready(self) -> int:
        return sum(clique.ready for clique in self.cliques.values())

    @property
    def desired(self) -> int:
        return sum(clique.resource.replicas for clique in self.cliques.values())

    def condition(self, kind: str) -> Json:
        return find_condition(self.root.status, kind) if self.root else {}

    def obstacle(self, gang: str) -> Json:
        """The gang's Held condition, which says why the controller keeps pods gated. Empty if it has none."""
        held = find_condition(self.gangs[gang].status, "Held") if gang in self.gangs else {}
        return held if held.get("status") == "True" else {}

    @cached_property
    def by_gang(self) -> dict[str, list[Clique]]:
        members = defaultdict(list)
        for clique in self.cliques.values():
            members[clique.gang].append(clique)
        return dict(members)

    @property
    def base_must_be_ready(self) -> bool:
        """Otherwise scaled gangs wait only until it is scheduled."""
        return self.root is not None and self.root.kind is POD_GANG_SET

    @cached_property
    def behind_base(self) -> dict[str, str]:
        """The scaled gangs that wait for their base gang, and its name."""
        passed = {
            name
            for name, cliques in self.by_gang.items()
            if all(clique.available if self.base_must_be_ready else clique.scheduled for clique in cliques)
        }
        return {
            clique.gang: clique.base_gang
            for clique in self.cliques.values()
            if clique.base_gang
            and clique.base_gang not in passed
            and any(pod.state is State.GATED for pod in clique.pods)
        }

    @cached_property
    def available_replicas(self) -> int:
        """Those in which every standalone clique and every group has its minimum ready."""
        if not self.root:
            return 0
        template = self.root.spec.get("template", {})
        groups = template.get("podCliqueScalingGroups") or ()
        members = {name for group in groups for name in group["cliqueNames"]}
        parts = [
            each["name"] for each in (*template.get("cliques", ()), *groups) if each["name"] not in members
        ]
        up = {clique.name for clique in self.cliques.values() if clique.available}
        up |= {group.name for group in self.groups.values() if _group_is_up(group, up)}
        return sum(
            all(names.child(self.name, replica, part) in up for part in parts)
            for replica in range(self.root.replicas)
        )

    @property
    def missing_cliques(self) -> int:
        """Of groups that exist. Any other missing part makes a replica unavailable."""
        found = Counter(clique.group for clique in self.cliques.values())
        return sum(
            max(group.replicas * len(group.spec.get("cliqueNames", ())) - found[name], 0)
            for name, group in self.groups.items()
        )


def _group_is_up(group: Resource, up: set[str]) -> bool:
    members = group.spec.get("cliqueNames", ())
    whole = (
        all(names.child(group.name, each, member) in up for member in members)
        for each in range(group.replicas)
    )
    return sum(whole) >= group.minimum


def sort_into_sets(items: Iterable[Item], kinds: tuple[Kind, ...] = SET_KINDS) -> list[LiveSet]:
    """By namespace and name. A name of which only dependents are left has a set without a root."""
    namesakes: dict[tuple[str, str], list[Item]] = defaultdict(list)
    for item in items:
        if isinstance(item, Pod):
            name = item.set_name
        else:
            name = item.name if item.kind in SET_KINDS else item.labels.get(labels.PART_OF, "")
        if name:
            namesakes[item.namespace, name].append(item)
    sets = (each for key in sorted(namesakes) for each in _sets_called(*key, namesakes[key]))
    return [each for each in sets if each.root is None or each.root.kind in kinds]


def _sets_called(namespace: str, name: str, items: list[Item]) -> Iterator[LiveSet]:
    """There are two if a PodCliqueSet and a PodGangSet share the name. The older gets what neither owns."""
    by_uid = {item.uid: item for item in items}
    roots = [item for item in items if isinstance(item, Resource) and item.kind in SET_KINDS]
    sets = {root.uid: LiveSet(namespace, name, root) for root in sorted(roots, key=lambda root: root.created)}
    sets = sets or {"": LiveSet(namespace, name, None)}
    eldest = next(iter(sets.values()))
    for item in sorted(items, key=_owners_first):
        if item.uid in sets:
            continue
        top = item
        # Three steps lead from a pod to its set; the bound also ends a cycle.
        for _ in range(3):
            if top.uid not in sets and top.owner:
                top = by_uid.get(top.owner.uid, top)
        if top.uid in sets or top.owner is None:
            _add(sets.get(top.uid, eldest), item)
        else:
            eldest.garbage.append(item)
    yield from sets.values()


def _add(live: LiveSet, item: Item) -> None:
    if isinstance(item, Pod):
        (live.cliques[item.clique].pods if item.clique in live.cliques else live.loose_pods).append(item)
    elif item.kind is CLIQUE:
        live.cliques[item.name] = Clique(item)
    elif item.kind is GROUP:
        live.groups[item.name] = item
    elif item.kind is GANG:
        live.gangs[item.name] = item


def _owners_first(item: Item) -> tuple[bool, int, list[str]]:
    return (True, item.rank, [item.name]) if isinstance(item, Pod) else (False, 0, natural(item.name))


def natural(name: str) -> list[str]:
    """A sort key that puts a-2 before a-10."""
    return [word.zfill(10) if word.isdecimal() else word for word in name.split("-")]


def kind_name(item: Item) -> str:
    return "Pod" if isinstance(item, Pod) else item.kind.name
