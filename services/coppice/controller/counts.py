"""Pod counts for a clique, and their sums for everything above it. A pod event updates them in O(1).

A pod is *kept* if it is live, belongs to the clique by UID, and is the one pod of a wanted index.
Any other live pod of the clique is *leaving*, and counts towards nothing but that.
"""

import operator
from collections.abc import Hashable
from typing import NamedTuple, Self

import msgspec

from coppice.api import labels
from coppice.controller.records import Pod, Resource


class Tally(NamedTuple):
    # Kept pods.
    created: int = 0
    gated: int = 0
    held: int = 0
    assigned: int = 0
    unschedulable: int = 0
    unstarted: int = 0
    ready: int = 0
    failing: int = 0
    outdated: int = 0
    # Other pods: wanted; leaving; and of those, leaving because the clique was restarted.
    desired: int = 0
    leaving: int = 0
    doomed: int = 0
    # Cliques.
    cliques: int = 0
    idle: int = 0
    scheduled: int = 0
    available: int = 0
    breached: int = 0
    # Its spec or a pod is not on the latest template. A leaving pod counts: scaling up would keep it.
    stale: int = 0

    def plus(self, other: "Tally") -> "Tally":
        return Tally._make(map(operator.add, self, other))

    def minus(self, other: "Tally") -> "Tally":
        return Tally._make(map(operator.sub, self, other))


NOTHING = Tally()


class Restart(msgspec.Struct, frozen=True):
    """A durable order to replace a clique's pods: every pod from an earlier cycle has to go."""

    cycle: int = 0
    # Equal for all cliques that one decision restarted, so that repeating the decision is harmless.
    cause: str = ""
    at: float = 0
    # How many recycles in a row this was.
    streak: int = 0

    @classmethod
    def of(cls, clique: Resource) -> "Restart":
        try:
            return msgspec.json.decode(clique.annotations.get(labels.RESTART, "{}"), type=cls)
        except msgspec.DecodeError:
            return cls()


class Clique:
    """The pods labelled with one clique name, and the PodClique if it is the set's own and in use."""

    __slots__ = (
        "_contested",
        "_doomed",
        "_leaving_outdated",
        "_pods",
        "finished",
        "holders",
        "leaving",
        "name",
        "pods",
        "resource",
        "restart",
        "strangers",
        "target_hash",
    )

    def __init__(self, name: str) -> None:
        self.name = name
        self.resource: Resource | None = None
        self.restart = Restart()
        self.target_hash = ""
        self.pods: dict[str, Pod] = {}
        self._reset()

    def _reset(self) -> None:
        self.holders: dict[int, Pod] = {}
        self.leaving: dict[str, Pod] = {}
        self.finished: dict[str, Pod] = {}
        # Live pods with this clique's labels and another controller, or none.
        self.strangers: dict[str, Pod] = {}
        self._pods = NOTHING
        self._doomed = 0
        self._leaving_outdated = 0
        self._contested = False

    def set_resource(self, resource: Resource | None, target_hash: str) -> None:
        before = self._basis()
        self.resource, self.target_hash = resource, target_hash
        self.restart = Restart.of(resource) if resource else Restart()
        if self._basis() != before:
            self._recount()

    def set_pod(self, name: str, pod: Pod | None) -> None:
        if old := self.pods.pop(name, None):
            self._uncount(old)
        if pod:
            self.pods[name] = pod
            self._count(pod)
        if self._contested or self._has_a_stand_in():
            self._recount()

    @property
    def is_switched(self) -> bool:
        """Its PodClique is on the latest template, so a pod made now would be up to date."""
        return (
            self.resource is not None and self.resource.labels.get(labels.TEMPLATE_HASH) == self.target_hash
        )

    def is_doomed(self, pod: Pod) -> bool:
        return pod.cycle < self.restart.cycle

    def tally(self) -> Tally:
        if self.resource is None:
            return NOTHING
        pods, minimum, replicas = self._pods, self.resource.minimum, self.resource.replicas
        return pods._replace(
            desired=replicas,
            leaving=len(self.leaving),
            doomed=self._doomed,
            cliques=1,
            idle=replicas == 0,
            scheduled=pods.assigned >= minimum,
            available=pods.ready >= minimum,
            breached=pods.assigned - pods.failing < minimum,
            stale=bool(pods.outdated or self._leaving_outdated or not self.is_switched),
        )

    def _basis(self) -> Hashable:
        return self.resource and (
            self.resource.uid,
            self.resource.replicas,
            self.restart.cycle,
            self.target_hash,
        )

    def _recount(self) -> None:
        self._reset()
        # Should an index ever have two pods, the one that is furthest along keeps it.
        for pod in sorted(
            self.pods.values(), key=lambda p: (not p.ready, not p.node, p.gated, p.created, p.name)
        ):
            self._count(pod)
        if self._has_a_stand_in():
            self._seat_stand_ins()

    def _has_a_stand_in(self) -> bool:
        vacant = self.resource is not None and len(self.holders) < self.resource.replicas
        return vacant and any(map(self._may_stand_in, self.leaving.values()))

    def _may_stand_in(self, pod: Pod) -> bool:
        """Grove's scale-in leaves gaps, so its pods can have an index above the count and still be wanted."""
        return pod.generated and not self.is_doomed(pod) and pod.index not in self.holders

    def _seat_stand_ins(self) -> None:
        """They take the highest vacant indexes, which never includes one that a pod is being created for."""
        assert self.resource
        vacant = (index for index in reversed(range(self.resource.replicas)) if index not in self.holders)
        candidates = {pod.index: pod for pod in self.leaving.values() if self._may_stand_in(pod)}
        for own, index in zip(sorted(candidates), vacant, strict=False):
            pod = candidates[own]
            self._uncount(pod)
            self.holders[index] = pod
            self._pods = self._pods.plus(self._share(pod))
        # Such a pod cannot be found by its index, so each event counts anew.
        self._contested = True

    def _count(self, pod: Pod) -> None:
        resource = self.resource
        if pod.deleting or pod.index < 0:
            return
        if not (resource and pod.owner and pod.owner.uid == resource.uid):
            if pod.live:
                self.strangers[pod.name] = pod
        elif pod.finished:
            self.finished[pod.name] = pod
        elif self.is_doomed(pod) or pod.index >= resource.replicas:
            self.leaving[pod.name] = pod
            self._doomed += self.is_doomed(pod)
            self._leaving_outdated += pod.template_hash != self.target_hash
        elif pod.index in self.holders:
            self.leaving[pod.name] = pod
            self._leaving_outdated += pod.template_hash != self.target_hash
            self._contested = True
        else:
            self.holders[pod.index] = pod
            self._pods = self._pods.plus(self._share(pod))

    def _uncount(self, pod: Pod) -> None:
        self.strangers.pop(pod.name, None)
        self.finished.pop(pod.name, None)
        if self.leaving.pop(pod.name, None):
            self._doomed -= self.is_doomed(pod)
            self._leaving_outdated -= pod.template_hash != self.target_hash
        elif self.holders.get(pod.index) is pod:
            del self.holders[pod.index]
            self._pods = self._pods.minus(self._share(pod))

    def _share(self, pod: Pod) -> Tally:
        return Tally(
            created=1,
            gated=pod.gated,
            held=pod.held,
            assigned=bool(pod.node),
            unschedulable=bool(pod.unschedulable),
            unstarted=pod.unstarted,
            ready=pod.ready,
            failing=pod.failing,
            outdated=pod.template_hash != self.target_hash,
        )


class Place(NamedTuple):
    """Where a clique sits in its set. It is read from the clique's labels, so it needs no layout."""

    set_replica: int
    gang: str
    base_gang: str
    group: str
    group_replica: int

    @classmethod
    def of(cls, clique: Resource) -> Self:
        tags = clique.labels
        return cls(
            clique.index(labels.SET_REPLICA),
            tags.get(labels.GANG, ""),
            tags.get(labels.BASE_GANG, ""),
            tags.get(labels.GROUP, ""),
            clique.index(labels.GROUP_REPLICA),
        )


class Sum:
    """The total of some cliques."""

    __slots__ = ("cliques", "gated", "tally")

    def __init__(self) -> None:
        self.tally = NOTHING
        self.cliques: dict[str, Clique] = {}
        # Those with a gated pod, so that releasing a few pods does not visit a whole gang.
        self.gated: dict[str, Clique] = {}


class Index:
    """The sums of a set's cliques: in all, by set replica, by gang, by group and by group replica."""

    def __init__(self) -> None:
        self._sums: dict[Hashable, Sum] = {}
        self._posted: dict[str, tuple[Place, Tally]] = {}

    @property
    def total(self) -> Sum:
        return self._sum("set")

    def replica(self, index: int) -> Sum:
        return self._sum(index)

    def replicas(self) -> list[int]:
        """The set replicas that have a clique."""
        return sorted(key for key in self._sums if isinstance(key, int))

    def gangs(self) -> list[str]:
        """The gangs that have a clique."""
        return [key[1] for key in self._sums if isinstance(key, tuple) and key[0] == "gang"]

    def gang(self, name: str) -> Sum:
        return self._sum(("gang", name))

    def group(self, name: str) -> Sum:
        return self._sum(("group", name))

    def unit(self, group: str, replica: int) -> Sum:
        """One replica of a group."""
        return self._sum(("unit", group, replica))

    def posted(self, clique: str) -> tuple[Place, Tally] | None:
        return self._posted.get(clique)

    def post(self, clique: Clique) -> None:
        """Replaces the clique's share in every sum."""
        old = self._posted.pop(clique.name, None)
        place = Place.of(clique.resource) if clique.resource else None
        if old and old[0] != place:
            for key in _keys(old[0]):
                self._withdraw(key, clique.name, old[1])
            old = None
        if place is None:
            return
        tally = clique.tally()
        self._posted[clique.name] = place, tally
        change = tally.minus(old[1]) if old else tally
        for key in _keys(place):
            total = self._sums.get(key) or self._sums.setdefault(key, Sum())
            total.tally = total.tally.plus(change)
            total.cliques[clique.name] = clique
            if tally.gated:
                total.gated[clique.name] = clique
            else:
                total.gated.pop(clique.name, None)

    def _withdraw(self, key: Hashable, clique: str, tally: Tally) -> None:
        total = self._sums[key]
        total.tally = total.tally.minus(tally)
        del total.cliques[clique]
        total.gated.pop(clique, None)
        if not total.cliques:
            del self._sums[key]

    def _sum(self, key: Hashable) -> Sum:
        return self._sums.get(key) or Sum()


def _keys(place: Place) -> list[Hashable]:
    keys: list[Hashable] = ["set", place.set_replica, ("gang", place.gang)]
    if place.group:
        keys += [("group", place.group), ("unit", place.group, place.group_replica)]
    return keys
