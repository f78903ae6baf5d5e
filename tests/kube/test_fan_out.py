import asyncio

import pytest

from coppice.kube.fan_out import for_each


async def test_items_start_in_order_and_only_so_many_at_once():
    started, running, peaks = [], set(), []

    async def work(item):
        started.append(item)
        running.add(item)
        peaks.append(len(running))
        await asyncio.sleep(0)
        running.remove(item)

    await for_each(range(10), work, 3)

    assert (started, max(peaks)) == (list(range(10)), 3)


@pytest.mark.parametrize("error", [LookupError, TimeoutError], ids=["failure", "cancellation"])
async def test_nothing_is_left_running(error):
    ended = []

    async def work(item):
        try:
            if item == 2:
                if error is LookupError:
                    raise error
                deadline.reschedule(0)
            await asyncio.Event().wait()
        finally:
            ended.append(item)

    with pytest.raises(error):
        async with asyncio.timeout(None) as deadline:
            await for_each(range(10), work, 3)

    assert sorted(ended) == [0, 1, 2]
