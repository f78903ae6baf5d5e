"""The nodes as a tree of domains. Nodes and domains share one range of numbers, nodes first."""

from collections.abc import Mapping

from coppice.planner.placement.cluster import Cluster

Levels = tuple[tuple[str, str], ...]
"""Each level's name and node label, widest first. Depth 1 is the first level, and 0 the whole cluster."""


class Topology:
    def __init__(self, cluster: Cluster, levels: Levels) -> None:
        self.levels = levels
        self.depths = {name: depth for depth, (name, _) in enumerate(levels, 1)}
        self.root = len(cluster.nodes)
        self.paths: list[tuple[int, ...]] = [(self.root,)] * (self.root + 1)
        """The domains that hold a node or a domain, by depth. A node's ends at the first label it lacks."""
        self.nodes: dict[int, list[int]] = {self.root: list(range(self.root))}
        self._values: dict[int, str] = {}
        self._children: dict[tuple[int, str], int] = {}
        self._under: dict[tuple[int, int], list[int]] = {}
        for number, values in enumerate(zip(*(cluster.label(key) for _, key in levels), strict=True)):
            domain = self.root
            for value in values:
                if value is None:
                    break
                domain = self._children.get((domain, value)) or self._add(domain, value)
                self.nodes[domain].append(number)
            self.paths[number] = self.paths[domain]

    def depth(self, domain: int) -> int:
        return len(self.paths[domain]) - 1

    def under(self, domain: int, depth: int) -> list[int]:
        """The domains at `depth` inside `domain`."""
        if (domain, depth) not in self._under:
            paths = (self.paths[node] for node in self.nodes[domain])
            self._under[domain, depth] = sorted({path[depth] for path in paths if len(path) > depth})
        return self._under[domain, depth]

    def overlap(self, one: int, other: int) -> int | None:
        """The narrower of two domains, if one holds the other."""
        if other in self.paths[one]:
            return one
        return other if one in self.paths[other] else None

    def labels(self, domain: int) -> dict[str, str]:
        path = self.paths[domain][1:]
        return {key: self._values[each] for (_, key), each in zip(self.levels, path, strict=False)}

    def find(self, labels: Mapping[str, str]) -> int | None:
        """None if no node has the labels, or if they are not a path down these levels."""
        domain = self.root
        for _, key in self.levels[: len(labels)]:
            if key not in labels or (domain, labels[key]) not in self._children:
                return None
            domain = self._children[domain, labels[key]]
        return domain if self.labels(domain) == labels else None

    def _add(self, parent: int, value: str) -> int:
        domain = self._children[parent, value] = len(self.paths)
        self.paths.append((*self.paths[parent], domain))
        self.nodes[domain] = []
        self._values[domain] = value
        return domain
