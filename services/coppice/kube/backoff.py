"""Exponential delays for loops that retry for ever."""

import random


def backoff(failures: int, *, first: float, longest: float) -> float:
    """The wait after that many failures in a row, jittered so that replicas do not move in step."""
    return min(first * 2.0 ** min(failures - 1, 30), longest) * random.uniform(0.75, 1)
