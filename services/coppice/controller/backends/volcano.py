"""Volcano 1.14 or later: a PodGroup with a subgroup policy for each clique."""

from coppice.api import Json, labels, names
from coppice.api.kinds import VOLCANO_POD_GROUP, VOLCANO_QUEUE
from coppice.controller.backends.base import Backend, Marks, minimum_of, templates_of
from coppice.controller.records import Resource
from coppice.controller.surroundings import Surroundings


class Volcano(Backend):
    kind = VOLCANO_POD_GROUP
    release = "Volcano 1.14 or later"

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
        queue = _queue(root, live)
        return {
            "minMember": max(minimum_of(gang), 1),
            # Volcano checks the queue only on creation, and never schedules a group moved to a bad one.
            "queue": live.spec.get("queue") if live and _fault_of(queue, around) else queue,
            "priorityClassName": gang.spec.get("priorityClassName"),
            "subGroupPolicy": policies or None,
        }

    def lacks(
        self, root: Resource, gang: Resource | None, live: Resource | None, around: Surroundings
    ) -> str:
        return super().lacks(root, gang, live, around) or _fault_of(_queue(root, live), around)


def _queue(root: Resource, live: Resource | None) -> str:
    maps = (root.annotations, *(template.get("annotations", {}) for template in templates_of(root)))
    named = next(filter(None, (each.get(names.VOLCANO_QUEUE_KEY) for each in maps)), "")
    # On creation Volcano's webhook turns "default" into the namespace's queue.
    return named or (live and live.spec.get("queue")) or "default"


def _fault_of(name: str, around: Surroundings) -> str:
    queue = around.find(VOLCANO_QUEUE, name)
    if queue is None:
        return f"there is no Volcano queue named {name}"
    return "" if queue.spec["state"] == "Open" else f"the Volcano queue {name} is not open"
