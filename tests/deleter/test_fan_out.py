"""The order and number of deletes in flight. Each change of settings restarts the deleter."""

import asyncio

import pytest

from coppice.api.kinds import CLIQUE, POD
from coppice_client.v1 import deleter_pb2 as pb
from tests.deleter.calls import Following, deletes
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("collector_paused")


async def test_the_service_goes_first_and_then_the_pods_that_hold_nodes(
    start_deleter, client, nursery, proxy
):
    await start_deleter(maxConcurrency=1)
    tree = await nursery.tree()
    bound = [await nursery.make(POD, f"on-{each.name}", each, node="node-0") for each in tree.of(CLIQUE)]

    await Following(client, tree.root, pb.PROPAGATION_BACKGROUND).done()

    assert deletes(proxy)[1].resource == "services"
    assert {request.name for request in deletes(proxy)[2:5]} == {pod.name for pod in bound}


async def test_a_small_cascade_does_not_wait_for_a_large_one(start_deleter, client, nursery, proxy):
    await start_deleter(maxConcurrency=1)
    large, small = await asyncio.gather(
        nursery.tree("large", pods=20), nursery.tree("small", members=0, pods=1)
    )
    slow = proxy.inject(lambda request: request.method == "DELETE" and "large-" in request.name, delay=0.1)
    running = Following(client, large.root, pb.PROPAGATION_BACKGROUND)
    await eventually(lambda: slow.hits)

    await Following(client, small.root, pb.PROPAGATION_BACKGROUND).done()

    assert slow.hits < len(large.of(POD))
    proxy.clear()
    await running.done()


async def test_no_more_deletes_are_in_flight_than_the_cap(start_deleter, client, nursery, proxy):
    await start_deleter(maxConcurrency=3, maxQps=500)
    tree = await nursery.tree(pods=8)
    in_flight = []

    def count(request):
        in_flight.append(sum(each.status is None for each in deletes(proxy)))
        return request.method == "DELETE"

    proxy.inject(count, delay=0.05)

    await Following(client, tree.root, pb.PROPAGATION_BACKGROUND).done()

    assert max(in_flight) == 3
