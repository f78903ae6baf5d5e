"""What a set's spec fixes for good: its scheduler, its packing and its shared claims.

These are read from the set itself, not from a layout, so that a pod can be replaced without the planner.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, Self

from coppice.api import Json, names
from coppice.controller.records import Resource


class Pack(NamedTuple):
    """Topology domains, such as "rack". Either may be empty."""

    required: str
    preferred: str


class Share(NamedTuple):
    """An entry of resourceSharing."""

    name: str
    namespace: str
    per_replica: bool
    # Both are empty when every pod beneath the owner takes part.
    cliques: frozenset[str]
    groups: frozenset[str]


class Level(NamedTuple):
    """The set, one of its groups or one of its cliques."""

    name: str = ""
    pack: Pack | None = None
    shares: tuple[Share, ...] = ()


class Position(Protocol):
    """Of a live or a planned clique."""

    @property
    def set_replica(self) -> int: ...
    @property
    def group(self) -> str: ...
    @property
    def group_replica(self) -> int: ...


@dataclass(frozen=True)
class Traits:
    set_name: str = ""
    scheduler: str = names.DEFAULT_SCHEDULER
    topology_name: str = ""
    set: Level = field(default_factory=Level)
    groups: dict[str, Level] = field(default_factory=dict)
    cliques: dict[str, Level] = field(default_factory=dict)
    packs: frozenset[Pack] = frozenset()
    shares_claims: bool = False
    claim_specs: dict[str, Json] = field(default_factory=dict)

    @classmethod
    def of(cls, root: Resource) -> Self:
        template = root.spec.get("template", {})
        groups, cliques = template.get("podCliqueScalingGroups") or (), template.get("cliques") or ()
        everything = (template, *groups, *cliques)
        levels = [_level(each) for each in everything]
        schedulers = (clique.get("spec", {}).get("podSpec", {}).get("schedulerName") for clique in cliques)
        topologies = (each.get("topologyConstraint", {}).get("topologyName") for each in everything)
        return cls(
            set_name=root.name,
            scheduler=next(filter(None, schedulers), names.DEFAULT_SCHEDULER),
            topology_name=next(filter(None, topologies), ""),
            set=levels[0],
            groups={level.name: level for level in levels[1 : 1 + len(groups)]},
            cliques={level.name: level for level in levels[1 + len(groups) :]},
            packs=frozenset(level.pack for level in levels if level.pack),
            shares_claims=any(level.shares for level in levels),
            claim_specs={
                each.get("name", ""): each.get("templateSpec", {}).get("spec", {})
                for each in template.get("resourceClaimTemplates") or ()
            },
        )

    def of_group(self, name: str, set_replica: int) -> Level:
        return self.groups.get(name.removeprefix(names.child(self.set_name, set_replica, "")), Level())

    def of_clique(self, name: str, at: Position) -> Level:
        owner, replica = (at.group, at.group_replica) if at.group else (self.set_name, at.set_replica)
        return self.cliques.get(name.removeprefix(names.child(owner, replica, "")), Level())


def _level(fields: Json) -> Level:
    constraint = fields.get("topologyConstraint", {})
    stated = constraint.get("pack", {})
    pack = Pack(stated.get("required") or constraint.get("packDomain", ""), stated.get("preferred", ""))
    shares = tuple(
        Share(
            entry.get("name", ""),
            entry.get("namespace", ""),
            entry.get("scope") == "PerReplica",
            frozenset(entry.get("filter", {}).get("childCliqueNames", ())),
            frozenset(entry.get("filter", {}).get("childScalingGroupNames", ())),
        )
        for entry in fields.get("resourceSharing") or ()
    )
    return Level(fields.get("name", ""), pack if any(pack) else None, shares)
