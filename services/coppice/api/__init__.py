"""The vocabulary that every service shares: kinds, names, labels and limits. No I/O."""

from typing import Any

Json = dict[str, Any]
