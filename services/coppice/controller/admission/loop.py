"""Asks the planner for room, one round at a time, whenever a gang arrives or room appears."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import grpc
import structlog
from opentelemetry import context, trace
from prometheus_client import Histogram

from coppice.api import labels
from coppice.api.kinds import GANG, PRIORITY_CLASS
from coppice.controller import changes
from coppice.controller.admission import answers
from coppice.controller.admission.capacity import Capacity, hold_of
from coppice.controller.admission.demands import Ask, Demands, Leeway
from coppice.controller.admission.seating import Seating, gang_id
from coppice.controller.admission.state import Obstacle, Ticket
from coppice.controller.counts import Place
from coppice.controller.decisions.gates import needs_room
from coppice.controller.decisions.quorum import is_complete
from coppice.controller.records import Pod
from coppice.controller.workload import Workload
from coppice.kube.backoff import backoff
from coppice.kube.informer import Key
from coppice_client import CallError, Planner
from coppice_client.v1.planner_pb2 import GangPlacement, Node

log = structlog.get_logger()
_tracer = trace.get_tracer("coppice")

_WAIT_SECONDS = Histogram(
    "coppice_admission_wait_seconds",
    "Time from a gang's asking for room until all of its waiting pods have some",
    buckets=(0.01, 0.05, 0.25, 1, 5, 30, 120, 600, 3600),
)
# Room that was taken admits nobody, but the figures in the reasons should not stay behind for long.
_REFRESH_SECONDS = 10
# Going through all waiting gangs may take this share of the time at most.
_DUTY = 0.25
_GATHER_SECONDS = 0.005
# The pods of running gangs are served in small rounds of their own, which may delay the others this long.
_PRECEDENCE_SECONDS = 1

Gang = tuple[Workload, str]


@dataclass(slots=True)
class _Waiting:
    since: float
    parent: context.Context
    # Its counts of cliques and pods when it last asked, and whether those were all.
    size: tuple[int, ...] = ()


class Admission:
    """`touched` is called with the key of each workload that a round has changed."""

    def __init__(
        self, planner: Planner, workloads: Mapping[Key, Workload], touched: Callable[[Key], None]
    ) -> None:
        self._planner = planner
        self._workloads = workloads
        self._touched = touched
        self._capacity = Capacity()
        self._seating = Seating(self._capacity, workloads)
        self._waiting: dict[Gang, _Waiting] = {}
        # Of the waiting gangs, those whose pods have changed since they were last placed.
        self._changed: set[Gang] = set()
        # Of the gangs in this round, those whose required pods did not fit.
        self._broken: set[str] = set()
        self._room_appeared = False
        # When all waiting gangs are due, and before which they are not served again.
        self._retry_at = math.inf
        self._rest_until = 0.0
        self._reviewing = 0.0
        self._failures = 0
        self._stirred = asyncio.Event()

    def ask(self, workload: Workload, gang: str, parent: Callable[[], context.Context]) -> None:
        if (workload, gang) not in self._waiting:
            self._waiting[workload, gang] = _Waiting(time.time(), parent())
        waiting, tally = self._waiting[workload, gang], workload.index.gang(gang).tally
        if waiting.size != (
            size := (tally.cliques, tally.desired, tally.created, is_complete(workload, gang))
        ):
            waiting.size = size
            self._changed.add((workload, gang))
            self._stirred.set()

    def reconsider(self) -> None:
        """For a change that may let any waiting gang in."""
        if self._waiting:
            self._room_appeared = True
            self._retry_in(0)

    def layout_changed(self) -> None:
        if self._seating.holds_room:
            self._stirred.set()

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        if old != new and (node := new or old):
            self._capacity.set_node(node.name, new)
            self.reconsider()

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        before, after = hold_of(old), hold_of(new)
        if before != after:
            if before:
                self._capacity.give_back(before)
            if after:
                self._capacity.take(after)
            if before and not (after and after[:2] == before[:2]):
                self.reconsider()
            elif self._waiting:
                self._retry_in(_REFRESH_SECONDS)
        if (pod := new or old) and pod.set_name:
            self._own_pod_changed(pod, old, new)
        elif old and self._seating.unseat(old):
            self.reconsider()  # Its labels were edited away.

    def _own_pod_changed(self, pod: Pod, old: Pod | None, new: Pod | None) -> None:
        alive = bool(new and new.live)
        if not (alive and pod.gated) and (seat := self._seating.unseat(pod)):
            if seat.node and not (alive and pod.reserved == seat.node):
                self.reconsider()
            if alive:
                return
        if pod.node and not alive and not (old and old.finished):
            self._seating.vacate(pod, freed=new is None or new.finished, now=time.time())
            self._stirred.set()
        if self._waiting and not (old and new and (old.live, old.shape) == (new.live, new.shape)):
            workload = self._workloads.get((pod.namespace, pod.set_name))
            clique = workload and workload.clique(pod.clique)
            if workload and clique and clique.resource:
                gang = workload, clique.resource.labels.get(labels.GANG, "")
                if gang in self._waiting:
                    self._changed.add(gang)
                    self._stirred.set()

    async def run(self) -> None:
        """Runs until cancelled."""
        while True:
            self._stirred.clear()
            if not await self.serve_due():
                await asyncio.sleep(self._reviewing / _DUTY)
                await self._sleep()

    async def serve_due(self) -> bool:
        """Runs one round, and says whether any gang was due."""
        started = time.time()
        if self._seating.review(started):
            self.reconsider()
        self._reviewing = time.time() - started
        if not (gangs := self._due(started)):
            return False
        try:
            await self._serve(gangs)
        except Exception:
            # Statuses are still written and sets deleted while admission is in trouble.
            log.exception("admission failed")
            self._retry_in(_REFRESH_SECONDS)
        return True

    async def _sleep(self) -> None:
        until = min(self._seating.next_deadline(), max(self._retry_at, self._rest_until))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None if until == math.inf else until - time.time()):
                await self._stirred.wait()
        await asyncio.sleep(_GATHER_SECONDS)

    def _retry_in(self, seconds: float) -> None:
        if (due := time.time() + seconds) < self._retry_at:
            self._retry_at = due
            self._stirred.set()

    def _due(self, now: float) -> list[Gang]:
        """Gangs that did not fit are left out until room appears. Then no newcomer overtakes them."""
        running = [gang for gang in self._changed if _has_started(*gang)]
        if now < max(self._retry_at, self._rest_until) + (_PRECEDENCE_SECONDS if running else 0):
            gangs = running if self._room_appeared else list(self._changed)
        else:
            gangs = list(self._waiting)
            self._room_appeared, self._retry_at = False, math.inf
        self._changed.difference_update(gangs)
        return gangs

    async def _serve(self, gangs: list[Gang]) -> None:
        started, everyone = time.time(), len(gangs) == len(self._waiting)
        parent = self._waiting[gangs[-1]].parent
        with _tracer.start_as_current_span("admit gangs", parent, attributes={"coppice.gangs": len(gangs)}):
            self._broken.clear()
            tries = dict.fromkeys(gangs, Leeway())
            while tries:
                tries = await self._place(tries)
        unserved = {
            gang_id(*gang)
            for gang in gangs
            if gang in self._waiting and gang not in self._changed and gang[0].ticket(gang[1]).obstacle
        }
        if self._seating.give_up(unserved, self._broken):
            self.reconsider()
        if everyone and self._waiting:
            self._rest_until = started + min((time.time() - started) / _DUTY, _REFRESH_SECONDS)

    async def _place(self, gangs: dict[Gang, Leeway]) -> dict[Gang, Leeway]:
        """Returns those that should be tried once more, with more leeway."""
        queue = sorted(filter(self._still_waits, gangs), key=self._rank)
        if not queue:
            return {}
        if self._seating.review(time.time()):
            self.reconsider()
        demands = Demands(self._capacity, self._seating)
        for gang in queue:
            try:
                demands.add(*gang, gangs[gang])
            except Exception:
                # An object that was edited by hand must not hold up every other gang.
                log.exception("gang left out", namespace=gang[0].namespace, gang=gang[1])
                del demands.request.gangs[len(demands.asks) :]
                self._retry_in(_REFRESH_SECONDS)
        try:
            response = await self._planner.place(demands.request)
        except CallError as error:
            if error.code is grpc.StatusCode.INVALID_ARGUMENT and len(queue) > 1:
                # One gang that the planner cannot read must not hold up the others.
                first = await self._place({gang: gangs[gang] for gang in queue[: len(queue) // 2]})
                return first | await self._place({gang: gangs[gang] for gang in queue[len(queue) // 2 :]})
            self._go_without(demands.asks, error)
            return {}
        self._failures = 0
        draining = self._seating.draining()
        again = {}
        for ask, placement in zip(demands.asks, response.gangs, strict=True):
            gang = ask.workload, ask.gang
            if leeway := self._answer(ask, gangs[gang], placement, placement.id in draining):
                again[gang] = leeway
        return again

    def _answer(self, ask: Ask, tried: Leeway, placement: GangPlacement, draining: bool) -> Leeway | None:
        outcome = answers.outcome_of(ask, placement)
        if not placement.fits:
            self._broken.add(placement.id)
            if leeway := answers.next_leeway(ask, tried, outcome.obstacle, draining):
                return leeway
        elif tried.piecemeal:
            # The reason is that of all its pods. Where some went, the next round finds it for the rest.
            outcome = outcome._replace(obstacle=None if outcome.seats else tried.piecemeal)
        else:
            self._broken.discard(placement.id)
        # Room that its own predecessors are about to free is no reason to give up packing or to add nodes.
        self._settle(ask, outcome if draining else answers.with_the_rest_released(ask, outcome))
        return None

    def _go_without(self, asks: list[Ask], error: CallError) -> None:
        self._failures += 1
        if self._failures == 1:
            log.warning("no placement", code=error.code.name)
        obstacle = Obstacle("PlannerUnavailable", "the planner cannot be reached")
        if error.code is grpc.StatusCode.INVALID_ARGUMENT:
            obstacle = Obstacle("PlacementRefused", f"the planner refuses to place it: {error}")
        else:
            self._retry_in(backoff(self._failures, first=0.1, longest=3))
        for ask in asks:
            self._settle(ask, answers.without_planner(ask, obstacle))

    def _settle(self, ask: Ask, outcome: answers.Outcome) -> None:
        gang = workload, name = ask.workload, ask.gang
        if not self._still_waits(gang):
            return
        if not all(
            (pod := workload.kept(seat.pod)) and pod.shape == seat.pod.shape for seat in outcome.seats
        ):
            self._changed.add(gang)
            return
        ticket = workload.tickets.setdefault(name, Ticket())
        for seat in outcome.seats:
            self._seating.seat(workload, name, seat)
        ticket.turned_away = (ask.pod_uids() | ask.left_out) - ticket.seats.keys()
        if outcome.seats:
            ticket.domains |= outcome.domains
            ticket.admitted = outcome.admitted
        if not needs_room(workload, name):
            _WAIT_SECONDS.observe(time.time() - self._waiting.pop(gang).since)
            self._changed.discard(gang)
        elif outcome.seats and not outcome.obstacle:
            self._changed.add(gang)
        if outcome.seats or not ticket.answered or ticket.obstacle != outcome.obstacle:
            ticket.answered, ticket.obstacle = True, outcome.obstacle
            changes.admission_answered(workload, name, time.time())
            self._touched((workload.namespace, workload.name))

    def _still_waits(self, gang: Gang) -> bool:
        """Forgets a gang that does not. It asks again when it is ready to."""
        if gang[0].active_root and needs_room(*gang):
            return True
        self._waiting.pop(gang, None)
        self._changed.discard(gang)
        return False

    def _rank(self, gang: Gang) -> tuple[object, ...]:
        """A gang that holds room already goes first, so that two are never half admitted."""
        workload, name = gang
        live, root = workload.owned(GANG, name), workload.root
        assert root
        gated = workload.index.gang(name).gated.values()
        class_name = root.spec.get("template", {}).get("priorityClassName", "")
        if priority_class := workload.surroundings.find(PRIORITY_CLASS, class_name):
            priority = priority_class.spec["value"]
        else:
            priority = max(next(iter(clique.holders.values())).footprint.priority for clique in gated)
        first = next(iter(gated)).resource
        assert first
        place = Place.of(first)
        # Times count whole seconds. Within one, a set's gangs go in the order of its layout.
        age = (live or root).created, root.created, root.namespace, root.name
        return not _has_started(*gang), -priority, *age, place.set_replica, place.group_replica, name


def _has_started(workload: Workload, gang: str) -> bool:
    tally = workload.index.gang(gang).tally
    return tally.created > tally.gated or bool(workload.ticket(gang).seats)
