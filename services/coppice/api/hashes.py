"""Template hashes. A changed hash restarts pods, so no release may change what this module computes.

Two spellings of one pod have the same normal form: typed clients and webhooks fill in defaults, add empty
objects and respell quantities, and re-applying a manifest takes all that away again. The tables are
deliberately independent of the generated schema, which follows Kubernetes' releases.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from coppice.api import Json
from coppice.api.quantities import parse_quantity

_PROBE = {"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3}
_CONTAINER = {"terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File"}
_FILE_MODE = {"defaultMode": 0o644}

# Kubernetes' defaults, by the name of the field that holds the object.
_DEFAULTS: dict[str, Json] = {
    "podSpec": {
        "restartPolicy": "Always",
        "terminationGracePeriodSeconds": 30,
        "schedulerName": "default-scheduler",
        "dnsPolicy": "ClusterFirst",
        "enableServiceLinks": True,
        "hostUsers": True,
        "shareProcessNamespace": False,
        "setHostnameAsFQDN": False,
    },
    "containers": _CONTAINER,
    "initContainers": _CONTAINER,
    "ports": {"protocol": "TCP"},
    "livenessProbe": _PROBE,
    "readinessProbe": _PROBE,
    "startupProbe": _PROBE,
    "httpGet": {"scheme": "HTTP", "path": "/"},
    "fieldRef": {"apiVersion": "v1"},
    "resourceFieldRef": {"divisor": "0"},
    "tolerations": {"operator": "Equal"},
    "configMap": _FILE_MODE,
    "secret": _FILE_MODE,
    "downwardAPI": _FILE_MODE,
    "projected": _FILE_MODE,
    "serviceAccountToken": {"expirationSeconds": 3600},
    "spec": {"volumeMode": "Filesystem"},
    "azureDisk": {"cachingMode": "ReadWrite", "fsType": "ext4", "kind": "Shared"},
    "iscsi": {"iscsiInterface": "default"},
    "rbd": {"keyring": "/etc/ceph/keyring", "pool": "rbd", "user": "admin"},
    "scaleIO": {"fsType": "xfs", "storageMode": "ThinProvisioned"},
}

# False or 0 in these means the same as leaving them out. In others, such as runAsUser, it does not.
_ZERO_IS_ABSENT = frozenset(
    {
        *("hostNetwork", "hostPID", "hostIPC", "stdin", "stdinOnce", "tty", "readOnly", "optional"),
        *("hostPort", "initialDelaySeconds", *_PROBE),
        *("partition", "sslEnabled", "chapAuthDiscovery", "chapAuthSession"),
    }
)
# Being present means something in these, even when they are empty.
_EMPTY_IS_PRESENT = frozenset(
    {
        *("emptyDir", "downwardAPI", "projected", "labelSelector", "namespaceSelector", "selector"),
        *("storageClassName", "volumeAttributesClassName"),
    }
)
# Their keys are the user's, so no rule about fields applies inside them.
_TEXT_MAPS = frozenset(
    {"labels", "annotations", "nodeSelector", "matchLabels", "volumeAttributes", "userAnnotations"}
)
_QUANTITY_MAPS = frozenset({"requests", "limits", "overhead"})
_QUANTITIES = frozenset({"sizeLimit", "divisor"})


def template_hash(labels: Mapping[str, str], annotations: Mapping[str, str], pod_spec: Json) -> str:
    """`pod_spec` must fit the schema. The result is a valid label value."""
    return _digest(_normal("", {"labels": labels, "annotations": annotations, "podSpec": pod_spec}))


def generation_hash(template_hashes: Mapping[str, str]) -> str:
    """Takes each clique's hash by its name. The order of the cliques changes no pod, so it does not count."""
    return _digest(dict(template_hashes))


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:16]


def _normal(field: str, value: Any) -> Any:
    if field in _QUANTITIES:
        return str(parse_quantity(value))
    if isinstance(value, list):
        return [_normal(field, item) for item in value]
    if not isinstance(value, dict) or field in _TEXT_MAPS:
        return value
    if field in _QUANTITY_MAPS:
        return {resource: str(parse_quantity(amount)) for resource, amount in value.items()}
    fields = {
        key: inner if (field, key) == ("flexVolume", "options") else _normal(key, inner)
        for key, inner in value.items()
        if inner is not None
    }
    return _without_derived(
        field, {key: inner for key, inner in fields.items() if _matters(field, key, inner)}
    )


def _matters(owner: str, key: str, value: object) -> bool:
    if value == _DEFAULTS.get(owner, {}).get(key):
        return False
    if key in _ZERO_IS_ABSENT:
        return bool(value)
    return key in _EMPTY_IS_PRESENT or value not in ("", [], {})


def _without_derived(field: str, fields: Json) -> Json:
    """Settles the defaults that depend on other fields."""
    if field in ("containers", "initContainers"):
        _drop(fields, "imagePullPolicy", _pull_policy(fields.get("image", "")))
        resources = fields.get("resources", {})
        for resource, limit in resources.get("limits", {}).items():
            resources.setdefault("requests", {}).setdefault(resource, limit)
    elif field == "image":
        _drop(fields, "pullPolicy", _pull_policy(fields.get("reference", "")))
    elif field == "resourceFieldRef":
        _drop(fields, "divisor", "1")
    elif field == "volumes" and fields.keys() == {"name"}:
        fields["emptyDir"] = {}
    elif field == "podSpec":
        if account := fields.pop("serviceAccount", None):
            fields.setdefault("serviceAccountName", account)
        if fields.get("hostNetwork"):
            for container in (*fields.get("initContainers", ()), *fields.get("containers", ())):
                for port in container.get("ports", ()):
                    _drop(port, "hostPort", port.get("containerPort"))
    return fields


def _drop(fields: Json, key: str, default: object) -> None:
    if fields.get(key) == default:
        fields.pop(key, None)


def _pull_policy(image: str) -> str:
    name, _, digest = image.partition("@")
    tag = name.rpartition("/")[2].partition(":")[2]
    return "Always" if tag == "latest" or (name and not tag and not digest) else "IfNotPresent"
