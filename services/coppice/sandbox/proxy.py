"""A proxy on loopback before the API server that logs requests and injects faults.

A `match` is a function from a Request to a bool; `matching` builds the usual ones. The proxy serves
the API server's own certificate, so every client, kubectl included, sends it credentials.
"""

import asyncio
import contextlib
import json
import random
import ssl
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

import aiohttp
from aiohttp import web
from yarl import URL

from coppice.sandbox.control_plane import ControlPlane
from coppice.sandbox.workspace import write_kubeconfig

_REQUEST_HEADERS = ("Authorization", "Accept", "Content-Type", "User-Agent", "traceparent")
_REPLY_HEADERS = ("Content-Type", "Retry-After", "Warning")


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    user_agent: str
    body: Any  # parsed JSON, or None
    status: int | None = None  # None until answered; 0 for a reset
    injected: bool = False  # the status is the proxy's doing

    @property
    def is_watch(self) -> bool:
        return self.query.get("watch") in ("true", "1")

    @property
    def resource(self) -> str:
        """The plural, such as "pods"."""
        return self._parts()[0]

    @property
    def name(self) -> str:
        return self._parts()[1]

    def _parts(self) -> list[str]:
        parts = self.path.split("/")[3 if self.path.startswith("/api/") else 4 :]
        if len(parts) > 2 and parts[0] == "namespaces":
            parts = parts[2:]
        return [*parts, "", ""]


Match = Callable[[Request], bool]


def matching(
    method: str | None = None,
    resource: str | None = None,
    *,
    name: str | None = None,
    agent: str | None = None,
    watch: bool | None = None,
) -> Match:
    wanted = {"method": method, "resource": resource, "name": name, "user_agent": agent, "is_watch": watch}
    return lambda request: all(value in (None, getattr(request, key)) for key, value in wanted.items())


@dataclass
class Fault:
    match: Match
    status: int | None
    retry_after: int | None
    reset: str | None
    delay: float
    probability: float
    times: int | None
    chance: random.Random
    hits: int = 0

    def strikes(self, request: Request) -> bool:
        if self.hits == self.times or not self.match(request) or self.chance.random() >= self.probability:
            return False
        self.hits += 1
        return True


@dataclass
class Hold:
    match: Match
    after: bool
    requests: list[Request] = field(default_factory=list)
    _arrived: asyncio.Event = field(default_factory=asyncio.Event)
    _released: asyncio.Event = field(default_factory=asyncio.Event)

    async def arrived(self, timeout: float = 60) -> Request:
        """Returns the first request held."""
        await asyncio.wait_for(self._arrived.wait(), timeout)
        return self.requests[0]

    def release(self) -> None:
        """Lets through what is held and all that follows."""
        self._released.set()

    async def detain(self, request: Request) -> None:
        if not self._released.is_set() and self.match(request):
            self.requests.append(request)
            self._arrived.set()
            await self._released.wait()


@dataclass(eq=False)
class _Watch:
    resource: str
    transport: asyncio.Transport
    silent: bool = False


class Proxy:
    def __init__(self, upstream: ControlPlane, kubeconfig: Path) -> None:
        self.kubeconfig = kubeconfig
        self.requests: list[Request] = []
        self._upstream = upstream
        self._faults: list[Fault] = []
        self._holds: list[Hold] = []
        self._watches: set[_Watch] = set()
        self._paused: dict[str, asyncio.Event] = {}

    def inject(
        self,
        match: Match,
        *,
        status: int | None = None,
        retry_after: int | None = None,
        reset: Literal["before", "after"] | None = None,
        delay: float = 0,
        probability: float = 1,
        times: int | None = None,
        seed: int = 0,
    ) -> Fault:
        """Delays matching requests, answers them with `status`, or resets their connection.

        `reset` is "before" or "after" the server has handled the request. The result counts its `.hits`.
        """
        assert reset in (None, "before", "after")
        chance = random.Random(f"{seed}/{len(self._faults)}")
        self._faults.append(Fault(match, status, retry_after, reset, delay, probability, times, chance))
        return self._faults[-1]

    def hold(self, match: Match, *, after: bool = False) -> Hold:
        """Holds every matching request until released: before the server sees it, or else its reply."""
        self._holds.append(Hold(match, after))
        return self._holds[-1]

    def pause_watches(self, resource: str) -> None:
        """Events on present and future watches of `resource`, such as "pods", wait until resumed."""
        self._paused.setdefault(resource, asyncio.Event())

    def resume_watches(self, resource: str) -> None:
        if resumed := self._paused.pop(resource, None):
            resumed.set()

    def drop_watches(self, resource: str) -> None:
        """Cuts the open watches; events that a pause held back are lost with them."""
        for watch in self._watches:
            if watch.resource == resource:
                watch.transport.abort()

    def silence_watches(self, resource: str) -> None:
        """The open watches stay connected and never deliver again. New ones work."""
        for watch in self._watches:
            watch.silent |= watch.resource == resource

    def watching(self, resource: str) -> int:
        """How many watches of `resource` are open."""
        return sum(watch.resource == resource for watch in self._watches)

    def clear(self) -> None:
        """Ends every fault, hold, pause and silence. The log of requests stays."""
        self._faults.clear()
        while self._holds:
            self._holds.pop().release()
        for resource in list(self._paused):
            self.resume_watches(resource)
        for watch in self._watches:
            if watch.silent:
                watch.transport.abort()

    async def __aenter__(self) -> Self:
        serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        serving.load_cert_chain(self._upstream.certificate, self._upstream.key)
        trusting = ssl.create_default_context(cafile=self._upstream.certificate)
        trusting.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=trusting), timeout=aiohttp.ClientTimeout()
        )
        app = web.Application(client_max_size=16 << 20)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=serving).start()
        server = f"https://127.0.0.1:{self._runner.addresses[0][1]}"
        write_kubeconfig(self.kubeconfig, server, self._upstream.certificate, self._upstream.token)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()
        await self._session.close()

    async def _handle(self, incoming: web.Request) -> web.StreamResponse:
        data = await incoming.read()
        body = json.loads(data) if data and "json" in incoming.content_type else None
        agent = incoming.headers.get("User-Agent", "")
        request = Request(incoming.method, incoming.path, dict(incoming.query), agent, body)
        self.requests.append(request)
        await self._detain(request, after=False)
        # Delays add up; of the other faults the first that strikes decides.
        fault = None
        for candidate in list(self._faults):
            if candidate.strikes(request):
                await asyncio.sleep(candidate.delay)
                if candidate.status or candidate.reset:
                    fault, request.injected = candidate, True
                    break
        if fault and fault.status:
            request.status = fault.status
            return _failure(fault.status, fault.retry_after)
        if not fault or fault.reset == "after":
            with contextlib.suppress(aiohttp.ClientError, ConnectionError):
                if response := await self._forward(incoming, data, request, answer=not fault):
                    return response
        request.status = request.status or 0
        if incoming.transport:
            incoming.transport.abort()
        return web.Response()

    async def _forward(
        self, incoming: web.Request, data: bytes, request: Request, *, answer: bool
    ) -> web.StreamResponse | None:
        url = URL(self._upstream.server + incoming.raw_path, encoded=True)
        headers = _only(incoming.headers, _REQUEST_HEADERS) | {"Accept-Encoding": "identity"}
        async with self._session.request(incoming.method, url, headers=headers, data=data or None) as reply:
            if not answer:
                return None
            headers = _only(reply.headers, _REPLY_HEADERS)
            if request.is_watch and reply.status == 200:
                request.status = 200
                return await self._stream(incoming, request, reply, web.StreamResponse(headers=headers))
            body = await reply.read()
        request.status = reply.status
        await self._detain(request, after=True)
        return web.Response(status=reply.status, headers=headers, body=body)

    async def _stream(
        self,
        incoming: web.Request,
        request: Request,
        reply: aiohttp.ClientResponse,
        response: web.StreamResponse,
    ) -> web.StreamResponse:
        await response.prepare(incoming)
        if not incoming.transport:
            raise ConnectionResetError
        watch = _Watch(request.resource, incoming.transport)
        self._watches.add(watch)
        try:
            async for chunk in reply.content.iter_any():
                while resumed := self._paused.get(watch.resource):
                    await resumed.wait()
                if not watch.silent:
                    await response.write(chunk)
            if watch.silent:
                await asyncio.Future()
        finally:
            self._watches.remove(watch)
        return response

    async def _detain(self, request: Request, *, after: bool) -> None:
        for hold in list(self._holds):
            if hold.after == after:
                await hold.detain(request)


def _only(headers: Mapping[str, str], names: Sequence[str]) -> dict[str, str]:
    return {name: headers[name] for name in names if name in headers}


def _failure(code: int, retry_after: int | None) -> web.Response:
    status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code}
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return web.json_response(status | {"message": f"injected {code}"}, status=code, headers=headers)
