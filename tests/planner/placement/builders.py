"""Small builders for a PlaceRequest. Pod specs are written where they are used, and `request` lists them."""

import json
from collections import Counter

from coppice.api.footprint import milli
from coppice.planner.placement import place
from coppice_client.v1.planner_pb2 import (
    GangDemand,
    HostPort,
    Level,
    Node,
    Pack,
    PlaceRequest,
    PodDemand,
    PodShape,
    Scope,
    Taint,
    Usage,
)

GPU = "nvidia.com/gpu"
LEVELS = [Level(domain=name, key=name) for name in ("zone", "rack", "host")]


def amounts(gpu=0, **others):
    return {name: milli(amount) for name, amount in {GPU: gpu, **others}.items() if amount}


def node(path, *used, labels=None, taints=(), ready=True, cordoned=False, **allocatable):
    """A path is "zone/rack/name", or only a name. A taint is "key=value:effect". 8 GPUs unless told."""
    *domains, name = path.split("/")
    return Node(
        name=name,
        labels={**dict(zip(("zone", "rack"), domains, strict=False)), "host": name, **(labels or {})},
        taints=[
            Taint(**dict(zip(("key", "value", "effect"), each.replace(":", "=").split("="), strict=True)))
            for each in taints
        ],
        ready=ready,
        cordoned=cordoned,
        allocatable=amounts(**{"gpu": 8, "cpu": 64, "pods": 110} | allocatable),
        used=used,
    )


def used(*, priority=None, terminating=False, kept_for="", ports=(), **requests):
    return Usage(
        requests=amounts(**requests),
        host_ports=[HostPort(protocol=protocol, ip=ip, port=port) for protocol, ip, port in ports],
        priority=priority,
        terminating=terminating,
        kept_for=kept_for,
    )


def container(gpu=0, cpu=0, **fields):
    return {"resources": {"requests": {GPU: gpu, "cpu": cpu}}, **fields}


def spec(gpu=1, cpu=0, **fields):
    return {"containers": [container(gpu, cpu)], **fields}


def pods(id, required=1, pod_spec=None, *, extra=0):
    """Each takes one GPU unless told."""
    return {"id": id, "required": required, "extra": extra, "spec": pod_spec or spec()}


def scope(id, *members, required="", preferred="", **fields):
    return {"id": id, "pack": Pack(required=required, preferred=preferred), "members": members, **fields}


def gang(id, *members, levels=LEVELS, **fields):
    """Its scope has the same id."""
    return {"id": id, "levels": levels, "scope": scope(id, *members, **fields)}


def request(nodes, *gangs):
    shapes = {}

    def demand(spec, **fields):
        return PodDemand(shape=shapes.setdefault(json.dumps(spec), len(shapes)), **fields)

    def message(members, **fields):
        return Scope(
            pods=[demand(**each) for each in members if "spec" in each],
            children=[message(**each) for each in members if "members" in each],
            **fields,
        )

    demands = [GangDemand(**each | {"scope": message(**each["scope"])}) for each in gangs]
    return PlaceRequest(nodes=nodes, shapes=[PodShape(pod_spec=text) for text in shapes], gangs=demands)


def placed(nodes, *gangs):
    return list(place(request(nodes, *gangs)).gangs)


def where(*results):
    """For each demand with a placed pod, how many are on each node."""
    return {each.id: dict(Counter(each.nodes)) for result in results for each in result.pods}


def domains(result):
    return {
        each.id: "/".join(each.labels[level.key] for level in LEVELS if level.key in each.labels)
        for each in result.domains
    }
