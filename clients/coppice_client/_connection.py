"""A channel on which every call has a deadline and carries the current trace."""

import contextlib
from collections.abc import AsyncGenerator, Iterator
from typing import Any, Self, TypeVar

import grpc
from opentelemetry import propagate, trace

from coppice_client._errors import translate

Request = TypeVar("Request")
Response = TypeVar("Response")

MAX_MESSAGE_BYTES = 64 << 20

_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    # With gRPC's defaults a restarted service would look dead for up to two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 2000),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
)

_tracer = trace.get_tracer("coppice_client")


class Connection:
    """Use with `async with`. Without `credentials` the connection is plaintext."""

    def __init__(
        self, address: str, *, credentials: grpc.ChannelCredentials | None = None, timeout: float = 30
    ) -> None:
        self._timeout = timeout
        self._channel = (
            grpc.aio.secure_channel(address, credentials, _OPTIONS)
            if credentials
            else grpc.aio.insecure_channel(address, _OPTIONS)
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._channel.close(None)

    async def _call(
        self,
        method: "grpc.aio.UnaryUnaryMultiCallable[Request, Response]",
        request: Request,
        timeout: float | None = None,
    ) -> Response:
        with _traced(request) as metadata:
            return await method(request, timeout=timeout or self._timeout, metadata=metadata)

    async def _stream(
        self, method: "grpc.aio.UnaryStreamMultiCallable[Request, Response]", request: Request, timeout: float
    ) -> AsyncGenerator[Response]:
        with _traced(request) as metadata:
            call = method(request, timeout=timeout, metadata=metadata)
            try:
                async for response in call:
                    yield response
            finally:
                call.cancel()


@contextlib.contextmanager
def _traced(request: Any) -> Iterator[tuple[tuple[str, str], ...]]:
    # The span is never made current: in a stream that would leak into the caller between messages.
    name = request.DESCRIPTOR.name.removesuffix("Request")
    span = _tracer.start_span(f"call {name}", kind=trace.SpanKind.CLIENT)
    carrier: dict[str, str] = {}
    propagate.inject(carrier, trace.set_span_in_context(span))
    try:
        yield tuple(carrier.items())
    except grpc.aio.AioRpcError as error:
        span.set_status(trace.StatusCode.ERROR, error.code().name)
        raise translate(error) from error
    finally:
        span.end()
