"""The scheduler's rules about which nodes a pod may use and which it prefers, room aside."""

import re
from collections.abc import Iterator

import msgspec

from coppice_client.v1.planner_pb2 import Node, Taint

# Each completes "1 node ..." and "2 nodes ...".
Refusal = tuple[str, str]
UNMATCHED = ("does not match the node selector or affinity", "do not match the node selector or affinity")
NOT_READY = ("is not ready", "are not ready")
CORDONED = ("is cordoned", "are cordoned")
TAINTED = ("has an untolerated taint", "have an untolerated taint")

_CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")
_INTEGER = re.compile(r"[-+]?[0-9]{1,19}")


class _Part(msgspec.Struct, rename="camel", frozen=True):
    """Reads some fields of a PodSpec and ignores the rest."""


class _Requirement(_Part, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] | None = None

    def accepts(self, value: str | None) -> bool:
        values = self.values or ()
        match self.operator:
            case "In":
                return value in values
            case "NotIn":
                return value not in values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        return value is not None and len(values) == 1 and _compare(value, self.operator, values[0])


class _Term(_Part, frozen=True):
    match_expressions: tuple[_Requirement, ...] | None = None
    match_fields: tuple[_Requirement, ...] | None = None

    def matches(self, node: Node) -> bool:
        """An empty term matches no node."""
        return (
            bool(self.match_expressions or self.match_fields)
            and all(each.accepts(node.labels.get(each.key)) for each in self.match_expressions or ())
            and all(
                each.key == "metadata.name" and each.accepts(node.name) for each in self.match_fields or ()
            )
        )


class _Selector(_Part, frozen=True):
    node_selector_terms: tuple[_Term, ...] | None = None


class _Preference(_Part, frozen=True):
    weight: int = 0
    preference: _Term = _Term()


class _NodeAffinity(_Part, frozen=True):
    required: _Selector | None = msgspec.field(
        default=None, name="requiredDuringSchedulingIgnoredDuringExecution"
    )
    preferred: tuple[_Preference, ...] | None = msgspec.field(
        default=None, name="preferredDuringSchedulingIgnoredDuringExecution"
    )


class _Affinity(_Part, frozen=True):
    node_affinity: _NodeAffinity | None = None


class _Toleration(_Part, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("", "Equal"):
            return self.value == taint.value
        return self.operator == "Exists" or _compare(taint.value, self.operator, self.value)


class NodeRules(_Part, frozen=True):
    node_selector: dict[str, str] = {}
    affinity: _Affinity = _Affinity()
    tolerations: tuple[_Toleration, ...] = ()

    def refusal(self, node: Node) -> Refusal | None:
        """Why the pod cannot go to the node. A node that is not ready is refused whatever is tolerated."""
        if not self._selects(node):
            return UNMATCHED
        if not node.ready:
            return NOT_READY
        if node.cordoned and not self._tolerates(_CORDON):
            return CORDONED
        for taint in node.taints:
            if taint.effect != "PreferNoSchedule" and not self._tolerates(taint):
                return TAINTED
        return None

    def penalty(self, node: Node) -> int:
        """Lower is better. As in the scheduler's weights, one unwelcome taint outweighs all affinity."""
        affinity = self.affinity.node_affinity
        preferences = (affinity and affinity.preferred) or ()
        missed = sum(each.weight for each in preferences if not each.preference.matches(node))
        for taint in node.taints:
            if taint.effect == "PreferNoSchedule" and not self._tolerates(taint):
                missed += 1 + sum(each.weight for each in preferences)
        return missed

    def label_keys(self) -> set[str]:
        """Of the labels that the rules look at."""
        return {
            *self.node_selector,
            *(each.key for term in self._terms() for each in term.match_expressions or ()),
        }

    def names_nodes(self) -> bool:
        return any(term.match_fields for term in self._terms())

    def _terms(self) -> Iterator[_Term]:
        if affinity := self.affinity.node_affinity:
            yield from (affinity.required and affinity.required.node_selector_terms) or ()
            yield from (each.preference for each in affinity.preferred or ())

    def _selects(self, node: Node) -> bool:
        for key, value in self.node_selector.items():
            if node.labels.get(key) != value:
                return False
        affinity = self.affinity.node_affinity
        if affinity is None or affinity.required is None:
            return True
        return any(term.matches(node) for term in affinity.required.node_selector_terms or ())

    def _tolerates(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.tolerations)


def _compare(left: str, operator: str, right: str) -> bool:
    if not (_INTEGER.fullmatch(left) and _INTEGER.fullmatch(right)):
        return False
    return (operator == "Gt" and int(left) > int(right)) or (operator == "Lt" and int(left) < int(right))
