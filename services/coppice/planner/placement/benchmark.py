"""Times `place` on a cluster that the workload fills exactly, in CPU time, which load does not blur."""

import time
from typing import NamedTuple

import orjson

from coppice.api.footprint import milli
from coppice.planner.placement.cycle import place
from coppice_client.v1.planner_pb2 import (
    GangDemand,
    Level,
    Node,
    Pack,
    PlaceRequest,
    PodDemand,
    PodShape,
    Scope,
    Usage,
)

_GPU = "nvidia.com/gpu"
_LEVELS = (
    Level(domain="zone", key="topology.kubernetes.io/zone"),
    Level(domain="rack", key="example.com/rack"),
    Level(domain="host", key="kubernetes.io/hostname"),
)
_ZONES = 5
_NODES_PER_RACK = 8
_GPUS_PER_NODE = 5
_WORKERS = 3


class Timings(NamedTuple):
    nodes: int
    pods: int
    one_gang_seconds: float
    many_gangs_seconds: float
    """Each group replica is a gang of its own."""
    misfits_seconds: float
    """As many gangs, each larger than a rack."""
    one_pod_seconds: float


def measure(scale: int = 1) -> Timings:
    """For each unit of scale: 1,000 nodes, and 1,250 replicas of a leader and three workers in one rack.

    Raises RuntimeError if a run places other than the pods that it should.
    """
    nodes = [_node(number) for number in range(1000 * scale)]
    replicas = [_replica(number, _WORKERS) for number in range(1250 * scale)]
    too_large = [_replica(number, _NODES_PER_RACK * _GPUS_PER_NODE) for number in range(len(replicas))]
    pods = len(replicas) * (1 + _WORKERS)
    return Timings(
        nodes=len(nodes),
        pods=pods,
        one_gang_seconds=_time(nodes, [Scope(id="all", children=replicas)], pods),
        many_gangs_seconds=_time(nodes, replicas, pods),
        misfits_seconds=_time(nodes, too_large, 0),
        one_pod_seconds=_time(nodes, [_replica(0, 0)], 1),
    )


def _time(nodes: list[Node], scopes: list[Scope], expected: int) -> float:
    gangs = [GangDemand(id=scope.id, scope=scope, levels=_LEVELS) for scope in scopes]
    encoded = PlaceRequest(nodes=nodes, shapes=[_shape("8"), _shape("4")], gangs=gangs).SerializeToString()
    started = time.process_time()
    response = place(PlaceRequest.FromString(encoded))
    response.SerializeToString()
    seconds = time.process_time() - started
    placed = sum(len(pods.nodes) for gang in response.gangs for pods in gang.pods)
    if placed != expected:
        raise RuntimeError(f"placed {placed} pods instead of {expected}")
    return seconds


def _node(number: int) -> Node:
    name, rack = f"node-{number:06}", number // _NODES_PER_RACK
    values = (f"zone-{rack % _ZONES}", f"rack-{rack}", name)
    allocatable = {"cpu": "96", "memory": "1Ti", "pods": "110", _GPU: str(_GPUS_PER_NODE)}
    daemons = {"cpu": "1500m", "memory": "2Gi", "pods": "6"}
    return Node(
        name=name,
        labels={level.key: value for level, value in zip(_LEVELS, values, strict=True)},
        ready=True,
        allocatable={resource: milli(amount) for resource, amount in allocatable.items()},
        used=[
            Usage(requests={resource: milli(amount) for resource, amount in daemons.items()}, priority=1000)
        ],
    )


def _shape(cpu: str) -> PodShape:
    resources = {"requests": {"cpu": cpu, "memory": "64Gi"}, "limits": {_GPU: "1"}}
    return PodShape(pod_spec=orjson.dumps({"containers": [{"resources": resources}]}).decode())


def _replica(number: int, workers: int) -> Scope:
    name = f"replica-{number}"
    cliques = [
        Scope(id=f"{name}-{role}", pods=[PodDemand(id=f"{name}-{role}", shape=shape, required=count)])
        for shape, (role, count) in enumerate([("leader", 1), ("worker", workers)])
    ]
    return Scope(id=name, pack=Pack(required="rack"), children=cliques)
