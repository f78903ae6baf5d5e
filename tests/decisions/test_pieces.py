"""The small pure pieces that the decisions are made of."""

import pytest

from coppice.api import labels
from coppice.api.kinds import CLIQUE, POD
from coppice.controller.actions import Create, Remove
from coppice.controller.agenda import Agenda
from coppice.controller.conditions import Verdict, elapses, merge_conditions, timestamp
from coppice.controller.decisions.rollout import Unit, choose
from coppice.controller.records import trim_resource
from coppice.controller.render.patches import difference
from coppice.controller.render.pod_names import SLOTS, pod_name, recorded_slots, slot_in_use
from coppice.controller.setbacks import Problem
from coppice.controller.tasks import Concern, Task
from tests.decisions.store import merged

UNITS = {
    "old": {"outdated": True, "up": True, "chosen": False},
    "old-down": {"outdated": True, "up": False, "chosen": False},
    "going": {"outdated": True, "up": True, "chosen": True},
    "new": {"outdated": False, "up": True, "chosen": False},
    "new-down": {"outdated": False, "up": False, "chosen": False},
}
TASK = Task(Concern.PODS, "worker")


def clique(replicas=3, slots=""):
    metadata = {"name": "worker", "uid": "1", "resourceVersion": "1", "creationTimestamp": timestamp(0)}
    metadata["annotations"] = {labels.NAME_SLOTS: slots}
    return trim_resource(CLIQUE, {"metadata": metadata, "spec": {"replicas": replicas}})


def create(name, family="worker"):
    return Create(POD, {"metadata": {"name": name}}, clique(), family)


def fail(agenda, action, problem, now):
    agenda.begin(TASK, action)
    agenda.fail(TASK, action, problem, now)


@pytest.mark.parametrize(
    ("units", "wanted", "budget", "expected"),
    [
        pytest.param("old old old", 3, 1, [0], id="one-at-a-time"),
        pytest.param("new old old old", 4, 2, [1, 2], id="as-many-as-the-budget"),
        pytest.param("new-down old old", 3, 1, [], id="waits-for-the-replacement"),
        pytest.param("old old", 3, 1, [], id="a-missing-unit-uses-the-budget"),
        pytest.param("going old old", 3, 1, [], id="a-victim-in-flight-uses-the-budget"),
        pytest.param("old old-down old-down", 3, 1, [1, 2], id="those-that-are-down-go-for-free"),
        pytest.param("old old-down old", 3, 2, [1, 0], id="those-that-are-down-go-first"),
        pytest.param("old old-down", 2, 0, [1], id="out-of-turn-only-the-free-ones"),
        pytest.param("new new-down", 2, 2, [], id="nothing-outdated"),
    ],
)
def test_choose(units, wanted, budget, expected):
    listed = [Unit(index, **UNITS[state]) for index, state in enumerate(units.split())]
    assert [unit.item for unit in choose(listed, wanted, budget)] == expected


def test_no_two_indexes_or_slots_share_a_pod_name():
    owner = clique()
    names = {pod_name(owner, index, slot) for index in range(500) for slot in range(SLOTS)}
    assert len(names) == 500 * SLOTS
    assert {len(name) for name in names} == {len("worker-") + 5}


@pytest.mark.parametrize(
    ("replicas", "before", "moved", "expected"),
    [
        pytest.param(3, "", {1: 2}, [0, 2, 0, 0], id="moves-one-index"),
        pytest.param(3, "cd", {0: 0}, [0, 2, 0, 0], id="keeps-the-others"),
        pytest.param(1, "bbbc", {0: 3}, [3, 0, 0, 1], id="remembers-indexes-that-were-scaled-away"),
        pytest.param(3, "?!", {2: 1}, [0, 0, 1, 0], id="survives-a-hand-edit"),
    ],
)
def test_recorded_slots(replicas, before, moved, expected):
    after = clique(replicas, recorded_slots(clique(replicas, before), moved))
    assert [slot_in_use(after, index) for index in range(4)] == expected


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        pytest.param({"a": {"b": 1}}, {"a": {"b": 1}}, {}, id="equal"),
        pytest.param({"a": 1, "b": 2}, {"a": 1}, {"b": None}, id="removed"),
        pytest.param({"a": {"b": 1, "c": 2}}, {"a": {"b": 1, "c": 3}}, {"a": {"c": 3}}, id="nested"),
        pytest.param({"a": [1, 2]}, {"a": [1]}, {"a": [1]}, id="lists-go-whole"),
        pytest.param({"a": 1}, {"a": None, "b": None}, {"a": None}, id="none-is-absent"),
        pytest.param({}, {"emptyDir": {}}, {"emptyDir": {}}, id="an-empty-object-counts"),
    ],
)
def test_difference(old, new, expected):
    assert difference(old, new) == expected
    assert merged(old, expected) == merged({}, new)


@pytest.mark.parametrize(
    ("verdict", "expected"),
    [
        pytest.param(Verdict(True, "Other", ""), [("True", timestamp(10))], id="a-new-reason-keeps-the-time"),
        pytest.param(Verdict(False, "First", ""), [("False", timestamp(20))], id="a-new-status-moves-it"),
        pytest.param(Verdict(None, "First", ""), [("Unknown", timestamp(20))], id="unknown"),
        pytest.param(None, [], id="removed"),
    ],
)
def test_merge_conditions(verdict, expected):
    first = Verdict(True, "First", "")
    before = merge_conditions({}, {"Theirs": first, "Ours": first}, 10)
    theirs, *ours = merge_conditions({"conditions": before}, {"Ours": verdict}, 20)
    assert theirs == before[0]
    assert [(each["status"], each["lastTransitionTime"]) for each in ours] == expected


@pytest.mark.parametrize("began", [100, 100.5, 100.999])
def test_a_delay_never_elapses_early(began):
    assert began + 30 <= elapses(timestamp(began), 30) <= began + 31
    assert elapses(timestamp(began).lower(), 30) == elapses(timestamp(began), 30)


@pytest.mark.parametrize(
    ("problem", "longest_delays"),
    [
        pytest.param(Problem("timeout"), [0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 5, 5], id="transient"),
        pytest.param(Problem("quota", refused=True), [1, 2, 4, 8, 16, 30, 30], id="refused"),
        pytest.param(Problem("throttled", retry_after=7), [7, 7], id="as-the-server-asks"),
    ],
)
def test_retries_back_off(problem, longest_delays):
    agenda, action, now = Agenda(), create("a"), 0
    for longest in longest_delays:
        fail(agenda, action, problem, now)
        assert 0.74 * longest < agenda.setbacks.retry_at(action) - now < 1.01 * longest
        now = agenda.setbacks.retry_at(action)
    agenda.begin(TASK, action)
    agenda.succeed(TASK, action)
    assert agenda.setbacks.retry_at(action) == 0


@pytest.mark.parametrize("refused", [True, False])
def test_only_a_refusal_holds_back_the_family(refused):
    agenda = Agenda()
    fail(agenda, create("a"), Problem("no", refused), 0)
    assert (agenda.setbacks.retry_at(create("b")) > 0) is refused
    assert agenda.setbacks.retry_at(create("c", family="leader")) == 0


def test_requests_that_fail_together_count_once():
    agenda = Agenda()
    for name in "abc":
        fail(agenda, create(name), Problem("quota", refused=True), 0)
    assert [setback.failures for setback in agenda.setbacks.current(0)] == [1]


def test_a_failed_removal_may_have_happened():
    agenda, action = Agenda(), Remove(clique(), ())
    fail(agenda, action, Problem("timeout"), 0)
    assert agenda.is_replacing(action.subjects[0], 0.1)
