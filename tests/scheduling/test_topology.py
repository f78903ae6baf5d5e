"""Packing, on the real kube-scheduler."""

from coppice.api import labels
from coppice.api.kinds import GANG
from tests.scheduling.pool import BLOCK, HOST, LEVELS, RACK
from tests.support.builders import group, pod_clique_set
from tests.support.user import uids


async def test_packing_holds_for_the_set_each_group_replica_and_a_clique(operator, user, pool):
    # Block a is the better fit for the base gang alone, and too small for the whole replica.
    await pool.add("a-1-0", "a-1-1", "b-1-0", "b-1-1", "b-2-0", "b-2-1", "b-3-0")
    await pool.bind_topology()
    cliques = [
        pool.clique("leader", gpus=4),
        pool.clique("worker", 3, gpus=2, topologyConstraint=pool.pack(required="host")),
    ]
    model = group("model", cliques, replicas=2, topologyConstraint=pool.pack(required="rack"))
    pods = await user.run(
        pod_clique_set("llm", cliques, [model], topologyConstraint=pool.pack(required="block")), 8
    )

    racks = [pool.racks_of(pods, f"llm-0-model-{replica}") for replica in range(2)]
    assert racks in ([{"b-1"}, {"b-2"}], [{"b-2"}, {"b-1"}])
    for replica in range(2):
        assert len({pool.node_of(pods[f"llm-0-model-{replica}-worker-{index}"]) for index in range(3)}) == 1
    await user.until_verdict("llm", "TopologyLevelsUnavailable", "False")

    def required(key):
        return {"packConstraint": {"required": key}}

    base, scaled = await user.get(GANG, "llm-0"), await user.get(GANG, "llm-0-model-0")
    assert base["status"]["domains"]["set"] == scaled["status"]["domains"]["set"] == {BLOCK: "b"}
    assert base["metadata"]["annotations"][labels.TOPOLOGY_NAME] == pool.name
    assert base["spec"]["topologyConstraint"] == required(BLOCK)
    assert base["spec"]["topologyConstraintGroupConfigs"] == [
        {
            "name": "llm-0-model-0",
            "podGroupNames": ["llm-0-model-0-leader", "llm-0-model-0-worker"],
            "topologyConstraint": required(RACK),
        }
    ]
    assert scaled["spec"]["topologyConstraint"] == required(RACK)
    assert [entry.get("topologyConstraint") for entry in scaled["spec"]["podgroups"]] == [
        None,
        required(HOST),
    ]


async def test_a_requirement_waits_where_a_preference_spreads(operator, user, pool):
    await pool.add("a-1-0", "a-2-0", "b-1-0")
    await pool.bind_topology()
    workers = [pool.clique("worker", 2)]
    await user.apply(pod_clique_set("strict", workers, topologyConstraint=pool.pack(required="rack")))
    assert "in one rack" in await pool.held("strict-0")

    await user.apply(pod_clique_set("lenient", workers, topologyConstraint=pool.pack(preferred="rack")))
    assert pool.racks_of(await user.ready(2, f"{labels.PART_OF}=lenient")) == {"a-1", "a-2"}


async def test_replacements_stay_in_their_domain_also_without_the_planner(operator, user, pool):
    await pool.add("a-1-0", "a-1-1", "a-1-2")
    await pool.bind_topology()
    manifest = pod_clique_set(
        "llm", [pool.clique("worker", 2)], topologyConstraint=pool.pack(required="rack")
    )
    pods = await user.run(manifest, 2)
    # A closer fit, were the gang free to choose.
    await pool.add("b-1-0", "b-1-1")

    for pod in pods.values():
        await user.lose(pod)
    pods = await user.ready(2, unlike=pods)
    assert pool.racks_of(pods) == {"a-1"}

    await operator.planner.stop()
    await operator.controller.kill()
    await operator.controller.start()
    for pod in pods.values():
        await user.lose(pod)
    for pod in (await user.ready(2, unlike=pods)).values():
        [term] = next(iter(pod["spec"]["affinity"]["nodeAffinity"].values()))["nodeSelectorTerms"]
        assert {each["key"]: each["values"] for each in term["matchExpressions"]} == {
            BLOCK: ["a"],
            RACK: ["1"],
        }


async def test_a_gang_leaves_a_dead_rack_only_with_its_last_pod(operator, user, pool):
    await pool.add("a-1-0", "a-1-1")
    await pool.bind_topology()
    manifest = pod_clique_set(
        "llm", [pool.clique("worker", 2)], topologyConstraint=pool.pack(required="rack")
    )
    pods = await user.run(manifest, 2)
    await pool.add("a-2-0", "a-2-1")
    for node in ("a-1-0", "a-1-1"):
        await pool.change(node, unschedulable=True)

    await user.lose(pods["llm-0-worker-0"])
    await pool.held("llm-0")
    await user.lose(pods["llm-0-worker-1"])
    assert pool.racks_of(await user.ready(2, unlike=pods)) == {"a-2"}
    await user.until(GANG, "llm-0", lambda gang: gang["status"]["domains"]["set"][RACK] == "2")


async def test_a_missing_binding_or_level_holds_the_gang_and_says_so(operator, user, pool, kubectl):
    await pool.add("a-1-0")
    await user.apply(
        pod_clique_set("llm", [pool.clique("worker")], topologyConstraint=pool.pack(required="rack"))
    )
    await user.until_verdict("llm", "TopologyLevelsUnavailable", "Unknown", "ClusterTopologyNotFound")
    await user.until_verdict("llm", "Available", "False", "ClusterTopologyNotFound")

    await pool.bind_topology(LEVELS[:1])
    await user.until_verdict("llm", "TopologyLevelsUnavailable", "True")
    await pool.held("llm-0", "ClusterTopologyLevelsUnavailable", saying="no level rack")

    await kubectl("delete", "clustertopologybinding", pool.name)
    waiting = await user.pods()
    await pool.bind_topology()
    assert uids(await user.ready(1)) == uids(waiting)
