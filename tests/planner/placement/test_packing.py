"""Required and preferred domains. Unless told, a node has 8 GPUs and a pod takes one."""

import pytest

from tests.planner.placement.builders import domains, gang, node, placed, pods, scope, spec, used, where

# Free GPUs: zone a has racks of 16 and 8, zone b racks of 24 and 4. Rack names repeat between zones.
NODES = [
    *(node(path) for path in ("a/1/a1x", "a/1/a1y", "a/2/a2x", "b/1/b1x", "b/1/b1y", "b/1/b1z")),
    node("b/2/b2x", used(gpu=4)),
]
A1, A2, B1 = {"zone": "a", "rack": "1"}, {"zone": "a", "rack": "2"}, {"zone": "b", "rack": "1"}


def racks(result):
    return sorted({name[:2] for each in result.pods for name in each.nodes})


@pytest.mark.parametrize(
    ("level", "count", "expected"),
    [
        ("host", 4, "b/2/b2x"),
        ("host", 5, "a/1/a1x"),
        ("host", 9, None),
        ("rack", 4, "b/2"),
        ("rack", 5, "a/2"),
        ("rack", 9, "a/1"),
        ("rack", 17, "b/1"),
        ("rack", 25, None),
        ("zone", 24, "a"),
        ("zone", 25, "b"),
        ("zone", 29, None),
    ],
)
def test_a_required_domain_is_the_tightest_that_fits(level, count, expected):
    (result,) = placed(NODES, gang("g", pods("p", count), required=level))
    assert (result.fits, domains(result).get("g")) == (bool(expected), expected)
    assert all(name.startswith(expected[:3].replace("/", "")) for each in result.pods for name in each.nodes)


def test_set_group_and_clique_each_keep_their_domain():
    def group(name, workers):
        leader = scope(f"{name}-leader", pods(f"{name}-leader", 2, spec(4)), required="host")
        return scope(name, leader, pods(f"{name}-workers", workers), required="rack")

    (result,) = placed(NODES, gang("set", group("small", 0), group("large", 8), required="zone"))
    assert domains(result) == {
        "set": "a",
        "large": "a/1",
        "large-leader": "a/1/a1x",
        "small": "a/2",
        "small-leader": "a/2/a2x",
    }
    assert where(result)["large-workers"] == {"a1y": 8}


def test_a_zone_with_enough_room_in_the_wrong_racks_is_passed_over():
    groups = [scope(name, pods(name, 10), required="rack") for name in "xy"]
    (result,) = placed(NODES, gang("set", *groups, required="zone"))
    assert domains(result) == {"set": "b", "x": "b/1", "y": "b/1"}


def test_a_first_choice_that_strands_a_sibling_is_revised():
    sizes = {"a": 5, "b": 4, "c": 3, "d": 3, "e": 3, "f": 2}
    cliques = [scope(name, pods(name, size), required="host") for name, size in sizes.items()]
    (result,) = placed([node("z/r/m", gpu=10), node("z/r/n", gpu=10)], gang("g", *cliques))
    assert result.fits


PREFERENCES = {
    "met-by-best-fit": ({"preferred": "rack"}, 5, ["a2"]),
    "falls-back-to-one-zone": ({"preferred": "rack"}, 26, ["b1", "b2"]),
    "falls-back-to-few-racks": ({"preferred": "rack"}, 40, ["a1", "b1"]),
    "host-falls-back-to-one-rack": ({"preferred": "host"}, 12, ["a1"]),
    "steers-the-required-domain": ({"required": "zone", "preferred": "rack"}, 20, ["b1"]),
    "yields-to-a-recorded-domain": (
        {"required": "zone", "preferred": "rack", "domain": {"zone": "a"}},
        20,
        ["a1", "a2"],
    ),
    "anchor-beats-best-fit": ({"preferred": "rack", "anchors": ["b1z"]}, 2, ["b1"]),
    "most-anchors-win": ({"preferred": "rack", "anchors": ["b1z", "a1x", "a1y"]}, 2, ["a1"]),
    "stays-in-the-anchors-zone": ({"preferred": "rack", "anchors": ["b2x"]}, 6, ["b1", "b2"]),
    "anchor-that-is-gone": ({"preferred": "rack", "anchors": ["gone"]}, 5, ["a2"]),
}


@pytest.mark.parametrize(("fields", "count", "expected"), PREFERENCES.values(), ids=PREFERENCES)
def test_preferred_domains(fields, count, expected):
    (result,) = placed(NODES, gang("g", pods("p", count), **fields))
    assert (result.fits, racks(result)) == (True, expected)
    assert list(domains(result)) == (["g"] if "required" in fields else [])


def test_preferences_hold_at_three_levels():
    cliques = [scope(name, pods(name, 6), preferred="host") for name in "xyz"]
    (result,) = placed(NODES, gang("set", scope("group", *cliques, preferred="rack"), preferred="zone"))
    assert where(result) == {"x": {"b1x": 6}, "y": {"b1y": 6}, "z": {"b1z": 6}}


RECORDED = {
    "beats-best-fit": (B1, 2, ["b1"]),
    "is-never-left": (A2, 9, []),
    "has-no-nodes": ({"zone": "a", "rack": "9"}, 1, []),
    "dates-from-other-levels": ({"rack": "2"}, 12, ["a2", "b2"]),
}


@pytest.mark.parametrize(("domain", "count", "expected"), RECORDED.values(), ids=RECORDED)
def test_a_recorded_domain(domain, count, expected):
    (result,) = placed(NODES, gang("g", pods("p", count), required="rack", domain=domain))
    assert racks(result) == expected
    assert [dict(each.labels) for each in result.domains] == ([domain] if expected else [])


def test_a_recorded_domain_outlives_its_topology():
    (result,) = placed(NODES, gang("g", pods("p", 2), required="rack", domain=B1, levels=[]))
    assert racks(result) == ["b1"]


def test_a_recorded_rack_decides_the_zone_around_it():
    running = scope("running", required="rack", domain=B1)
    (result,) = placed(NODES, gang("set", running, pods("p"), required="zone"))
    assert domains(result) == {"set": "b"}


def member(name, count, **fields):
    return gang(name) | {"scope": scope("set", pods(name, count), required="rack", **fields)}


def test_gangs_that_name_one_scope_share_its_domain():
    results = placed(NODES, member("base", 9), member("second", 2), member("third", 6))
    assert [domains(result) for result in results] == [{"set": "a/1"}, {"set": "a/1"}, {}]


def test_a_shared_scope_takes_the_domain_that_any_gang_records():
    results = placed(NODES, member("first", 1), member("second", 1, domain=B1))
    assert [racks(result) for result in results] == [["b1"], ["b1"]]


def test_a_gang_that_does_not_fit_leaves_a_shared_scope_free():
    results = placed(NODES, member("first", 25), member("second", 1))
    assert [racks(result) for result in results] == [[], ["b2"]]


@pytest.mark.parametrize(
    ("later", "expected"),
    [(0, "b/2"), (6, "a/2"), (14, "a/1"), (99, "b/1")],
    ids=["none", "some", "more", "too-many-takes-the-roomiest"],
)
def test_a_domain_is_chosen_with_what_follows_in_mind(later, expected):
    scaled = scope("scaled", pods("scaled", later), later=True)
    (result,) = placed(NODES, gang("set", pods("base", 2), scaled, required="rack"))
    assert domains(result) == {"set": expected}
    assert [(each.id, len(each.nodes)) for each in result.pods] == [("base", 2)]
    assert not result.reasons

    (result,) = placed(NODES, gang("set", pods("base", 2, extra=later), required="rack"))
    assert domains(result) == {"set": expected}


def test_the_constraints_of_later_pods_guide_the_choice_too():
    scaled = scope("scaled", pods("scaled", 20), required="rack", later=True)
    (result,) = placed(NODES, gang("set", pods("base", 2), scaled, required="zone"))
    assert domains(result) == {"set": "b"}


@pytest.mark.parametrize(("others", "expected"), [([node("z/2/n")], "z/2"), ([], "z/1")])
def test_room_for_later_pods_is_avoided_but_not_reserved(others, expected):
    first = gang("first", pods("base", 2), scope("scaled", pods("scaled", 6), later=True), required="rack")
    results = placed([node("z/1/m"), *others], first, gang("second", pods("p", 4), required="rack"))
    assert [domains(result) for result in results] == [{"first": "z/1"}, {"second": expected}]


def test_extra_pods_stay_in_the_required_domain():
    (result,) = placed(NODES, gang("g", pods("p", 1, extra=30), required="rack", domain=A1))
    assert (result.fits, where(result)) == (True, {"p": {"a1x": 8, "a1y": 8}})


def test_a_node_without_the_labels_serves_only_pods_that_require_no_domain():
    results = placed(
        [node("bare")], gang("a", pods("a"), required="rack"), gang("b", pods("b"), preferred="rack")
    )
    assert [result.fits for result in results] == [False, True]


def test_a_preference_for_an_unknown_level_is_a_caveat():
    (result,) = placed(NODES, gang("g", pods("p"), preferred="block"))
    assert result.fits
    assert result.caveats == ["the preference for one block is ignored: the topology has no such level"]


@pytest.mark.parametrize(
    ("domain", "expected"),
    [({}, ["a2"]), (B1, ["b1"]), ({"zone": "b"}, ["b2"]), ({"zone": "gone"}, [])],
    ids=["free", "rack", "zone", "gone"],
)
def test_one_gangs_recorded_domain_hides_no_node_from_another(domain, expected):
    first = gang("first", pods("p", 16), required="rack", domain=A1)
    results = placed(NODES, first, gang("second", pods("q"), required="zone", domain=domain))
    assert [racks(result) for result in results] == [["a1"], expected]
