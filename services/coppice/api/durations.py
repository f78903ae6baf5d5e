"""Durations in Go's syntax, such as "4h", "1m30s" or "0.5s"."""

import re
from fractions import Fraction

_NANOSECONDS = {
    "ns": 1,
    "us": 10**3,
    "\N{MICRO SIGN}s": 10**3,
    "\N{GREEK SMALL LETTER MU}s": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
}
_TERM = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_NANOSECONDS)})")
_DURATION = re.compile(rf"[-+]?(0|({_TERM.pattern})+)")
_LONGEST_TEXT = 64


def parse_duration(text: str) -> float:
    """Returns seconds. Raises ValueError for whatever Go refuses, including more than 292 years."""
    if len(text) > _LONGEST_TEXT or not _DURATION.fullmatch(text):
        raise ValueError(f'{text[:_LONGEST_TEXT]!r} is not a duration such as "30s", "15m" or "1h30m"')
    total = sum(int(Fraction(number) * _NANOSECONDS[unit]) for number, unit in _TERM.findall(text))
    if total >= 2**63:
        raise ValueError(f"{text!r} is longer than the longest duration, 292 years")
    return (-total if text.startswith("-") else total) / 10**9
