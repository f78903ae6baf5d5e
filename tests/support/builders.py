"""Small manifests. Extra keyword arguments are API fields, spelled as in YAML."""

from pathlib import Path

import yaml

_EXAMPLES = Path(__file__).parents[2] / "examples"
# The fields of a clique's template that sit beside its `spec`.
_TEMPLATE_FIELDS = ("labels", "topologyConstraint", "resourceSharing", "rollingUpdate")


def clique(name, replicas=1, min_available=None, gpus=0, annotations=None, pod_spec=None, **extra):
    """`pod_spec` is laid over a spec with one container. `extra` goes in or beside `spec`, as is right."""
    container = {"name": "main", "image": "example.com/model:1"}
    if gpus:
        container["resources"] = {"limits": {"nvidia.com/gpu": str(gpus)}}
    spec = {
        "roleName": name,
        "replicas": replicas,
        "podSpec": {"containers": [container], **(pod_spec or {})},
    }
    if min_available is not None:
        spec["minAvailable"] = min_available
    template = {"name": name, "spec": spec}
    if annotations:
        template["annotations"] = annotations
    for field, value in extra.items():
        (template if field in _TEMPLATE_FIELDS else spec)[field] = value
    return template


def group(name, cliques, replicas=1, min_available=1, **extra):
    """`cliques` are names, or templates from `clique`."""
    names = [each if isinstance(each, str) else each["name"] for each in cliques]
    config = {"name": name, "cliqueNames": names, "replicas": replicas, **extra}
    if min_available is not None:
        config["minAvailable"] = min_available
    return config


def pod_clique_set(name, cliques, groups=(), replicas=1, kind="PodCliqueSet", **template_fields):
    template = {"cliques": list(cliques), **template_fields}
    if groups:
        template["podCliqueScalingGroups"] = list(groups)
    return {
        "apiVersion": "grove.io/v1alpha1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": {"replicas": replicas, "template": template},
    }


def simple1(kind="PodCliqueSet"):
    return yaml.safe_load((_EXAMPLES / "simple1.yaml").read_text()) | {"kind": kind}


def pod(name, annotations=None, labels=None, **spec):
    """A bare pod."""
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "annotations": annotations or {}, "labels": labels or {}},
        "spec": {"containers": [{"name": "main", "image": "example.com/model:1"}], **spec},
    }
