"""The planner as a process, over real gRPC."""

import json

import grpc
import pytest

from coppice.api import limits
from coppice.planner.layout import lay_out
from coppice_client import CallError, Planner
from coppice_client.v1.planner_pb2 import LayoutRequest, ValidateRequest
from tests.api.manifests import INVALID, edited, full_path
from tests.support.builders import simple1


@pytest.fixture
async def planner(services):
    await services.planner.start()
    async with Planner(services.planner.address) as client:
        yield client


async def test_layout_uses_live_counts(planner):
    live = {"group_replicas": {"simple1-0-sga": 3}, "clique_replicas": {"simple1-0-pca": 5}}
    response = await planner.layout(LayoutRequest(manifest=json.dumps(simple1()), **live))
    assert response == lay_out(simple1(), **live)
    assert [[each.replicas for each in gang.cliques] for gang in response.layout.gangs] == [
        [5, 1, 2, 1, 2, 1],
        [2, 1],
    ]


async def test_a_layout_at_the_limits_arrives_whole(planner):
    manifest = edited({"/metadata.name": "x" * 34, "/spec.replicas": limits.MAX_REPLICAS})
    response = await planner.layout(LayoutRequest(manifest=json.dumps(manifest)))
    assert sum(len(gang.cliques) for gang in response.layout.gangs) == 70_000


async def test_violations_are_an_answer(planner):
    case = INVALID["cycle"]
    manifest = json.dumps(edited(case.changes))
    verdict = await planner.validate(ValidateRequest(manifest=manifest))
    assert [violation.field for violation in verdict.violations] == [full_path(case.field)]
    assert (await planner.layout(LayoutRequest(manifest=manifest))).violations == verdict.violations


async def test_an_oversized_manifest_is_not_parsed(planner):
    response = await planner.layout(LayoutRequest(manifest="[" * (limits.MAX_MANIFEST_BYTES + 1)))
    assert [violation.over_limit for violation in response.violations] == [True]


@pytest.mark.parametrize("manifest", ["", "[]", "kind: PodCliqueSet", "[" * 5000], ids=lambda text: text[:5])
async def test_what_is_no_json_object_is_an_error(planner, manifest):
    with pytest.raises(CallError) as raised:
        await planner.validate(ValidateRequest(manifest=manifest))
    assert (raised.value.code, raised.value.reason) == (
        grpc.StatusCode.INVALID_ARGUMENT,
        "MANIFEST_UNREADABLE",
    )
