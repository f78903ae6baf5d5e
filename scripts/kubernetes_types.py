"""Regenerates the shapes of the Kubernetes types that a set embeds, from the cluster in $KUBECONFIG.

The server's OpenAPI gives types and list keys; the `kubernetes` package adds fields newer than the server.
Descriptions, defaults and enums are left out: the server applies its own to each pod, whatever its version.
Needs kubectl and Kubernetes 1.34 or later.
"""

import json
import re
import subprocess
from pathlib import Path
from typing import Any

from kubernetes import client

Json = dict[str, Any]

TARGET = Path(__file__).resolve().parent.parent / "services/coppice/api/crds/kubernetes_types.json"
ROOTS = {
    "api/v1": ("PodSpec", "V1PodSpec"),
    "apis/autoscaling/v2": ("MetricSpec", "V2MetricSpec"),
    "apis/resource.k8s.io/v1": ("ResourceClaimTemplateSpec", "V1ResourceClaimTemplateSpec"),
}
# shapes.py defines these.
BUILT_IN = {"Quantity", "IntOrString", "ObjectMeta", "RawExtension", "Time"}
PYTHON_TYPES = {
    "str": "string",
    "datetime": "Time",
    "int": "int64",
    "bool": "boolean",
    "object": "RawExtension",
}


def served_types(path: str) -> Json:
    reply = subprocess.run(
        ["kubectl", "get", "--raw", f"/openapi/v3/{path}"], check=True, capture_output=True
    )
    schemas = json.loads(reply.stdout)["components"]["schemas"]
    return {name.rpartition(".")[2]: schema for name, schema in schemas.items()}


def element(python_type: str) -> str:
    return re.sub(r"^(List\[|Dict\[str, )|\]$", "", python_type)


class Collector:
    """A shape is a type's name, {"list": shape, "keys": [...]} or {"map": shape}."""

    def __init__(self, served: Json, types: Json) -> None:
        self.served = served
        self.types = types

    def collect(self, name: str, model_name: str) -> str:
        if name in BUILT_IN or name in self.types:
            return name
        schema = self.served.get(name, {})
        model = getattr(client, model_name, None)
        known = {model.attribute_map[key]: key for key in model.openapi_types} if model else {}
        fields: Json = {}
        self.types[name] = {"fields": fields}
        for field in sorted({*schema.get("properties", {}), *known}):
            python_type = model.openapi_types[known[field]] if field in known else ""
            served = schema.get("properties", {}).get(field)
            fields[field] = self.from_server(served, python_type) if served else self.from_model(python_type)
        required = [
            field
            for field in schema.get("required", [])
            if field in known and model.model_fields[known[field]].is_required()
        ]
        if required:
            self.types[name]["required"] = sorted(required)
        return name

    def from_server(self, schema: Json, python_type: str) -> str | Json:
        if reference := schema.get("allOf", [schema])[0].get("$ref"):
            return self.collect(reference.rpartition(".")[2], python_type)
        if schema["type"] == "array":
            shape = {"list": self.from_server(schema["items"], element(python_type))}
            keys = schema.get("x-kubernetes-list-map-keys")
            return {**shape, "keys": keys} if keys else shape
        if schema["type"] == "object":
            return {"map": self.from_server(schema["additionalProperties"], element(python_type))}
        return str(schema.get("format", "int64") if schema["type"] == "integer" else schema["type"])

    def from_model(self, python_type: str) -> str | Json:
        if python_type.endswith("]"):
            return {
                "list" if python_type.startswith("List") else "map": self.from_model(element(python_type))
            }
        return PYTHON_TYPES.get(python_type) or self.collect(
            re.sub(r"^\w*?V\d", "", python_type), python_type
        )


def main() -> None:
    types: Json = {}
    for path, (name, model_name) in ROOTS.items():
        Collector(served_types(path), types).collect(name, model_name)
    # A pod cannot be created with these.
    del types["PodSpec"]["fields"]["ephemeralContainers"], types["EphemeralContainer"]
    # Only Kubernetes 1.35 has this field, so neither source need know it.
    types["PodSpec"]["fields"]["workloadRef"] = "WorkloadReference"
    types["WorkloadReference"] = {
        "fields": dict.fromkeys(("name", "podGroup", "podGroupReplicaKey"), "string")
    }
    lines = (f'"{name}":{json.dumps(types[name], separators=(",", ":"))}' for name in sorted(types))
    TARGET.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
