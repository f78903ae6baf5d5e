"""The decisions that a workload can have due."""

from enum import IntEnum, auto
from typing import NamedTuple

from coppice.api.kinds import Kind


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
