"""Progress calls nothing gone that is still there, and nothing kept that is going."""

import pytest

from coppice.api.kinds import CLIQUE, POD
from coppice_client.v1 import deleter_pb2 as pb
from tests.deleter.calls import Following, counts, reasons
from tests.support.proxy import matching

pytestmark = pytest.mark.usefixtures("collector_paused")


@pytest.mark.parametrize(
    "policy", [pb.PROPAGATION_BACKGROUND, pb.PROPAGATION_FOREGROUND], ids=["background", "foreground"]
)
async def test_a_pod_that_loses_its_labels_is_still_waited_for(deleter, nursery, proxy, policy):
    tree = await nursery.tree(members=0, pods=2, node="node-0", stop_after="never")
    relabelled, other = tree.of(POD)
    cascade = Following(deleter, tree.root, policy)
    await cascade.until(lambda now: now.blocker_count == 2)

    await relabelled.edit(labels=None)
    await other.delete(grace_seconds=0)

    # The other pod stops being a blocker with its grace period, one event before it is gone.
    only_one_left = {relabelled.name: "Terminating"}
    now = await cascade.until(lambda now: reasons(now.blockers) == only_one_left and counts(now)["Pod"][2])
    assert counts(now)["Pod"] == (2, 2, 1)
    assert await tree.root.state() == ("gone" if policy == pb.PROPAGATION_BACKGROUND else "terminating")
    await relabelled.delete(grace_seconds=0)
    assert counts(await cascade.done())["Pod"] == (2, 2, 2)


async def test_what_an_unseen_switch_to_orphan_spares_is_not_counted_as_gone(deleter, nursery, proxy):
    tree = await nursery.tree()
    proxy.inject(matching("DELETE", "pods"), status=403)
    proxy.pause_watches("podcliquesets")
    cascade = Following(deleter, tree.root, pb.PROPAGATION_FOREGROUND)
    await cascade.until(lambda now: now.blocker_count == len(tree.of(POD)))

    await tree.root.delete("Orphan")

    now = await cascade.until(lambda now: now.propagation == pb.PROPAGATION_ORPHAN)
    assert not {"Pod", "PodClique"} & counts(now).keys()
    await tree.root.orphan([each for each in tree.children[tree.root] if await each.state() == "live"])
    proxy.resume_watches("podcliquesets")
    await cascade.done()
    assert await nursery.states(tree.of(POD) + tree.of(CLIQUE)) == {"live"}


@pytest.mark.parametrize("when", ["before", "after"])
async def test_an_orphaning_that_a_background_delete_overrules_says_so(deleter, nursery, when):
    tree = await nursery.tree()
    if when == "before":
        await tree.root.delete()
    cascade = Following(deleter, tree.root, pb.PROPAGATION_ORPHAN)
    if when == "after":
        await cascade.until(lambda now: reasons(now.blockers) == {"model": "Finalizer"})
        await tree.root.delete()

    assert (await cascade.done()).propagation == pb.PROPAGATION_BACKGROUND
    assert await nursery.states(tree.things) == {"gone"}
