"""What a gang that must wait is told."""

import pytest

from tests.planner.placement.builders import gang, node, placed, pods, scope, spec, used

TAINT = ["k=v:NoSchedule"]
RACKS = [node("z/1/a"), node("z/1/b", used(gpu=4)), node("z/2/c")]

REASONS = {
    "no-nodes": ([], gang("g", pods("p")), "the cluster has no nodes"),
    "cluster-too-small": (
        RACKS,
        gang("g", pods("p", 21)),
        "needs 21 nvidia.com/gpu; the cluster has 20 free",
    ),
    "rack-too-small": (
        [*RACKS, node("z/3/d", taints=TAINT), node("z/3/e", taints=TAINT)],
        gang("g", pods("p", 16), required="rack"),
        "needs 16 nvidia.com/gpu in one rack; the best rack has 12 free; 2 nodes have an untolerated taint",
    ),
    "roles-add-up": (
        RACKS,
        gang("g", pods("p", 1, spec(8)), pods("q", 8), required="rack"),
        "needs 16 nvidia.com/gpu in one rack; the best rack has 12 free",
    ),
    "inner-scope": (
        RACKS,
        gang("g", scope("c", pods("p", 9), required="host"), required="zone", domain={"zone": "z"}),
        "needs 9 nvidia.com/gpu in one host of zone z; the best host has 8 free",
    ),
    "recorded-domain-full": (
        RACKS,
        gang("g", pods("p", 9), required="rack", domain={"zone": "z", "rack": "2"}),
        "needs 9 nvidia.com/gpu in rack 2; it has 8 free",
    ),
    "recorded-domain-gone": (
        RACKS,
        gang("g", pods("p"), required="rack", domain={"zone": "z", "rack": "9"}),
        "needs 1 nvidia.com/gpu; the cluster has 0 free; 3 nodes are outside the pods' domain rack=9,zone=z",
    ),
    "pod-too-large": (
        RACKS,
        gang("g", pods("p", 1, spec(9, cpu="1500m"))),
        "needs room for 1 pod with 9 nvidia.com/gpu, 1.5 cpu; the cluster has room for 0",
    ),
    "scattered": (
        RACKS,
        gang("g", *(scope(name, pods(name, 5), required="host") for name in "xyz")),
        "needs room for 15 pods, packed into one host where required; the free room is too scattered",
    ),
    "memory": (
        [node("n", memory="1536Mi")],
        gang("g", pods("p", 2, {"containers": [{"resources": {"requests": {"memory": "1Gi"}}}]})),
        "needs 2Gi memory; the cluster has 1.50Gi free",
    ),
    "pod-slots": ([node("n", pods=2)], gang("g", pods("p", 3)), "needs 3 pod slots; the cluster has 2 free"),
    "host-port": (
        [node("n")],
        gang("g", pods("p", 2, {"containers": [{"ports": [{"hostPort": 80}]}]})),
        "needs host port 80/TCP on 2 nodes; the cluster has 1 free",
    ),
    "nodes-ruled-out": (
        [node("a", cordoned=True), node("b", ready=False), node("c", labels={"pool": "x"})],
        gang("g", pods("p", 1, spec(nodeSelector={"host": "a"}))),
        "needs 1 nvidia.com/gpu; the cluster has 0 free;"
        " 2 nodes do not match the node selector or affinity; 1 node is cordoned",
    ),
    "not-ready": (
        [node("a", ready=False)],
        gang("g", pods("p")),
        "needs 1 nvidia.com/gpu; the cluster has 0 free; 1 node is not ready",
    ),
    "unlabelled": (
        [node("z/n")],
        gang("g", pods("p"), required="rack"),
        "needs 1 pod in one rack; no node is in any rack; 1 node lacks the label rack",
    ),
    "unknown-level": (
        RACKS,
        gang("g", pods("p"), required="block"),
        "needs one block, but the topology has no such level",
    ),
    "extras": (
        RACKS,
        gang("g", pods("p", 1, extra=21)),
        "no room for 2 extra pods: needs 2 nvidia.com/gpu; the cluster has 0 free",
    ),
}


@pytest.mark.parametrize(("nodes", "demand", "reason"), REASONS.values(), ids=REASONS)
def test_reason(nodes, demand, reason):
    (result,) = placed(nodes, demand)
    assert result.reasons == [reason]


def test_a_reason_counts_the_room_that_other_gangs_were_given():
    results = placed(RACKS, gang("a", pods("a", 12)), gang("b", pods("b", 12)))
    assert [result.reasons for result in results] == [[], ["needs 12 nvidia.com/gpu; the cluster has 8 free"]]
