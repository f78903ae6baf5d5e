"""Serves the gangs of one request in order: minimums first, then extra pods as room allows."""

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from threading import Event
from typing import NamedTuple, cast

from coppice.planner.placement import limits
from coppice.planner.placement.blocks import Arranger, Batch, Block, Count
from coppice.planner.placement.cluster import Cluster
from coppice.planner.placement.demand import Gang, GangReader, Pods, Scope
from coppice.planner.placement.lenses import Drained, Lens, Polite, Preempting
from coppice.planner.placement.reach import reachable
from coppice.planner.placement.reasons import counted, explain
from coppice.planner.placement.room import Room
from coppice.planner.placement.search import Manner, Search
from coppice.planner.placement.shapes import Shapes
from coppice.planner.placement.topology import Topology
from coppice_client.v1.planner_pb2 import GangPlacement, PlaceRequest, PlaceResponse

# Effort is counted in pods placed in vain. Every search may start over twice, and revise a little more.
_EFFORT = 50
# One that decides whether a gang fits draws this much more, while the request's reserve lasts.
_DECISIVE_EFFORT = 1500
_RESERVE = 30_000

_AWAITS_TERMINATION = "terminating pods still hold room that will be enough once they are gone"
_PREEMPTS = "counts on the scheduler to preempt pods of lower priority"


class _Wait(NamedTuple):
    """Pods that were left without room."""

    block: Block
    for_termination: bool


def place(request: PlaceRequest, abandoned: Event | None = None) -> PlaceResponse:
    """Raises InvalidRequest, or Abandoned soon after another thread sets `abandoned`."""
    limits.check_limit(len(request.nodes), limits.MAX_NODES, "nodes")
    limits.check_limit(len(request.gangs), limits.MAX_GANGS, "gangs")
    cluster = Cluster(reachable(request), abandoned or Event())
    shapes = Shapes(request.shapes, cluster)
    reader = GangReader(cluster, shapes)
    gangs = [reader.read(demand) for demand in request.gangs]
    cycle = _Cycle(cluster, shapes, Arranger(shapes, reader.domains))
    cycle.serve([gang for gang in gangs if gang.pods and not gang.obstacle])
    response = PlaceResponse()
    for gang in gangs:
        cycle.report(gang, response.gangs.add())
    return response


class _Cycle:
    def __init__(self, cluster: Cluster, shapes: Shapes, arranger: Arranger) -> None:
        self._cluster = cluster
        self._shapes = shapes
        self._arranger = arranger
        self._now = Lens(cluster)
        self._polite = Polite(cluster)
        self._drained = Drained(cluster)
        self._preempting: dict[int, Lens] = {}
        self._rooms: dict[tuple[Topology, Lens], Room] = {}
        self._reserve = _RESERVE
        self._waits: dict[Gang, _Wait] = {}
        self._explanations: dict[int, str] = {}
        self._drains: set[int] = set()

    def serve(self, gangs: list[Gang]) -> None:
        """Extra pods that outrank all gangs still to come go first, or they would preempt those later."""
        priorities = [max(pods.shape.priority for pods in gang.pods) for gang in gangs]
        ceilings = list(accumulate(reversed(priorities), max))[::-1]
        growing: list[Gang] = []
        for position, gang in enumerate(gangs):
            if position and ceilings[position] < ceilings[position - 1]:
                self._grow([each for each in growing if _outranks(each, ceilings[position])])
                growing = [each for each in growing if not _outranks(each, ceilings[position])]
            with self._cluster.serving(gang.id):
                minimum = self._arranger.arrange(gang, _required)
                admitted = minimum is None or self._place_minimum(gang, minimum)
            if admitted and any(pods.extra for pods in gang.pods):
                growing.append(gang)
        self._grow(growing)

    def _grow(self, gangs: list[Gang]) -> None:
        for gang in gangs:
            with self._cluster.serving(gang.id):
                self._place_extras(gang)

    def report(self, gang: Gang, result: GangPlacement) -> None:
        """Reasons describe the room that is left after all gangs, as the next snapshot will show it."""
        result.id = gang.id
        result.fits = fits = all(len(pods.nodes) >= pods.required for pods in gang.pods)
        for pods in gang.pods:
            if pods.nodes:
                nodes = [self._cluster.names[node] for node in pods.nodes]
                result.pods.add(id=pods.id, nodes=nodes, approximate=bool(pods.shape.unmodelled))
            for rule in pods.shape.unmodelled:
                gang.caveats.add(f"does not account for {rule}, so such pods are not pinned to nodes")
        _report_domains(gang.scope, result)
        if gang.caveats:
            result.caveats.extend(sorted(gang.caveats))
        if gang.obstacle:
            result.reasons.append(gang.obstacle)
        elif wait := self._waits.get(gang):
            prefix = f"no room for {counted(wait.block.size, 'extra pod')}: " if fits else ""
            result.reasons.append(prefix + self._explain(gang, wait.block))
            if wait.for_termination:
                result.reasons.append(_AWAITS_TERMINATION)

    def _place_minimum(self, gang: Gang, minimum: Block) -> bool:
        if any(self._try(gang, *attempt) for attempt in self._attempts(gang, minimum)):
            self._commit(gang)
            return True
        # Nobody is preempted for room that is about to be free anyway.
        drains = self._cluster.has_terminating_pods and self._fits_once_drained(gang, minimum)
        for lens in () if drains else self._preemptions(gang):
            if self._try(gang, minimum, lens, Manner.TIGHT, decisive=True):
                gang.caveats.add(_PREEMPTS)
                self._commit(gang)
                return True
        self._waits[gang] = _Wait(minimum, drains)
        return False

    def _attempts(self, gang: Gang, minimum: Block) -> Iterator[tuple[Block, Lens, Manner, bool]]:
        """From the most that the gang could wish for down to the least that will do."""
        size = minimum.size
        if _grows(minimum):
            for hope in (_all_to_come, _extras):
                whole = self._arranger.arrange(gang, _required, hope)
                if whole and minimum.size < whole.size != size:
                    size = whole.size
                    if whole.prefers:
                        yield whole, self._polite, Manner.STRICT, False
                    yield whole, self._polite, Manner.RELAXED, False
        for manner in (Manner.STRICT, Manner.RELAXED) if minimum.prefers else (Manner.RELAXED,):
            if self._polite.has_hopes:
                yield minimum, self._polite, manner, False
            yield minimum, self._now, manner, False
        yield minimum, self._now, Manner.TIGHT, True

    def _try(self, gang: Gang, block: Block, lens: Lens, manner: Manner, decisive: bool) -> bool:
        room, attempt = self._room(gang, lens), (block.signature, manner)
        if attempt in room.misfits and not self._cluster.kept:
            return False
        drawn = min(_DECISIVE_EFFORT, self._reserve) if decisive else 0
        undone = self._cluster.undone
        placed = Search(room, manner, _EFFORT + 2 * block.size + drawn).place(block)
        self._reserve -= min(drawn, self._cluster.undone - undone)
        if not placed:
            self._cluster.commit()  # No room is held; what the search struck off stays struck.
            room.misfits.add(attempt)
        return placed

    def _fits_once_drained(self, gang: Gang, block: Block) -> bool:
        if block.signature in self._drains:
            return True
        fits = self._try(gang, block, self._drained, Manner.TIGHT, decisive=True)
        self._cluster.rewind()
        if fits and not self._cluster.kept:
            self._drains.add(block.signature)
        return fits

    def _preemptions(self, gang: Gang) -> Iterator[Lens]:
        """The two lowest priorities are given up one at a time, and then all that the gang outranks."""
        own = max((pods.shape.priority for pods in gang.pods if pods.shape.preempts), default=None)
        lower = [each for each in self._cluster.priorities if own is not None and each < own]
        for highest in sorted({*lower[:2], *lower[-1:]}):
            if highest not in self._preempting:
                self._preempting[highest] = Preempting(self._cluster, highest)
            yield self._preempting[highest]

    def _place_extras(self, gang: Gang) -> None:
        self._fill(gang, self._now, _unplaced)
        self._commit(gang)
        if not any(pods.unplaced for pods in gang.pods):
            return
        awaiting: Counter[Pods] = Counter()
        if self._cluster.has_terminating_pods:
            self._fill(gang, self._drained, _unplaced)
            awaiting.update({pods: len(nodes) for pods, nodes in self._share_out()[0].items()})
            self._cluster.rewind()
        for lens in self._preemptions(gang):
            self._fill(gang, lens, lambda pods: pods.unplaced - awaiting[pods])
            if self._commit(gang):
                gang.caveats.add(_PREEMPTS)
        if rest := self._arranger.arrange(gang, _unplaced):
            self._waits[gang] = _Wait(rest, awaiting.total() == rest.size)

    def _fill(self, gang: Gang, lens: Lens, count: Count) -> None:
        block = self._arranger.arrange(gang, count)
        manner = Manner.RELAXED if lens is self._now else Manner.TIGHT
        if block and not self._try(gang, block, lens, manner, decisive=True):
            Search(self._room(gang, lens), manner, 0).fill(block, gang.topology.root)

    def _commit(self, gang: Gang) -> bool:
        """Makes the room taken final, and says whether there was any."""
        shares, hopes = self._share_out()
        self._cluster.commit()
        for pods, nodes in shares.items():
            pods.nodes += nodes
        for batch, nodes in hopes.items():
            self._polite.hope_for(batch.shape.needs, nodes)
        if shares:
            self._arranger.settle(gang.topology, gang.scope)
        return bool(shares)

    def _share_out(self) -> tuple[dict[Pods, list[int]], dict[Batch, list[int]]]:
        """The nodes taken for each demand, and those for pods that are only hoped for."""
        taken: dict[Batch, list[int]] = {}
        for take in self._cluster.takes():
            taken.setdefault(cast(Batch, take.owner), []).extend(take.nodes)
        shares, hopes = {}, {}
        for batch, nodes in taken.items():
            start = 0
            for pods, count in batch.parts:
                if share := nodes[start : start + count]:
                    shares[pods] = share
                start += count
            if start < len(nodes):
                hopes[batch] = nodes[start:]
        return shares, hopes

    def _room(self, gang: Gang, lens: Lens) -> Room:
        key = (gang.topology, lens)
        if key not in self._rooms:
            vacant = self._room(gang, self._now) if isinstance(lens, Drained | Preempting) else None
            self._rooms[key] = Room(self._cluster, self._shapes, gang.topology, lens, vacant)
        return self._rooms[key]

    def _explain(self, gang: Gang, block: Block) -> str:
        with self._cluster.serving(gang.id):
            room = self._room(gang, self._now)
            if self._cluster.kept:
                return explain(room, block)
            if block.signature not in self._explanations:
                self._explanations[block.signature] = explain(room, block)
            return self._explanations[block.signature]


def _outranks(gang: Gang, priority: int) -> bool:
    return any(pods.extra and pods.shape.preempts and pods.shape.priority > priority for pods in gang.pods)


def _required(pods: Pods) -> int:
    return pods.required


def _unplaced(pods: Pods) -> int:
    return pods.unplaced


def _extras(pods: Pods) -> int:
    return 0 if pods.later else pods.extra


def _all_to_come(pods: Pods) -> int:
    return pods.required + pods.extra if pods.later else pods.extra


def _grows(block: Block) -> bool:
    return block.growing or any(isinstance(item, Block) and _grows(item) for item in block.items)


def _report_domains(scope: Scope, result: GangPlacement) -> bool:
    """Inner scopes first. Says whether the scope has a placed pod."""
    placed = any(pods.nodes for pods in scope.pods)
    for child in scope.children:
        placed = _report_domains(child, result) or placed
    if placed and scope.labels:
        result.domains.add(id=scope.id, labels=scope.labels)
    return placed
