"""Which decisions one workload has due, and which of its writes are in flight.

An action stays in flight until the cache shows its result. A decision therefore never acts twice
on one object from a cache that is behind our own writes.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection
from itertools import islice

from coppice.api.kinds import SET_KINDS, Kind
from coppice.controller.actions import Action, Create, Patch, Remove, RestartCliques, Subject
from coppice.controller.setbacks import Problem, Setbacks
from coppice.controller.tasks import PACED, STATUS_CONCERNS, Concern, Task

# Long enough for the watch to show whether a request that got no answer was carried out.
_DOUBT_SECONDS = 1.5
# More actions of one concern in flight than this are bulk work.
_BULK = 48


class Agenda:
    def __init__(self) -> None:
        self.due: dict[Concern, dict[str, None]] = {concern: {} for concern in Concern}
        # Statuses that are due, but wait for the end of some bulk work.
        self.put_off: dict[Task, None] = {}
        self.in_flight: Counter[Concern] = Counter()
        self.busy: dict[Subject, Action] = {}
        self.setbacks = Setbacks(self.busy)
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
            self.setbacks.forget_the_past(now)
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

    def is_in_bulk(self) -> bool:
        """Many cliques or pods are being written."""
        return any(
            self.in_flight[concern] > _BULK for concern in (Concern.CLIQUE, Concern.PODS, Concern.GATES)
        )

    def recall(self, count: int) -> None:
        """Makes a few of the statuses that were put off due again, once nothing is ahead of them."""
        if self.put_off and not self.is_in_bulk() and not any(self.due[each] for each in STATUS_CONCERNS):
            for task in list(islice(self.put_off, count)):
                del self.put_off[task]
                self.mark(*task)

    def is_removing(self, kind: Kind) -> bool:
        return any(subject.kind is kind and isinstance(each, Remove) for subject, each in self.busy.items())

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
        self.setbacks.forget(action)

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
        self.setbacks.record(action, problem, now)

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

    def is_writing(self, task: Task, now: float) -> bool:
        """For a task that writes one object: what the cache shows of it may already be overwritten."""
        return self._writing.get(task, 0) > now

    def is_replacing(self, subject: Subject, now: float) -> bool:
        """A removal or restart is in flight, or has just failed in a way that may have taken effect."""
        return (
            isinstance(self.busy.get(subject), Remove | RestartCliques)
            or self._in_doubt.get(subject, 0) > now
        )
