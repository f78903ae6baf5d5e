"""Turns the planner's answer for one gang, or the lack of one, into seats. Pure."""

from collections.abc import Mapping
from typing import NamedTuple

from coppice.controller.admission.demands import Ask, Leeway, Party
from coppice.controller.admission.policy import releases_what_does_not_fit
from coppice.controller.admission.state import Domain, Obstacle, Seat
from coppice.controller.conditions import Verdict
from coppice.controller.decisions.quorum import has_been_bound
from coppice.controller.topology import topology_obstacle
from coppice_client.v1.planner_pb2 import GangPlacement


class Outcome(NamedTuple):
    seats: list[Seat]
    domains: Mapping[str, Domain]
    admitted: Verdict | None = None
    # Why pods that were asked for are left without a seat.
    obstacle: Obstacle | None = None


def outcome_of(ask: Ask, placement: GangPlacement) -> Outcome:
    # Widest first, as a status has room for only so many.
    chosen = {each.id.removeprefix(ask.prefix): dict(each.labels) for each in reversed(placement.domains)}
    domains = {**ask.domains, **chosen}
    seats: list[Seat] = []
    for placed in placement.pods:
        party = ask.parties[placed.id]
        domain = _domain(party, domains)
        pods = zip((*party.required, *party.extra), placed.nodes, strict=False)
        seats += (Seat(pod, node, not placed.approximate, domain) for pod, node in pods)
    admitted = None
    if seats and placement.caveats:
        admitted = Verdict(True, "PlacedWithCaveats", f"The planner {'; '.join(placement.caveats)}")
    elif seats:
        admitted = Verdict(True, "Placed", "Room was reserved for its pods before they were released")
    if len(seats) == len(ask.pod_uids()):
        return Outcome(seats, domains, admitted)
    obstacle = topology_obstacle(ask.workload) or Obstacle("NoRoom", "; ".join(placement.reasons))
    return Outcome(seats, domains, admitted, obstacle)


def next_leeway(ask: Ask, tried: Leeway, obstacle: Obstacle | None, draining: bool) -> Leeway | None:
    """What is left to try for a gang whose required pods did not fit."""
    if tried.piecemeal or not has_been_bound(ask.workload, ask.gang):
        return None
    if not (tried.roaming or draining or ask.domains.keys() <= ask.anchored):
        return Leeway(roaming=True)
    tally = ask.workload.index.gang(ask.gang).tally
    required = {pod.uid for party in ask.parties.values() for pod in party.required}
    if obstacle and tally.created > tally.gated and ask.loose and len(ask.loose | required) > 1:
        return tried._replace(piecemeal=obstacle)
    return None


def with_the_rest_released(ask: Ask, outcome: Outcome) -> Outcome:
    """Where a node autoscaler should see the pods that found no room."""
    obstacle = outcome.obstacle
    if not (obstacle and obstacle.reason == "NoRoom" and releases_what_does_not_fit(ask.workload)):
        return outcome
    message = f"Released pods without room, and without packing where they had no domain: {obstacle.message}"
    seats = _unpinned(ask, outcome.domains, {seat.pod.uid for seat in outcome.seats})
    return Outcome(outcome.seats + seats, outcome.domains, Verdict(True, "ReleasedUnpinned", message))


def without_planner(ask: Ask, obstacle: Obstacle) -> Outcome:
    """A gang that has run gets its pods back in the domains that it has, but for those known not to fit."""
    required = {scope.key for party in ask.parties.values() for scope in party.scopes if scope.pack.required}
    if not (has_been_bound(ask.workload, ask.gang) and required <= ask.domains.keys()):
        return Outcome([], {}, obstacle=obstacle)
    message = f"Released pods without reserving room: {obstacle.message}"
    ticket = ask.workload.ticket(ask.gang)
    seats = _unpinned(ask, ask.domains, ticket.turned_away)
    left = None if ask.pod_uids().isdisjoint(ticket.turned_away) else ticket.obstacle or obstacle
    return Outcome(seats, ask.domains, Verdict(True, "ReleasedUnpinned", message), left)


def _unpinned(ask: Ask, domains: Mapping[str, Domain], but: set[str]) -> list[Seat]:
    return [
        Seat(pod, "", False, _domain(party, domains))
        for party in ask.parties.values()
        for pod in (*party.required, *party.extra)
        if pod.uid not in but
    ]


def _domain(party: Party, domains: Mapping[str, Domain]) -> Domain:
    return {key: value for scope in party.scopes for key, value in domains.get(scope.key, {}).items()}
