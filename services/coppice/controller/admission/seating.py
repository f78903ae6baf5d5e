"""Room that no pod shows yet: seats for pods about to be released, and vacancies for replacements."""

from collections.abc import Iterator, Mapping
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
    hold: Hold | None = None


class Seating:
    def __init__(self, capacity: Capacity, workloads: Mapping[Key, Workload]) -> None:
        self._capacity = capacity
        self._workloads = workloads
        self._tickets: dict[str, Ticket] = {}
        self._vacancies: dict[tuple[str, str, int], _Vacancy] = {}

    @property
    def has_vacancies(self) -> bool:
        return bool(self._vacancies)

    def seat(self, ticket: Ticket, seat: Seat) -> None:
        ticket.seats[seat.pod.uid] = seat
        self._tickets[seat.pod.uid] = ticket
        if seat.node:
            self._capacity.take(Hold(seat.node, seat.pod.footprint, Use.RESERVED))

    def unseat(self, pod: Pod) -> Seat | None:
        ticket = self._tickets.pop(pod.uid, None)
        seat = ticket.seats.pop(pod.uid) if ticket else None
        if seat and seat.node:
            self._capacity.give_back(Hold(seat.node, seat.pod.footprint, Use.RESERVED))
        return seat

    def is_waiting(self, pod: Pod) -> bool:
        return pod.gated and pod.uid not in self._tickets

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
        """Keeps each vacancy for its gang or closes it. Says whether kept room has been given up."""
        given_up = False
        for key, vacancy in list(self._vacancies.items()):
            vacancy.gang = self._heir(vacancy.predecessor)
            if not vacancy.gang or (vacancy.freed_at is not None and now >= vacancy.freed_at + _KEPT_SECONDS):
                given_up |= self._close(key)
            elif vacancy.freed_at is not None and vacancy.hold is None:
                pod = vacancy.predecessor
                vacancy.hold = Hold(pod.node, pod.footprint, Use.RESERVED, vacancy.gang)
                self._capacity.take(vacancy.hold)
        return given_up

    def draining(self, now: float) -> set[str]:
        """The gangs that can expect a predecessor's room soon."""
        return {
            vacancy.gang
            for vacancy in self._vacancies.values()
            if vacancy.freed_at is None and now < vacancy.opened_at + _PATIENCE_SECONDS
        }

    def give_up(self, gangs: set[str]) -> bool:
        """For gangs that do not fit even with what is kept for them, unless more of it is yet to come."""
        gangs = gangs - {vacancy.gang for vacancy in self._vacancies.values() if vacancy.freed_at is None}
        closed = [self._close(key) for key, vacancy in list(self._vacancies.items()) if vacancy.gang in gangs]
        return any(closed)

    def deadlines(self) -> Iterator[float]:
        for vacancy in self._vacancies.values():
            if vacancy.freed_at is None:
                yield vacancy.opened_at + _PATIENCE_SECONDS
            else:
                yield vacancy.freed_at + _KEPT_SECONDS

    def _heir(self, predecessor: Pod) -> str:
        """The gang that still lacks a place for this pod's index."""
        workload = self._workloads.get((predecessor.namespace, predecessor.set_name))
        if not (workload and workload.active_root and is_admitted_here(workload)):
            return ""
        clique = workload.clique(predecessor.clique)
        if not (clique and clique.resource and 0 <= predecessor.index < clique.resource.replicas):
            return ""
        successor = clique.holders.get(predecessor.index)
        if successor and not self.is_waiting(successor):
            return ""
        return gang_id(workload, clique.resource.labels.get(labels.GANG, ""))

    def _close(self, key: tuple[str, str, int]) -> bool:
        vacancy = self._vacancies.pop(key, None)
        if vacancy and vacancy.hold:
            self._capacity.give_back(vacancy.hold)
        return bool(vacancy and vacancy.hold)
