import copy
import json
import random
import re

import pytest

from coppice.api import limits, names
from coppice.planner.layout import lay_out
from coppice_client.v1.planner_pb2 import Pack, RollingUpdate
from tests.api.manifests import EXPLICIT, FRONT, GROUP, LEADER, MAIN, RACK, REMOVE, WORKER, edited
from tests.support.builders import clique, group, pod_clique_set, simple1


def layout_of(manifest, groups=None, cliques=None):
    response = lay_out(manifest, groups or {}, cliques or {})
    assert not response.violations
    return response.layout


def gangs_of(layout):
    return [
        (gang.name, gang.base_gang, [(c.name, c.replicas) for c in gang.cliques]) for gang in layout.gangs
    ]


def parents_of(layout):
    return {
        each.name.removeprefix("demo-0-"): [
            name.removeprefix("demo-0-") for name in layout.parents[each.parents].cliques
        ]
        for gang in layout.gangs
        for each in gang.cliques
        if each.HasField("parents")
    }


@pytest.mark.parametrize(("kind", "delay"), [("PodCliqueSet", 4 * 3600), ("PodGangSet", 30)])
def test_simple1(kind, delay):
    layout = layout_of(simple1(kind))

    def members(index):
        return [(f"simple1-0-sga-{index}-pcb", 2), (f"simple1-0-sga-{index}-pcc", 1)]

    assert gangs_of(layout) == [
        ("simple1-0", "", [("simple1-0-pca", 2), ("simple1-0-pcd", 1), *members(0), *members(1)]),
        ("simple1-0-sga-0", "simple1-0", members(2)),
        ("simple1-0-sga-1", "simple1-0", members(3)),
    ]
    assert [(each.name, each.replicas) for each in layout.groups] == [("simple1-0-sga", 4)]
    assert [(each.group, each.group_replica) for each in layout.gangs[2].cliques] == [
        ("simple1-0-sga", 3)
    ] * 2
    assert [(t.min_available, t.min_available_stated) for t in layout.clique_templates] == [
        (count, False) for count in (2, 2, 1, 1)
    ]
    scalers = [
        json.loads(each.autoscaling) for each in (layout.clique_templates[0], layout.group_templates[0])
    ]
    assert [(each["minReplicas"], each["maxReplicas"]) for each in scalers] == [(2, 5), (4, 6)]
    assert (layout.termination_delay_seconds, layout.scheduler_name) == (delay, "default-scheduler")
    assert layout.publish_not_ready_addresses
    assert not layout.update_on_delete
    assert not layout.parents


@pytest.mark.parametrize(
    ("changes", "live", "expected"),
    [
        pytest.param({}, None, {"demo-0": [0, 1], "demo-0-model-0": [2]}, id="template"),
        pytest.param(
            {}, 4, {"demo-0": [0, 1], "demo-0-model-0": [2], "demo-0-model-1": [3]}, id="scaled-out"
        ),
        pytest.param({}, 1, {"demo-0": [0]}, id="below-minimum"),
        pytest.param({}, 0, {"demo-0": []}, id="idle"),
        pytest.param({f"{GROUP}.replicas": 0}, 3, {"demo-0": [0, 1], "demo-0-model-0": [2]}, id="woken"),
        pytest.param({f"{GROUP}.minAvailable": 0}, 1, {"demo-0": [], "demo-0-model-0": [0]}, id="no-minimum"),
        pytest.param({"/spec.replicas": REMOVE}, 3, {}, id="no-set-replicas"),
    ],
)
def test_group_replicas_by_gang(changes, live, expected):
    layout = layout_of(edited(changes), {} if live is None else {"demo-0-model": live})
    assert {g.name: sorted({c.group_replica for c in g.cliques if c.group}) for g in layout.gangs} == expected


def test_live_clique_counts_win_and_idle_cliques_stay():
    live = {"demo-0-front": 0, "demo-0-model-2-worker": 7, "demo-0-model-9-worker": 2_000_000_000}
    layout = layout_of(edited({f"{LEADER}.spec.replicas": 0}), cliques=live)
    assert [[each.replicas for each in gang.cliques] for gang in layout.gangs] == [[0, 0, 3, 0, 3], [0, 7]]
    assert [template.min_available for template in layout.clique_templates] == [2, 1, 3]


BASE_LEADERS = ["model-0-leader", "model-1-leader"]
IN_ORDER = {"cliqueStartupType": "CliqueStartupTypeInOrder"}
FRONT_LAST = {**EXPLICIT, f"{FRONT}.spec.startsAfter": ["worker", "leader"]}


@pytest.mark.parametrize(
    ("changes", "live", "expected"),
    [
        pytest.param({f"{FRONT}.spec.startsAfter": ["leader"]}, 3, {}, id="any-order"),
        pytest.param(
            IN_ORDER,
            3,
            {
                "model-0-leader": ["front"],
                "model-1-leader": ["front"],
                "model-0-worker": BASE_LEADERS,
                "model-1-worker": BASE_LEADERS,
                "model-2-worker": ["model-2-leader"],
            },
            id="in-order-stays-within-a-gang",
        ),
        pytest.param(
            FRONT_LAST, 3, {"front": ["model-0-worker", "model-1-worker", *BASE_LEADERS]}, id="explicit"
        ),
        pytest.param(
            FRONT_LAST, 1, {"front": ["model-0-worker", "model-0-leader"]}, id="group-below-minimum"
        ),
        pytest.param(FRONT_LAST, 0, {}, id="idle-group"),
    ],
)
def test_start_order(changes, live, expected):
    assert parents_of(layout_of(edited(changes), {"demo-0-model": live})) == expected


def test_members_get_the_group_variables_first():
    own = [{"name": "A", "value": "$(GROVE_PCSG_INDEX)"}, {"name": "GROVE_PCSG_NAME", "value": "mine"}]
    manifest = edited(
        {
            f"{MAIN}.env": own,
            f"{WORKER}.spec.podSpec.containers[0].env": own,
            f"{WORKER}.spec.podSpec.initContainers": [{"name": "init"}],
            f"{GROUP}.cliqueNames": ["worker", "leader"],
        }
    )
    untouched = copy.deepcopy(manifest)
    front, leader, worker = layout_of(manifest).clique_templates

    def from_label(name, label):
        return {
            "name": name,
            "valueFrom": {"fieldRef": {"fieldPath": f"metadata.labels['grove.io/{label}']"}},
        }

    ours = [
        from_label("GROVE_PCSG_NAME", "podcliquescalinggroup"),
        {"name": "GROVE_PCSG_TEMPLATE_NUM_PODS", "value": "4"},
        from_label("GROVE_PCSG_INDEX", "podcliquescalinggroup-replica-index"),
    ]
    assert json.loads(worker.pod_spec)["containers"][0]["env"] == [*ours, own[0]]
    assert json.loads(worker.pod_spec)["initContainers"][0]["env"] == ours
    assert json.loads(front.pod_spec)["containers"][0]["env"] == own
    assert (worker.pod_index_offset, leader.pod_index_offset) == (0, 3)
    assert [each.HasField("group_template") for each in (front, worker)] == [False, True]
    assert manifest == untouched


def test_settings_reach_the_layout():
    metric = {"type": "Pods", "pods": {"metric": {"name": "a"}, "target": {"type": "Value", "value": "0.5"}}}
    changes = {
        "/spec.updateStrategy.type": "OnDelete",
        "terminationDelay": "1m30s",
        "priorityClassName": "high",
        "headlessServiceConfig.publishNotReadyAddresses": False,
        f"{GROUP}.topologyConstraint": RACK,
        f"{GROUP}.rollingUpdate": {"maxUnavailable": 2, "progressDeadline": "10m"},
        f"{GROUP}.scaleConfig": {"maxReplicas": 4, "metrics": [metric]},
        f"{WORKER}.topologyConstraint.pack.preferred": "host",
        f"{FRONT}.annotations": {"a": "b", "grove.io/topology-name": "forged"},
    }
    layout = layout_of(edited(changes))
    [model], (front, _, worker) = layout.group_templates, layout.clique_templates
    assert (layout.update_on_delete, layout.publish_not_ready_addresses) == (True, False)
    assert (layout.termination_delay_seconds, layout.priority_class_name) == (90, "high")
    assert (layout.topology_name, model.pack, worker.pack) == (
        "site",
        Pack(required="rack"),
        Pack(preferred="host"),
    )
    assert model.rolling_update == RollingUpdate(max_unavailable=2, progress_deadline_seconds=600)
    assert front.rolling_update == RollingUpdate(max_unavailable=1)
    assert json.loads(model.autoscaling)["metrics"][0]["pods"]["target"]["value"] == "500m"
    assert dict(front.annotations) == {"a": "b"}


def test_ten_gangs_of_five_thousand_pods_fit():
    cliques = [
        clique("frontend", 3),
        clique("pleader"),
        clique("pworker", 3),
        clique("dleader"),
        clique("dworker", 3),
    ]
    groups = [
        group(name, [f"{name[0]}leader", f"{name[0]}worker"], 625, 625) for name in ("prefill", "decode")
    ]
    layout = layout_of(pod_clique_set("scale-test-5000", cliques, groups, replicas=10))
    assert [sum(each.replicas for each in gang.cliques) for gang in layout.gangs] == [5003] * 10


def test_the_limits_keep_every_hostname_valid():
    last = limits.MAX_REPLICAS - 1
    set_name = "x" * (limits.MAX_COMBINED_NAME_LENGTH - 2)
    assert len(names.hostname(names.child(names.child(set_name, last, "g"), last, "c"), last)) <= 63


def test_the_gang_limit_follows_the_real_size():
    def attempt(pods):
        manifest = pod_clique_set(
            "s" * 30, [clique("w" * 10, 10)], [group("g", ["w" * 10], pods // 10, pods // 10)]
        )
        return lay_out(manifest, {}, {})

    pods = next(pods for pods in range(20_000, 0, -250) if not attempt(pods).violations)
    entries = [
        {
            "name": c.name,
            "minReplicas": 10,
            "podReferences": [{"namespace": "default", "name": f"{c.name}-abcde"}] * 10,
        }
        for c in attempt(pods).layout.gangs[0].cliques
    ]
    assert 0.95 < len(json.dumps(entries, separators=(",", ":"))) / limits.MAX_GANG_BYTES <= 1


def random_set(chance):
    """Names made of few parts, so that collisions are likely."""

    def distinct(count):
        drawn = ("-".join(chance.choices("a01", k=chance.choice((1, 1, 3)))) for _ in range(count))
        return list(dict.fromkeys(drawn))

    cliques = [clique(name, chance.randrange(4)) for name in distinct(8)]
    free = chance.sample(cliques, len(cliques))
    groups = []
    for name in distinct(3):
        if members := [free.pop() for _ in range(min(len(free), chance.randint(1, 2)))]:
            groups.append(group(name, members, 3, chance.randrange(4)))
    return pod_clique_set("s", cliques, groups, chance.randint(1, 2), **IN_ORDER)


def naive_cliques(manifest, live):
    template = manifest["spec"]["template"]
    groups = template["podCliqueScalingGroups"]
    members = {name for each in groups for name in each["cliqueNames"]}
    for index in range(manifest["spec"]["replicas"]):
        yield from (
            f"s-{index}-{each['name']}" for each in template["cliques"] if each["name"] not in members
        )
        for each in groups:
            name = f"s-{index}-{each['name']}"
            for replica in range(live.get(name, each["replicas"])):
                yield from (f"{name}-{replica}-{member}" for member in each["cliqueNames"])


def test_random_sets_have_sound_layouts_or_a_real_collision():
    chance = random.Random(1)
    refused = 0
    for _ in range(400):
        manifest = random_set(chance)
        groups = manifest["spec"]["template"]["podCliqueScalingGroups"]
        live = {f"s-0-{each['name']}": chance.randrange(6) for each in groups}
        response = lay_out(manifest, live, {})
        unscaled = list(naive_cliques(manifest, {}))
        assert bool(response.violations) == (len(set(unscaled)) < len(unscaled))
        refused += bool(response.violations)
        if response.violations:
            continue
        layout = response.layout
        cliques = [each for gang in layout.gangs for each in gang.cliques]
        assert sorted(each.name for each in cliques) == sorted(naive_cliques(manifest, live))
        hostnames = [names.hostname(each.name, index) for each in cliques for index in range(each.replicas)]
        for generated in (hostnames, [gang.name for gang in layout.gangs], [each.name for each in cliques]):
            assert len(set(generated)) == len(generated)
            assert all(re.fullmatch(names.SERVICE_NAME, name) for name in generated)
        for gang in layout.gangs:
            waited_for = {
                n for c in gang.cliques if c.HasField("parents") for n in layout.parents[c.parents].cliques
            }
            assert waited_for <= {each.name for each in gang.cliques}
        # Scaling never moves a clique to another gang.
        homes = [
            {c.name: g.name for g in each.gangs for c in g.cliques} for each in (layout, layout_of(manifest))
        ]
        assert all(homes[0][name] == homes[1][name] for name in homes[0].keys() & homes[1].keys())
    assert 20 < refused < 380
