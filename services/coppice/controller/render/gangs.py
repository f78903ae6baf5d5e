"""What a PodGang should look like."""

from coppice.api import Json, labels
from coppice.controller.backends import BACKENDS
from coppice.controller.plan import Plan, PlannedClique
from coppice.controller.records import Resource
from coppice.controller.render.children import Wanted, state_of
from coppice.controller.topology import Scope, levels_of, scopes_of
from coppice.controller.workload import Workload

_RESERVED = "grove.io/"
_NOT_MIRRORED = (_RESERVED, labels.STATE_PREFIX, "kubectl.kubernetes.io/last-applied-configuration")


def wanted_gang(workload: Workload, root: Resource, plan: Plan, name: str, live: Resource | None) -> Wanted:
    entries = []
    packing = _Packing(workload, is_base=not plan.gangs[name].base_gang)
    for member in plan.gangs[name].cliques:
        replicas, minimum = plan.cliques[member].replicas, plan.template_of(member).message.min_available
        if resource := workload.cliques[member].resource if member in workload.cliques else None:
            replicas, minimum = resource.replicas, resource.minimum
        if replicas:
            entries.append(
                {
                    "name": member,
                    "minReplicas": min(max(minimum, 1), replicas),
                    **packing.add(plan.cliques[member]),
                }
            )
    notes = {**_mirrored(root.annotations, live.annotations if live else {}), **state_of(live)}
    notes.pop(labels.TOPOLOGY_NAME, None)
    if packing.is_used:
        notes[labels.TOPOLOGY_NAME] = workload.traits.topology_name
    if backend := BACKENDS.get(workload.traits.scheduler):
        notes |= backend.gang_annotations()
    return Wanted(
        {
            **_mirrored(root.labels, live.labels if live else {}),
            **labels.of_set(root.name),
            labels.COMPONENT: "podgang",
            labels.SCHEDULER: plan.layout.scheduler_name,
        },
        notes,
        {
            "podgroups": with_references(workload, entries),
            "priorityClassName": plan.layout.priority_class_name or None,
            "topologyConstraint": packing.of_gang.get("topologyConstraint"),
            "topologyConstraintGroupConfigs": list(packing.of_units.values()) or None,
        },
    )


class _Packing:
    """Gathers a gang's constraints, with node labels for domains. One that the binding lacks is left out."""

    def __init__(self, workload: Workload, is_base: bool) -> None:
        self.of_gang: Json = {}
        self.of_units: dict[str, Json] = {}
        self.is_used = False
        self._traits = workload.traits
        self._keys = levels_of(workload)
        self._is_base = is_base

    def add(self, clique: PlannedClique) -> Json:
        """Returns what goes in the clique's own entry."""
        if not self._keys:
            return {}
        of_set, of_group, own = map(self._constraint, scopes_of(self._traits, clique.name, clique))
        self.is_used |= bool(of_set or of_group or own)
        self.of_gang = of_set if self._is_base else of_group or of_set
        if of_group and self._is_base:
            unit = f"{clique.group}-{clique.group_replica}"
            config = self.of_units.setdefault(unit, {"name": unit, "podGroupNames": [], **of_group})
            config["podGroupNames"].append(clique.name)
        return own

    def _constraint(self, scope: Scope | None) -> Json:
        domains = scope.pack._asdict() if scope else {}
        keys = {strength: self._keys[domain] for strength, domain in domains.items() if domain in self._keys}
        return {"topologyConstraint": {"packConstraint": keys}} if keys else {}


def with_references(workload: Workload, entries: list[Json]) -> list[Json]:
    """`entries` of spec.podgroups, each naming the pods that its clique has now."""

    def references(name: str) -> list[Json]:
        clique = workload.cliques.get(name)
        pods = sorted(pod.name for pod in clique.holders.values()) if clique else []
        return [{"namespace": workload.namespace, "name": pod} for pod in pods]

    return [{**entry, "podReferences": references(entry["name"])} for entry in entries]


def _mirrored(on_set: dict[str, str], on_gang: dict[str, str]) -> dict[str, str]:
    return {
        **{key: value for key, value in on_set.items() if not key.startswith(_NOT_MIRRORED)},
        **{key: value for key, value in on_gang.items() if key.startswith(_RESERVED)},
    }
