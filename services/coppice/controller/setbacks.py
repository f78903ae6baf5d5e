"""The actions of one workload that have failed, and when each may be tried again."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from coppice.controller.actions import Action, Create, Subject
from coppice.kube.backoff import backoff

# A failure that has not come back this long after its retry was due is no longer anyone's problem.
_FORGET_AFTER = 2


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


_Key = tuple[type, Subject]


class Setbacks:
    """`busy` holds the subjects that have an action in flight."""

    def __init__(self, busy: Container[Subject]) -> None:
        self._busy = busy
        self._setbacks: dict[_Key, Setback] = {}

    def record(self, action: Action, problem: Problem, now: float) -> None:
        keys = _keys(action)
        key = keys[-1] if problem.refused else keys[0]
        old = self._setbacks.get(key)
        # Requests that were sent together fail together, and count as one failure.
        if old is None or old.retry_at <= now:
            failures = old.failures + 1 if old else 1
            first, longest = (1, 30) if problem.refused else (0.05, 5)
            delay = max(backoff(failures, first=first, longest=longest), problem.retry_after)
            self._setbacks[key] = Setback(failures, now + delay, problem, action)

    def retry_at(self, action: Action) -> float:
        if not self._setbacks:
            return 0
        return max(setback.retry_at if (setback := self._setbacks.get(key)) else 0 for key in _keys(action))

    def current(self, now: float) -> Iterator[Setback]:
        return (setback for setback in self._setbacks.values() if not self._is_over(setback, now))

    def forget(self, action: Action) -> None:
        for key in _keys(action):
            self._setbacks.pop(key, None)

    def forget_refusals(self) -> None:
        self._setbacks = {key: each for key, each in self._setbacks.items() if not each.problem.refused}

    def forget_the_past(self, now: float) -> None:
        self._setbacks = {key: each for key, each in self._setbacks.items() if not self._is_over(each, now)}

    def _is_over(self, setback: Setback, now: float) -> bool:
        retrying = setback.action.subjects[0] in self._busy
        return now > setback.retry_at + _FORGET_AFTER and not retrying


def _keys(action: Action) -> list[_Key]:
    """The action's own key, then its family's if it has one."""
    keys: list[_Key] = [(type(action), action.subjects[0])]
    if isinstance(action, Create):
        keys.append((Create, Subject(action.kind, f"/{action.family}")))
    return keys
