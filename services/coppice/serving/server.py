"""A gRPC server with health and reflection."""

import contextlib
from collections.abc import AsyncIterator, Callable

import grpc
import structlog
from google.protobuf.descriptor import FileDescriptor
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from coppice.serving.rpc import Interceptor

log = structlog.get_logger()

_DRAIN_SECONDS = 3
_OPTIONS = (
    ("grpc.max_receive_message_length", 64 << 20),
    # Otherwise a second server binds a busy port without complaint.
    ("grpc.so_reuseport", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
    # Clients resolve names only when a connection ends, so this is how they find added replicas.
    ("grpc.max_connection_age_ms", 300_000),
)


class ListenError(Exception):
    """The address cannot be served."""


@contextlib.asynccontextmanager
async def serving(
    listen: str, contract: FileDescriptor, register: Callable[[grpc.aio.Server], None]
) -> AsyncIterator[None]:
    """Serves the services of `contract`, which `register` adds, for the length of the block."""
    server = grpc.aio.server(interceptors=[Interceptor()], options=_OPTIONS)
    register(server)
    names = [service.full_name for service in contract.services_by_name.values()]
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    for name in names:
        await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
    reflection.enable_server_reflection([*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    try:
        port = server.add_insecure_port(listen)
    except RuntimeError as error:
        raise ListenError(
            f"cannot listen on {listen}: it is in use, or not a HOST:PORT of this machine"
        ) from error
    await server.start()
    log.info("serving", address=f"{listen.rpartition(':')[0]}:{port}")
    try:
        yield
    finally:
        await checks.enter_graceful_shutdown()
        await server.stop(_DRAIN_SECONDS)
