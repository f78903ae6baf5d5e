"""A UID under the wrong kind or name, from a caller or in an owner reference, condemns nothing that lives."""

from types import SimpleNamespace

import grpc
import pytest

from coppice.api import kinds, labels
from coppice.api.kinds import CLIQUE, GANG, GROUP, POD, POD_CLIQUE_SET, POD_GANG_SET
from coppice_client import CallError
from coppice_client.v1 import deleter_pb2 as pb
from tests.deleter.calls import Following, deletes, listing, reasons

pytestmark = pytest.mark.usefixtures("collector_paused")


def misnamed(thing, kind, name):
    return pb.ObjectRef(kind=kind.name, namespace=thing.namespace, name=name, uid=thing.uid)


async def run(deleter, target, **fields):
    return [
        each async for each in deleter.run_cascade(pb.RunCascadeRequest(target=target, **fields), timeout=60)
    ]


async def test_a_live_uid_as_another_target_is_refused(deleter, nursery, proxy):
    tree = await nursery.tree()
    group, clique = tree.of(GROUP)[0], tree.of(CLIQUE)[0]
    mistakes = [
        (tree.root, POD_GANG_SET, "model"),
        (tree.root, GROUP, group.name),
        (group, POD_CLIQUE_SET, "model"),
        (clique, POD_CLIQUE_SET, "model"),
        (group, CLIQUE, tree.of(CLIQUE)[-1].name),
        (tree.of(POD)[0], CLIQUE, clique.name),
    ]

    for thing, kind, name in mistakes:
        for fields in ({}, {"propagation": pb.PROPAGATION_BACKGROUND}, {"dry_run": True}):
            with pytest.raises(CallError, match=f"that of {thing.kind.name} {thing.name},") as caught:
                await run(deleter, misnamed(thing, kind, name), **fields)
            assert (caught.value.code, caught.value.reason) == (
                grpc.StatusCode.INVALID_ARGUMENT,
                "TARGET_MISTAKEN",
            )

    assert not deletes(proxy)


async def test_the_uid_of_a_foreign_owner_condemns_nothing(deleter, nursery, proxy):
    foreign = await nursery.make(kinds.SERVICE, "foreign")
    await nursery.make(POD, "theirs", foreign, labels=labels.of_set("model"))
    target = misnamed(foreign, POD_CLIQUE_SET, "model")

    assert not (await run(deleter, target, dry_run=True))[0].would_delete
    await run(deleter, target)

    assert not deletes(proxy)


async def test_a_misnamed_reference_does_not_condemn_the_owners_other_dependents(deleter, nursery):
    tree = await nursery.tree()
    clique = tree.of(CLIQUE)[0]
    # The set of another name is not listed, so it is known only by its references.
    neighbour = await nursery.make(POD_CLIQUE_SET, "neighbour")
    theirs = await nursery.make(CLIQUE, "theirs", neighbour, labels=labels.of_set("model"))
    for name, owner in (("names-a-clique", clique), ("names-a-set", neighbour)):
        reference = owner.reference() | {"kind": POD_CLIQUE_SET.name, "name": "absent"}
        await nursery.make(GANG, name, tree.root, ownerReferences=[reference])

    await deleter.sweep(pb.SweepRequest(namespace=nursery.namespace, set_name="model"))

    assert await nursery.states([theirs, *tree.things]) == {"live"}


async def test_a_mistaken_cascade_is_not_joined_by_the_true_one(deleter, nursery, proxy):
    tree = await nursery.tree()
    hold = proxy.hold(listing("pods"))
    mistaken = Following(deleter, SimpleNamespace(ref=misnamed(tree.root, POD_GANG_SET, "model")))
    await hold.arrived()

    cascade = Following(deleter, tree.root, pb.PROPAGATION_BACKGROUND)
    await cascade.until(lambda now: now.target == tree.root.ref)
    hold.release()

    await cascade.done()
    await mistaken
    assert await nursery.states(tree.things) == {"gone"}


async def test_a_victim_with_its_owners_uid_is_refused(deleter, nursery):
    tree = await nursery.tree()
    clique, (pod, _) = tree.of(CLIQUE)[0], tree.beneath(tree.of(CLIQUE)[0])
    victims = [pb.Victim(object=pod.ref), pb.Victim(object=misnamed(clique, POD, "mistake"))]
    guards = [pb.Guard(object=tree.root.ref, generation=1)]

    response = await deleter.delete_victims(pb.DeleteVictimsRequest(guards=guards, victims=victims))

    assert (response.deleted_uids, reasons(response.failed)) == ([pod.uid], {"mistake": "Refused"})
    assert await clique.state() == "live"
