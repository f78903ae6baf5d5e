"""Volcano 1.14 or later: a PodGroup with a subgroup policy for each clique."""

from coppice.api import Json, labels, names
from coppice.api.kinds import VOLCANO_POD_GROUP, VOLCANO_QUEUE
from coppice.controller.backends.base import Backend, Marks, minimum_of, templates_of
from coppice.controller.records import Resource
from coppice.controller.surroundings import Surroundings


class Volcano(Backend):
    kind = VOLCANO_POD_GROUP

    def pod_marks(self, gang: str, clique: str) -> Marks:
        return Marks({}, {"scheduling.k8s.io/group-name": gang, "scheduling.volcano.sh/group-name": gang})

    def spec(self, root: Resource, gang: Resource, live: Resource | None, around: Surroundings) -> Json:
        policies = [
            {
                "name": entry["name"],
                "subGroupSize": entry["minReplicas"],
                "minSubGroups": 1,
                "labelSelector": {"matchLabels": {labels.CLIQUE: entry["name"]}},
                "matchLabelKeys": [labels.CLIQUE],
            }
            for entry in gang.spec.get("podgroups", ())
        ]
        return {
            "minMember": max(minimum_of(gang), 1),
            "queue": _queue(root),
            "priorityClassName": gang.spec.get("priorityClassName"),
            "subGroupPolicy": policies or None,
        }

    def lacks(self, root: Resource, around: Surroundings) -> str:
        if missing := super().lacks(root, around):
            return missing
        queue = around.find(VOLCANO_QUEUE, _queue(root))
        if queue is None:
            return f"there is no Volcano queue named {_queue(root)}"
        return "" if queue.spec["state"] == "Open" else f"the Volcano queue {queue.name} is not open"


def _queue(root: Resource) -> str:
    maps = (root.annotations, *(template.get("annotations", {}) for template in templates_of(root)))
    return next(filter(None, (each.get(names.VOLCANO_QUEUE_KEY) for each in maps)), "default")
