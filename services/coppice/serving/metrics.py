"""Serves the process's Prometheus metrics, from a thread, so that a busy event loop can be observed."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator

import prometheus_client
import structlog

from coppice.serving.addresses import Address, ListenError

log = structlog.get_logger()


@contextlib.asynccontextmanager
async def serving_metrics(address: Address) -> AsyncIterator[None]:
    host = address.host or ("::" if socket.has_dualstack_ipv6() else "0.0.0.0")
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    try:
        server, _ = prometheus_client.start_http_server(address.port, host)
    except OSError as error:
        raise ListenError(f"metricsListen: cannot listen on {address}: {error.strerror}") from error
    log.info("serving metrics", address=str(Address(address.host, server.server_port)))
    try:
        yield
    finally:
        await asyncio.to_thread(server.shutdown)
        server.server_close()
