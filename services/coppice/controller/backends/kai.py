"""NVIDIA's KAI Scheduler: a PodGroup with a subgroup for each clique, and its own Topology."""

from coppice.api import Json, labels, names
from coppice.api.kinds import KAI_POD_GROUP, KAI_TOPOLOGY, TOPOLOGY_BINDING
from coppice.controller.backends.base import Backend, Marks, minimum_of, templates_of
from coppice.controller.records import Resource
from coppice.controller.surroundings import Surroundings

_SKIP_GROUPER = {"kai.scheduler/skip-podgrouper": "true"}


class Kai(Backend):
    kind = KAI_POD_GROUP
    release = "KAI Scheduler 0.15 or later"
    schedulers_labels = (names.KAI_QUEUE_KEY, "kai.scheduler/node-pool")

    def pod_marks(self, gang: str, clique: str) -> Marks:
        return Marks({"kai.scheduler/subgroup-name": clique}, {"pod-group-name": gang, **_SKIP_GROUPER})

    def gang_annotations(self) -> dict[str, str]:
        return _SKIP_GROUPER

    def claim_labels(self, root: Resource) -> dict[str, str]:
        # KAI schedules no pod whose shared GPU claim lacks its group's queue.
        return {names.KAI_QUEUE_KEY: queue} if (queue := _queue(root)) else {}

    def spec(self, root: Resource, gang: Resource, live: Resource | None, around: Surroundings) -> Json:
        topology = _topology_of(gang, around)

        def constraint(holder: Json) -> Json | None:
            pack = _pack_of(holder)
            keys = {f"{strength}TopologyLevel": pack.get(strength) for strength in ("required", "preferred")}
            return {"topology": topology, **keys} if pack else None

        units = gang.spec.get("topologyConstraintGroupConfigs", ())
        parents = {member: unit["name"] for unit in units for member in unit["podGroupNames"]}
        # KAI's webhook wants minSubGroup on a parent and minMember on a leaf, and never both.
        subgroups = [
            {
                "name": unit["name"],
                "minSubGroup": len(unit["podGroupNames"]),
                "topologyConstraint": constraint(unit),
            }
            for unit in units
        ]
        subgroups += (
            {
                "name": entry["name"],
                "minMember": entry["minReplicas"],
                "parent": parents.get(entry["name"]),
                "topologyConstraint": constraint(entry),
            }
            for entry in gang.spec.get("podgroups", ())
        )
        return {
            "minMember": max(minimum_of(gang), 1),
            # KAI moves groups between queues itself.
            "queue": (live and live.spec.get("queue")) or _queue(root),
            "priorityClassName": gang.spec.get("priorityClassName"),
            "subGroups": subgroups or None,
            "topologyConstraint": constraint(gang.spec),
        }

    def lacks(
        self, root: Resource, gang: Resource | None, live: Resource | None, around: Surroundings
    ) -> str:
        if (missing := super().lacks(root, gang, live, around)) or gang is None:
            return missing
        units, entries = gang.spec.get("topologyConstraintGroupConfigs", ()), gang.spec.get("podgroups", ())
        keys = {key for holder in (gang.spec, *units, *entries) for key in _pack_of(holder).values()}
        if not keys:
            return ""
        name = _topology_of(gang, around)
        topology = around.find(KAI_TOPOLOGY, name)
        if topology is None:
            return f"it has no Topology named {name}"
        unknown = sorted(keys.difference(node_labels(topology)))
        return f"its Topology {name} has no level {', '.join(unknown)}" if unknown else ""


def node_labels(topology: Resource) -> list[str]:
    return [level.get("nodeLabel", "") for level in topology.spec.get("levels", ())]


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


def _topology_of(gang: Resource, around: Surroundings) -> str:
    name = gang.annotations.get(labels.TOPOLOGY_NAME, "")
    binding = around.find(TOPOLOGY_BINDING, name)
    return (binding and bound_topology(binding)) or name


def _pack_of(holder: Json) -> dict[str, str]:
    return dict(holder.get("topologyConstraint", {}).get("packConstraint", {}))
