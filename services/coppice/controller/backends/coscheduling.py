"""The coscheduling plugin of scheduler-plugins: a PodGroup with a single count."""

from coppice.api import Json
from coppice.api.kinds import COSCHEDULING_POD_GROUP
from coppice.controller.backends.base import Backend, Marks, minimum_of
from coppice.controller.records import Resource
from coppice.controller.surroundings import Surroundings


class Coscheduling(Backend):
    kind = COSCHEDULING_POD_GROUP
    release = "the PodGroup of scheduler-plugins"
    has_one_count = True

    def pod_marks(self, gang: str, clique: str) -> Marks:
        return Marks({"scheduling.x-k8s.io/pod-group": gang}, {})

    def spec(self, root: Resource, gang: Resource, live: Resource | None, around: Surroundings) -> Json:
        return {"minMember": max(minimum_of(gang), 1)}
