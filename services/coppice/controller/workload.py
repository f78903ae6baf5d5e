"""Everything known about one set: its objects, its layout and its counts. Decisions only read this."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from coppice.api import Json, labels
from coppice.api.kinds import CLIQUE, GANG, GROUP, HPA, RESOURCE_CLAIM, SERVICE, Kind
from coppice.controller.admission.state import Ticket
from coppice.controller.agenda import Agenda
from coppice.controller.backends import POD_GROUP_KINDS
from coppice.controller.counts import Clique, Index
from coppice.controller.dependents import Dependents
from coppice.controller.plan import Plan
from coppice.controller.records import Pod, Resource
from coppice.controller.surroundings import Surroundings
from coppice.controller.takeover import hash_for
from coppice.controller.traits import Traits
from coppice_client.v1 import planner_pb2

CHILD_KINDS = (GROUP, CLIQUE, GANG, SERVICE, HPA)
# A server may lack any of these.
OPTIONAL_KINDS = (RESOURCE_CLAIM, *POD_GROUP_KINDS)

_OWNERS = {kind.name: kind for kind in (GROUP, CLIQUE, GANG)}
_NO_TICKET = Ticket()


class Answer(NamedTuple):
    """What the planner said to one revision of a set."""

    revision: int
    generation: int
    violations: Sequence[planner_pb2.Violation] = ()
    # Set when it could not be asked.
    error: str = ""


class Exits(NamedTuple):
    """How often in a row the pods of one index have finished, and when the last one did."""

    streak: int
    at: float


class Workload:
    """All objects in a namespace that are labelled with one set name, whichever set they belong to."""

    def __init__(self, namespace: str, name: str, surroundings: Surroundings) -> None:
        self.namespace = namespace
        self.name = name
        self.surroundings = surroundings
        # A PodCliqueSet and a PodGangSet can share the name; `root` is the one that is served.
        self.sets: dict[Kind, Resource] = {}
        self.root: Resource | None = None
        self.traits = Traits()
        self.children: dict[Kind, dict[str, Resource]] = {
            kind: {} for kind in (*CHILD_KINDS, *OPTIONAL_KINDS)
        }
        self.cliques: dict[str, Clique] = {}
        # By group name, the PodCliques that are labelled with it.
        self.members: defaultdict[str, set[str]] = defaultdict(set)
        # By the task that looks after them, the names of ResourceClaims.
        self.claims: defaultdict[str, set[str]] = defaultdict(set)
        self.tickets: dict[str, Ticket] = {}
        self.index = Index()
        self.dependents = Dependents()
        self.agenda = Agenda()

        # Rises whenever the layout may have changed: with the set's spec, or with `scaled`.
        self.revision = 0
        # The groups and cliques whose live count is not the one that their template gave them.
        self.scaled: dict[Kind, dict[str, int]] = {GROUP: {}, CLIQUE: {}}
        self.answer: Answer | None = None
        # The last valid layout of `root`, which may be out of date: see `current_plan`.
        self.plan: Plan | None = None

        # By set replica, the cliques whose status says that they have run and are now breached.
        self.broken: defaultdict[int, set[str]] = defaultdict(set)
        self.exits: dict[tuple[str, int], Exits] = {}
        # The deleter's last report on a foreground deletion of the set.
        self.deletion: Json | None = None

    @property
    def active_root(self) -> Resource | None:
        return self.root if self.root and not self.root.deleting else None

    @property
    def current_plan(self) -> Plan | None:
        """The layout, if it is valid and nothing that it depends on has changed since."""
        answer = self.answer
        if answer and answer.revision == self.revision and not (answer.violations or answer.error):
            return self.plan
        return None

    @property
    def is_empty(self) -> bool:
        return not (self.sets or self.cliques or any(self.children.values()) or self.agenda.busy)

    @property
    def pace(self) -> float:
        """How long changes gather before a status write. Large sets trade freshness for fewer writes."""
        return min(0.2 + self.index.total.tally.desired / 2000, 3)

    def owned(self, kind: Kind, name: str) -> Resource | None:
        """The child of that name, if it is this set's by UID and is not on its way out."""
        child = self.children[kind].get(name)
        if child is None or child.deleting or child.owner is None:
            return None
        is_member = kind is CLIQUE and child.owner.kind == GROUP.name
        above = _OWNERS.get(child.owner.kind) if is_member or kind in OPTIONAL_KINDS else None
        owner = self.owned(above, child.owner.name) if above else self.root
        return child if owner and owner.uid == child.owner.uid else None

    def clique(self, name: str) -> Clique | None:
        """The clique, if it has a PodClique of this set's own."""
        clique = self.cliques.get(name)
        return clique if clique and clique.resource else None

    def kept(self, pod: Pod) -> Pod | None:
        """The pod as it is now, if it still counts for its clique."""
        clique = self.clique(pod.clique)
        if not clique or pod.name in clique.leaving or pod.name in clique.strangers:
            return None
        current = clique.pods.get(pod.name)
        return current if current and current.uid == pod.uid and current.live else None

    def ticket(self, gang: str) -> Ticket:
        """For reading only."""
        return self.tickets.get(gang, _NO_TICKET)

    def gangs(self) -> list[str]:
        """In layout order, where each base gang comes before those that wait for it."""
        return list(self.plan.gangs) if self.plan else sorted(self.index.gangs())

    def target_hash(self, clique: Resource) -> str:
        """The template hash that the clique's pods should end up with."""
        if self.root and self.plan and clique.name in self.plan.cliques:
            return hash_for(self.root, self.plan.template_of(clique.name), clique)
        return clique.labels.get(labels.TEMPLATE_HASH, "")
