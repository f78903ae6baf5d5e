"""A short soak, and proof that each of its checks can fail."""

import asyncio

import pytest

from coppice.api.kinds import POD, SERVICE
from coppice.sandbox.soak.growth import growth_of
from coppice.sandbox.soak.model import Slot
from coppice.sandbox.soak.run import Soak
from coppice.sandbox.soak.witness import Seen, Witness
from tests.support.waiting import eventually

ROOT = Seen("s", Slot("PodCliqueSet", "s"), "s", "root", "", False, False, True, 1)
OLD = Seen("s", Slot("Pod", "s-0-front-0", "v1"), "old", "1", "root", False, True, True, 1)
NEW = OLD._replace(slot=OLD.slot._replace(image="v2"), name="new", uid="2")


def marked(pod):
    return pod._replace(deleting=True, holding=False)


def witness_of(*shapes):
    """Each shape is the list of its pods."""
    witness = Witness()
    for pods in shapes:
        witness.ask("s", frozenset(each.slot for each in (ROOT, *pods)))
    witness.observe(None, ROOT)
    return witness


async def test_a_short_soak_finds_nothing(no_services, cluster, kube, namespace):
    # As in the default namespace, where the command runs.
    await kube.create(SERVICE, namespace, {"metadata": {"name": "kubernetes"}, "spec": {"clusterIP": "None"}})
    report = await Soak(cluster.sandbox, namespace, seed=1, note=print).run(10)
    assert report.findings == []
    assert min(report.changes, report.pods_deleted, report.kills, report.faults) > 0


async def test_a_pod_deleted_behind_its_back_ends_the_soak(no_services, cluster, kube, namespace):
    soak = asyncio.create_task(Soak(cluster.sandbox, namespace, seed=1, note=print).run(60))
    pods = await eventually(lambda: kube.list_all(POD, namespace, labels="grove.io/podclique=still-0-front"))
    await kube.delete(POD, namespace, name := pods[0]["metadata"]["name"])
    assert (await soak).findings == [f"wrongly deleted: Pod {name}"]


@pytest.mark.parametrize("end", [marked, lambda _: None], ids=["gracefully", "at-once"])
@pytest.mark.parametrize(
    ("shapes", "pod", "wrong"),
    [
        pytest.param([[OLD]], OLD, True, id="unchanged"),
        pytest.param([[OLD], []], OLD, False, id="scaled-in"),
        pytest.param([[OLD], [NEW]], OLD, False, id="outdated"),
        pytest.param([[OLD], [NEW]], NEW, True, id="already-updated"),
        pytest.param([[OLD], [NEW], [OLD]], OLD, False, id="rolled-back"),
    ],
)
def test_a_deletion_needs_a_reason(shapes, pod, wrong, end):
    witness = witness_of(*shapes)
    witness.observe(None, pod)
    witness.observe(pod, end(pod))
    assert witness.findings == [f"wrongly deleted: Pod {pod.name}"] * wrong


def member(hostname, image):
    return OLD._replace(slot=Slot("Pod", f"s-0-{hostname}", image), name=hostname, uid=f"{hostname}/{image}")


@pytest.mark.parametrize(
    ("other", "made_lately", "excused"),
    [
        pytest.param(member("work-2-leader-0", "v1"), True, 1, id="made-across-the-edit"),
        pytest.param(member("work-2-leader-0", "v1"), False, 0, id="an-ordinary-update"),
        pytest.param(member("work-2-leader-0", "v2"), True, 0, id="all-up-to-date"),
        pytest.param(member("work-1-leader-0", "v1"), True, 0, id="another-replica"),
        pytest.param(member("work-2-worker-0", "v1"), True, 0, id="its-own-predecessor"),
        pytest.param(member("front-0", "v1"), True, 0, id="standalone"),
    ],
)
def test_a_pod_may_go_once_with_an_outdated_sibling_that_was_made_lately(other, made_lately, excused):
    worker = member("work-2-worker-0", "v2")
    witness = witness_of([other])
    witness.observe(None, other)
    if not made_lately:
        witness.converged("s")
    witness.ask("s", frozenset({ROOT.slot, worker.slot}))
    witness.observe(other, None)
    for _ in range(2):
        witness.observe(None, worker)
        witness.observe(worker, None)
    assert witness.findings == [f"wrongly deleted: Pod {worker.name}"] * (2 - excused)


def test_a_reason_lapses_when_the_set_has_converged():
    witness = witness_of([OLD], [], [OLD])
    witness.observe(None, OLD)
    witness.converged("s")
    witness.observe(OLD, None)
    assert witness.findings == ["wrongly deleted: Pod old"]


def test_a_pod_that_was_created_for_a_deleted_owner_may_go():
    witness = witness_of([OLD], [])
    witness.ask("s", frozenset())
    witness.observe(ROOT, None)
    witness.converged("s")
    witness.ask("s", frozenset({ROOT.slot, OLD.slot}))
    witness.observe(None, OLD)
    witness.observe(OLD, None)
    assert witness.findings == []


def test_a_bystander_is_never_excused():
    witness = witness_of([])
    witness.bystanders.add(OLD.uid)
    witness.observe(None, OLD)
    witness.observe(OLD, None)
    assert witness.findings == ["wrongly deleted: Pod old"]


def test_a_restart_in_place_is_found():
    witness = witness_of([OLD], [NEW])
    witness.observe(None, OLD)
    witness.observe(OLD, OLD._replace(slot=NEW.slot))
    assert witness.findings == ["restarted in place: Pod old now runs v2"]


@pytest.mark.parametrize(
    ("first", "expected"),
    [(OLD, ["duplicate index: Pods old and new are both s-0-front-0"]), (marked(OLD), [])],
)
def test_an_index_is_free_only_when_its_pod_is_marked(first, expected):
    witness = witness_of([OLD], [NEW])
    witness.observe(None, first)
    witness.observe(None, NEW)
    assert witness.findings == expected


@pytest.mark.parametrize(
    ("present", "expected"),
    [
        ([NEW], []),
        ([], ["missing Pod s-0-front-0 v2"]),
        ([NEW, marked(OLD)], ["leaked Pod old"]),
        ([NEW._replace(owner="gone")], ["ownerless Pod new"]),
        ([NEW._replace(well=False)], ["unready Pod new"]),
    ],
)
def test_converged_means_exactly_what_was_asked_for(present, expected):
    witness = witness_of([NEW])
    for pod in present:
        witness.observe(None, pod)
    assert witness.differences("s") == expected


@pytest.mark.parametrize(
    ("samples", "flat"),
    [
        pytest.param([40] * 15 + [70] * 85, True, id="warming-up"),
        pytest.param([70] * 95 + [120] * 5, True, id="a-spike"),
        pytest.param([70 + step / 5 for step in range(100)], False, id="a-steady-leak"),
    ],
)
def test_growing_memory_is_told_from_noise(samples, flat):
    assert growth_of(samples).is_flat == flat
