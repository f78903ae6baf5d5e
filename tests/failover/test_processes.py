"""Real processes, killed, frozen and stopped."""

import asyncio
import os
import signal

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from coppice.api.kinds import LEASE, POD
from coppice_client import CallError, Controller
from coppice_client.v1.controller_pb2 import ListWorkloadsRequest
from tests.support.builders import clique, pod_clique_set
from tests.support.proxy import matching
from tests.support.replicas import leading, logged
from tests.support.user import assert_one_pod_per_index, controller_writes, edited, uids
from tests.support.waiting import eventually

WEB = pod_clique_set("web", [clique("a", 20)])
QUICK = {"leaseDuration": "6s", "renewDeadline": "5s", "retryPeriod": "250ms"}
# Longer than any test waits, so that only a release or an inherited identity can pass it on.
ENDLESS = {"leaseDuration": "1h", "renewDeadline": "30m", "retryPeriod": "250ms"}


@pytest.fixture
async def start_controller(services, replicas, namespace):
    await asyncio.gather(services.controller.stop(), services.planner.start(), services.deleter.start())

    def start(timing, kubeconfig=None):
        config = {"controller": {"leaderElection": {"namespace": namespace, **timing}}}
        peers = {"planner": services.planner.address, "deleter": services.deleter.address}
        return replicas.start("controller", config, kubeconfig=kubeconfig, **peers)

    return start


async def assert_standing_by(controller):
    async with Controller(controller.address) as client:
        with pytest.raises(CallError) as raised:
            await client.list_workloads(ListWorkloadsRequest())
    assert raised.value.reason == "NOT_READY"
    async with grpc.aio.insecure_channel(controller.address, [("grpc.enable_http_proxy", 0)]) as channel:
        health = await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health.SERVING


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
async def test_a_leader_lost_amid_creating_is_replaced_with_no_duplicate_pod(
    start_controller, user, proxy, recorder, fate
):
    history = await recorder(POD)
    first = await leading(await start_controller(QUICK, proxy.kubeconfig))
    second = await start_controller(QUICK)
    await assert_standing_by(second)
    # The pod exists, and the leader will learn of it only when it is too late.
    replies = proxy.hold(matching("POST", "pods"), after=True)
    await user.apply(WEB)
    await replies.arrived()
    os.kill(first.pid, fate)
    assert not logged(second, "leading")

    pods = await user.ready(20)
    await leading(second)
    if fate == signal.SIGSTOP:
        proxy.requests.clear()
        replies.release()
        os.kill(first.pid, signal.SIGCONT)
        await eventually(lambda: logged(first, "lease lost"))
        await assert_standing_by(first)
        assert controller_writes(proxy) == []

        await second.stop()
        await leading(first, terms=2)
    await user.caught_up()
    assert uids(await user.pods()) == uids(pods)
    assert len(history.names("ADDED")) == 20
    assert_one_pod_per_index(history.events)


async def test_sigterm_waits_for_writes_and_then_hands_over(start_controller, user, proxy, recorder):
    history = await recorder(POD)
    first = await leading(await start_controller(ENDLESS, proxy.kubeconfig))
    second = await start_controller(ENDLESS)
    creates = proxy.hold(matching("POST", "pods"))
    await user.apply(WEB)
    create = await creates.arrived()
    os.kill(first.pid, signal.SIGTERM)
    await eventually(lambda: logged(first, "draining"))
    assert (await user.get(LEASE, "coppice-controller"))["spec"]["holderIdentity"] == logged(
        first, "leading"
    )[0]["identity"]
    creates.release()

    await leading(second)
    await user.ready(20)
    assert create.status == 201
    assert len(history.names("ADDED")) == 20
    await eventually(lambda: not first.pid)
    assert not logged(first, "crashed")


async def test_a_controller_restarted_in_its_place_takes_its_lease_back(start_controller, user, cluster):
    controller = await leading(await start_controller(ENDLESS))
    await controller.kill()
    await controller.start(
        {"controller": {"leaderElection": {"namespace": user.namespace}}}, cluster.kubeconfig
    )
    await leading(controller, terms=2)
    await user.caught_up()


async def test_calls_go_on_when_one_planner_and_one_deleter_are_killed(no_services, replicas, user):
    started = await asyncio.gather(*map(replicas.start, ["planner", "planner", "deleter", "deleter"]))
    planners, deleters = (f"ipv4:{a.address},{b.address}" for a, b in (started[:2], started[2:]))
    config = {"controller": {"leaderElection": {"namespace": user.namespace}}}
    await replicas.start("controller", config, planner=planners, deleter=deleters)
    web = pod_clique_set("web", [clique("a", 2)])
    pods = await user.run(web, 2)
    await user.apply(edited(web, "example.com/model:2"))
    pods = await user.ready(2, unlike=pods)

    await asyncio.gather(started[0].kill(), started[2].kill())
    await user.apply(edited(web, "example.com/model:3"))
    await user.ready(2, unlike=pods)


async def test_running_pods_are_untouched_with_any_one_service_down(operator, user, recorder):
    await user.run(pod_clique_set("web", [clique("a", 3)]), 3)
    history = await recorder(POD)
    for service in operator:
        await service.kill()
        if service is not operator.controller:
            # The controller has to make up its mind anew without it.
            await operator.controller.kill()
            operator.controller.mark_log()
            await operator.controller.start()
            await eventually(lambda: logged(operator.controller, "caches synced"))
        if service is operator.planner:
            await eventually(lambda: logged(operator.controller, "no layout"))
        elif service is operator.deleter:
            await user.caught_up()
        await service.start()
        await user.caught_up()
    assert [event.type for event in history.events] == ["ADDED"] * 3
