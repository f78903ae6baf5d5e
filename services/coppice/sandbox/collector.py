"""Receives spans over OTLP/gRPC, keeps the latest in memory and appends all of them to a file."""

import collections
import contextlib
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import grpc
import orjson
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

_SPANS_KEPT = 50_000


@dataclass(frozen=True, slots=True)
class Span:
    """Ids are in hex, as in the logs, and a root's `parent_id` is empty. Times are Unix seconds."""

    trace_id: str
    span_id: str
    parent_id: str
    name: str
    service: str
    attributes: dict[str, Any]
    start: float
    end: float
    failed: bool


class Collector:
    """Serves from a thread of its own, so a busy or idle event loop loses no spans."""

    def __init__(self, file: BinaryIO) -> None:
        self.address = ""
        self._file = file
        self._lock = threading.Lock()
        self._spans: collections.deque[Span] = collections.deque(maxlen=_SPANS_KEPT)

    @property
    def spans(self) -> list[Span]:
        with self._lock:
            return list(self._spans)

    def Export(
        self, request: trace_service_pb2.ExportTraceServiceRequest, _context: object
    ) -> trace_service_pb2.ExportTraceServiceResponse:
        spans = list(_spans_of(request))
        with self._lock:
            self._file.writelines(orjson.dumps(span) + b"\n" for span in spans)
            self._file.flush()
            self._spans.extend(spans)
        return trace_service_pb2.ExportTraceServiceResponse()


@contextlib.contextmanager
def collecting(path: Path) -> Iterator[Collector]:
    with path.open("ab") as file, ThreadPoolExecutor(1) as thread:
        collector = Collector(file)
        server = grpc.server(thread, options=[("grpc.so_reuseport", 0)])
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, server)  # type: ignore[no-untyped-call]
        collector.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        try:
            yield collector
        finally:
            server.stop(None).wait()


def _spans_of(request: trace_service_pb2.ExportTraceServiceRequest) -> Iterator[Span]:
    for source in request.resource_spans:
        service = str(_attributes(source.resource.attributes).get("service.name", ""))
        for scope in source.scope_spans:
            for span in scope.spans:
                yield Span(
                    trace_id=span.trace_id.hex(),
                    span_id=span.span_id.hex(),
                    parent_id=span.parent_span_id.hex(),
                    name=span.name,
                    service=service,
                    attributes=_attributes(span.attributes),
                    start=span.start_time_unix_nano / 1e9,
                    end=span.end_time_unix_nano / 1e9,
                    failed=span.status.code == span.status.STATUS_CODE_ERROR,
                )


def _attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value: AnyValue) -> Any:
    field = value.WhichOneof("value")
    if field == "array_value":
        return [_value(each) for each in value.array_value.values]
    if field in ("string_value", "bool_value", "int_value", "double_value"):
        return getattr(value, field)
    return MessageToDict(value)
