"""Tells flat memory from growing memory."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

# Python's allocator keeps a few MiB from any busy moment.
ALLOWED_MIB = 8


class Growth(NamedTuple):
    early: float
    late: float

    @property
    def is_flat(self) -> bool:
        return self.late - self.early <= ALLOWED_MIB


def growth_of(samples: Sequence[float]) -> Growth | None:
    """The medians of the second and the last fifth; the first is for warming up. None for too few samples."""
    if not (fifth := len(samples) // 5):
        return None
    return Growth(statistics.median(samples[fifth : 2 * fifth]), statistics.median(samples[-fifth:]))
