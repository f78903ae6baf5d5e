"""The objects of a running set, made up in memory for the tests of pure logic."""

from coppice.api import labels
from coppice.api.kinds import CLIQUE, GROUP, POD_CLIQUE_SET
from coppice.cli.live.inventory import sort_into_sets
from coppice.cli.live.pods import pod_of
from coppice.controller.records import trim_resource
from coppice.planner.layout import lay_out

READY = {"conditions": [{"type": "Ready", "status": "True"}]}


def container_status(**fields):
    return {"containerStatuses": [{"name": "main", "restartCount": 2, **fields}]}


CRASHING = container_status(lastState={"terminated": {"exitCode": 137, "reason": "OOMKilled"}})


def metadata(name, owner=None, tags=None, notes=None):
    references = [{"kind": "Any", "name": owner, "uid": owner, "controller": True}] if owner else []
    identity = {"name": name, "namespace": "ns", "uid": name, "resourceVersion": "1", "generation": 1}
    return {
        **identity,
        "creationTimestamp": "2026-01-01T00:00:00Z",
        "labels": tags or {},
        "annotations": notes or {},
        "ownerReferences": references,
    }


def running(manifest, status_of=lambda pod: READY, edit=lambda item: None):
    """`status_of` gets a pod's name, and `edit` may change any clique or pod."""
    name, layout = manifest["metadata"]["name"], lay_out(manifest, {}, {}).layout
    seen = {"observedGeneration": 1}
    accepted = {**seen, "conditions": [{"type": "Accepted", "status": "True", **seen}]}
    items = [trim_resource(POD_CLIQUE_SET, manifest | {"metadata": metadata(name), "status": accepted})]
    for group in layout.groups:
        template = layout.group_templates[group.template]
        spec = {
            "replicas": group.replicas,
            "minAvailable": template.min_available,
            "cliqueNames": template.clique_names,
        }
        notes = {labels.TEMPLATE_REPLICAS: str(group.replicas)}
        own = metadata(group.name, name, labels.of_set(name), notes)
        items.append(trim_resource(GROUP, {"metadata": own, "spec": spec}))
    for gang, clique in ((each, member) for each in layout.gangs for member in each.cliques):
        template = layout.clique_templates[clique.template]
        tags = labels.of_set(name) | {
            labels.GANG: gang.name,
            labels.BASE_GANG: gang.base_gang,
            labels.GROUP: clique.group,
            labels.GROUP_REPLICA: str(clique.group_replica),
            labels.TEMPLATE_HASH: template.template_hash,
        }
        notes = {labels.TEMPLATE_REPLICAS: str(clique.replicas)}
        spec = {"replicas": clique.replicas, "minAvailable": template.min_available}
        edit(
            item := {"metadata": metadata(clique.name, clique.group or name, dict(tags), notes), "spec": spec}
        )
        items.append(trim_resource(CLIQUE, item))
        for pod in (f"{clique.name}-{rank}" for rank in range(clique.replicas)):
            own = metadata(pod, clique.name, tags | {labels.CLIQUE: clique.name})
            edit(
                item := {
                    "metadata": own,
                    "spec": {"hostname": pod, "nodeName": "n"},
                    "status": status_of(pod),
                }
            )
            items.append(pod_of(item))
    [live] = sort_into_sets(items)
    return live
