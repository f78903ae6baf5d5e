"""What a decision can ask for. Actions are data; `apply` carries them out."""

from dataclasses import dataclass
from typing import NamedTuple

from coppice.api import Json
from coppice.api.kinds import POD, Kind
from coppice.controller.records import Pod, Resource


class Subject(NamedTuple):
    """What an action writes to. Each subject has at most one action in flight."""

    kind: Kind
    name: str
    status: bool = False


class Note(NamedTuple):
    """An event to record once the action has succeeded; on the set, unless `about` says otherwise."""

    reason: str
    message: str
    warning: bool = False
    about: Resource | None = None


@dataclass(frozen=True, slots=True)
class Create:
    kind: Kind
    body: Json
    owner: Resource
    # The server will refuse all objects of one family if it refuses one, so they back off together.
    family: str = ""
    note: Note | None = None
    # For a pod, its hostname. Unlike the name, it stays the same when the clique is recreated.
    seat: str = ""
    # Pods that may have that seat although the cache does not show them. A live read must rule them out.
    rivals: tuple[str, ...] = ()

    @property
    def subjects(self) -> tuple[Subject, ...]:
        itself = Subject(self.kind, self.body["metadata"]["name"])
        return (itself, seat_subject(self.seat)) if self.seat else (itself,)


@dataclass(frozen=True, slots=True)
class Patch:
    """A merge patch, strategic for a pod. It holds only for the target's UID."""

    target: Resource | Pod
    body: Json
    # Also require that the target has not changed since it was read.
    exact: bool = False
    # Set when the patch gives the target this owner, which must then be confirmed by a live read.
    adopter: Resource | None = None
    # Dropped if the set has gone or is being deleted by the time it would be sent.
    needs_set: bool = True
    note: Note | None = None

    @property
    def subjects(self) -> tuple[Subject, ...]:
        return (subject_of(self.target),)


@dataclass(frozen=True, slots=True)
class RestartCliques:
    """Patches cliques in stages, each only after the one before has succeeded.

    No pod of theirs is touched until all are done. The cliques that prompted the restart come last,
    so that after a crash halfway the same decision is reached again.
    """

    stages: tuple[tuple[Patch, ...], ...]
    note: Note | None = None
    # The pod that is the reason. A live read must find it unchanged.
    witness: Pod | None = None

    @property
    def subjects(self) -> tuple[Subject, ...]:
        return tuple(subject_of(patch.target) for stage in self.stages for patch in stage)


@dataclass(frozen=True, slots=True)
class WriteStatus:
    target: Resource
    status: Json
    note: Note | None = None

    @property
    def subjects(self) -> tuple[Subject, ...]:
        return (Subject(self.target.kind, self.target.name, status=True),)


@dataclass(frozen=True, slots=True)
class Remove:
    """Asks the deleter for a live object, for as long as `guards` keep their generations."""

    target: Resource | Pod
    guards: tuple[Resource, ...]
    # Spare the target if it has changed since it was read.
    exact: bool = False
    note: Note | None = None

    @property
    def subjects(self) -> tuple[Subject, ...]:
        return (subject_of(self.target),)


class WaitUntil(NamedTuple):
    """Decide again at this time, in seconds since the epoch."""

    time: float


class WaitFor(NamedTuple):
    """Decide again once the action in flight on this subject has ended."""

    subject: Subject


class WaitForLayout(NamedTuple):
    """Decide again once the planner has given a valid layout."""


class AskForRoom(NamedTuple):
    """Queue this task's gang for admission, and decide again once it has seats."""


class Blocked(NamedTuple):
    """Not done, and only another event will change that. A reason is shown on the set."""

    reason: str = ""


Action = Create | Patch | RestartCliques | WriteStatus | Remove
Step = Action | WaitUntil | WaitFor | WaitForLayout | AskForRoom | Blocked


def seat_subject(hostname: str) -> Subject:
    return Subject(POD, f"{hostname}/seat")


def subject_of(target: Resource | Pod) -> Subject:
    return Subject(POD if isinstance(target, Pod) else target.kind, target.name)
