"""NVIDIA's KAI Scheduler: a PodGroup with a subgroup for each clique, and its own Topology."""

from coppice.api import Json, labels, names
from coppice.api.kinds import KAI_POD_GROUP, TOPOLOGY_BINDING
from coppice.controller.backends.base import Backend, Marks, minimum_of, templates_of
from coppice.controller.records import Resource
from coppice.controller.surroundings import Surroundings

_SKIP_GROUPER = {"kai.scheduler/skip-podgrouper": "true"}


class Kai(Backend):
    kind = KAI_POD_GROUP
    schedulers_labels = (names.KAI_QUEUE_KEY, "kai.scheduler/node-pool")

    def pod_marks(self, gang: str, clique: str) -> Marks:
        return Marks({"kai.scheduler/subgroup-name": clique}, {"pod-group-name": gang, **_SKIP_GROUPER})

    def gang_annotations(self) -> dict[str, str]:
        return _SKIP_GROUPER

    def spec(self, root: Resource, gang: Resource, live: Resource | None, around: Surroundings) -> Json:
        topology = gang.annotations.get(labels.TOPOLOGY_NAME, "")
        if binding := around.find(TOPOLOGY_BINDING, topology):
            topology = bound_topology(binding) or topology

        def constrained(holder: Json) -> Json:
            pack = holder.get("topologyConstraint", {}).get("packConstraint", {})
            keys = {f"{strength}TopologyLevel": key for strength, key in pack.items()}
            return {"topologyConstraint": {"topology": topology, **keys}} if keys else {}

        units = gang.spec.get("topologyConstraintGroupConfigs", ())
        parents = {member: {"parent": unit["name"]} for unit in units for member in unit["podGroupNames"]}
        subgroups = [
            {"name": unit["name"], "minSubGroup": len(unit["podGroupNames"]), **constrained(unit)}
            for unit in units
        ]
        subgroups += (
            {
                "name": entry["name"],
                "minMember": entry["minReplicas"],
                **parents.get(entry["name"], {}),
                **constrained(entry),
            }
            for entry in gang.spec.get("podgroups", ())
        )
        return {
            "minMember": max(minimum_of(gang), 1),
            # KAI moves groups between queues itself.
            "queue": (live and live.spec.get("queue")) or _queue(root),
            "priorityClassName": gang.spec.get("priorityClassName"),
            "subGroups": subgroups or None,
            "topologyConstraint": constrained(gang.spec).get("topologyConstraint"),
        }


def bound_topology(binding: Resource) -> str:
    """The Topology that someone else manages for a ClusterTopologyBinding; empty if it is ours to make."""
    entries = binding.spec.get("schedulerTopologyBindings", ())
    return next(
        (each["topologyReference"] for each in entries if each["schedulerName"] == names.KAI_SCHEDULER), ""
    )


def _queue(root: Resource) -> str | None:
    maps = [root.labels, root.annotations]
    maps += (
        template.get(field, {}) for template in templates_of(root) for field in ("labels", "annotations")
    )
    return next(filter(None, (each.get(names.KAI_QUEUE_KEY) for each in maps)), None)
