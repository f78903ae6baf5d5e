"""A layout from the planner, indexed by object name."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from coppice.api import Json
from coppice.api.kinds import CLIQUE, GANG, GROUP, HPA, SERVICE, Kind
from coppice.controller.records import checksum, shared
from coppice_client.v1 import planner_pb2


@dataclass(frozen=True, slots=True)
class Template:
    """A clique template with its JSON and maps decoded once."""

    message: planner_pb2.CliqueTemplate
    hash: str
    labels: dict[str, str]
    annotations: dict[str, str]
    pod_spec: Json
    checksum: str


class PlannedClique(NamedTuple):
    name: str
    # Position in `Plan.templates`.
    template: int
    replicas: int
    set_replica: int
    gang: str
    base_gang: str
    group: str
    group_replica: int
    parents: tuple[str, ...]


class PlannedGang(NamedTuple):
    set_replica: int
    base_gang: str
    cliques: tuple[str, ...]


class Autoscaler(NamedTuple):
    target: Kind
    settings: str


class Plan:
    """`generation` is that of the set that was laid out."""

    def __init__(self, layout: planner_pb2.SetLayout, generation: int) -> None:
        self.layout = layout
        self.generation = generation
        self.templates = [
            Template(
                each,
                each.template_hash,
                dict(each.labels),
                dict(each.annotations),
                decoded(each.pod_spec),
                checksum(decoded(each.pod_spec)),
            )
            for each in layout.clique_templates
        ]
        self.groups = {group.name: group for group in layout.groups}
        self.gangs: dict[str, PlannedGang] = {}
        self.cliques: dict[str, PlannedClique] = {}
        # By name, the set replica that each headless Service belongs to.
        self.services: dict[str, int] = {}
        self.autoscalers: dict[str, Autoscaler] = {}
        self.objects: dict[Kind, Mapping[str, object]] = {
            GROUP: self.groups,
            CLIQUE: self.cliques,
            GANG: self.gangs,
            SERVICE: self.services,
            HPA: self.autoscalers,
        }
        # By set replica.
        self.clique_counts: Counter[int] = Counter()
        self.standalone_of: defaultdict[int, list[str]] = defaultdict(list)
        self.gangs_of: defaultdict[int, list[str]] = defaultdict(list)
        self.groups_of: defaultdict[int, list[str]] = defaultdict(list)

        parents = [tuple(each.cliques) for each in layout.parents]
        for gang in layout.gangs:
            self._add_gang(gang, parents)
        for group in layout.groups:
            self.groups_of[group.set_replica].append(group.name)
            if settings := layout.group_templates[group.template].autoscaling:
                self.autoscalers[group.name] = Autoscaler(GROUP, settings)

    def template_of(self, clique: str) -> Template:
        return self.templates[self.cliques[clique].template]

    def group_template_of(self, group: str) -> planner_pb2.GroupTemplate:
        return self.layout.group_templates[self.groups[group].template]

    def _add_gang(self, gang: planner_pb2.Gang, parents: list[tuple[str, ...]]) -> None:
        name, replica, base = gang.name, gang.set_replica, gang.base_gang
        cliques = [
            PlannedClique(
                each.name,
                each.template,
                each.replicas,
                replica,
                name,
                base,
                each.group,
                each.group_replica,
                parents[each.parents] if each.HasField("parents") else (),
            )
            for each in gang.cliques
        ]
        self.gangs[name] = PlannedGang(replica, base, tuple(clique.name for clique in cliques))
        self.gangs_of[replica].append(name)
        self.clique_counts[replica] += len(cliques)
        if not base:
            self.services[name] = replica
        for clique in cliques:
            self.cliques[clique.name] = clique
            if not clique.group:
                self.standalone_of[replica].append(clique.name)
                if settings := self.templates[clique.template].message.autoscaling:
                    self.autoscalers[clique.name] = Autoscaler(CLIQUE, settings)


def decoded(text: str) -> Json:
    return shared(text.encode())
