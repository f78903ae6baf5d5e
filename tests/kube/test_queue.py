import asyncio

import pytest

from coppice.kube.backoff import backoff
from coppice.kube.queue import WorkQueue


async def test_keys_come_once_in_order_of_arrival():
    queue = WorkQueue()
    for key in "abacb":
        queue.add(key)
    assert len(queue) == 3
    assert [await queue.get() for _ in range(3)] == ["a", "b", "c"]
    assert len(queue) == 0


async def test_a_key_added_while_it_is_worked_comes_again():
    queue = WorkQueue()
    queue.add("a")
    queue.add(await queue.get())
    assert await queue.get() == "a"


@pytest.mark.parametrize("delays", [(3600, 0.01), (0.01, 3600), (0, 3600), (-1, 0)])
async def test_the_earliest_timer_wins(delays):
    queue = WorkQueue()
    for delay in delays:
        queue.add_after("a", delay)
    assert len(queue) == 0
    assert await asyncio.wait_for(queue.get(), 30) == "a"


async def test_a_superseded_timer_does_not_fire():
    queue = WorkQueue()
    queue.add_after("a", 0.2)
    queue.add_after("a", 0.001)
    queue.add_after("last", 0.3)
    assert [await queue.get(), await queue.get()] == ["a", "last"]


async def test_a_busy_queue_lets_other_tasks_run():
    queue, ran = WorkQueue(), []
    queue.add("a")
    asyncio.get_running_loop().call_soon(ran.append, True)
    await queue.get()
    assert ran


@pytest.mark.parametrize(("failures", "ceiling"), [(1, 1), (2, 2), (4, 8), (6, 30), (10**6, 30)])
def test_backoff_doubles_up_to_its_limit(failures, ceiling):
    assert 0.75 * ceiling <= backoff(failures, first=1, longest=30) <= ceiling
