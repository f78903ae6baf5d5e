"""The sweeper's settings. A bad one falls back to its default alone, with a warning."""

from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import structlog

from coppice.api.durations import parse_duration
from coppice.serving.config import DeleterConfig

log = structlog.get_logger()

Value = TypeVar("Value")


class SweepSettings(NamedTuple):
    interval: float = 600
    fresh_seconds: float = 60
    scan_size: int = 500

    @classmethod
    def of(cls, config: DeleterConfig) -> Self:
        default = cls()
        return cls(
            _setting("gcInterval", config.gc_interval, _interval, default.interval),
            _setting("gcFreshDuration", config.gc_fresh_duration, _duration, default.fresh_seconds),
            _setting("gcScanSize", config.gc_scan_size, _count, default.scan_size),
        )


def _setting(field: str, value: object, parse: Callable[[object], Value], default: Value) -> Value:
    if value is None or value == "":
        return default
    try:
        return parse(value)
    except ValueError as error:
        log.warning("bad setting; using the default", field=field, error=str(error), default=default)
        return default


def _duration(value: object) -> float:
    if (seconds := parse_duration(str(value))) < 0:
        raise ValueError(f"{value!r} is negative")
    return seconds


def _interval(value: object) -> float:
    if not (seconds := _duration(value)):
        raise ValueError(f"{value!r} is zero")
    return seconds


def _count(value: object) -> int:
    if type(value) is not int or not 0 < value < 2**31:
        raise ValueError(f"{value!r} is not a whole number from 1 to {2**31 - 1}")
    return value
