"""An allowed connection, from its first bytes to the carrier that suits them.

TLS is terminated unless the policy skips it. HTTP is read. Anything else is relayed, or refused
if the endpoint has request rules. Without such rules the upstream is dialled at once, since in
some protocols the server speaks first.
"""

import asyncio
import contextlib
import re
import socket
import ssl
from functools import partial
from typing import Any

from nacre._audit.event import Flow
from nacre._policy.barred import Barred
from nacre._policy.decide import Denial, Route
from nacre._supervisor.dial import cause
from nacre._supervisor.exchange import Exchange
from nacre._supervisor.http1.server import Http1Server
from nacre._supervisor.leg import Leg
from nacre._supervisor.message import MAX_REQUEST_HEAD, Request
from nacre._supervisor.own import Own
from nacre._supervisor.pipeline import Pipeline
from nacre._supervisor.refusal import Refusal, denial_event, outdated
from nacre._supervisor.relay import relay
from nacre._supervisor.service import Service
from nacre._supervisor.upstream import Upstream

_TLS_STARTS = (b"\x16\x03", b"\x16")
_HTTP2_START = b"PRI * HTTP/2.0\r\n"
_REQUEST_LINE = re.compile(rb"[\r\n]*[A-Za-z-]+ [^\r\n]+ HTTP/(1\.\d|2\.0)\r?\n")
_REQUEST_LINE_SO_FAR = re.compile(rb"[\r\n]*(?:[A-Z-]{0,20}|[A-Z-]{1,20} [^\r\n]*\r?)")
# How long a client gets to show that it speaks HTTP, when nothing else can happen until it does.
_PATIENCE_SECONDS = 1.0
_BARRED_SECONDS = 10.0  # for a request to come, on a connection that was denied
_TLS_FIX = "if the program pins certificates or has its own roots, set tls: skip on the endpoint"


class Connection:
    def __init__(self, service: Service, route: Route, flow: Flow, sock: socket.socket) -> None:
        self.route = route
        self.flow = flow
        self._service = service
        self._client, self._upstream = Leg(), Upstream(service, route, flow)
        self._pipeline: Pipeline | None = None
        self._strict = route.strict
        self._reads_http = False
        self._cut = False
        self._socket = sock
        self.task = service.spawn(self._carry(sock))
        self.task.add_done_callback(self._on_end)
        self._patience = None
        if isinstance(route, Barred):
            self._patience = service.loop.call_later(_BARRED_SECONDS, self._end_if_silent)

    def _end_if_silent(self) -> None:
        if self._unanswered():
            self.task.cancel()

    def _unanswered(self) -> Denial | None:
        """The denial of a barred connection, unless that of one of its requests stands for it."""
        answered = (
            self._cut or isinstance(self.route, Own) or (self._pipeline and self._pipeline.answered)
        )
        return self.route.denial if isinstance(self.route, Barred) and not answered else None

    def _on_end(self, _task: object) -> None:
        self._socket.close()
        if self._patience:
            self._patience.cancel()
        if denial := self._unanswered():
            self._service.watch.record(denial_event(self.flow, "denied", denial))

    def hold_open(self) -> socket.socket | None:
        """The agent does not see this connection end until the result is closed."""
        try:
            return self._socket.dup()
        except OSError:
            return None

    def review(self, answer: Route | Denial) -> None:
        """The settings have changed. Go on under `answer` if that is as good as starting anew."""
        if self._cut:
            return
        if denial := (answer if isinstance(answer, Denial) else self._follow(answer)):
            self._cut = True
            self._service.record(denial_event(self.flow, "denied", denial))
            if self._pipeline:  # for requests that have been read and not yet judged
                route = self.route
                self._pipeline.route = Barred(route.caller, route.host, route.port, denial)
            self._client.cut()
            self._upstream.cut()
            self.task.cancel()

    def _follow(self, route: Route) -> Denial | None:
        unread = route.strict and not (self._strict or self._reads_http)
        if unread or route.skip_tls != self.route.skip_tls:
            return outdated(route)
        self.route = route
        return self._upstream.follow(route) or (
            self._pipeline.follow(route) if self._pipeline else None
        )

    async def _carry(self, sock: socket.socket) -> None:
        service, client, upstream, strict = (
            self._service,
            self._client,
            self._upstream,
            self._strict,
        )
        try:
            sock.setblocking(False)
            upstream.encrypted = not self.route.skip_tls and await _starts_tls(
                service, sock, upstream, strict
            )
            host = self.route.host
            await client.accept(
                sock, service.authority.server_context(host) if upstream.encrypted else None
            )
            self._pipeline = Pipeline(service, self.route, self.flow, upstream.encrypted)
            try:
                self._reads_http = await _choose_carrier(self._pipeline, client, upstream, strict)
            except Refusal as refusal:
                service.watch.record(denial_event(self.flow, refusal.outcome, refusal.denial))
                self._pipeline.answered = True
                client.cut()
            await client.closed
        except ssl.SSLError as error:
            reason = f"TLS with the program failed: {cause(error)}"
            denial = Denial("tls_failed", reason, self.route.rule, fix=_TLS_FIX)
            service.record(denial_event(self.flow, "failed", denial))
        except OSError:
            pass  # the client has gone
        finally:
            client.cut()  # if it is still open, something went wrong
            sock.close()
            await upstream.close()


async def _starts_tls(
    service: Service, sock: socket.socket, upstream: Upstream, strict: bool
) -> bool:
    async def server_first() -> None:
        try:
            await _readable(service, await asyncio.shield(upstream.dial()))
        except Refusal:
            await asyncio.sleep(_PATIENCE_SECONDS)

    if strict:
        await _readable(service, sock)
    else:
        await _first_of(_readable(service, sock), server_first())
    with contextlib.suppress(BlockingIOError):
        return sock.recv(2, socket.MSG_PEEK) in _TLS_STARTS
    return False


async def _choose_carrier(
    pipeline: Pipeline, client: Leg, upstream: Upstream, strict: bool
) -> bool:
    """Returns whether what follows is read as HTTP."""

    async def server_first() -> None:
        try:
            await (await asyncio.shield(upstream.open())).spoke.wait()
        except Refusal:
            await asyncio.sleep(_PATIENCE_SECONDS if upstream.encrypted else 0)

    if pipeline.route.skip_tls:
        if strict:
            reason = "middleware that fails closed selects this host, and tls: skip hides it all"
            raise pipeline.refusal(403, "middleware_failed", reason)
        relay(client, await upstream.open())
        return False
    expected = strict or bool(client.protocol)
    await (client.spoke.wait() if expected else _first_of(client.spoke.wait(), server_first()))
    kind = pipeline.route.exchange if isinstance(pipeline.route, Own) else Exchange
    begin = partial(kind, pipeline, upstream)
    if not await _speaks_http(client, expected):
        if not strict:
            relay(client, await upstream.open())
            return False
        if client.early:
            reason = (
                "requests to this endpoint are inspected, so anything but HTTP is not supported"
            )
            refusal = pipeline.refusal(403, "unsupported_l7_protocol", reason)
            if isinstance(pipeline.route, Barred):
                raise Refusal(403, pipeline.route.denial)
            server = Http1Server(client, begin)
            begin(Request("", b"", []), server).give_up(refusal)
            server.start()
            return True
    if client.early.startswith(_HTTP2_START):
        from nacre._supervisor.http2.server import Http2Server

        upstream.http2 = True
        Http2Server(client, begin).start()
    else:
        Http1Server(client, begin).start()
    return True


async def _speaks_http(client: Leg, expected: bool) -> bool:
    while client.early and _REQUEST_LINE_SO_FAR.fullmatch(client.early):
        if len(client.early) > MAX_REQUEST_HEAD or client.ended is not None:
            return expected
        client.spoke.clear()
        client.read(True)
        try:
            await asyncio.wait_for(client.spoke.wait(), _PATIENCE_SECONDS)
        except TimeoutError:
            return expected
    return bool(_REQUEST_LINE.match(client.early))


async def _readable(service: Service, sock: socket.socket) -> None:
    ready = asyncio.Event()
    service.loop.add_reader(sock.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        service.loop.remove_reader(sock.fileno())


async def _first_of(*waits: Any) -> None:
    tasks = [asyncio.ensure_future(wait) for wait in waits]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
