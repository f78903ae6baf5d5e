"""Turns waiting gangs into a PlaceRequest."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from coppice.api.footprint import scheduling_view
from coppice.api.kinds import GANG
from coppice.controller.admission.capacity import Capacity
from coppice.controller.admission.seating import Seating, gang_id
from coppice.controller.admission.state import Domain, Obstacle
from coppice.controller.counts import Clique, Place
from coppice.controller.decisions.quorum import has_been_bound, is_complete
from coppice.controller.decisions.recovery import has_run
from coppice.controller.records import Pod
from coppice.controller.topology import SET_SCOPE, Scope, levels_of, scopes_of
from coppice.controller.workload import Workload
from coppice_client.v1 import planner_pb2 as pb

# So many of a scope's pods tell where it is as well as all of them would.
_ANCHORS = 32


class Leeway(NamedTuple):
    """What a gang that has run before may settle for, when it does not fit as it was."""

    # Why its pods do not fit together. With this, replacements go one by one and the others stay behind.
    piecemeal: Obstacle | None = None
    # A scope with no pod left may leave its recorded domain.
    roaming: bool = False


@dataclass(slots=True)
class Party:
    """Identical pods in the same scopes."""

    scopes: tuple[Scope, ...]
    required: list[Pod] = field(default_factory=list)
    extra: list[Pod] = field(default_factory=list)


@dataclass(slots=True)
class Ask:
    """One gang's part of a request."""

    workload: Workload
    gang: str
    # The ids of its scopes start with this.
    prefix: str
    # By the id of their PodDemand.
    parties: dict[str, Party] = field(default_factory=dict)
    # By scope, the required domains that it already has.
    domains: dict[str, Domain] = field(default_factory=dict)
    # The scopes that have a pod on a node.
    anchored: set[str] = field(default_factory=set)
    # The UIDs of the replacements that could go one by one, and of the pods left out when they do.
    loose: set[str] = field(default_factory=set)
    left_out: set[str] = field(default_factory=set)

    def pod_uids(self) -> set[str]:
        return {pod.uid for party in self.parties.values() for pod in (*party.required, *party.extra)}


class Demands:
    def __init__(self, capacity: Capacity, seating: Seating) -> None:
        self.request = pb.PlaceRequest(nodes=capacity.snapshot())
        self.asks: list[Ask] = []
        self._capacity = capacity
        self._seating = seating
        self._shapes: dict[bytes, int] = {}
        self._anchors: dict[str, list[str]] = {}

    def add(self, workload: Workload, gang: str, leeway: Leeway) -> None:
        members = workload.index.gang(gang)
        cliques = [
            (clique, Place.of(clique.resource)) for clique in members.gated.values() if clique.resource
        ]
        ask = Ask(workload, gang, f"{workload.namespace}/{workload.name}/{cliques[0][1].set_replica}/")
        levels = [pb.Level(domain=domain, key=key) for domain, key in levels_of(workload).items()]
        demand = self.request.gangs.add(id=gang_id(workload, gang), levels=levels)
        messages: dict[tuple[Scope, ...], pb.Scope] = {(): demand.scope}
        parties: dict[tuple[tuple[Scope, ...], bytes], Party] = {}
        remembers = bool(workload.traits.packs) and not leeway.roaming and has_been_bound(workload, gang)

        for clique, place in cliques:
            path = self._enter_scopes(ask, messages, clique, place, remembers)
            waiting, lacking = self._wanted(ask, clique, path, leeway)
            for position, pod in enumerate(waiting):
                party = parties.get((path, pod.shape)) or parties.setdefault((path, pod.shape), Party(path))
                (party.required if position < lacking else party.extra).append(pod)

        for (path, shape), party in parties.items():
            # Lowest first, so that cliques share scarce room and ranks stay dense.
            party.extra.sort(key=_index)
            name = str(len(ask.parties))
            ask.parties[name] = party
            messages[path].pods.add(
                id=name, shape=self._shape(shape), required=len(party.required), extra=len(party.extra)
            )
        self._add_later_gangs(ask, messages)
        self.asks.append(ask)

    def _wanted(
        self, ask: Ask, clique: Clique, path: tuple[Scope, ...], leeway: Leeway
    ) -> tuple[list[Pod], int]:
        """The clique's pods to ask for, and how many of the first of them are required."""
        assert clique.resource
        waiting = sorted(filter(self._seating.is_waiting, clique.holders.values()), key=_index)
        placed = len(clique.holders) - len(waiting)
        lacking = max(clique.resource.minimum - placed, 0)
        # A clique that starts anew goes whole, and no pod chooses a domain that is too small for the rest.
        has_domains = all(each.key in ask.domains for each in path if each.pack.required)
        together = not (has_domains and (placed or has_run(clique, clique.resource.status)))
        loose = (
            [] if together else [*waiting[:lacking], *filter(self._seating.is_replacement, waiting[lacking:])]
        )
        ask.loose.update(pod.uid for pod in loose)
        if leeway.piecemeal:
            ask.left_out.update(pod.uid for pod in waiting if pod.uid not in ask.loose)
            return loose, 0
        if together and not is_complete(ask.workload, ask.gang):
            return [], 0
        return waiting, lacking

    def _enter_scopes(
        self,
        ask: Ask,
        messages: dict[tuple[Scope, ...], pb.Scope],
        clique: Clique,
        place: Place,
        remembers: bool,
    ) -> tuple[Scope, ...]:
        workload = ask.workload
        if not workload.traits.packs:
            return ()
        members = (
            workload.index.replica(place.set_replica).cliques.values(),
            workload.index.unit(place.group, place.group_replica).cliques.values(),
            (clique,),
        )
        path: tuple[Scope, ...] = ()
        for scope, cliques in zip(scopes_of(workload.traits, clique.name, place), members, strict=True):
            if scope is None:
                continue
            parent, path = messages[path], (*path, scope)
            if path in messages:
                continue
            name = ask.prefix + scope.key
            anchors = self._anchors_of(name, cliques)
            if anchors:
                ask.anchored.add(scope.key)
            if scope.pack.required:
                domain = self._domain_of(anchors, levels_of(workload), scope.pack.required)
                if not domain and (anchors or remembers):
                    # The base gang's record counts for all, as it is the one that moves first.
                    shared = scope.key == SET_SCOPE and _recorded(workload, place.base_gang, scope.key)
                    domain = shared or _recorded(workload, ask.gang, scope.key)
                if domain:
                    ask.domains[scope.key] = domain
            messages[path] = parent.children.add(
                id=name,
                pack=pb.Pack(**scope.pack._asdict()),
                domain=ask.domains.get(scope.key),
                anchors=anchors,
            )
        return path

    def _add_later_gangs(self, ask: Ask, messages: dict[tuple[Scope, ...], pb.Scope]) -> None:
        """A base gang chooses its set replica's domain, which should have room for the scaled gangs too."""
        plan, traits = ask.workload.plan, ask.workload.traits
        planned = plan.gangs.get(ask.gang) if plan else None
        if not (plan and planned and traits.set.pack) or planned.base_gang:
            return
        top = next(path for path in messages if len(path) == 1)
        if top[0].key in ask.anchored:
            return
        later: dict[tuple[Scope, ...], pb.Scope] = {top: messages[top].children.add(later=True)}
        shapes = [scheduling_view(template.pod_spec) for template in plan.templates]
        scaled = (plan.gangs[name] for name in plan.gangs_of[planned.set_replica] if name != ask.gang)
        for clique in (plan.cliques[name] for gang in scaled for name in gang.cliques):
            path: tuple[Scope, ...] = top
            for scope in filter(None, scopes_of(traits, clique.name, clique)[1:]):
                parent, path = later[path], (*path, scope)
                if path not in later:
                    later[path] = parent.children.add(pack=pb.Pack(**scope.pack._asdict()))
            shape = self._shape(shapes[clique.template])
            later[path].pods.add(id=clique.name, shape=shape, required=clique.replicas)

    def _shape(self, view: bytes) -> int:
        if view not in self._shapes:
            self._shapes[view] = len(self._shapes)
            self.request.shapes.add(pod_spec=view.decode())
        return self._shapes[view]

    def _anchors_of(self, scope_id: str, cliques: Iterable[Clique]) -> list[str]:
        if scope_id not in self._anchors:
            nodes = (self._seating.node_of(pod) for clique in cliques for pod in clique.holders.values())
            self._anchors[scope_id] = list(islice(filter(None, nodes), _ANCHORS))
        return self._anchors[scope_id]

    def _domain_of(self, anchors: list[str], levels: dict[str, str], required: str) -> Domain:
        """The one that most of them are in. They differ only if someone else placed them."""
        if required not in levels:
            return {}
        keys = list(levels.values())[: list(levels).index(required) + 1]
        nodes = filter(None, map(self._capacity.nodes.get, anchors))
        paths = Counter(
            tuple(node.labels[key] for key in keys)
            for node in nodes
            if all(key in node.labels for key in keys)
        )
        return dict(zip(keys, paths.most_common(1)[0][0], strict=True)) if paths else {}


def _index(pod: Pod) -> int:
    return pod.index


def _recorded(workload: Workload, gang: str, scope: str) -> Domain:
    live = workload.owned(GANG, gang)
    in_status: Domain = live.status.get("domains", {}).get(scope, {}) if live else {}
    return workload.ticket(gang).domains.get(scope, in_status)
