"""Reading and building status conditions, and the timestamps in them."""

from datetime import UTC, datetime
from typing import NamedTuple

from coppice.api import Json

_LONGEST_MESSAGE = 4000


class Verdict(NamedTuple):
    """A condition without its bookkeeping. `holds` is None for Unknown."""

    holds: bool | None
    reason: str
    message: str


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def seconds_of(stamp: str) -> float:
    # RFC 3339 allows a lower-case "t" and "z", and Python refuses the latter.
    return datetime.fromisoformat(stamp.upper()).timestamp()


def elapses(stamp: str, seconds: float) -> float:
    """When `seconds` have surely passed since `stamp`, which was rounded down."""
    return seconds_of(stamp) + 1 + seconds


def find_condition(status: Json, kind: str) -> Json:
    """Empty when there is none."""
    for condition in status.get("conditions", ()):
        if condition["type"] == kind:
            return condition  # type: ignore[no-any-return]
    return {}


def is_true(status: Json, kind: str) -> bool:
    return find_condition(status, kind).get("status") == "True"


def merge_conditions(
    status: Json, verdicts: dict[str, Verdict | None], now: float, generation: int | None = None
) -> list[Json]:
    """The conditions of `status` with those in `verdicts` set, or removed where the verdict is None."""
    merged = {condition["type"]: condition for condition in status.get("conditions", ())}
    for kind, verdict in verdicts.items():
        if verdict is None:
            merged.pop(kind, None)
            continue
        value = "Unknown" if verdict.holds is None else str(verdict.holds)
        old = merged.get(kind, {})
        merged[kind] = {
            "type": kind,
            "status": value,
            "reason": verdict.reason,
            "message": verdict.message[:_LONGEST_MESSAGE],
            "lastTransitionTime": old["lastTransitionTime"] if old.get("status") == value else timestamp(now),
        }
        if generation is not None:
            merged[kind]["observedGeneration"] = generation
    return list(merged.values())
