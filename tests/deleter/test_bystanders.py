"""What must survive a cascade. The proxy stops the deleter at a chosen request while the cluster changes."""

import asyncio
import contextlib
import random

import pytest

from coppice.api import kinds, labels
from coppice.api.kinds import CLIQUE, GROUP, POD, POD_CLIQUE_SET, Kind
from coppice.api.labels import ORPHAN
from coppice.deleter.graph import Owner
from coppice.kube import errors
from coppice_client.v1 import deleter_pb2 as pb
from tests.deleter.calls import Following, deletes, listing, reasons
from tests.deleter.oracle import doomed, node, random_graph
from tests.deleter.trees import Nursery
from tests.support.cluster import remove_namespace
from tests.support.proxy import matching
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("collector_paused")

between_reads = pytest.mark.parametrize(
    ("resource", "after"),
    [("podcliquescalinggroups", False), ("podcliques", False), ("podcliques", True), ("pods", True)],
    ids=["before-groups", "before-cliques", "after-cliques", "after-pods"],
)


async def test_lookalikes_are_untouched(deleter, nursery, kube):
    elsewhere = Nursery(kube, f"{nursery.namespace}-other")
    await kube.create(kinds.NAMESPACE, "", {"metadata": {"name": elsewhere.namespace}})
    await kube.create(
        Kind("v1", "ServiceAccount", "serviceaccounts"),
        elsewhere.namespace,
        {"metadata": {"name": "default"}},
    )
    tree, twin = await nursery.tree(), await elsewhere.tree()
    clique = tree.of(CLIQUE)[0]
    copied = tree.beneath(clique)[0].labels
    foreign = await nursery.make(kinds.SERVICE, "foreign")
    neighbour = await nursery.make(CLIQUE, "neighbour", await nursery.make(POD_CLIQUE_SET, "neighbour"))
    bystanders = [
        await nursery.make(POD, "ownerless", labels=copied),
        await nursery.make(POD, "foreign", foreign, labels=copied),
        await nursery.make(POD, "neighbours", neighbour, labels=copied),
        await nursery.make(POD, "shared-with-a-clique", clique, neighbour),
        await nursery.make(POD, "shared-with-a-foreign-kind", clique, foreign),
    ]

    await Following(deleter, tree.root, pb.PROPAGATION_BACKGROUND).done()

    assert await nursery.states(tree.things) == {"gone"}
    assert await nursery.states([foreign, neighbour, *bystanders]) == {"live"}
    assert await elsewhere.states([twin.root, *twin.things]) == {"live"}
    await remove_namespace(kube, elsewhere.namespace)


async def test_namesakes_made_during_the_cascade_are_untouched(deleter, nursery, proxy):
    old = await nursery.tree()
    hold = proxy.hold(matching("DELETE", "pods"))
    cascade = Following(deleter, old.root, pb.PROPAGATION_BACKGROUND)
    await hold.arrived()
    for thing in old.things:
        with contextlib.suppress(errors.NotFound):
            await thing.delete()
    new = await nursery.tree()

    hold.release()
    await cascade.done()
    await Following(deleter, old.root, pb.PROPAGATION_BACKGROUND).done()

    assert await nursery.states([new.root, *new.things]) == {"live"}


async def test_children_orphaned_while_coppice_was_down_are_untouched(deleter, nursery, proxy):
    tree = await nursery.tree()
    await tree.root.orphan(tree.children[tree.root])

    await Following(deleter, tree.root).done()
    await deleter.sweep(pb.SweepRequest(namespace=nursery.namespace, set_name=tree.root.name))

    assert not deletes(proxy)


@between_reads
async def test_a_foreground_set_is_orphaned_between_two_reads(deleter, nursery, proxy, resource, after):
    tree = await nursery.tree(members=10, pods=1)
    await tree.root.delete("Foreground")
    # With no watch to warn it, only the deleter's own reads can save the pods.
    for kind in (POD_CLIQUE_SET, GROUP, CLIQUE, POD):
        proxy.pause_watches(kind.plural)
    hold = proxy.hold(listing(resource), after=after)
    cascade = Following(deleter, tree.root)
    await hold.arrived()

    await tree.root.orphan(tree.children[tree.root])
    hold.release()

    await cascade.done()
    assert await nursery.states(tree.things) == {"live"}


@pytest.mark.parametrize("members", [2, 12], ids=["owners-read-again", "owners-watched"])
@pytest.mark.parametrize("rescue", ["orphaned", "adopted", "relabelled-and-released"])
async def test_a_clique_is_rescued_after_its_pods_were_listed(deleter, nursery, proxy, members, rescue):
    tree = await nursery.tree(members=members, pods=1)
    clique = tree.of(CLIQUE)[-1]
    other_set = await nursery.make(POD_CLIQUE_SET, "other")
    if members == 2:
        proxy.pause_watches("podcliques")
    hold = proxy.hold(listing("pods"), after=True)
    cascade = Following(deleter, tree.root, pb.PROPAGATION_BACKGROUND)
    await hold.arrived()

    if rescue == "orphaned":
        # The collector has yet to strip its pods' references, so no precondition protects them.
        await clique.delete("Orphan")
    elif rescue == "adopted":
        await clique.edit(ownerReferences=[other_set.reference()])
    else:
        await clique.edit(ownerReferences=None, labels=None)
    hold.release()

    async def the_rest_is_gone():
        assert await nursery.states(set(tree.things) - {clique, *tree.beneath(clique)}) == {"gone"}

    await eventually(the_rest_is_gone)
    if rescue == "orphaned":
        assert (await clique.metadata())["finalizers"] == [ORPHAN]
        await clique.orphan(tree.beneath(clique))
        proxy.resume_watches("podcliques")
    await cascade.done()
    assert await nursery.states(tree.beneath(clique)) == {"live"}


async def test_a_pod_that_gains_an_owner_while_its_delete_is_on_the_way_is_spared(deleter, nursery, proxy):
    tree = await nursery.tree()
    pod, keeper = tree.of(POD)[0], await nursery.make(CLIQUE, "keeper")
    hold = proxy.hold(matching("DELETE", name=pod.name))
    cascade = Following(deleter, tree.root, pb.PROPAGATION_BACKGROUND)
    await hold.arrived()

    await pod.edit(ownerReferences=[*(await pod.metadata())["ownerReferences"], keeper.reference(False)])
    hold.release()

    await cascade.done()
    assert await pod.state() == "live"
    assert await nursery.states(set(tree.things) - {pod}) == {"gone"}


async def test_a_shared_pod_holds_a_foreground_set_only_until_its_reference_is_dropped(deleter, nursery):
    tree, keeper = await nursery.tree(), await nursery.make(CLIQUE, "keeper")
    pod = await nursery.make(POD, "shared", tree.of(CLIQUE)[0], keeper)
    cascade = Following(deleter, tree.root, pb.PROPAGATION_FOREGROUND)
    await cascade.until(lambda now: reasons(now.blockers) == {"shared": "Shared"})

    await pod.edit(ownerReferences=[keeper.reference(False)])

    await cascade.done()
    assert await nursery.states([tree.root, *tree.things]) == {"gone"}
    assert await pod.state() == "live"


async def test_releasing_a_foreground_set_does_not_undo_a_switch_to_orphan(deleter, nursery, proxy):
    root = await nursery.make(POD_CLIQUE_SET, "model")
    hold = proxy.hold(matching("PATCH", "podcliquesets"))
    cascade = Following(deleter, root, pb.PROPAGATION_FOREGROUND)
    await hold.arrived()

    await root.delete("Orphan")
    hold.release()

    await cascade.until(lambda now: now.propagation == pb.PROPAGATION_ORPHAN)
    assert (await root.metadata())["finalizers"] == [ORPHAN]
    await root.edit(finalizers=None)
    await cascade.done()


async def test_an_owner_younger_than_the_list_of_owners_is_not_taken_for_gone(deleter, nursery, proxy):
    root = await nursery.make(POD_CLIQUE_SET, "model")
    await root.delete()
    hold = proxy.hold(listing("pods"))
    cascade = Following(deleter, root)
    await hold.arrived()

    young = await nursery.tree(members=34, pods=1)
    hold.release()

    await cascade.done()
    assert not deletes(proxy)
    assert await nursery.states(young.things) == {"live"}


@pytest.mark.parametrize("status", [403, 404], ids=["forbidden", "not-served"])
async def test_an_owner_that_cannot_be_read_counts_as_living(deleter, nursery, proxy, status):
    tree = await nursery.tree()
    proxy.inject(matching("GET", "podcliquesets"), status=status)

    await deleter.sweep(pb.SweepRequest(namespace=nursery.namespace, set_name=tree.root.name))

    assert not deletes(proxy)


@pytest.mark.parametrize("seed", range(12))
async def test_exactly_the_garbage_of_a_random_graph_goes(deleter, nursery, proxy, seed):
    chance = random.Random(seed)
    world, gone = random_graph(chance, width=3, states=("", "gone", "gone"))
    world["keeper"] = node("keeper")
    things = {}
    for uid, each in world.items():
        owners = [things[owner.uid] for owner in each.owners]
        things[uid] = await nursery.make(each.ref.kind, uid, *owners, labels=labels.of_set("model"))
    for uid in gone:
        await things[uid].delete()
        del world[uid]
    resource = chance.choice(["podcliquescalinggroups", "podcliques", "pods"])
    hold = proxy.hold(listing(resource), after=chance.random() < 0.5)
    sweep = asyncio.create_task(
        deleter.sweep(pb.SweepRequest(namespace=nursery.namespace, set_name="model"), timeout=60)
    )
    await hold.arrived()

    for uid in chance.sample(sorted(doomed(world)), min(2, len(doomed(world)))):
        if world[uid].ref.kind in (GROUP, CLIQUE) and chance.random() < 0.5:
            await things[uid].delete("Orphan")
            world[uid] = world[uid]._replace(finalizers=(ORPHAN,))
        else:
            references = (await things[uid].metadata())["ownerReferences"]
            await things[uid].edit(ownerReferences=[*references, things["keeper"].reference(False)])
            world[uid] = world[uid]._replace(owners=(*world[uid].owners, Owner(CLIQUE, "keeper", "keeper")))
    hold.release()
    await sweep

    expected = {uid for uid in doomed(world) if not world[uid].orphaning}
    assert {uid for uid in world if await things[uid].state() == "gone"} == expected
