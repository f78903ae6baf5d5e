"""What admission remembers of one gang. Whatever has to outlive a restart is on its pods and its PodGang."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from coppice.controller.conditions import Verdict
from coppice.controller.records import Pod

Domain = Mapping[str, str]
"""The node labels that a topology domain consists of."""


class Seat(NamedTuple):
    """Leave for a gated pod to go to the scheduler."""

    pod: Pod
    # Where room is reserved for it; empty if nowhere.
    node: str
    # Whether it is pinned to that node. Otherwise it is pinned to `domain`, which may be empty.
    exact: bool
    domain: Domain


class Obstacle(NamedTuple):
    """Why some of a gang's pods stay gated."""

    reason: str
    message: str


@dataclass(slots=True, eq=False)
class Ticket:
    # By pod UID, until the cache shows the pod released or gone.
    seats: dict[str, Seat] = field(default_factory=dict)
    # The planner has been asked since the controller started, so `obstacle` is current.
    answered: bool = False
    obstacle: Obstacle | None = None
    # The UIDs of the pods that it held back.
    turned_away: set[str] = field(default_factory=set)
    # How its pods were last admitted.
    admitted: Verdict | None = None
    # By scope.
    domains: dict[str, Domain] = field(default_factory=dict)
    # It has had every minimum bound, which its PodGang may not say yet.
    bound: bool = False
    # When a pod last came, went, was released or was bound, or the first one found no node.
    progress_at: float = 0
    # How often in a row stranded pods have been taken back.
    strandings: int = 0
