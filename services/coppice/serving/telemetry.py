"""Traces over OTLP, configured by the standard OTEL_* variables, and JSON logs that carry the trace id."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator

import structlog
from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from structlog.typing import EventDict

from coppice.serving.redaction import RedactingExporter, traceback_without_messages


@contextlib.contextmanager
def telemetry(service: str, log_level: str) -> Iterator[None]:
    """Sets up the process's logs and traces, and flushes the spans on the way out."""
    _configure_logs(service, log_level)
    detected = Resource.create()
    named = str(detected.attributes["service.name"]).startswith("unknown_service")
    provider = TracerProvider(
        resource=detected.merge(Resource({"service.name": f"coppice-{service}"})) if named else detected
    )
    if exporter := _exporter():
        provider.add_span_processor(BatchSpanProcessor(RedactingExporter(exporter)))
    trace.set_tracer_provider(provider)
    try:
        yield
    finally:
        provider.shutdown()


def _exporter() -> SpanExporter | None:
    # Without an endpoint the exporter would try localhost for ever and fill the log.
    endpoint = _otlp_setting("ENDPOINT")
    if not endpoint or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return None
    if _otlp_setting("PROTOCOL") == "http/protobuf":
        from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

        return over_http.OTLPSpanExporter()
    from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

    return over_grpc.OTLPSpanExporter()


def _otlp_setting(name: str) -> str | None:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")


def _first_line(_logger: object, _method: str, event: EventDict) -> EventDict:
    # On the other lines asyncio prints the task, with its exception's message.
    event["event"] = str(event["event"]).partition("\n")[0]
    return event


def _configure_logs(service: str, level: str) -> None:
    def add_origin(_logger: object, _method: str, event: EventDict) -> EventDict:
        event["service"] = service
        context = trace.get_current_span().get_span_context()
        if context.is_valid:
            event["trace_id"] = trace.format_trace_id(context.trace_id)
            event["span_id"] = trace.format_span_id(context.span_id)
        return event

    processors: list[structlog.typing.Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        add_origin,
        structlog.processors.ExceptionRenderer(traceback_without_messages),
    ]
    renderer = structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[*processors, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    libraries = logging.StreamHandler(sys.stderr)
    libraries.setFormatter(
        structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=[_first_line, *processors])
    )
    logging.basicConfig(level=logging.WARNING, handlers=[libraries])
