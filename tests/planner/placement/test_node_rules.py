"""What a pod needs of its node, and which nodes it may use."""

import pytest

from coppice.api.footprint import pod_requests
from tests.planner.placement.builders import GPU, container, gang, node, placed, pods, spec, used, where

SIDECAR = {"restartPolicy": "Always"}


def how_many(pod_spec, on):
    (result,) = placed([on], gang("g", pods("p", 0, pod_spec, extra=200)))
    return sum(len(each.nodes) for each in result.pods)


def cpu(amount, **fields):
    return container(cpu=amount, **fields)


REQUESTS = {
    "containers-add-up": ({"containers": [cpu(1), cpu("500m")]}, 1.5),
    "limit-stands-in": ({"containers": [{"resources": {"limits": {"cpu": 2}}}]}, 2),
    "request-beats-limit": (
        {"containers": [{"resources": {"limits": {"cpu": 2}, "requests": {"cpu": 1}}}]},
        1,
    ),
    "largest-init-container": ({"containers": [cpu(1)], "initContainers": [cpu(3), cpu(2)]}, 3),
    "small-init-container": ({"containers": [cpu(2)], "initContainers": [cpu(1)]}, 2),
    "sidecar-adds": ({"containers": [cpu(1)], "initContainers": [cpu(2, **SIDECAR)]}, 3),
    "init-after-sidecar": ({"containers": [cpu(1)], "initContainers": [cpu(2, **SIDECAR), cpu(4)]}, 6),
    "init-before-sidecar": ({"containers": [cpu(1)], "initContainers": [cpu(4), cpu(2, **SIDECAR)]}, 4),
    "overhead": ({"containers": [cpu(1)], "initContainers": [cpu(2)], "overhead": {"cpu": 1}}, 3),
    "pod-level-request": ({"containers": [cpu(1)], "overhead": {"cpu": 1}, **cpu(4)}, 5),
    "pod-level-limit": ({"containers": [{}], "resources": {"limits": {"cpu": 4}}}, 4),
}


@pytest.mark.parametrize(("pod_spec", "cores"), REQUESTS.values(), ids=REQUESTS)
def test_a_pod_takes_its_effective_request(pod_spec, cores):
    assert pod_requests(pod_spec) == {"cpu": cores * 1000}
    assert how_many(pod_spec, node("n", cpu=60)) == 60 / cores


def limited(**limits):
    return {"containers": [{"resources": {"limits": limits}}]}


ROOM = {
    "gpus": (limited(**{GPU: 3}), node("n"), 2),
    "gpus-in-use": (spec(2), node("n", used(gpu=3), used(gpu=1, priority=0)), 2),
    "other-device": (limited(**{"example.com/nic": 1}), node("n", **{"example.com/nic": 3}), 3),
    "absent-device": (limited(**{"example.com/nic": 1}), node("n"), 0),
    "memory": (limited(memory="300Mi"), node("n", memory="1Gi"), 3),
    "huge-pages": (limited(**{"hugepages-2Mi": "4Mi"}), node("n", **{"hugepages-2Mi": "10Mi"}), 2),
    "scarcest-resource": (spec(1, cpu=20), node("n"), 3),
    "pod-slots": (spec(0), node("n", used(pods=3), pods=5), 2),
    "overcommitted": (spec(1), node("n", used(gpu=9)), 0),
    "overcommitted-in-what-is-not-asked": (spec(4), node("n", used(cpu=99)), 2),
    "terminating-pods-hold-room": (spec(2), node("n", used(gpu=6, terminating=True)), 1),
}


@pytest.mark.parametrize(("pod_spec", "on", "count"), ROOM.values(), ids=ROOM)
def test_room(pod_spec, on, count):
    assert how_many(pod_spec, on) == count


def listening(**port):
    return {"containers": [container(1, ports=[{"containerPort": 80, **port}])]}


PORTS = {
    "container-port-only": (listening(), [("TCP", "", 80)], 8),
    "one-to-a-node": (listening(hostPort=80), [], 1),
    "taken": (listening(hostPort=80), [("", "", 80)], 0),
    "other-number": (listening(hostPort=81), [("TCP", "", 80)], 1),
    "other-protocol": (listening(hostPort=80, protocol="UDP"), [("TCP", "", 80)], 1),
    "other-address": (listening(hostPort=80, hostIP="192.0.2.1"), [("TCP", "192.0.2.2", 80)], 1),
    "same-address": (listening(hostPort=80, hostIP="192.0.2.1"), [("TCP", "192.0.2.1", 80)], 0),
    "taken-on-every-address": (listening(hostPort=80, hostIP="192.0.2.1"), [("TCP", "0.0.0.0", 80)], 0),
    "wanted-on-every-address": (listening(hostPort=80), [("TCP", "192.0.2.2", 80)], 0),
    "host-network": (listening() | {"hostNetwork": True}, [], 1),
    "sidecar": (spec(initContainers=[{"ports": [{"hostPort": 80}], **SIDECAR}]), [], 1),
    "init-container": (spec(initContainers=[{"ports": [{"hostPort": 80}]}]), [], 8),
}


@pytest.mark.parametrize(("pod_spec", "taken", "count"), PORTS.values(), ids=PORTS)
def test_host_ports(pod_spec, taken, count):
    assert how_many(pod_spec, node("n", used(ports=taken))) == count


@pytest.mark.parametrize(("address", "fits"), [("", False), ("192.0.2.1", False), ("192.0.2.2", True)])
def test_host_ports_clash_between_gangs(address, fits):
    first = gang("a", pods("a", 1, listening(hostPort=80, hostIP="192.0.2.1")))
    second = gang("b", pods("b", 1, listening(hostPort=80, hostIP=address)))
    for order in [(first, second), (second, first)]:
        assert [result.fits for result in placed([node("n")], *order)] == [True, fits]


def rule(key, operator, *values):
    return {"key": key, "operator": operator, "values": values}


def affinity(*terms):
    terms = [term if isinstance(term, dict) else {"matchExpressions": term} for term in terms]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


def allowed(fields, nodes):
    (result,) = placed(nodes, gang("g", pods("p", 0, spec(8, **fields), extra=len(nodes))))
    return " ".join(sorted(where(result).get("p", ())))


SELECTIONS = {
    "anything": ({}, "a b c"),
    "selector": ({"nodeSelector": {"pool": "x"}}, "a"),
    "selector-needs-all": ({"nodeSelector": {"pool": "x", "size": "8"}}, ""),
    "empty-value-is-not-absence": ({"nodeSelector": {"pool": ""}}, ""),
    "in": (affinity([rule("pool", "In", "x", "y")]), "a b"),
    "not-in": (affinity([rule("pool", "NotIn", "x")]), "b c"),
    "exists": (affinity([rule("pool", "Exists")]), "a b"),
    "does-not-exist": (affinity([rule("pool", "DoesNotExist")]), "c"),
    "greater": (affinity([rule("size", "Gt", "4")]), "b"),
    "less": (affinity([rule("size", "Lt", "10")]), "a b"),
    "not-a-number": (affinity([rule("pool", "Gt", "1")]), ""),
    "unknown-operator": (affinity([rule("size", "Near", "4")]), ""),
    "all-of-a-term": (affinity([rule("pool", "Exists"), rule("size", "Lt", "8")]), "a"),
    "any-term": (affinity([rule("pool", "In", "x")], [rule("pool", "DoesNotExist")]), "a c"),
    "empty-term": (affinity([]), ""),
    "node-name": (affinity({"matchFields": [rule("metadata.name", "NotIn", "b")]}), "a c"),
    "selector-and-affinity": ({"nodeSelector": {"pool": "y"}, **affinity([rule("size", "Exists")])}, "b"),
}


@pytest.mark.parametrize(("fields", "expected"), SELECTIONS.values(), ids=SELECTIONS)
def test_selectors_and_node_affinity(fields, expected):
    a, b = {"pool": "x", "size": "4"}, {"pool": "y", "size": "8"}
    assert allowed(fields, [node("a", labels=a), node("b", labels=b), node("c")]) == expected


TOLERATIONS = {
    "none": (None, "soft"),
    "equal": ({"key": "k", "value": "v"}, "evicts hard soft"),
    "other-value": ({"key": "k", "operator": "Equal", "value": "w"}, "soft"),
    "other-key": ({"key": "j", "operator": "Exists"}, "soft"),
    "one-effect": ({"key": "k", "operator": "Exists", "effect": "NoSchedule"}, "hard soft"),
    "cordon": ({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}, "cordoned soft"),
    "everything-but-a-node-that-is-down": ({"operator": "Exists"}, "cordoned evicts hard soft twice"),
}


@pytest.mark.parametrize(("toleration", "expected"), TOLERATIONS.values(), ids=TOLERATIONS)
def test_taints_cordons_and_readiness(toleration, expected):
    nodes = [
        node("hard", taints=["k=v:NoSchedule"]),
        node("evicts", taints=["k=v:NoExecute"]),
        node("soft", taints=["k=v:PreferNoSchedule"]),
        node("twice", taints=["k=v:NoSchedule", "other=:NoSchedule"]),
        node("cordoned", cordoned=True),
        node("down", ready=False),
    ]
    assert allowed({"tolerations": [toleration] if toleration else None}, nodes) == expected


def liking(pool):
    preference = {"weight": 10, "preference": {"matchExpressions": [rule("pool", "In", pool)]}}
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [preference]}}


CHOICES = {
    "gpu-pods-fill-the-fullest-node": (spec(2), [node("a"), node("b", used(gpu=4))], {"b": 2}),
    "other-pods-spread": (spec(0, 1), [node("a"), node("b")], {"a": 1, "b": 1}),
    "other-pods-avoid-gpus": (spec(0, 1), [node("a"), node("b", gpu=0), node("c", gpu=0)], {"b": 1, "c": 1}),
    "preferred-affinity": (
        spec(affinity=liking("x")),
        [node("a"), node("b", labels={"pool": "x"})],
        {"b": 2},
    ),
    "unmet-preference": (spec(affinity=liking("x")), [node("a")], {"a": 2}),
    "soft-taint": (spec(), [node("a", taints=["k=v:PreferNoSchedule"]), node("b")], {"b": 2}),
}


@pytest.mark.parametrize(("pod_spec", "nodes", "expected"), CHOICES.values(), ids=CHOICES)
def test_the_choice_among_nodes(pod_spec, nodes, expected):
    assert where(*placed(nodes, gang("g", pods("p", 2, pod_spec)))) == {"p": expected}


TERMS = {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "host"}]}
UNMODELLED = [
    ({"affinity": {"podAffinity": TERMS}}, "pod affinity"),
    ({"affinity": {"podAntiAffinity": TERMS}}, "pod anti-affinity"),
    ({"topologySpreadConstraints": [{"maxSkew": 1}]}, "topology spread constraints"),
    ({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]}, "persistent volumes"),
    ({"volumes": [{"name": "v", "ephemeral": {}}]}, "persistent volumes"),
    ({"resourceClaims": [{"name": "c"}]}, "resource claims"),
]


@pytest.mark.parametrize(("fields", "name"), UNMODELLED, ids=[name for _, name in UNMODELLED])
def test_what_is_not_modelled_is_said(fields, name):
    members = pods("special", 1, spec(**fields)), pods("plain")
    (result,) = placed([node("z/r/n")], gang("g", *members, required="rack"))
    assert {each.id: each.approximate for each in result.pods} == {"special": True, "plain": False}
    assert result.caveats == [f"does not account for {name}, so such pods are not pinned to nodes"]
    assert [dict(each.labels) for each in result.domains] == [{"zone": "z", "rack": "r"}]


def test_what_the_scheduler_ignores_is_no_caveat():
    harmless = spec(volumes=[{"name": "v", "emptyDir": {}}], affinity={"podAffinity": {}}, resourceClaims=[])
    (result,) = placed([node("n")], gang("g", pods("p", 1, harmless)))
    assert (result.pods[0].approximate, result.caveats) == (False, [])
