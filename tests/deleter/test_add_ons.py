"""ResourceClaims, and the PodGroups that a server may or may not serve."""

import asyncio
import contextlib

import pytest

from coppice.api import kinds, labels
from coppice.api.kinds import CLIQUE, GANG, GROUP, POD, POD_CLIQUE_SET, RESOURCE_CLAIM
from coppice.kube import errors
from coppice_client import CallError
from coppice_client.v1 import deleter_pb2 as pb
from tests.deleter.calls import Following, counts, deletes, reasons
from tests.support.proxy import matching
from tests.support.waiting import eventually

POD_GROUPS = (kinds.KAI_POD_GROUP, kinds.VOLCANO_POD_GROUP, kinds.COSCHEDULING_POD_GROUP)
IN_USE = "resource.kubernetes.io/delete-protection"

pytestmark = pytest.mark.usefixtures("collector_paused")


def definition(kind):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": kind.api_version.rpartition("/")[2], "served": True, "storage": True, "schema": schema}
    names = {"kind": kind.name, "plural": kind.plural}
    return {
        "metadata": {
            "name": f"{kind.plural}.{kind.group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved, a test"},
        },
        "spec": {"group": kind.group, "scope": "Namespaced", "names": names, "versions": [version]},
    }


@pytest.fixture
async def pod_groups(kube):
    installed = []
    for kind in POD_GROUPS:
        with contextlib.suppress(errors.AlreadyExists):
            installed.append((await kube.create(kinds.CRD, "", definition(kind)))["metadata"]["name"])

    async def served():
        with contextlib.suppress(errors.NotFound, errors.Transient):
            return await asyncio.gather(*(kube.page(kind) for kind in POD_GROUPS))

    await eventually(served)
    yield
    for name in installed:
        await kube.delete(kinds.CRD, "", name)

    async def removed():
        definitions = await kube.list_all(kinds.CRD, metadata_only=True)
        assert not {each["metadata"]["name"] for each in definitions} & set(installed)

    await eventually(removed)


def victims(root, *things):
    guards = [pb.Guard(object=root.ref, generation=1)]
    return pb.DeleteVictimsRequest(guards=guards, victims=[pb.Victim(object=each.ref) for each in things])


async def make_pod_groups(nursery, gang, name):
    return [await nursery.make(kind, name, gang) for kind in POD_GROUPS]


async def test_pod_groups_go_as_victims_in_a_sweep_and_before_a_foreground_set(pod_groups, deleter, nursery):
    root = await nursery.make(POD_CLIQUE_SET, "model")
    kept, pruned = [await nursery.make(GANG, name, root) for name in ("kept", "pruned")]
    chosen, *namesakes = await make_pod_groups(nursery, kept, "kept")
    stranded = await make_pod_groups(nursery, pruned, "pruned")

    response = await deleter.delete_victims(victims(root, chosen, pruned))
    assert set(response.deleted_uids) == {chosen.uid, pruned.uid}
    swept = await deleter.sweep(pb.SweepRequest(set_name="model", namespace=nursery.namespace))
    assert counts(swept) == {"PodGroup": (3, 3, 3)}
    assert await nursery.states([chosen, *stranded]) == {"gone"}
    assert await nursery.states(namesakes) == {"live"}

    await namesakes[0].edit(finalizers=["example.com/queue"])
    cascade = Following(deleter, root, pb.PROPAGATION_FOREGROUND)
    await cascade.until(lambda now: reasons(now.blockers) == {"kept": "Finalizer"})
    assert (await root.state(), await kept.state()) == ("terminating", "live")
    await namesakes[0].edit(finalizers=None)
    assert counts(await cascade.done()) == {"PodGroup": (2, 2, 2), "PodGang": (1, 1, 1)}


async def test_kinds_that_are_not_served_have_nothing_to_delete(deleter, nursery, proxy):
    tree = await nursery.tree(members=0)
    for resource in ("podgroups", "resourceclaims"):
        proxy.inject(matching(resource=resource), status=404)
    request = victims(tree.root)
    request.victims.add(object={"kind": "PodGroup", "namespace": nursery.namespace, "name": "a", "uid": "b"})

    assert (await deleter.delete_victims(request)).deleted_uids == ["b"]
    assert not (await deleter.sweep(pb.SweepRequest(namespace=nursery.namespace))).blockers
    assert not deletes(proxy)
    await Following(deleter, tree.root, pb.PROPAGATION_FOREGROUND).done()
    assert await nursery.states([tree.root, *tree.of(POD)]) == {"gone"}


async def test_a_kind_that_keeps_failing_holds_up_no_pod_and_is_not_called_done(deleter, nursery, proxy):
    deleted, swept, living = [await nursery.tree(name, members=0) for name in ("deleted", "swept", "living")]
    claim, pod = living.of(RESOURCE_CLAIM)[0], living.of(POD)[0]
    await swept.root.delete()
    proxy.inject(matching("GET", "resourceclaims"), status=500)

    cascade = Following(deleter, deleted.root, pb.PROPAGATION_BACKGROUND)
    sweep, culled = await asyncio.gather(
        deleter.sweep(pb.SweepRequest(namespace=nursery.namespace, set_name="swept"), timeout=60),
        deleter.delete_victims(victims(living.root, claim, pod), timeout=30),
        return_exceptions=True,
    )

    assert isinstance(sweep, CallError)
    assert "injected 500" in str(sweep)
    assert await nursery.states(swept.of(POD)) == {"gone"}
    assert (culled.deleted_uids, reasons(culled.failed)) == ([pod.uid], {claim.name: "Retrying"})
    await cascade.until(lambda now: counts(now).get("Pod") == (2, 2, 2))
    proxy.clear()
    assert counts(await cascade.done())["ResourceClaim"] == (1, 1, 1)


async def test_claims_with_only_the_sets_labels_go_with_their_group_or_clique(deleter, nursery):
    tree = await nursery.tree()
    group, (router, member, _) = tree.of(GROUP)[0], tree.of(CLIQUE)
    of_group, of_member, of_router = [
        await nursery.make(RESOURCE_CLAIM, each.name, each, labels=labels.of_set("model"))
        for each in (group, member, router)
    ]

    await Following(deleter, group, pb.PROPAGATION_BACKGROUND).done()
    assert await nursery.states([of_group, of_member]) == {"gone"}
    assert await of_router.state() == "live"

    await router.delete()
    await Following(deleter, router, set_name="model").done()
    assert await of_router.state() == "gone"
    assert await nursery.states(tree.of(RESOURCE_CLAIM)) == {"live"}


async def test_a_claim_in_use_is_waited_for_and_shown_after_the_pods(deleter, nursery):
    tree = await nursery.tree(members=0, pods=1, node="node-0", stop_after="never")
    (claim,), (pod,) = tree.of(RESOURCE_CLAIM), tree.of(POD)
    await claim.edit(finalizers=[IN_USE])
    cascade = Following(deleter, tree.root, pb.PROPAGATION_FOREGROUND)

    expected = [(pod.name, "Terminating"), (claim.name, "Terminating")]
    await cascade.until(lambda now: list(reasons(now.blockers).items()) == expected)
    await pod.delete(grace_seconds=0)
    await cascade.until(lambda now: list(reasons(now.blockers)) == [claim.name])
    assert await tree.root.state() == "terminating"

    await claim.edit(finalizers=None)
    await cascade.done()
