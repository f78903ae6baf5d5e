import contextlib
import sys

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from coppice.serving.redaction import RedactingExporter
from tests.support.commands import Command

SECRET = "hunter2"
CRASH = """
import asyncio, sys, structlog
from coppice.serving.telemetry import telemetry

async def parse():
    try:
        int(sys.argv[1])
    except ValueError as error:
        raise ExceptionGroup(sys.argv[1], [KeyError(sys.argv[1])]) from error

async def main():
    asyncio.create_task(parse())
    await asyncio.sleep(0)
    try:
        await parse()
    except Exception:
        structlog.get_logger().exception("ours")

with telemetry("test", "debug"):
    asyncio.run(main())
"""


async def test_a_logged_exception_keeps_its_types_and_loses_its_messages():
    log = (await Command(sys.executable, "-c", CRASH)(SECRET)).stderr
    assert "never retrieved" in log
    assert [log.count(f"{kind}\\n") for kind in ("ValueError", "KeyError", "ExceptionGroup")] == [2, 2, 2]
    assert SECRET not in log


def test_so_does_one_that_leaves_a_span():
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(RedactingExporter(spans)))
    with contextlib.suppress(ValueError), provider.get_tracer("test").start_as_current_span("work"):
        int(SECRET)
    [span] = spans.get_finished_spans()
    assert (span.name, span.status.is_ok, span.status.description) == ("work", False, "ValueError")
    assert SECRET not in span.to_json()
