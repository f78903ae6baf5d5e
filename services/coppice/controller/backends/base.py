"""What Coppice needs to know about a scheduler that admits gangs itself."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from coppice.api import Json
from coppice.api.kinds import Kind
from coppice.controller.records import Resource
from coppice.controller.surroundings import Surroundings


class Marks(NamedTuple):
    labels: dict[str, str]
    annotations: dict[str, str]


class Backend(ABC):
    """Each PodGang gets one object of `kind` with the same name. The methods are pure."""

    kind: Kind
    # The oldest that will do, in words.
    release: str
    # It counts a gang's pods without regard to their role, so extra pods have to wait for the minimums.
    has_one_count = False
    # Labels of the PodGroup that the scheduler may change.
    schedulers_labels: tuple[str, ...] = ()

    @abstractmethod
    def pod_marks(self, gang: str, clique: str) -> Marks:
        """What makes a pod a member."""

    @abstractmethod
    def spec(self, root: Resource, gang: Resource, live: Resource | None, around: Surroundings) -> Json:
        """The PodGroup's. None stands for an absent field, and one that is left out is the scheduler's."""

    def gang_annotations(self) -> dict[str, str]:
        return {}

    def claim_labels(self, root: Resource) -> dict[str, str]:
        """For a shared ResourceClaim. They are set once."""
        return {}

    def lacks(
        self, root: Resource, gang: Resource | None, live: Resource | None, around: Surroundings
    ) -> str:
        """What the cluster is missing to run the gang, whose PodGroup is `live`; empty if nothing."""
        if self.kind in around.served:
            return ""
        return f"the cluster does not serve {self.kind.plural}.{self.kind.group} in {self.kind.api_version}"


def minimum_of(gang: Resource) -> int:
    return sum(entry.get("minReplicas", 0) for entry in gang.spec.get("podgroups", ()))


def templates_of(root: Resource) -> list[Json]:
    return list(root.spec.get("template", {}).get("cliques", ()))
