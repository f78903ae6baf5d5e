"""The room on each node, and a trail by which to take back whatever a search has tried.

Nodes are numbered in the order of their names. From one gang to the next, room only shrinks; the caches
of failures elsewhere in this package rely on that.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from threading import Event
from typing import NamedTuple

from coppice.api.footprint import ANY_ADDRESS, Port
from coppice.planner.placement import limits
from coppice.planner.placement.limits import InvalidRequest, check_limit
from coppice_client.v1.planner_pb2 import Node, Usage

_TAINT = attrgetter("key", "value", "effect")


class Abandoned(Exception):
    """Nobody waits for the answer any more."""


class Holder(NamedTuple):
    """Whose a Usage is. At most one of the last three is set, so that no room is freed twice."""

    node: int
    kept_for: str
    terminating: bool
    priority: int | None


@dataclass(eq=False, slots=True)
class Column:
    """One resource on every node. A host port is a resource of which each node has one."""

    resource: str | Port
    allocatable: list[int]
    free: list[int]
    """Negative where a node is overcommitted, or where pods are about to be preempted."""
    held: list[tuple[Holder, int]]


Needs = tuple[tuple[Column, int], ...]


class Take(NamedTuple):
    """Pods of one shape, one for each entry of `nodes`."""

    owner: object
    needs: Needs
    nodes: list[int]


class Cluster:
    def __init__(self, nodes: Sequence[Node], abandoned: Event) -> None:
        self._abandoned = abandoned
        self.nodes = sorted(nodes, key=attrgetter("name"))
        self.names = [node.name for node in self.nodes]
        self.numbers = {name: number for number, name in enumerate(self.names)}
        if "" in self.numbers or len(self.numbers) < len(self.names):
            raise InvalidRequest("every node needs a name of its own")
        self.changes: list[int] = []
        """Every node whose room has changed, in order. A cache remembers how far it has read."""
        self.undone = 0
        """The number of pods placed and taken back so far: the measure of a search's wasted work."""
        self.kept: dict[int, dict[Column, int]] = {}
        """For each node with room kept for the current gang, what was free without that room."""
        self._trail: list[Take | Callable[[], object]] = []
        self._columns: dict[str | Port, Column] = {}
        self._labels: dict[str, list[str | None]] = {}
        self._kept_for: dict[str, dict[int, dict[Column, int]]] = {}
        self._allocatable = [node.allocatable for node in self.nodes]
        self._usages = [
            (_holder(number, usage), usage.requests, usage)
            for number, node in enumerate(self.nodes)
            for usage in node.used
        ]

    @cached_property
    def priorities(self) -> list[int]:
        """Of the pods that can be preempted, lowest first."""
        return sorted({holder.priority for holder, _, _ in self._usages if holder.priority is not None})

    @cached_property
    def has_terminating_pods(self) -> bool:
        return any(holder.terminating for holder, _, _ in self._usages)

    @cached_property
    def has_gpus(self) -> list[bool]:
        return [any("gpu" in name and amounts[name] for name in amounts) for amounts in self._allocatable]

    @cached_property
    def states(self) -> list[tuple[object, ...]]:
        """Equal for nodes that are alike in readiness, cordon and taints."""
        return [(node.ready, node.cordoned, *map(_TAINT, node.taints)) for node in self.nodes]

    def label(self, key: str) -> list[str | None]:
        """Its value on every node."""
        if key not in self._labels:
            self.stop_if_abandoned()
            self._labels[key] = [labels.get(key) for labels in self._label_maps]
        return self._labels[key]

    @cached_property
    def _label_maps(self) -> list[Mapping[str, str]]:
        return [node.labels for node in self.nodes]

    def stop_if_abandoned(self) -> None:
        """Called before every step whose cost grows with the cluster."""
        if self._abandoned.is_set():
            raise Abandoned

    def column(self, resource: str | Port) -> Column:
        """All columns must exist before any room is taken."""
        self.stop_if_abandoned()
        if resource not in self._columns:
            cells = (len(self._columns) + 1) * len(self.nodes)
            check_limit(cells, limits.MAX_TABLE_CELLS, "pairs of a node and a resource or port")
            self._columns[resource] = self._read_column(resource)
        return self._columns[resource]

    def take(self, owner: object, needs: Needs, nodes: list[int]) -> None:
        self.stop_if_abandoned()
        self.adjust(needs, nodes, -1)
        self._trail.append(Take(owner, needs, nodes))

    def adjust(self, needs: Needs, nodes: list[int], sign: int) -> None:
        """Changes the free room for good."""
        for column, amount in needs:
            free, change = column.free, sign * amount
            for node in nodes:
                free[node] += change
        self.changes += nodes

    def on_rewind(self, undo: Callable[[], object]) -> None:
        self._trail.append(undo)

    def mark(self) -> int:
        return len(self._trail)

    def rewind(self, mark: int = 0) -> None:
        while len(self._trail) > mark:
            step = self._trail.pop()
            if isinstance(step, Take):
                self.adjust(step.needs, step.nodes, +1)
                self.undone += len(step.nodes)
            else:
                step()

    def takes(self) -> list[Take]:
        """Since the last commit."""
        return [step for step in self._trail if isinstance(step, Take)]

    def commit(self) -> None:
        self._trail.clear()

    @contextmanager
    def serving(self, gang: str) -> Iterator[None]:
        """Frees the room kept for the gang. What the gang leaves of it is kept again afterwards."""
        self.stop_if_abandoned()
        kept = self._kept_for.get(gang, {})
        self.kept = {node: {column: column.free[node] for column in kept[node]} for node in sorted(kept)}
        for node, amounts in kept.items():
            for column, amount in amounts.items():
                column.free[node] += amount
        self.changes += kept
        yield
        for node, without in self.kept.items():
            for column, free in without.items():
                kept[node][column] = max(0, column.free[node] - free)
                column.free[node] -= kept[node][column]
        self.changes += kept
        self.kept = {}

    def kept_left(self, node: int, column: Column) -> int:
        free = column.free[node]
        return max(0, free - self.kept[node].get(column, free))

    def _read_column(self, resource: str | Port) -> Column:
        if isinstance(resource, str):
            allocatable = [amounts.get(resource, 0) for amounts in self._allocatable]
            held = [(holder, n) for holder, requests, _ in self._usages if (n := requests.get(resource))]
            if min(allocatable, default=0) < 0 or any(amount < 0 for _, amount in held):
                raise InvalidRequest(f"a node has a negative amount of {resource!r}")
        else:
            allocatable = [1] * len(self.nodes)
            held = [(holder, 1) for holder in self._port_holders(resource)]
        column = Column(resource, allocatable, allocatable.copy(), held)
        for holder, amount in held:
            column.free[holder.node] -= amount
            if holder.kept_for:
                kept = self._kept_for.setdefault(holder.kept_for, {}).setdefault(holder.node, {})
                kept[column] = kept.get(column, 0) + amount
        return column

    def _port_holders(self, port: Port) -> Iterable[Holder]:
        protocol, address, number = port
        for holder, used in self._used_ports.get((protocol, number), ()):
            if used == address or ANY_ADDRESS in (used, address):
                yield holder

    @cached_property
    def _used_ports(self) -> dict[tuple[str, int], list[tuple[Holder, str]]]:
        ports: dict[tuple[str, int], list[tuple[Holder, str]]] = {}
        for holder, _, usage in self._usages:
            for port in usage.host_ports:
                ports.setdefault((port.protocol or "TCP", port.port), []).append(
                    (holder, port.ip or ANY_ADDRESS)
                )
        return ports


def _holder(node: int, usage: Usage) -> Holder:
    if usage.kept_for:
        return Holder(node, usage.kept_for, False, None)
    if usage.terminating:
        return Holder(node, "", True, None)
    return Holder(node, "", False, usage.priority if usage.HasField("priority") else None)
