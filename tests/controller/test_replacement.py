"""Lost pods come back under their index, and an index never has two."""

import pytest

from coppice.api.kinds import CLIQUE, GANG, GROUP, HPA, POD, SERVICE
from tests.support.builders import clique, pod_clique_set, simple1
from tests.support.proxy import matching
from tests.support.user import STOP_AFTER, assert_one_pod_per_index, image_of, uids
from tests.support.waiting import eventually

WEB = pod_clique_set("web", [clique("a", 3)])


@pytest.mark.parametrize("how", ["deleted", "evicted", "failed", "succeeded"])
async def test_a_lost_pod_returns_alone_under_its_index(operator, user, kube, how):
    before = await user.run(WEB, 3)
    lost = before.pop("web-0-a-1")
    name = lost["metadata"]["name"]
    if how == "deleted":
        await user.lose(lost)
    elif how == "evicted":
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        await kube.request("POST", f"/api/v1/namespaces/{user.namespace}/pods/{name}/eviction", body=eviction)
    else:
        await user.set_state(lost, how)

    after = await user.ready(3, unlike={"lost": lost})
    assert uids(before).items() < uids(after).items()
    assert "web-0-a-1" in after
    names = sorted(pod["metadata"]["name"] for pod in after.values())
    await user.names(POD, names)
    await user.until(
        GANG,
        "web-0",
        lambda gang: [each["name"] for each in gang["spec"]["podgroups"][0]["podReferences"]] == names,
    )


async def test_a_pod_stuck_terminating_neither_counts_nor_delays_its_replacement(operator, user):
    pods = await user.run(pod_clique_set("web", [clique("a", annotations={STOP_AFTER: "never"})]), 1)
    for stuck in (1, 2):
        await user.lose(pods["web-0-a-0"])
        pods = await user.ready(1, unlike=pods)
        assert len(await user.list(POD)) == stuck + 1
    await user.caught_up()
    status = (await user.get(CLIQUE, "web-0-a"))["status"]
    assert (status["replicas"], status["scheduledReplicas"]) == (1, 1)


async def test_creates_that_get_no_answer_make_no_second_pod(proxied, user, proxy, recorder):
    history = await recorder(POD)
    proxy.pause_watches("pods")
    lost_replies = proxy.inject(matching("POST", "pods"), reset="after", times=3)
    await user.apply(WEB)
    await eventually(lambda: any(request.status == 409 for request in proxy.requests))
    proxy.resume_watches("pods")
    await user.ready(3)
    assert lost_replies.hits == 3
    assert len(history.names("ADDED")) == 3


async def test_a_recreated_clique_makes_no_twin_of_a_pod_that_it_cannot_see(proxied, user, proxy, recorder):
    history = await recorder(POD)
    proxy.pause_watches("pods")
    proxy.inject(matching("POST", "pods"), reset="after", times=1)
    await user.apply(pod_clique_set("web", [clique("a")]))
    await eventually(lambda: history.names("ADDED"))
    (name,) = history.names("ADDED")
    await user.delete_children("pclq/web-0-a", cascade="orphan")
    looking = matching("GET", "pods", name=name, agent="coppice-controller")
    await eventually(lambda: sum(map(looking, proxy.requests)) > 1)
    proxy.resume_watches("pods")
    await user.ready(1)
    await user.settled("web")
    assert len(history.names("ADDED")) == 1


async def test_a_create_that_lands_after_a_restart_makes_no_second_pod(proxied, user, proxy, recorder, kube):
    history = await recorder(POD)
    old = await user.run(pod_clique_set("web", [clique("a", annotations={STOP_AFTER: "never"})]), 1)
    late = proxy.hold(matching("POST", "pods"))
    await user.lose(old["web-0-a-0"])
    request = await late.arrived()
    await proxied.controller.kill()
    # With its predecessor gone, the first name is free again.
    await kube.delete(POD, user.namespace, old["web-0-a-0"]["metadata"]["name"], grace_seconds=0)
    await proxied.controller.start()

    new = await user.ready(1, unlike=old)
    assert new["web-0-a-0"]["metadata"]["name"] == request.body["metadata"]["name"]
    late.release()
    await user.caught_up()
    assert_one_pod_per_index(history.events)


async def test_a_pod_is_replaced_with_the_planner_and_the_deleter_down(operator, user):
    before = await user.run(simple1(), 15)
    await operator.stop()
    await operator.controller.start()
    lost = {name: before.pop(name) for name in ("simple1-0-pcd-0", "simple1-0-sga-3-pcb-1")}
    for pod in lost.values():
        await user.lose(pod)
    assert uids(before).items() < uids(await user.ready(15, unlike=lost)).items()
    await user.settled("simple1")


async def test_children_deleted_by_hand_come_back(operator, user, recorder):
    history = await recorder(POD)
    before = await user.run(simple1(), 15)
    expected = {kind: list(await user.list(kind)) for kind in (GROUP, CLIQUE, GANG, SERVICE, HPA)}
    await user.delete_children("pg/simple1-0", "service/simple1-0", "hpa/simple1-0-pca", "pclq/simple1-0-pcd")
    await user.delete_children("pcsg/simple1-0-sga", cascade="foreground")

    kept = {name: before.pop(name) for name in ("simple1-0-pca-0", "simple1-0-pca-1")}
    assert uids(kept).items() < uids(await user.ready(15, unlike=before)).items()
    for kind, names in expected.items():
        await user.names(kind, names)
    assert_one_pod_per_index(history.events)


async def test_children_edited_by_hand_are_mended_without_a_restart(operator, user, kube):
    before = await user.run(simple1(), 15)
    containers = [{"name": "other", "image": "other"}]
    stripped = {"app.kubernetes.io/part-of": None, "grove.io/pod-template-hash": "other"}
    edits = [
        (CLIQUE, "simple1-0-pca", {"spec": {"podSpec": {"containers": containers, "hostNetwork": True}}}),
        (CLIQUE, "simple1-0-sga-2-pcb", {"metadata": {"labels": stripped | {"extra": "x"}}}),
        (GROUP, "simple1-0-sga", {"spec": {"minAvailable": 4, "cliqueNames": ["pcb"]}}),
        (GANG, "simple1-0", {"spec": {"podgroups": []}}),
        (SERVICE, "simple1-0", {"metadata": {"labels": None}, "spec": {"publishNotReadyAddresses": False}}),
        (HPA, "simple1-0-pca", {"spec": {"maxReplicas": 50}}),
    ]
    for kind, name, patch in edits:
        good = await user.get(kind, name)
        await kube.patch(kind, user.namespace, name, patch)
        await user.until(
            kind,
            name,
            lambda item, good=good: (
                (item["spec"], item["metadata"].get("labels")) == (good["spec"], good["metadata"]["labels"])
            ),
        )
    await user.settled("simple1")
    after = await user.ready(15)
    assert uids(after) == uids(before)
    assert "other" not in map(image_of, after.values())


async def test_a_pod_made_from_an_edited_clique_is_replaced_once_it_is_mended(operator, user, kube):
    before = await user.run(WEB, 3)
    await operator.stop()
    edit = {"spec": {"podSpec": {"containers": [{"name": "main", "image": "by-hand"}]}}}
    await kube.patch(CLIQUE, user.namespace, "web-0-a", edit)
    await operator.controller.start()
    lost = before.pop("web-0-a-1")
    await user.lose(lost)
    stray = (await user.ready(3, unlike={"lost": lost}))["web-0-a-1"]
    assert image_of(stray) == "by-hand"

    await operator.deleter.start()
    await operator.planner.start()
    after = await user.ready(3, unlike={"stray": stray})
    assert uids(before).items() < uids(after).items()
    assert image_of(after["web-0-a-1"]) == image_of(lost)
