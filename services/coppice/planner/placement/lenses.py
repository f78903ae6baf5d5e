"""Ways to count room: as it is, less what others hope for, or with some of its holders gone."""

from collections.abc import Callable

from coppice.planner.placement.cluster import Cluster, Column, Holder, Needs
from coppice.planner.placement.shapes import Shape


class Lens:
    """The room that is free now."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._zeros = [0] * len(cluster.nodes)
        self._offsets: dict[object, list[int]] = {}

    def offsets(self, column: Column, shape: Shape) -> list[int]:
        """What to add to each node's free amount."""
        return self._zeros

    def _freed(self, key: object, column: Column, leaves: Callable[[Holder], bool]) -> list[int]:
        if key not in self._offsets:
            freed = self._offsets[key] = self._zeros.copy()
            for holder, amount in column.held:
                if leaves(holder):
                    freed[holder.node] += amount
        return self._offsets[key]


class Polite(Lens):
    """Leaves alone the room that earlier gangs chose their domains for, but have not taken yet."""

    has_hopes = False

    def offsets(self, column: Column, shape: Shape) -> list[int]:
        return self._hoped(column)

    def hope_for(self, needs: Needs, nodes: list[int]) -> None:
        """Gives taken room back, and goes on counting it as taken."""
        self.has_hopes = True
        self._cluster.adjust(needs, nodes, +1)
        for column, amount in needs:
            hoped = self._hoped(column)
            for node in nodes:
                hoped[node] -= amount

    def _hoped(self, column: Column) -> list[int]:
        if column not in self._offsets:
            self._offsets[column] = self._zeros.copy()
        return self._offsets[column]


class Drained(Lens):
    """The room once terminating pods are gone."""

    def offsets(self, column: Column, shape: Shape) -> list[int]:
        return self._freed(column, column, lambda holder: holder.terminating)


class Preempting(Lens):
    """The room without the pods that a shape may preempt, up to the priority `highest`."""

    def __init__(self, cluster: Cluster, highest: int) -> None:
        super().__init__(cluster)
        self._highest = highest

    def offsets(self, column: Column, shape: Shape) -> list[int]:
        if not shape.preempts:
            return self._zeros
        highest = min(self._highest, shape.priority - 1)
        return self._freed(
            (column, highest),
            column,
            lambda holder: holder.priority is not None and holder.priority <= highest,
        )
