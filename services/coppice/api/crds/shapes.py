"""Building blocks for OpenAPI schemas, and the schemas of the Kubernetes types that ours embed."""

import json
from functools import cache
from importlib.resources import files

from coppice.api import Json, limits, names, quantities

STRING: Json = {"type": "string"}
BOOLEAN: Json = {"type": "boolean"}
INT32: Json = {"type": "integer", "format": "int32"}
INT64: Json = {"type": "integer", "format": "int64"}
TIME: Json = {"type": "string", "format": "date-time"}
OPAQUE: Json = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
# Untyped, because int-or-string would refuse the common `cpu: 0.5`. The pattern applies to strings alone.
QUANTITY: Json = {"x-kubernetes-preserve-unknown-fields": True, "pattern": quantities.PATTERN}
REPLICAS: Json = {**INT32, "minimum": 0, "maximum": limits.MAX_REPLICAS}


def record(*required: str, **properties: Json) -> Json:
    return {"type": "object", "properties": properties, **({"required": list(required)} if required else {})}


def text(longest: int, pattern: str = "") -> Json:
    return {**STRING, "maxLength": longest, **({"pattern": pattern} if pattern else {})}


def one_of(*values: str) -> Json:
    return {**STRING, "enum": list(values)}


def map_of(values: Json) -> Json:
    return {"type": "object", "additionalProperties": values}


def list_of(items: Json, *keys: str, at_least: int = 0, at_most: int = 0) -> Json:
    """With `keys`, no two items may agree in them, and an update pairs old and new items by them."""
    optional = {
        "minItems": at_least,
        "maxItems": at_most,
        "x-kubernetes-list-type": "map" if keys else "",
        "x-kubernetes-list-map-keys": list(keys),
    }
    return {"type": "array", "items": items, **{key: value for key, value in optional.items() if value}}


def described(description: str, schema: Json) -> Json:
    return {"description": description, **schema}


def checked(schema: Json, *rules: Json) -> Json:
    return {**schema, "x-kubernetes-validations": list(rules)}


def rule(expression: str, message: str, field: str = "") -> Json:
    return {"rule": expression, "message": message, **({"fieldPath": f".{field}"} if field else {})}


DOMAIN = text(63, names.TOPOLOGY_DOMAIN)

_BUILT_IN = {
    "string": STRING,
    "boolean": BOOLEAN,
    "int32": INT32,
    "int64": INT64,
    "Time": TIME,
    "Quantity": QUANTITY,
    "IntOrString": {"x-kubernetes-int-or-string": True},
    "RawExtension": OPAQUE,
    "ObjectMeta": record(
        name=STRING,
        namespace=STRING,
        labels=map_of(STRING),
        annotations=map_of(STRING),
        finalizers=list_of(STRING),
        creationTimestamp=STRING,
    ),
}

# A list key needs a default unless it is required. Device tolerations are immutable, and Grove's CRD
# stored this default in them.
_DEFAULTS = {
    ("ContainerPort", "protocol"): "TCP",
    ("LocalObjectReference", "name"): "",
    ("DeviceToleration", "operator"): "Equal",
}


def kubernetes_type(shape: str | Json) -> Json:
    """A fresh schema for a type such as "PodSpec". scripts/kubernetes_types.py records the shapes."""
    if isinstance(shape, dict):
        if "map" in shape:
            return map_of(kubernetes_type(shape["map"]))
        return list_of(kubernetes_type(shape["list"]), *shape.get("keys", ()))
    if shape in _BUILT_IN:
        return dict(_BUILT_IN[shape])
    definition = _definitions()[shape]
    properties = {field: kubernetes_type(inner) for field, inner in definition["fields"].items()}
    for field, schema in properties.items():
        if (shape, field) in _DEFAULTS:
            schema["default"] = _DEFAULTS[shape, field]
    return {**record(*definition.get("required", ())), "properties": properties}


@cache
def _definitions() -> Json:
    definitions: Json = json.loads(files(__package__).joinpath("kubernetes_types.json").read_bytes())
    return definitions
