"""Which decisions one workload has due, which of its writes are in flight, and which are backing off.

An action stays in flight until the cache shows its result. A decision therefore never acts twice
on one object from a cache that is behind our own writes.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import NamedTuple

from coppice.api.kinds import SET_KINDS, Kind
from coppice.controller.actions import Action, Create, Patch, Remove, RestartCliques, Subject
from coppice.kube.backoff import backoff

# A failure that has not come back this long after its retry was due is no longer anyone's problem.
_FORGET_AFTER = 2
# Long enough for the watch to show whether a request that got no answer was carried out.
_DOUBT_SECONDS = 1.5


class Concern(IntEnum):
    """In the order in which they are decided. The comment says what a task's name is."""

    FINALIZERS = auto()  # "<kind>/<name>"
    GROUP = auto()
    CLIQUE = auto()
    CLAIMS = auto()  # their owner
    SERVICE = auto()
    AUTOSCALER = auto()
    PODS = auto()  # a clique
    GANG = auto()
    POD_GROUP = auto()  # a gang
    GATES = auto()  # a gang
    START_ORDER = auto()  # a gang
    SURPLUS_PODS = auto()  # a clique
    STRANDED = auto()  # a gang
    ROLLOUT = auto()  # a set replica
    RECOVERY = auto()  # a set replica
    CLIQUE_STATUS = auto()
    GROUP_STATUS = auto()
    GANG_STATUS = auto()
    SET_STATUS = auto()  # the set's kind


STATUS_CONCERNS = frozenset(concern for concern in Concern if concern >= Concern.CLIQUE_STATUS)
PACED = STATUS_CONCERNS | {Concern.GANG}


class Task(NamedTuple):
    concern: Concern
    name: str


def qualified(kind: Kind, name: str) -> str:
    """A task's name, for a concern that serves several kinds."""
    return f"{kind.name}/{name}"


class Problem(NamedTuple):
    """Why an action failed, in the server's words."""

    message: str
    # Retrying will not help until someone changes something.
    refused: bool = False
    retry_after: float = 0


@dataclass(slots=True)
class Setback:
    failures: int
    retry_at: float
    problem: Problem
    action: Action


SetbackKey = tuple[type, Subject]


class Agenda:
    def __init__(self) -> None:
        self.due: dict[Concern, dict[str, None]] = {concern: {} for concern in Concern}
        self.in_flight: Counter[Concern] = Counter()
        self.busy: dict[Subject, Action] = {}
        # Tasks that have not yet found their object in line with the latest layout.
        self.unconfirmed: set[Task] = set()
        # Those of them that the status write in flight will confirm. A busy object is never found in line.
        self._confirming: set[Task] = set()
        self.blocked: dict[Task, str] = {}
        self.awaiting_layout: set[Task] = set()
        # Gangs to be handed to admission.
        self.asking_for_room: set[str] = set()
        # By task, the last patch that failed in a way that may have taken effect.
        self.unanswered: dict[Task, Patch] = {}
        # By seat, the names of pods whose creation failed in a way that may have taken effect.
        self.maybe_created: dict[str, set[str]] = {}
        # Until this time some removal or restart is in doubt.
        self.doubts_end = 0.0
        self._waiting: defaultdict[Subject, set[Task]] = defaultdict(set)
        self._timers: dict[Task, float] = {}
        self._heap: list[tuple[float, Task]] = []
        self._setbacks: dict[SetbackKey, Setback] = {}
        self._in_doubt: dict[Subject, float] = {}
        # By task, until when its last write may have changed something that the cache does not show.
        self._writing: dict[Task, float] = {}
        self._next_cleaning = 0.0

    def mark(self, concern: Concern, name: str) -> None:
        self.due[concern][name] = None

    def mark_at(self, task: Task, time: float) -> None:
        """The earliest request wins. Running a task is always harmless, and it asks again if need be."""
        if time < self._timers.get(task, float("inf")):
            self._timers[task] = time
            heapq.heappush(self._heap, (time, task))

    def mark_after(self, task: Task, subject: Subject) -> None:
        self._waiting[subject].add(task)

    def wake(self, subject: Subject) -> None:
        for waiting in self._waiting.pop(subject, ()):
            self.mark(*waiting)

    def advance(self, now: float) -> None:
        if now >= self._next_cleaning:
            self._next_cleaning = now + 1
            self._in_doubt = {subject: until for subject, until in self._in_doubt.items() if until > now}
            self._writing = {task: until for task, until in self._writing.items() if until > now}
            self._setbacks = {
                key: each for key, each in self._setbacks.items() if not self._is_over(each, now)
            }
        while (time := self.next_timer()) is not None and time <= now:
            task = heapq.heappop(self._heap)[1]
            del self._timers[task]
            self.mark(*task)

    def next_timer(self) -> float | None:
        while self._heap and self._timers.get(self._heap[0][1]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def is_working_on(self, *concerns: Concern) -> bool:
        return any(self.due[concern] or self.in_flight[concern] for concern in concerns)

    def has_met_its_cliques(self) -> bool:
        """Every group and clique of the latest layout has been created or adopted."""
        return not any(task.concern in (Concern.GROUP, Concern.CLIQUE) for task in self.unconfirmed)

    def await_confirmation(self, tasks: Collection[Task]) -> None:
        """Only what is decided from now on can confirm these."""
        self.unconfirmed.update(tasks)
        self._confirming.difference_update(tasks)

    def begin(self, task: Task, action: Action) -> None:
        # Statuses and gangs follow the pods, so in a busy set they may never be found in line.
        mends = isinstance(action, Patch) and not action.adopter and task not in self.awaiting_layout
        confirms = mends if task.concern is Concern.GANG else task.concern in STATUS_CONCERNS
        if confirms and task in self.unconfirmed:
            self._confirming.add(task)
        self._writing[task] = float("inf")
        self.in_flight[task.concern] += 1
        self.busy.update(dict.fromkeys(action.subjects, action))

    def succeed(self, task: Task, action: Action) -> None:
        if task in self._confirming:
            self.unconfirmed.discard(task)
            if not self.unconfirmed:
                for kind in SET_KINDS:
                    self.mark(Concern.SET_STATUS, kind.name)
        self._free(task, action)
        if (patch := self.unanswered.get(task)) and patch.subjects == action.subjects:
            del self.unanswered[task]
        if isinstance(action, Create):
            self.maybe_created.pop(action.seat, None)
        # Our own write comes back as an event, which marks a paced task at its pace.
        if task.concern not in PACED:
            self.mark(*task)
        for key in _keys(action):
            self._setbacks.pop(key, None)

    def fail(self, task: Task, action: Action, problem: Problem, now: float) -> None:
        self.end(task, action)
        self._writing[task] = now + _DOUBT_SECONDS
        if isinstance(action, Remove | RestartCliques):
            self.doubts_end = now + _DOUBT_SECONDS
            self._in_doubt.update(dict.fromkeys(action.subjects, self.doubts_end))
        elif task.concern is Concern.PODS and isinstance(action, Patch) and not action.adopter:
            self.unanswered[task] = action
        elif isinstance(action, Create) and action.seat and not problem.refused:
            self.maybe_created.setdefault(action.seat, set()).add(action.subjects[0].name)
        keys = _keys(action)
        key = keys[-1] if problem.refused else keys[0]
        old = self._setbacks.get(key)
        # Requests that were sent together fail together, and count as one failure.
        if old is None or old.retry_at <= now:
            failures = old.failures + 1 if old else 1
            first, longest = (1, 30) if problem.refused else (0.05, 5)
            delay = max(backoff(failures, first=first, longest=longest), problem.retry_after)
            self._setbacks[key] = Setback(failures, now + delay, problem, action)

    def end(self, task: Task, action: Action) -> None:
        """For an action that was neither done nor failed. Its task decides again."""
        self._free(task, action)
        self.mark(*task)

    def _free(self, task: Task, action: Action) -> None:
        self.in_flight[task.concern] -= 1
        self._confirming.discard(task)
        self._writing.pop(task, None)
        for subject in action.subjects:
            del self.busy[subject]
            self.wake(subject)

    def retry_at(self, action: Action) -> float:
        if not self._setbacks:
            return 0
        return max(setback.retry_at if (setback := self._setbacks.get(key)) else 0 for key in _keys(action))

    def is_writing(self, task: Task, now: float) -> bool:
        """For a task that writes one object: what the cache shows of it may already be overwritten."""
        return self._writing.get(task, 0) > now

    def is_replacing(self, subject: Subject, now: float) -> bool:
        """A removal or restart is in flight, or has just failed in a way that may have taken effect."""
        return (
            isinstance(self.busy.get(subject), Remove | RestartCliques)
            or self._in_doubt.get(subject, 0) > now
        )

    def setbacks(self, now: float) -> Iterator[Setback]:
        return (setback for setback in self._setbacks.values() if not self._is_over(setback, now))

    def forget_refusals(self) -> None:
        self._setbacks = {key: each for key, each in self._setbacks.items() if not each.problem.refused}

    def _is_over(self, setback: Setback, now: float) -> bool:
        retrying = setback.action.subjects[0] in self.busy
        return now > setback.retry_at + _FORGET_AFTER and not retrying


def _keys(action: Action) -> list[SetbackKey]:
    """The action's own key, then its family's if it has one."""
    keys: list[SetbackKey] = [(type(action), action.subjects[0])]
    if isinstance(action, Create):
        keys.append((Create, Subject(action.kind, f"/{action.family}")))
    return keys
