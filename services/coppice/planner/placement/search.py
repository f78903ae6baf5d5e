"""Chooses domains for a block and all inside it: hardest first and best fit, then bounded backtracking.

The options of an item are a generator. At each yield the item holds room; resumed, it gives that room back
and tries the next way. A generator that is dropped leaves its room taken, until the cluster is rewound.
"""

from collections import Counter
from collections.abc import Iterator
from enum import Enum, auto

from coppice.planner.placement.blocks import Batch, Block
from coppice.planner.placement.picking import Lead, Picker
from coppice.planner.placement.room import Room
from coppice.planner.placement.tallies import Ranking

_ORDERS_TO_TRY = 3

Item = Block | Batch
Choice = tuple[int, Ranking | None]
"""A domain, and the list to strike it from if it turns out too small."""


class Manner(Enum):
    STRICT = auto()
    """Preferred domains count as required."""
    RELAXED = auto()
    """Preferred domains where there are any to be had."""
    TIGHT = auto()
    """Only the fit counts: no preferred domains, and no pods spread."""


class Search:
    def __init__(self, room: Room, manner: Manner, effort: int) -> None:
        """Choices are revised until `effort` pods have been placed in vain."""
        self._room = room
        self._cluster = room.cluster
        self._topology = room.topology
        self._manner = manner
        self._limit = room.cluster.undone + effort
        self._picker = Picker(room, tight=manner is Manner.TIGHT)

    def place(self, block: Block) -> bool:
        """Takes room for all of the block's pods, or for none."""
        return next(self._options(block, self._topology.root, None), False)

    def fill(self, block: Block, within: int, lead: Lead | None = None) -> None:
        """Takes room for as many of the block's pods as it can."""
        domain = self._topology.overlap(within, block.area)
        if domain is None or next(self._options(block, domain, lead), False):
            return
        if block.required > self._topology.depth(domain) and not (domain := self._roomiest(block, domain)):
            return
        if block.preferred > self._topology.depth(domain):
            lead = self._gathering(block, domain)
        for item in block.items:
            if isinstance(item, Batch):
                self._picker.fill(item, domain, lead)
            else:
                self.fill(item, domain, lead)

    @property
    def _may_revise(self) -> bool:
        return self._cluster.undone < self._limit

    def _options(self, item: Item, domain: int, lead: Lead | None) -> Iterator[bool]:
        if isinstance(item, Batch):
            return self._picker.options(item, domain, lead)
        return self._block_options(item, domain, lead)

    def _block_options(self, block: Block, within: int, lead: Lead | None) -> Iterator[bool]:
        domain = self._topology.overlap(within, block.area)
        if domain is None or not self._room.gauge(block).may_hold(domain):
            return
        widest = narrowest = max(block.required, self._topology.depth(domain))
        if self._manner is not Manner.TIGHT:
            narrowest = max(widest, block.preferred)
        if self._manner is Manner.STRICT and not block.anchors:
            widest = narrowest
        for depth in range(narrowest, widest - 1, -1):
            for choice, ranking in self._choices(block, domain, depth, lead, last_resort=depth == widest):
                inner_lead = self._gathering(block, choice) if depth < narrowest else lead
                fitted = False
                for fitted in self._arrangements(block.items, choice, inner_lead):
                    yield fitted
                if ranking and not fitted:
                    ranking.strike(choice)

    def _choices(
        self, block: Block, domain: int, depth: int, lead: Lead | None, *, last_resort: bool
    ) -> Iterator[Choice]:
        """Domains at `depth` that may hold the block: by its anchors, in kept room, in the lead, any."""
        if depth == self._topology.depth(domain):
            yield domain, None
            return
        anchored = self._anchored(block, domain, depth) if block.anchors else []
        gauge = self._room.gauge(block)
        yield from ((choice, None) for choice in anchored if gauge.may_hold(choice))
        if anchored and not last_resort:
            return  # A wider domain around the anchors is closer to them than a narrow one elsewhere.
        tried = set(anchored)
        for choice, ranking in self._unanchored(block, domain, depth, lead):
            if choice not in tried and (ranking or gauge.may_hold(choice)):
                tried.add(choice)
                yield choice, ranking

    def _unanchored(self, block: Block, domain: int, depth: int, lead: Lead | None) -> Iterator[Choice]:
        paths, picker, seeker = self._topology.paths, self._picker, (block.signature, depth)
        for node in picker.kept.inside(domain, seeker) if picker.kept else ():
            if len(paths[node]) > depth and any(picker.kept_slots(node, shape) for shape in block.totals):
                yield paths[node][depth], None
        for place in lead.inside(domain, seeker) if lead else ():
            if len(paths[place]) > depth:
                yield paths[place][depth], None
            else:
                yield from self._ranked(block, place, depth)
        yield from self._ranked(block, domain, depth)

    def _ranked(self, block: Block, domain: int, depth: int) -> Iterator[Choice]:
        ranking = self._room.best_domains(block, domain, depth, self._manner)
        for choice in ranking:
            yield choice, ranking

    def _anchored(self, block: Block, domain: int, depth: int) -> list[int]:
        """The domains at `depth` that hold anchors, those with the most first."""
        paths = (self._topology.paths[node] for node in block.anchors)
        counts = Counter(path[depth] for path in paths if len(path) > depth and domain in path)
        return [choice for choice, _ in counts.most_common()]

    def _gathering(self, block: Block, domain: int) -> Lead:
        """For a block that no preferred domain holds: its anchors' domains, then as few others as will do."""
        gauge = self._room.gauge(block)
        counts = gauge.main.refresh()
        places = dict.fromkeys(self._anchored(block, domain, block.preferred))
        missing = gauge.main_need - sum(counts[place] for place in places)
        for place in self._room.roomiest_domains(gauge.main, domain, block.preferred):
            if missing <= 0:
                break
            if place not in places:
                places[place] = None
                missing -= counts[place]
        return Lead(self._room, places)

    def _roomiest(self, block: Block, domain: int) -> int | None:
        """A required domain for a block that none holds whole."""
        tallies = [self._room.tally(shape) for shape in block.totals]
        for choice in self._anchored(block, domain, block.required):
            if any(tally.refresh()[choice] for tally in tallies):
                return choice
        rankings = (self._room.roomiest_domains(tally, domain, block.required) for tally in tallies)
        return next((choice for ranking in rankings for choice in ranking), None)

    def _arrangements(self, items: list[Item], domain: int, lead: Lead | None) -> Iterator[bool]:
        """Ways to place all the items. Reordering comes before backtracking, which only helps a few items."""
        if len(items) == 1:
            yield from self._options(items[0], domain, lead)
            return
        mark = self._cluster.mark()
        for _ in range(_ORDERS_TO_TRY):
            stuck = self._first_misfit(items, domain, lead)
            if stuck is None:
                yield True
            self._cluster.rewind(mark)
            if stuck is items[0] or not self._may_revise:
                return
            if stuck is None or stuck.signature == items[0].signature:
                break
            kind = stuck.signature
            items = sorted(items, key=lambda item: item.signature != kind)
        yield from self._backtrack(items, domain, lead)

    def _first_misfit(self, items: list[Item], domain: int, lead: Lead | None) -> Item | None:
        for item in items:
            if not next(self._options(item, domain, lead), False):
                return item
        return None

    def _backtrack(self, items: list[Item], domain: int, lead: Lead | None) -> Iterator[bool]:
        mark = self._cluster.mark()
        stack = [self._options(items[0], domain, lead)]
        while stack and self._may_revise:
            if not next(stack[-1], False):
                stack.pop()
            elif len(stack) == len(items):
                yield True
            else:
                stack.append(self._options(items[len(stack)], domain, lead))
        self._cluster.rewind(mark)
