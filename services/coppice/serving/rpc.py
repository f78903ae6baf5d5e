"""What surrounds every RPC handler: its span, its latency metric and the shape of its errors."""

import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import grpc
import structlog
from google.rpc import error_details_pb2, status_pb2
from opentelemetry import propagate, trace
from prometheus_client import Histogram

from coppice.serving import access

log = structlog.get_logger()
_tracer = trace.get_tracer("coppice")
_SECONDS = Histogram("coppice_rpc_duration_seconds", "Time to serve an RPC", ["method", "code"])

# Status text travels as metadata twice over, and past 16 KiB gRPC replaces the real code.
_LONGEST_MESSAGE = 1000

Context = grpc.aio.ServicerContext[Any, Any]


class RpcError(Exception):
    """Raised by a handler to end its call with a canonical code and a stable upper-case reason."""

    def __init__(self, code: grpc.StatusCode, reason: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason


def require_controller() -> None:
    """Call it before deleting anything live."""
    if not access.may_delete.get():
        message = "only the controller may have a live object deleted, and never through the debug listener"
        raise RpcError(grpc.StatusCode.PERMISSION_DENIED, "CALLER_MAY_NOT_DELETE", message)


class Interceptor(grpc.aio.ServerInterceptor):
    """Handlers are coroutines, or async generators for a stream. Health and reflection pass untouched."""

    def __init__(self, may_delete: access.Rule) -> None:
        self._may_delete = may_delete

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        handler = await continuation(handler_call_details)
        method = handler_call_details.method.lstrip("/")
        if handler is None or not method.startswith("coppice."):
            return handler

        async def unary(request: object, context: Context) -> object:
            async with _served(method, context, self._may_delete):
                return await handler.unary_unary(request, context)

        async def stream(request: object, context: Context) -> None:
            async with (
                _served(method, context, self._may_delete),
                contextlib.aclosing(handler.unary_stream(request, context)) as responses,
            ):
                async for response in responses:
                    await context.write(response)

        codecs = handler.request_deserializer, handler.response_serializer
        if handler.response_streaming:
            return grpc.unary_stream_rpc_method_handler(stream, *codecs)
        return grpc.unary_unary_rpc_method_handler(unary, *codecs)


@contextlib.asynccontextmanager
async def _served(method: str, context: Context, may_delete: access.Rule) -> AsyncIterator[None]:
    access.may_delete.set(may_delete(context))
    parent = propagate.extract(dict(context.invocation_metadata() or ()))
    started = time.monotonic()
    code = grpc.StatusCode.CANCELLED
    with _tracer.start_as_current_span(
        method, parent, trace.SpanKind.SERVER, record_exception=False, set_status_on_exception=False
    ) as span:
        try:
            yield
            code = grpc.StatusCode.OK
        except Exception as error:
            if not isinstance(error, RpcError):
                log.exception("handler failed", method=method)
                error = RpcError(
                    grpc.StatusCode.INTERNAL, "INTERNAL", "internal error; see the service's log"
                )
            code = error.code
            span.set_status(trace.StatusCode.ERROR, error.reason)
            await _abort(context, error)
        finally:
            span.set_attribute("rpc.grpc.status_code", code.value[0])
            _SECONDS.labels(method, code.name).observe(time.monotonic() - started)


async def _abort(context: Context, error: RpcError) -> None:
    message = str(error).encode(errors="replace")[:_LONGEST_MESSAGE].decode(errors="ignore")
    status = status_pb2.Status(code=error.code.value[0], message=message)
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason=error.reason, domain="coppice.io"))
    await context.abort(error.code, message, (("grpc-status-details-bin", status.SerializeToString()),))
