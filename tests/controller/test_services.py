"""The three services from outside: grpcurl, and the traces that they export."""

import json

import pytest

from coppice.api.kinds import POD, POD_CLIQUE_SET
from tests.support.builders import clique, pod_clique_set, simple1
from tests.support.waiting import eventually


@pytest.mark.parametrize(
    ("name", "method"), [("planner", "Layout"), ("controller", "DescribeWorkload"), ("deleter", "RunCascade")]
)
async def test_grpcurl_needs_no_proto_file(operator, grpcurl, name, method):
    address, service = getattr(operator, name).address, f"coppice.{name}.v1.{name.title()}Service"
    assert service in (await grpcurl("-plaintext", address, "list")).stdout.split()
    assert f"rpc {method} (" in (await grpcurl("-plaintext", address, "describe", service)).stdout
    assert "SERVING" in (await grpcurl("-plaintext", address, "grpc.health.v1.Health/Check")).stdout


async def test_grpcurl_calls_each_service(operator, grpcurl, user):
    async def call(name, method, request, **options):
        target = f"coppice.{name}.v1.{name.title()}Service/{method}"
        address = getattr(operator, name).address
        return await grpcurl("-plaintext", "-d", "@", address, target, stdin=request, **options)

    layout = json.loads((await call("planner", "Layout", {"manifest": json.dumps(simple1())})).stdout)
    gangs = ["simple1-0", "simple1-0-sga-0", "simple1-0-sga-1"]
    assert [gang["name"] for gang in layout["layout"]["gangs"]] == gangs

    await user.run(simple1(), 15)
    where = {"namespace": user.namespace}
    (listed,) = json.loads((await call("controller", "ListWorkloads", where)).stdout)["workloads"]
    assert listed["pods"] == {"desired": 15, "created": 15, "assigned": 15, "ready": 15}
    described = json.loads((await call("controller", "DescribeWorkload", where | {"name": "simple1"})).stdout)
    assert [(gang["name"], gang["phase"], gang["pods"]["ready"]) for gang in described["gangs"]] == list(
        zip(gangs, ["Running"] * 3, [9, 3, 3], strict=True)
    )
    missing = await call("controller", "DescribeWorkload", where | {"name": "nothing"}, check=False)
    assert "NotFound" in missing.stderr
    assert "WORKLOAD_NOT_FOUND" in missing.stderr

    target = where | {"kind": "PodCliqueSet", "name": "simple1"}
    progress = await call(
        "deleter", "RunCascade", {"target": target, "propagation": "PROPAGATION_FOREGROUND"}
    )
    assert "CASCADE_STATE_DONE" in progress.stdout
    assert await user.list(POD) == await user.list(POD_CLIQUE_SET) == {}


async def test_one_trace_follows_a_change_through_all_three_services(operator, user, cluster):
    def traces(root_name):
        """For each trace of this test's set, its spans as (service, name) paths from the root."""
        by_id = {span.span_id: span for span in list(cluster.spans)}

        def path(span):
            above = by_id.get(span.parent_id)
            return (*(path(above) if above else ()), (span.service.removeprefix("coppice-"), span.name))

        roots = [
            span
            for span in by_id.values()
            if span.name == root_name and span.attributes["k8s.namespace.name"] == user.namespace
        ]
        return {
            root.trace_id: [path(span) for span in by_id.values() if span.trace_id == root.trace_id]
            for root in roots
        }

    await user.run(pod_clique_set("web", [clique("a", 40, 1)]), 40)
    await user.kubectl("scale", "pclq", "web-0-a", "--replicas=20")
    await user.ready(20)
    await user.kubectl("delete", "pcs", "web")
    await user.names(POD, [])

    change = ("controller", "change set")
    planned = (change, ("controller", "call Layout"), ("planner", "coppice.planner.v1.PlannerService/Layout"))
    removed = (
        change,
        ("controller", "apply surplus_pods"),
        ("controller", "call DeleteVictims"),
        ("deleter", "coppice.deleter.v1.DeleterService/DeleteVictims"),
    )
    cascade = (
        ("controller", "delete set"),
        ("controller", "call RunCascade"),
        ("deleter", "coppice.deleter.v1.DeleterService/RunCascade"),
    )

    def linked():
        changes = traces("change set")
        ((creation, paths),) = [
            each for each in changes.items() if (change, ("controller", "apply pods")) in each[1]
        ] or [("", [])]
        assert planned in paths
        assert paths.count((change, ("controller", "apply pods"))) < 5
        assert creation in operator.controller.log
        assert any(planned in paths and removed in paths for paths in changes.values())
        assert any(
            path[:3] == cascade and len(path) > 3 for paths in traces("delete set").values() for path in paths
        )

    await eventually(linked)
