"""A channel on which every call has a deadline and carries the current trace."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Iterator
from typing import Any, ClassVar, Generic, Self, TypeVar

import grpc
from opentelemetry import propagate, trace

from coppice_client._errors import translate
from coppice_client.transport import TlsDirectory, require_loopback

Request = TypeVar("Request")
Response = TypeVar("Response")
Stub = TypeVar("Stub")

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


class Connection(Generic[Stub]):
    """Use with `async with`. Without `tls` it is plaintext, and any address but loopback is refused."""

    # The DNS name that the server's certificate must have, whatever its address.
    _IDENTITY: ClassVar[str]
    _STUB: ClassVar[Any]

    def __init__(self, address: str, *, tls: TlsDirectory | None = None, timeout: float = 30) -> None:
        if not tls:
            require_loopback(address)
        self._address = address
        self._tls = tls
        self._timeout = timeout
        self._last_deadline = 0.0
        self._retired: set[asyncio.Task[None]] = set()
        self._open()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._retired:
            task.cancel()
        await asyncio.gather(*self._retired, return_exceptions=True)
        await self._channel.close(None)

    @property
    def _stub(self) -> Stub:
        # A channel keeps its certificates for life, so a rotation takes a new one.
        if self._tls and self._tls.current() != self._certificates:
            task = asyncio.create_task(_close_at(self._channel, self._last_deadline))
            self._retired.add(task)
            task.add_done_callback(self._retired.discard)
            self._open()
        return self._current_stub

    def _open(self) -> None:
        self._certificates = found = self._tls.current() if self._tls else None
        if found:
            credentials = grpc.ssl_channel_credentials(found.authorities, found.key, found.chain)
            options = (*_OPTIONS, ("grpc.ssl_target_name_override", self._IDENTITY))
            self._channel = grpc.aio.secure_channel(self._address, credentials, options)
        else:
            self._channel = grpc.aio.insecure_channel(self._address, _OPTIONS)
        self._current_stub: Stub = self._STUB(self._channel)

    def _allow(self, seconds: float) -> float:
        self._last_deadline = max(self._last_deadline, time.monotonic() + seconds)
        return seconds

    async def _call(
        self,
        method: "grpc.aio.UnaryUnaryMultiCallable[Request, Response]",
        request: Request,
        timeout: float | None = None,
    ) -> Response:
        with _traced(request) as metadata:
            return await method(request, timeout=self._allow(timeout or self._timeout), metadata=metadata)

    async def _stream(
        self, method: "grpc.aio.UnaryStreamMultiCallable[Request, Response]", request: Request, timeout: float
    ) -> AsyncGenerator[Response]:
        with _traced(request) as metadata:
            call = method(request, timeout=self._allow(timeout), metadata=metadata)
            try:
                async for response in call:
                    yield response
            finally:
                call.cancel()


async def _close_at(channel: grpc.aio.Channel, deadline: float) -> None:
    try:
        await asyncio.sleep(deadline - time.monotonic())
    finally:
        await channel.close(None)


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
