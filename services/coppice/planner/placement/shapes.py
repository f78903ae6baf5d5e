"""A kind of pod as the search sees it: what it needs, and where it may and would like to go."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from operator import floordiv, not_
from typing import NamedTuple

import msgspec
import orjson

from coppice.api import Json
from coppice.api.footprint import ANY_ADDRESS, Footprint, footprint, scheduling_view
from coppice.planner.placement import limits
from coppice.planner.placement.cluster import Cluster, Column, Needs
from coppice.planner.placement.limits import InvalidRequest, check_limit
from coppice.planner.placement.node_rules import UNMATCHED, NodeRules, Refusal
from coppice_client.v1.planner_pb2 import PodShape

LabelPairs = frozenset[tuple[str, str]]


@dataclass(eq=False)
class Shape:
    needs: Needs
    """Accelerators first. The first is the shape's main need, by which its fit on a node is judged."""
    refusals: list[Refusal | None]
    penalties: list[int]
    priority: int
    preempts: bool
    unmodelled: tuple[str, ...] = ()

    @cached_property
    def accelerated(self) -> bool:
        return _is_accelerator(self.needs[0][0].resource)

    @cached_property
    def slots(self) -> int:
        """How many fit on the empty cluster: few for a pod that is large or choosy."""
        amounts = [amount for _, amount in self.needs]
        sizes = zip(*(column.allocatable for column, _ in self.needs), strict=True)
        usable = Counter(compress(sizes, map(not_, self.refusals)))
        return sum(count * min(map(floordiv, size, amounts)) for size, count in usable.items())

    @cached_property
    def favourite(self) -> "Shape | None":
        """This shape on only the nodes that it likes best; None if it likes all alike."""
        penalties = {penalty for penalty, no in zip(self.penalties, self.refusals, strict=True) if not no}
        if len(penalties) < 2:
            return None
        best = min(penalties)
        pairs = zip(self.penalties, self.refusals, strict=True)
        return replace(
            self, refusals=[no or (UNMATCHED if penalty > best else None) for penalty, no in pairs]
        )


class _Spec(NamedTuple):
    footprint: Footprint
    rules: NodeRules
    preempts: bool
    unmodelled: tuple[str, ...]


class Shapes:
    """The request's shapes, and those derived from them. Equal shapes are one object."""

    def __init__(self, shapes: Sequence[PodShape], cluster: Cluster) -> None:
        check_limit(len(shapes), limits.MAX_SHAPES, "shapes")
        check_limit(len(shapes) * len(cluster.nodes), limits.MAX_TABLE_CELLS, "pairs of a node and a shape")
        self._cluster = cluster
        self._verdicts: dict[bytes, tuple[list[Refusal | None], list[int]]] = {}
        self._derived: dict[object, Shape] = {}
        specs = [_read(position, shape.pod_spec) for position, shape in enumerate(shapes)]
        self._addresses: dict[tuple[str, int], set[str]] = {}
        for _, spec in specs:
            for protocol, address, number in spec.footprint.host_ports:
                self._addresses.setdefault((protocol, number), set()).add(address)
        by_view = {view: self._shape(spec) for view, spec in dict(specs).items()}
        self.listed = [by_view[view] for view, _ in specs]

    def confined(self, shape: Shape, pairs: LabelPairs) -> Shape:
        """The shape on only the nodes that have these labels."""
        if (shape, pairs) not in self._derived:
            self._cluster.stop_if_abandoned()
            where = "outside the pods' domain " + ",".join(f"{key}={value}" for key, value in sorted(pairs))
            outside = (f"is {where}", f"are {where}")
            refusals = shape.refusals
            for key, wanted in pairs:
                values = zip(self._cluster.label(key), refusals, strict=True)
                refusals = [refusal if value == wanted else outside for value, refusal in values]
            self._derived[shape, pairs] = replace(shape, refusals=refusals)
        return self._derived[shape, pairs]

    def pooled(self, amounts: Mapping[Shape, int], column: Column) -> Shape:
        """One unit of a resource that these shapes compete for, wherever any of them may go."""
        key = (frozenset(amounts), column)
        if key not in self._derived:
            self._cluster.stop_if_abandoned()
            verdicts = zip(*(shape.refusals for shape in amounts), strict=True)
            self._derived[key] = Shape(
                needs=((column, math.gcd(*amounts.values())),),
                refusals=[each[0] if all(each) else None for each in verdicts],
                penalties=[],
                priority=max(shape.priority for shape in amounts),
                preempts=any(shape.preempts for shape in amounts),
            )
        return self._derived[key]

    def _shape(self, spec: _Spec) -> Shape:
        requests = sorted(spec.footprint.requests, key=lambda request: significance(request[0]))
        needs = {self._cluster.column(name): amount for name, amount in requests}
        for protocol, address, number in spec.footprint.host_ports:
            # A port on every address also occupies it on each address that another shape asks for.
            for each in sorted(self._addresses[protocol, number]) if address == ANY_ADDRESS else [address]:
                needs[self._cluster.column((protocol, each, number))] = 1
        if (key := msgspec.json.encode(spec.rules)) not in self._verdicts:
            self._verdicts[key] = self._judge(spec.rules)
        refusals, penalties = self._verdicts[key]
        priority = spec.footprint.priority
        return Shape(tuple(needs.items()), refusals, penalties, priority, spec.preempts, spec.unmodelled)

    def _judge(self, rules: NodeRules) -> tuple[list[Refusal | None], list[int]]:
        """Applies the rules to one node of each kind that they can tell apart."""
        cluster = self._cluster
        traits: list[Sequence[object]] = [cluster.states, *map(cluster.label, rules.label_keys())]
        if rules.names_nodes():
            traits.append(cluster.names)
        examples: dict[object, int] = {}
        kinds = list(map(examples.setdefault, zip(*traits, strict=True), range(len(cluster.nodes))))
        refusals = {node: rules.refusal(cluster.nodes[node]) for node in examples.values()}
        penalties = {node: rules.penalty(cluster.nodes[node]) for node in examples.values()}
        return [refusals[kind] for kind in kinds], [penalties[kind] for kind in kinds]


def significance(resource: object) -> tuple[bool, bool, bool, bool, str]:
    """Sorts GPUs first, then other devices, CPU, memory and the like, pod slots and ports."""
    name = str(resource)
    return (
        not isinstance(resource, str),
        not _is_accelerator(resource),
        "gpu" not in name,
        name != "cpu",
        name,
    )


def _is_accelerator(resource: object) -> bool:
    return isinstance(resource, str) and "/" in resource


def _read(position: int, text: str) -> tuple[bytes, _Spec]:
    try:
        view = scheduling_view(msgspec.json.decode(text, type=dict))
        spec = orjson.loads(view)
        msgspec.convert(spec.get("priority", 0), int)
        rules = msgspec.convert(spec, NodeRules)
        preempts = spec.get("preemptionPolicy") != "Never"
        ports = msgspec.convert(footprint(view).host_ports, tuple[tuple[str, str, int], ...])
        return view, _Spec(footprint(view)._replace(host_ports=ports), rules, preempts, _unmodelled(spec))
    except (ValueError, TypeError, AttributeError, RecursionError, msgspec.MsgspecError) as error:
        raise InvalidRequest(f"shapes[{position}] is not a PodSpec: {error}") from error


def _unmodelled(spec: Json) -> tuple[str, ...]:
    affinity = spec.get("affinity", {})
    rules = {
        "pod affinity": any((affinity.get("podAffinity") or {}).values()),
        "pod anti-affinity": any((affinity.get("podAntiAffinity") or {}).values()),
        "topology spread constraints": "topologySpreadConstraints" in spec,
        "persistent volumes": "volumes" in spec,
        "resource claims": "resourceClaims" in spec,
    }
    return tuple(rule for rule, present in rules.items() if present)
