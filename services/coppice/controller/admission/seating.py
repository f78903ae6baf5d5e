"""Room that no pod shows yet: seats for pods about to be released, and vacancies for replacements."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from coppice.api import labels
from coppice.controller.admission.capacity import Capacity, Hold, Use
from coppice.controller.admission.policy import is_admitted_here
from coppice.controller.admission.state import Seat, Ticket
from coppice.controller.records import Pod
from coppice.controller.workload import Workload
from coppice.kube.informer import Key

# For a replacement that does not come, such as one that a quota refuses.
_KEPT_SECONDS = 600
# How long a gang stays true to its domain for the sake of a predecessor that is slow to go.
_PATIENCE_SECONDS = 120


def gang_id(workload: Workload, gang: str) -> str:
    return f"{workload.namespace}/{gang}"


@dataclass(slots=True)
class _Vacancy:
    predecessor: Pod
    opened_at: float
    # When the predecessor gave up its room.
    freed_at: float | None = None
    gang: str = ""
    base_gang: str = ""
    # Until the replacement exists the room is free for nobody, or the gang's extra pods would take it.
    claimed: bool = False
    # The predecessor has taken too long to go.
    overdue: bool = False
    hold: Hold | None = None

    @property
    def deadline(self) -> float:
        if self.freed_at is not None:
            return self.freed_at + _KEPT_SECONDS
        return math.inf if self.overdue else self.opened_at + _PATIENCE_SECONDS


class Seating:
    def __init__(self, capacity: Capacity, workloads: Mapping[Key, Workload]) -> None:
        self._capacity = capacity
        self._workloads = workloads
        self._tickets: dict[str, Ticket] = {}
        # The tickets with seats, and whose they are.
        self._issued: dict[Ticket, tuple[Workload, str]] = {}
        self._vacancies: dict[tuple[str, str, int], _Vacancy] = {}

    @property
    def holds_room(self) -> bool:
        return bool(self._vacancies or self._issued)

    def seat(self, workload: Workload, gang: str, seat: Seat) -> None:
        ticket = workload.tickets[gang]
        self._issued[ticket] = workload, gang
        ticket.seats[seat.pod.uid] = seat
        self._tickets[seat.pod.uid] = ticket
        if seat.node:
            self._capacity.take(Hold(seat.node, seat.pod.footprint, Use.RESERVED))

    def unseat(self, pod: Pod) -> Seat | None:
        ticket = self._tickets.pop(pod.uid, None)
        seat = ticket.seats.pop(pod.uid) if ticket else None
        if ticket and not ticket.seats:
            del self._issued[ticket]
        if seat and seat.node:
            self._capacity.give_back(Hold(seat.node, seat.pod.footprint, Use.RESERVED))
        return seat

    def is_waiting(self, pod: Pod) -> bool:
        return pod.gated and pod.uid not in self._tickets

    def is_replacement(self, pod: Pod) -> bool:
        return (pod.namespace, pod.clique, pod.index) in self._vacancies

    def node_of(self, pod: Pod) -> str:
        """Where it is or is going; empty if that is not known."""
        ticket = self._tickets.get(pod.uid)
        return ticket.seats[pod.uid].node if ticket else pod.node or pod.reserved

    def vacate(self, pod: Pod, freed: bool, now: float) -> None:
        """Notes a bound pod that is going or gone. `review` finds out whether a replacement is due."""
        key = pod.namespace, pod.clique, pod.index
        vacancy = self._vacancies.get(key)
        if vacancy is None or vacancy.predecessor.uid != pod.uid:
            self._close(key)
            vacancy = self._vacancies[key] = _Vacancy(pod, now)
        if freed and vacancy.freed_at is None:
            vacancy.freed_at = now

    def review(self, now: float) -> bool:
        """Gives back the room that nobody has a claim to. Says whether a waiting gang may gain by it."""
        gain = False
        for ticket, (workload, gang) in list(self._issued.items()):
            # Its cliques have left the set, as orphans do, so nothing would release these pods.
            if workload.tickets.get(gang) is not ticket:
                gain = True
                for seat in list(ticket.seats.values()):
                    self.unseat(seat.pod)
        for key, vacancy in list(self._vacancies.items()):
            expired = now >= vacancy.deadline
            if not self._find_heir(vacancy) or (expired and vacancy.freed_at is not None):
                gain |= self._close(key)
            elif expired:
                gain = vacancy.overdue = True
            elif vacancy.freed_at is not None:
                self._keep(vacancy)
        return gain

    def draining(self) -> set[str]:
        """The gangs that can expect a predecessor's room soon."""
        return {each.gang for each in self._vacancies.values() if each.freed_at is None and not each.overdue}

    def give_up(self, unserved: set[str], broken: set[str]) -> bool:
        """For gangs with pods that do not fit even in what is kept for them, unless more is yet to come.

        Of those, the `broken` ones lack a minimum. Their scaled gangs have to wait, so keep nothing either.
        """
        unserved = unserved - {
            each.gang for each in self._vacancies.values() if each.freed_at is None or not each.claimed
        }
        broken = broken & unserved
        closed = [
            self._close(key)
            for key, each in list(self._vacancies.items())
            if each.gang in unserved or (each.base_gang in broken and each.hold)
        ]
        return any(closed)

    def next_deadline(self) -> float:
        return min((each.deadline for each in self._vacancies.values()), default=math.inf)

    def _find_heir(self, vacancy: _Vacancy) -> bool:
        """Whether some gang still lacks a place for the predecessor's index."""
        predecessor = vacancy.predecessor
        workload = self._workloads.get((predecessor.namespace, predecessor.set_name))
        if not (workload and workload.active_root and is_admitted_here(workload)):
            return False
        clique = workload.clique(predecessor.clique)
        if not (clique and clique.resource and 0 <= predecessor.index < clique.resource.replicas):
            return False
        successor, tags = clique.holders.get(predecessor.index), clique.resource.labels
        vacancy.gang = gang_id(workload, tags.get(labels.GANG, ""))
        vacancy.base_gang = gang_id(workload, tags.get(labels.BASE_GANG, ""))
        vacancy.claimed = successor is not None
        return successor is None or self.is_waiting(successor)

    def _keep(self, vacancy: _Vacancy) -> None:
        pod = vacancy.predecessor
        hold = Hold(pod.node, pod.footprint, Use.RESERVED, vacancy.gang if vacancy.claimed else "")
        if hold != vacancy.hold:
            if vacancy.hold:
                self._capacity.give_back(vacancy.hold)
            self._capacity.take(hold)
            vacancy.hold = hold

    def _close(self, key: tuple[str, str, int]) -> bool:
        vacancy = self._vacancies.pop(key, None)
        if vacancy and vacancy.hold:
            self._capacity.give_back(vacancy.hold)
        return bool(vacancy and vacancy.hold)
