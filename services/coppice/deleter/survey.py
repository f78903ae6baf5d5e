"""Reads a tree of owners and dependents, top-down.

The order is what makes the verdict safe. Kubernetes strips an orphaning owner's references before it
lets the owner go, so a reference that is listed after its owner was seen gone really dangles.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from coppice.api import Json, labels
from coppice.api.kinds import CLIQUE, GROUP, SET_KINDS, Kind
from coppice.deleter import hierarchy
from coppice.deleter.graph import Node, Ref
from coppice.deleter.reader import UNREADABLE, Reader, by_name, labels_of, together

# Bounds the reading again that a busy tree could otherwise prolong for ever.
_MOST_READINGS = 4


@dataclass(frozen=True)
class Scope:
    """Where to look. It narrows the search and decides nothing."""

    namespace: str
    roots: tuple[Kind, ...]
    # Empty for every root in the namespace.
    name: str
    labels: dict[str, str] = field(hash=False)
    target_uid: str = ""

    @classmethod
    def of_sets(cls, namespace: str, name: str = "") -> Self:
        return cls(namespace, SET_KINDS, name, labels.of_set(name) if name else _managed())

    @classmethod
    def of_target(cls, target: Ref, set_name: str = "") -> Self:
        if target.kind in SET_KINDS:
            narrowed = labels.of_set(target.name)
        else:
            narrowed = labels.of_set(set_name) if set_name else _managed()
            narrowed[{GROUP: labels.GROUP, CLIQUE: labels.CLIQUE}[target.kind]] = target.name
        return cls(target.namespace, (target.kind,), target.name, narrowed, target.uid)

    @property
    def selector(self) -> str:
        """Empty if a name is too long to be a label."""
        usable = all(labels.is_label_value(value) for value in self.labels.values())
        return labels.selector(self.labels) if usable else ""

    def covers(self, item: Json) -> bool:
        return self.labels.items() <= labels_of(item).items()


def _managed() -> dict[str, str]:
    return {labels.MANAGED_BY: labels.MANAGER}


class Listing(NamedTuple):
    """Where a watch takes over from a list."""

    kind: Kind
    labels: str
    fields: str
    version: str
    empty: bool


class Survey:
    """`read` fills `nodes` and `gone`. With `thorough` it also finds dependents that lack the labels."""

    def __init__(
        self,
        reader: Reader,
        scope: Scope,
        on_listed: Callable[[Listing], None] = lambda _: None,
        *,
        thorough: bool = False,
    ) -> None:
        self.nodes: dict[str, Node] = {}
        self.gone: set[str] = set()
        self._reader = reader
        self._scope = scope
        self._on_listed = on_listed
        self._thorough = thorough
        self._kinds = hierarchy.beneath(scope.roots)
        # Owners that exist, or cannot be read, outside what was listed.
        self._living: set[str] = set()
        # Those of them that belong in the tree but lack its labels.
        self._strays: set[str] = set()

    async def read(self, *, roots_only: bool = False) -> None:
        for _ in range(_MOST_READINGS):
            strays = len(self._strays)
            await self._read_roots()
            target = self.nodes.get(self._scope.target_uid)
            if roots_only or (target and target.orphaning and not self._thorough):
                return
            for level in hierarchy.LEVELS:
                await self._read_level([kind for kind in level if kind in self._kinds])
            if len(self._strays) == strays:
                return

    async def _read_roots(self) -> None:
        scope = self._scope
        listed = await together(self._list_roots(kind) for kind in scope.roots)
        self.nodes = {node.ref.uid: node for nodes in listed for node in nodes}
        if scope.target_uid and scope.target_uid not in self.nodes:
            self.gone.add(scope.target_uid)

    async def _list_roots(self, kind: Kind) -> list[Node]:
        scope = self._scope
        fields = by_name(scope.name) if scope.name else ""
        try:
            nodes, version = await self._reader.collect(
                kind, scope.namespace, lambda item: Node.of(kind, item), fields=fields
            )
        except UNREADABLE:
            if scope.target_uid:
                raise
            return []
        self._on_listed(Listing(kind, "", fields, version, not nodes))
        return nodes

    async def _read_level(self, kinds: list[Kind]) -> None:
        # An owner in the foreground must outlast even a dependent that has lost its labels.
        thorough = (
            self._thorough or bool(self._strays) or any(node.foreground for node in self.nodes.values())
        )
        nodes = await self._list_all(kinds, thorough)
        for _ in range(_MOST_READINGS):
            gone = await self._look_up_owners(nodes)
            self.gone |= gone
            # Leaves need no second list: a delete fails if the references have changed since the first.
            stale = {
                node.ref.kind
                for node in nodes
                if node.ref.kind in hierarchy.OWNERS and any(owner.uid in gone for owner in node.owners)
            }
            if not stale:
                break
            nodes = [node for node in nodes if node.ref.kind not in stale]
            nodes += await self._list_all(stale, thorough)
        self.nodes.update((node.ref.uid, node) for node in nodes)

    async def _list_all(self, kinds: Iterable[Kind], thorough: bool) -> list[Node]:
        listed = await together(self._list(kind, thorough) for kind in kinds)
        return [node for nodes in listed for node in nodes]

    async def _list(self, kind: Kind, thorough: bool) -> list[Node]:
        scope = self._scope
        watch_labels = scope.selector

        def pick(item: Json) -> Node | None:
            nonlocal watch_labels
            node = Node.of(kind, item)
            if scope.covers(item):
                return node
            known = any(owner.uid in self.nodes or owner.uid in self.gone for owner in node.owners)
            if known or node.ref.uid in self._strays:
                watch_labels = ""
                return node
            return None

        try:
            nodes, version = await self._reader.collect(
                kind, scope.namespace, pick, labels="" if thorough else scope.selector
            )
        except UNREADABLE:
            if kind in hierarchy.ESSENTIAL:
                raise
            return []
        self._on_listed(Listing(kind, watch_labels, "", version, not nodes))
        return nodes

    async def _look_up_owners(self, nodes: list[Node]) -> set[str]:
        """Returns the owners newly found gone. One that a list missed may only be younger or unlabelled."""
        missing: defaultdict[Kind, set[Ref]] = defaultdict(set)
        for node in nodes:
            for kind, name, uid, _ in node.owners:
                if kind and uid not in self.nodes and uid not in self.gone and uid not in self._living:
                    missing[kind].add(Ref(kind, self._scope.namespace, name, uid))
        gone: set[str] = set()
        for kind, refs in missing.items():
            uids = {ref.uid for ref in refs}
            try:
                found = await self._reader.find(refs)
            except UNREADABLE:
                self._living |= uids
                continue
            self._living.update(found)
            gone |= uids - found.keys()
            if kind in self._kinds:
                self._strays.update(uid for uid, item in found.items() if not self._scope.covers(item))
        return gone
