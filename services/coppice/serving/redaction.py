"""Keeps the messages of exceptions out of logs and spans.

A message may quote whatever was being handled, such as a pod's environment or a token. The type of an
exception and the lines that it passed through say where the fault is, and hold nobody's data.
"""

import traceback
from collections.abc import Iterator, Sequence

from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.trace import Status
from structlog.typing import ExcInfo

_DEEPEST = 8
_MOST_OF_A_GROUP = 3


def traceback_without_messages(exc_info: ExcInfo) -> str:
    return "".join(_lines(exc_info[1], _DEEPEST))


def _lines(error: BaseException | None, depth: int) -> Iterator[str]:
    if error is None or not depth:
        return
    yield from _lines(
        error.__cause__ or (None if error.__suppress_context__ else error.__context__), depth - 1
    )
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions[:_MOST_OF_A_GROUP]:
            yield from _lines(inner, depth - 1)
    yield "Traceback (most recent call last):\n"
    yield from traceback.format_tb(error.__traceback__)
    yield f"{type(error).__qualname__}\n"


class RedactingExporter(SpanExporter):
    """OpenTelemetry copies an exception that leaves a span into the span's status and into an event."""

    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter = exporter

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return self._exporter.export([_redacted(span) for span in spans])

    def shutdown(self) -> None:
        self._exporter.shutdown()


def _redacted(span: ReadableSpan) -> ReadableSpan:
    raised = [event for event in span.events if event.name == "exception"]
    if not raised:
        return span
    kind = str((raised[-1].attributes or {}).get("exception.type"))
    others = [event for event in span.events if event.name != "exception"]
    return ReadableSpan(
        span.name,
        span.context,
        span.parent,
        span.resource,
        span.attributes,
        [*others, Event("exception", {"exception.type": kind}, raised[-1].timestamp)],
        span.links,
        span.kind,
        status=span.status if span.status.is_ok else Status(span.status.status_code, kind),
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )
