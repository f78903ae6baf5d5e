"""What it takes to serve a set that Grove made without restarting a pod.

Grove's hashes cannot be recomputed. A clique that is current under Grove keeps its hash, and records
which of our hashes that stands for. The next edit of its template then rolls as usual.
"""

import re

from coppice.api import Json, labels
from coppice.api.hashes import template_hash
from coppice.controller.plan import Template
from coppice.controller.records import Resource

GROVE_FINALIZERS = frozenset(
    f"grove.io/{kind}.grove.io"
    for kind in ("podcliqueset", "podgangset", "podcliquescalinggroup", "podclique")
)

# On a PodClique these have the operator's values, whatever the template says.
_OPERATORS_LABELS = frozenset(
    {
        *(labels.MANAGED_BY, labels.PART_OF, labels.COMPONENT, labels.NAME, labels.TEMPLATE_HASH),
        *(labels.SET_REPLICA, labels.GANG, labels.BASE_GANG, labels.GROUP, labels.GROUP_REPLICA),
    }
)
_OUR_HASH = re.compile("[0-9a-f]{16}")


def is_our_hash(value: str | None) -> bool:
    return bool(value and _OUR_HASH.fullmatch(value))


def hash_for(root: Resource, template: Template, clique: Resource | None) -> str:
    """The hash of the pods that are up to date with `template`."""
    if clique is None:
        return template.hash
    ours, _, groves = clique.annotations.get(labels.INHERITED_HASH, "").partition("=")
    if ours == template.hash and groves and labels.is_label_value(groves):
        return groves
    labelled = clique.labels.get(labels.TEMPLATE_HASH, template.hash)
    if labelled == template.hash or labels.TEMPLATE_REPLICAS in clique.annotations:
        return template.hash
    return (
        labelled
        if _grove_calls_it_current(root, clique) or _is_made_from(template, clique)
        else template.hash
    )


def inheritance(template: Template, kept_hash: str) -> dict[str, str]:
    return {} if kept_hash == template.hash else {labels.INHERITED_HASH: f"{template.hash}={kept_hash}"}


def grove_has_finished(root: Resource) -> bool:
    """The set's status is still Grove's, and says that Grove had nothing left to do for this spec."""
    generation_hash = root.status.get("currentGenerationHash")
    return (
        bool(generation_hash)
        and not is_our_hash(generation_hash)
        and root.status.get("observedGeneration") == root.generation
        and "updateEndedAt" in root.status.get("updateProgress", {"updateEndedAt": ""})
    )


def _grove_calls_it_current(root: Resource, clique: Resource) -> bool:
    reached = clique.status.get("currentPodCliqueSetGenerationHash")
    # Our status can land before our annotation does, and has our hash only if the clique was current.
    return grove_has_finished(root) and (
        reached == root.status["currentGenerationHash"] or is_our_hash(reached)
    )


def _is_made_from(template: Template, clique: Resource) -> bool:
    """For when Grove was stopped in mid-update, or before it had seen an edit of some other clique."""
    tags = {key: value for key, value in template.labels.items() if key not in _OPERATORS_LABELS}
    if not (
        tags.items() <= clique.labels.items() and template.annotations.items() <= clique.annotations.items()
    ):
        return False
    try:
        return _essence(template.pod_spec) == _essence(clique.spec.get("podSpec", {}))
    except (ValueError, TypeError, AttributeError):
        return False  # A PodClique's podSpec is opaque, so it may hold anything.


def _essence(pod_spec: Json) -> str:
    """Without a group's variables, one of which is a count."""
    containers = {
        key: [
            {
                **each,
                "env": [v for v in each.get("env", ()) if not v.get("name", "").startswith("GROVE_PCSG_")],
            }
            for each in pod_spec.get(key, ())
        ]
        for key in ("containers", "initContainers")
    }
    return template_hash({}, {}, pod_spec | containers)
