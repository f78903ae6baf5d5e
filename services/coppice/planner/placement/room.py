"""One topology's room through one lens: where a block may fit, and which domain or node is best."""

from collections.abc import Iterable

from coppice.planner.placement.blocks import Block
from coppice.planner.placement.cluster import Cluster, Column
from coppice.planner.placement.lenses import Lens
from coppice.planner.placement.shapes import Shape, Shapes, significance
from coppice.planner.placement.tallies import Key, Ranking, Tally
from coppice.planner.placement.topology import Topology

# Up to this many nodes, sorting them afresh is cheaper than keeping them sorted.
_FEW_NODES = 32

Quota = tuple[Tally, int]


class Gauge:
    """Judges domains for one kind of block, without placing its pods."""

    def __init__(self, quotas: list[Quota], wishes: list[list[Quota]], growing: bool) -> None:
        self.main, self.main_need = quotas[0]
        self.tallies = [tally for group in (quotas, *wishes) for tally, _ in group]
        self._quotas = quotas
        self._wishes = wishes
        self._direction = -1 if growing else 1

    def may_hold(self, domain: int) -> bool:
        """False is certain; True is not, since shapes compete for nodes."""
        for tally, need in self._quotas:  # noqa: SIM110 - all() takes twice as long, on the hottest path
            if tally.refresh()[domain] < need:
                return False
        return True

    def key(self, domain: int) -> tuple[int, ...] | None:
        """The fewest wishes unmet, then the best fit."""
        for tally, need in self._quotas:
            if tally.counts[domain] < need:
                return None
        fit = (self._direction * self.main.counts[domain], domain)
        if not self._wishes:
            return fit
        return *(
            sum(max(0, need - tally.counts[domain]) for tally, need in each) for each in self._wishes
        ), *fit


class Room:
    def __init__(
        self, cluster: Cluster, shapes: Shapes, topology: Topology, lens: Lens, vacant: "Room | None" = None
    ) -> None:
        self.cluster = cluster
        self.topology = topology
        self.vacant = vacant
        """The part of this room that nobody has to leave, if that is not all of it."""
        self.misfits: set[object] = set()
        """Searches that have failed here, and would fail again."""
        self._shapes = shapes
        self._lens = lens
        self._tallies: dict[Shape, Tally] = {}
        self._gauges: dict[int, Gauge] = {}
        self._node_keys: dict[tuple[Shape, bool], Key] = {}
        self._rankings: dict[object, Ranking] = {}

    def tally(self, shape: Shape) -> Tally:
        if shape not in self._tallies:
            self._tallies[shape] = Tally(self.cluster, self.topology, shape, self._lens)
        return self._tallies[shape]

    def gauge(self, block: Block) -> Gauge:
        if block.signature not in self._gauges:
            needs = self._needs(block)
            favourites = [
                (self.tally(shape.favourite), n) for shape, n in block.totals.items() if shape.favourite
            ]
            vacancies = [(self.vacant.tally(shape), n) for shape, n in needs] if self.vacant else []
            quotas = [(self.tally(shape), n) for shape, n in needs]
            wishes = [each for each in (vacancies, favourites) if each]
            self._gauges[block.signature] = Gauge(quotas, wishes, block.growing)
        return self._gauges[block.signature]

    def best_domains(self, block: Block, domain: int, depth: int, manner: object) -> Ranking:
        """What is struck off for one `manner` of searching stays on the list for the others."""
        gauge = self.gauge(block)
        return self._ranking((block.signature, manner), domain, depth, gauge.tallies, gauge.key)

    def roomiest_domains(self, tally: Tally, domain: int, depth: int) -> Ranking:
        counts = tally.counts
        return self._ranking(
            tally, domain, depth, [tally], lambda each: (-counts[each], each) if counts[each] else None
        )

    def best_nodes(self, shape: Shape, domain: int, pack: bool) -> Iterable[int]:
        """The nodes with room: by the shape's preferences, then the fullest or the emptiest first."""
        tally = self.tally(shape)
        key = self._node_keys.get((shape, pack)) or self._node_key(shape, pack)
        nodes = self.topology.nodes[domain]
        if len(nodes) > _FEW_NODES:
            return self._ranking((shape, pack), domain, 0, [tally], key)
        tally.refresh()
        return [each[-1] for each in sorted(filter(None, map(key, nodes)))]

    def _node_key(self, shape: Shape, pack: bool) -> Key:
        counts, penalties, free = self.tally(shape).counts, shape.penalties, shape.needs[0][0].free
        # The more is free on a node already, the fewer pods have to leave it.
        direction = -1 if self.vacant else 1
        # Pods that need no GPU leave the CPU beside the GPUs to those that do.
        has_gpus = [] if pack else self.cluster.has_gpus

        def fullest(node: int) -> tuple[int, ...] | None:
            return (penalties[node], direction * free[node], node) if counts[node] else None

        def emptiest(node: int) -> tuple[int, ...] | None:
            return (penalties[node], has_gpus[node], -counts[node], node) if counts[node] else None

        return self._node_keys.setdefault((shape, pack), fullest if pack else emptiest)

    def _ranking(self, purpose: object, domain: int, depth: int, tallies: list[Tally], key: Key) -> Ranking:
        name = (purpose, domain, depth)
        if name not in self._rankings:
            self._rankings[name] = Ranking(self.cluster, self.topology, domain, depth, tallies, key)
        return self._rankings[name]

    def _needs(self, block: Block) -> list[tuple[Shape, int]]:
        """Each shape's count, and the sum of each main resource that shapes share. The first measures fit."""
        rivals: dict[Column, dict[Shape, int]] = {}
        for shape in block.totals:
            column, amount = shape.needs[0]
            rivals.setdefault(column, {})[shape] = amount
        needs = []
        for column in sorted(rivals, key=lambda column: significance(column.resource)):
            amounts = rivals[column]
            if len(amounts) > 1:
                unit = self._shapes.pooled(amounts, column)
                total = sum(amount * block.totals[shape] for shape, amount in amounts.items())
                needs.append((unit, total // unit.needs[0][1]))
            needs += [(shape, block.totals[shape]) for shape in amounts]
        return needs
