"""A cascade finishes whatever the network and the API server do to it."""

import time

import pytest

from coppice.api.kinds import POD
from coppice_client import Deleter
from coppice_client.v1 import deleter_pb2 as pb
from tests.deleter.calls import Following, counts, fail_a_fifth
from tests.support.proxy import matching
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("collector_paused")


@pytest.mark.parametrize("policy", ["Background", "Foreground"])
async def test_a_fifth_of_all_requests_fail(deleter, nursery, proxy, policy):
    tree, bystander = await nursery.tree(members=20, node="node-0"), await nursery.tree("bystander")
    await tree.root.delete(policy)
    faults = fail_a_fifth(proxy)

    last = await Following(deleter, tree.root).done()

    assert sum(fault.hits for fault in faults) >= 10
    assert counts(last)["Pod"] == (42, 42, 42)
    assert await nursery.states([tree.root, *tree.things]) == {"gone"}
    assert await nursery.states(bystander.things) == {"live"}


async def test_retry_after_is_honoured(deleter, nursery, proxy):
    tree = await nursery.tree()
    times = []

    def is_the_pods_delete(request):
        if chosen := matching("DELETE", name=tree.of(POD)[0].name)(request):
            times.append(time.monotonic())
        return chosen

    proxy.inject(is_the_pods_delete, delay=0)
    proxy.inject(matching("DELETE", name=tree.of(POD)[0].name), status=429, retry_after=1, times=1)

    await Following(deleter, tree.root, pb.PROPAGATION_BACKGROUND).done()

    assert len(times) == 2
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize("loss", ["dropped", "expired"])
async def test_a_pod_that_ends_while_the_watch_is_lost_is_noticed(deleter, nursery, proxy, loss):
    tree = await nursery.tree(members=1, pods=1, node="node-0", stop_after="never")
    cascade = Following(deleter, tree.root, pb.PROPAGATION_FOREGROUND)
    await cascade.until(lambda now: now.blocker_count == 2)
    await eventually(lambda: proxy.watching("pods"))
    proxy.pause_watches("pods")
    for pod in tree.of(POD):
        await pod.delete(grace_seconds=0)

    if loss == "expired":
        proxy.inject(matching("GET", "pods", watch=True), status=410, times=1)
    proxy.drop_watches("pods")
    proxy.resume_watches("pods")

    assert counts(await cascade.done())["Pod"] == (2, 2, 2)
    assert await tree.root.state() == "gone"


async def test_stopping_the_deleter_ends_its_streams_and_another_carries_on(
    start_deleter, deleter, nursery, proxy, services
):
    tree = await nursery.tree()
    hold = proxy.hold(matching("DELETE", "podcliques"))
    cascade = Following(deleter, tree.root, pb.PROPAGATION_FOREGROUND)
    await hold.arrived()

    await services.deleter.stop()

    last = await cascade
    assert (last.state, last.error) == (pb.CASCADE_STATE_FAILED, "the deleter was stopped")
    assert "Traceback" not in services.deleter.log
    hold.release()
    await start_deleter()
    async with Deleter(services.deleter.address) as successor:
        await Following(successor, tree.root).done()
    assert await nursery.states([tree.root, *tree.things]) == {"gone"}
