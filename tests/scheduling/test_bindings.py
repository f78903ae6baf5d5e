"""A ClusterTopologyBinding, KAI's Topology, and what the binding's status says about the two."""

import pytest

from coppice.api.kinds import EVENT, KAI_TOPOLOGY, TOPOLOGY_BINDING
from tests.scheduling.pool import BLOCK, HOST, LEVELS, RACK
from tests.support.user import condition, controller_writes, verdict
from tests.support.waiting import eventually

DRIFT = "SchedulerTopologyDrift"

pytestmark = pytest.mark.usefixtures("proxied")


async def status_of(pool, status, reason):
    async def check():
        binding = await pool.kube.get(TOPOLOGY_BINDING, "", pool.name)
        assert binding.get("status", {}).get("observedGeneration") == binding["metadata"]["generation"]
        assert verdict(binding, DRIFT) == (status, reason)
        return binding

    return await eventually(check)


async def event_type(pool, reason):
    async def find():
        events = await pool.kube.list_all(EVENT, "default", fields=f"involvedObject.name={pool.name}")
        return next((each["type"] for each in events if each["reason"] == reason), None)

    return await eventually(find)


async def create_topology(pool, name, *keys):
    body = {"metadata": {"name": name}, "spec": {"levels": [{"nodeLabel": key} for key in keys]}}
    return await pool.kube.create(KAI_TOPOLOGY, "", body)


async def keys_of(pool):
    return [
        level["nodeLabel"] for level in (await pool.kube.get(KAI_TOPOLOGY, "", pool.name))["spec"]["levels"]
    ]


async def test_a_binding_gets_a_topology_once_kai_is_installed(pool, definitions, proxy):
    await definitions.remove()
    await pool.bind_topology()
    assert (await status_of(pool, None, None))["status"] == {"observedGeneration": 1}

    await definitions.install(KAI_TOPOLOGY)
    binding = await status_of(pool, "False", "InSync")
    (entry,) = binding["status"]["schedulerTopologyStatuses"]
    assert (entry["schedulerName"], entry["topologyReference"]) == ("kai-scheduler", pool.name)
    assert entry["inSync"] is True
    assert await keys_of(pool) == [BLOCK, RACK, HOST]
    (owner,) = (await pool.kube.get(KAI_TOPOLOGY, "", pool.name))["metadata"]["ownerReferences"]
    assert owner["uid"] == binding["metadata"]["uid"]
    assert await event_type(pool, "TopologyInSync") == "Normal"

    proxy.requests.clear()
    await pool.kube.patch(TOPOLOGY_BINDING, "", pool.name, {"metadata": {"labels": {"seen": "yes"}}})
    await pool.user.caught_up()
    assert {"topologies", "clustertopologybindings"}.isdisjoint(each[1] for each in controller_writes(proxy))


async def test_changed_levels_are_drift_until_the_immutable_topology_is_deleted(pool, definitions):
    await definitions.install(KAI_TOPOLOGY)
    await pool.bind_topology()
    await status_of(pool, "False", "InSync")
    await pool.kube.patch(TOPOLOGY_BINDING, "", pool.name, {"spec": {"levels": LEVELS[1:]}})
    binding = await status_of(pool, "True", "Drift")
    assert binding["status"]["schedulerTopologyStatuses"][0]["inSync"] is False
    assert await event_type(pool, "TopologyDriftDetected") == "Warning"

    await pool.user.kubectl(*condition(binding, DRIFT)["message"].partition(": kubectl ")[2].split())
    await status_of(pool, "False", "InSync")
    assert await keys_of(pool) == [RACK, HOST]


async def test_a_foreign_topology_is_left_alone_and_can_be_referenced(pool, definitions):
    await definitions.install(KAI_TOPOLOGY)
    foreign = await create_topology(pool, pool.name, BLOCK, RACK, HOST)
    await pool.bind_topology()
    assert "someone else's" in condition(await status_of(pool, "True", "Drift"), DRIFT)["message"]

    async def refer_to(name):
        entries = [{"schedulerName": "kai-scheduler", "topologyReference": name}]
        await pool.kube.patch(
            TOPOLOGY_BINDING, "", pool.name, {"spec": {"schedulerTopologyBindings": entries}}
        )

    await refer_to(pool.name)
    (entry,) = (await status_of(pool, "False", "InSync"))["status"]["schedulerTopologyStatuses"]
    assert entry["schedulerBackendTopologyObservedGeneration"] == 1
    await refer_to(f"{pool.name}-other")
    await status_of(pool, "Unknown", "TopologyNotFound")
    other = await create_topology(pool, f"{pool.name}-other", RACK, BLOCK, HOST)
    await status_of(pool, "True", "Drift")
    for topology in (foreign, other):
        assert await pool.kube.get(KAI_TOPOLOGY, "", topology["metadata"]["name"]) == topology
