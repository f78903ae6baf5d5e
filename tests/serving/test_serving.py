import asyncio
import contextlib
import json
import os
import sys
from pathlib import Path

import grpc
import pytest

from coppice.sandbox.collector import collecting
from coppice.sandbox.processes import Process, reserved_port
from coppice.serving.addresses import ListenError
from coppice.serving.config import Config
from coppice.serving.server import serving
from coppice_client import CallError, Deleter
from coppice_client.v1 import deleter_pb2
from coppice_client.v1.deleter_pb2 import RunCascadeRequest, SweepRequest
from tests.support.waiting import eventually

SERVICE = "coppice.deleter.v1.DeleterService"
TRACE, PARENT = "ab" * 16, "cd" * 8


class Server:
    def __init__(self, directory, port, collector, delay_ms):
        self.address = f"127.0.0.1:{port}"
        self.collector = collector
        self._log = directory / "service.log"
        env = os.environ | {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{collector.address}",
            "OTEL_BSP_SCHEDULE_DELAY": str(delay_ms),
        }
        script = Path(__file__).with_name("scripted_service.py")
        self.process = Process("scripted", [sys.executable, script, self.address], self._log, env)

    def logged(self, **fields):
        """Fails on a line that is not JSON."""
        lines = map(json.loads, self._log.read_text().split("\n")[:-1])
        return [line for line in lines if fields.items() <= line.items()]


@contextlib.asynccontextmanager
async def running_server(directory, delay_ms=50):
    with reserved_port() as port, collecting(directory / "spans.jsonl") as collector:
        server = Server(directory, port, collector, delay_ms)
        try:
            await eventually(lambda: server.process.check() or server.logged(event="serving"))
            yield server
        finally:
            server.process.kill()


@pytest.fixture(scope="module")
async def server(tmp_path_factory):
    async with running_server(tmp_path_factory.mktemp("serving")) as server:
        yield server


@pytest.fixture
async def client(server):
    async with Deleter(server.address) as client:
        yield client


async def unary(client, action, timeout=60):
    await client.sweep(SweepRequest(set_name=action), timeout=timeout)


async def stream(client, action, timeout=60):
    async for _ in client.run_cascade(RunCascadeRequest(set_name=action), timeout=timeout):
        pass


@pytest.mark.parametrize("call", [unary, stream])
@pytest.mark.parametrize(
    ("action", "code", "reason", "message"),
    [
        ("refuse", grpc.StatusCode.FAILED_PRECONDITION, "NOT_NOW", "not now"),
        ("ramble", grpc.StatusCode.INVALID_ARGUMENT, "TOO_LONG", "?" + "é" * 499),
        ("crash", grpc.StatusCode.INTERNAL, "INTERNAL", "internal error; see the service's log"),
    ],
    ids=["refusal", "long-message", "bug"],
)
async def test_errors_carry_a_code_and_a_reason(client, call, action, code, reason, message):
    with pytest.raises(CallError) as raised:
        await call(client, action)
    assert (raised.value.code, raised.value.reason, str(raised.value)) == (code, reason, message)


async def test_a_bug_is_logged_and_marks_its_span(server, client):
    with pytest.raises(CallError):
        await unary(client, "crash")
    line = server.logged(event="handler failed")[-1]
    assert line["exception"].endswith("KeyError\n")
    assert "scripted_service.py" in line["exception"]
    [span] = await eventually(lambda: [s for s in server.collector.spans if s.span_id == line["span_id"]])
    assert (span.failed, span.attributes["rpc.grpc.status_code"]) == (True, 13)


@pytest.mark.parametrize("call", [unary, stream])
async def test_a_deadline_ends_the_handler(server, client, call):
    await unary(client, "connect")
    action = f"hang-{call.__name__}-deadline"
    with pytest.raises(CallError) as raised:
        await call(client, action, timeout=1)
    assert (raised.value.code, raised.value.reason) == (grpc.StatusCode.DEADLINE_EXCEEDED, "")
    await eventually(lambda: server.logged(event="ended", action=action))


@pytest.mark.parametrize(
    ("call", "action"), [(unary, "hang-unary"), (stream, "hang-stream"), (stream, "flood")]
)
async def test_a_caller_that_leaves_ends_the_handler_quietly(server, client, call, action):
    task = asyncio.create_task(call(client, action))
    [began] = await eventually(lambda: server.logged(event="began", action=action))
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    [span] = await eventually(lambda: [s for s in server.collector.spans if s.span_id == began["span_id"]])
    assert (span.failed, span.attributes["rpc.grpc.status_code"]) == (False, 1)
    assert not server.logged(level="error", span_id=span.span_id)


async def test_a_request_may_pass_grpcs_default_size_limit(client):
    assert (await client.sweep(SweepRequest(namespace="x" * (5 << 20)))).scanned == 5 << 20


async def test_health_and_reflection(server, grpcurl):
    assert SERVICE in (await grpcurl("-plaintext", server.address, "list")).stdout.split()
    assert "rpc Sweep" in (await grpcurl("-plaintext", server.address, "describe", SERVICE)).stdout
    for name in ("", SERVICE):
        request = json.dumps({"service": name})
        health = await grpcurl("-plaintext", "-d", request, server.address, "grpc.health.v1.Health/Check")
        assert json.loads(health.stdout) == {"status": "SERVING"}


async def test_the_callers_trace_runs_through_span_and_log(server, grpcurl):
    header = f"traceparent: 00-{TRACE}-{PARENT}-01"
    await grpcurl("-plaintext", "-H", header, server.address, f"{SERVICE}/Sweep")
    [span] = await eventually(lambda: [span for span in server.collector.spans if span.trace_id == TRACE])
    assert (span.name, span.parent_id, span.service) == (f"{SERVICE}/Sweep", PARENT, "coppice-scripted")
    assert server.logged(event="began", trace_id=TRACE, span_id=span.span_id, service="scripted")


async def test_a_busy_port_is_refused(server):
    with pytest.raises(ListenError, match=server.address):
        async with serving(server.address, Config(), deleter_pb2.DESCRIPTOR, lambda _: None):
            pass


async def test_sigterm_flushes_spans(tmp_path):
    async with running_server(tmp_path, delay_ms=3_600_000) as server, Deleter(server.address) as client:
        await unary(client, "work")
        await server.process.stop(grace=60)
        assert [span.name for span in server.collector.spans] == [f"{SERVICE}/Sweep"]
        [line] = (tmp_path / "spans.jsonl").read_text().splitlines()
        assert json.loads(line)["span_id"] == server.collector.spans[0].span_id
