"""What a PodGang should look like."""

from coppice.api import Json, labels
from coppice.controller.plan import Plan
from coppice.controller.records import Resource
from coppice.controller.render.children import Wanted, state_of
from coppice.controller.workload import Workload

_RESERVED = "grove.io/"
_NOT_MIRRORED = (_RESERVED, labels.STATE_PREFIX, "kubectl.kubernetes.io/last-applied-configuration")


def wanted_gang(workload: Workload, root: Resource, plan: Plan, name: str, live: Resource | None) -> Wanted:
    entries = []
    for member in plan.gangs[name].cliques:
        replicas, minimum = plan.cliques[member].replicas, plan.template_of(member).message.min_available
        if resource := workload.cliques[member].resource if member in workload.cliques else None:
            replicas, minimum = resource.replicas, resource.minimum
        if replicas:
            entries.append({"name": member, "minReplicas": min(max(minimum, 1), replicas)})
    return Wanted(
        {
            **_mirrored(root.labels, live.labels if live else {}),
            **labels.of_set(root.name),
            labels.COMPONENT: "podgang",
            labels.SCHEDULER: plan.layout.scheduler_name,
        },
        {**_mirrored(root.annotations, live.annotations if live else {}), **state_of(live)},
        {
            "podgroups": with_references(workload, entries),
            "priorityClassName": plan.layout.priority_class_name or None,
        },
    )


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
