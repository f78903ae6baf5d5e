"""What a set's groups, cliques, Services and autoscalers should look like."""

from typing import NamedTuple

from coppice.api import Json, labels
from coppice.api.kinds import CLIQUE
from coppice.controller.plan import Plan, decoded
from coppice.controller.records import Resource
from coppice.controller.takeover import hash_for, inheritance


class Wanted(NamedTuple):
    """In `spec`, None stands for a field that should be absent."""

    labels: dict[str, str]
    annotations: dict[str, str]
    spec: Json


def owner_reference(owner: Resource) -> Json:
    return {
        "apiVersion": owner.kind.api_version,
        "kind": owner.kind.name,
        "name": owner.name,
        "uid": owner.uid,
        "controller": True,
        "blockOwnerDeletion": True,
    }


def manifest(name: str, wanted: Wanted, owner: Resource) -> Json:
    return {
        "metadata": {
            "name": name,
            "labels": wanted.labels,
            "annotations": wanted.annotations,
            "ownerReferences": [owner_reference(owner)],
        },
        "spec": {key: value for key, value in wanted.spec.items() if value is not None},
    }


def wanted_group(root: Resource, plan: Plan, name: str, live: Resource | None) -> Wanted:
    template = plan.group_template_of(name)
    return Wanted(
        _labels(root, "pcs-podcliquescalinggroup", name, plan.groups[name].set_replica),
        {**template.annotations, **state_of(live), labels.TEMPLATE_REPLICAS: str(template.replicas)},
        {
            "replicas": _replicas(template.replicas, live),
            "minAvailable": template.min_available,
            "cliqueNames": list(template.clique_names),
        },
    )


def wanted_clique(root: Resource, plan: Plan, name: str, live: Resource | None) -> Wanted:
    planned, template = plan.cliques[name], plan.template_of(name)
    message, current = template.message, hash_for(root, template, live)
    tags = {
        **template.labels,
        **_labels(root, "pcsg-podclique" if planned.group else "pcs-podclique", name, planned.set_replica),
        labels.GANG: planned.gang,
        labels.TEMPLATE_HASH: current,
    }
    notes = {key: value for key, value in template.annotations.items() if key != labels.TOPOLOGY_NAME}
    if planned.base_gang:
        tags[labels.BASE_GANG] = planned.base_gang
    if planned.group:
        tags |= {labels.GROUP: planned.group, labels.GROUP_REPLICA: str(planned.group_replica)}
        notes[labels.POD_INDEX_OFFSET] = str(message.pod_index_offset)
    kept_minimum = live.spec.get("minAvailable") if live and not message.min_available_stated else None
    return Wanted(
        tags,
        {
            **notes,
            **state_of(live),
            **inheritance(template, current),
            labels.TEMPLATE_REPLICAS: str(message.replicas),
            labels.POD_SPEC_CHECKSUM: template.checksum,
        },
        {
            "roleName": message.role_name,
            "replicas": _replicas(message.replicas, live),
            "minAvailable": message.min_available if kept_minimum is None else kept_minimum,
            "startsAfter": list(planned.parents) or None,
            "autoScalingConfig": decoded(message.autoscaling) if message.autoscaling else None,
            "podSpec": template.pod_spec,
        },
    )


def on_its_old_template(wanted: Wanted, live: Resource) -> Wanted:
    """`wanted`, except for everything that the clique's pods are made from."""
    counted = {labels.TEMPLATE_REPLICAS: wanted.annotations[labels.TEMPLATE_REPLICAS]}
    # A rollout finds a group replica's members by these, and waits for one that is missing.
    keys = (labels.SET_REPLICA, labels.GROUP, labels.GROUP_REPLICA)
    place = {key: wanted.labels[key] for key in keys if key in wanted.labels}
    return Wanted(
        live.labels | place, live.annotations | counted, wanted.spec | {"podSpec": live.spec.get("podSpec")}
    )


def wanted_service(root: Resource, plan: Plan, name: str, _live: Resource | None) -> Wanted:
    replica = plan.services[name]
    return Wanted(
        _labels(root, "pcs-headless-service", name, replica),
        {},
        {
            "clusterIP": "None",
            "selector": {**labels.of_set(root.name), labels.SET_REPLICA: str(replica)},
            "publishNotReadyAddresses": plan.layout.publish_not_ready_addresses or None,
        },
    )


def wanted_autoscaler(root: Resource, plan: Plan, name: str, _live: Resource | None) -> Wanted:
    target, settings = plan.autoscalers[name]
    spec = decoded(settings)
    return Wanted(
        _labels(root, "pcs-hpa", name),
        {},
        {
            "scaleTargetRef": {"apiVersion": CLIQUE.api_version, "kind": target.name, "name": name},
            # An HPA cannot go to zero by itself; it stands by while its target is there.
            "minReplicas": max(spec.get("minReplicas", 1), 1),
            "maxReplicas": spec["maxReplicas"],
            "metrics": spec.get("metrics") or [_DEFAULT_METRIC],
        },
    )


# What the API server fills in. Stating it keeps the two equal, so that nothing is patched again.
_DEFAULT_METRIC = {
    "type": "Resource",
    "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}},
}


def state_of(live: Resource | None) -> dict[str, str]:
    annotations = live.annotations if live else {}
    return {key: value for key, value in annotations.items() if key.startswith(labels.STATE_PREFIX)}


def _replicas(template: int, live: Resource | None) -> int:
    """A template's count is applied once, when it changes. Otherwise whoever scaled the object wins."""
    if live and live.annotations.get(labels.TEMPLATE_REPLICAS) in (None, str(template)):
        return live.replicas
    return template


def _labels(root: Resource, component: str, name: str, set_replica: int | None = None) -> dict[str, str]:
    tags = {**labels.of_set(root.name), labels.COMPONENT: component, labels.NAME: name}
    return tags if set_replica is None else {**tags, labels.SET_REPLICA: str(set_replica)}
