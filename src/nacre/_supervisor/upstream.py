"""The upstream connections of one of the agent's: dialled as they are needed, and kept.

When the agent's connection ends, an idle TLS connection waits a little for the same program's
next. Only a request that can be sent again takes one, since it may be closing at that moment.
"""

import asyncio
import socket

from nacre._audit.event import Flow
from nacre._policy.barred import Barred
from nacre._policy.decide import Denial, Route
from nacre._supervisor.dial import NoSharedProtocol, dial, proxy_for, secure, unreachable
from nacre._supervisor.http1.client import Http1Client
from nacre._supervisor.leg import Leg
from nacre._supervisor.message import Link, Request
from nacre._supervisor.refusal import outdated
from nacre._supervisor.service import Service


class Upstream:
    encrypted = False
    http2 = False  # whether the agent speaks it

    def __init__(self, service: Service, route: Route, flow: Flow) -> None:
        self._service = service
        self._flow = flow
        self._route = route
        self._socket: asyncio.Task[socket.socket] | None = None  # dialled ahead of any request
        self._leg: asyncio.Task[Leg] | None = None
        self._links: list[Link] = []
        self._dialling = asyncio.Lock()
        self._one_at_a_time = False  # the upstream has chosen HTTP/1.1
        self._opening = 0

    def follow(self, route: Route) -> Denial | None:
        """Go on under a new route, unless that forbids an address that has been reached."""
        before, self._route = self._route, route
        if isinstance(before, Barred):
            return None
        if route.off_host and not before.off_host:
            return outdated(route)
        if route.any_address or route.address_limits == before.address_limits:
            return None
        if self._opening or (self._socket and not self._leg) or proxy_for(self._service, route):
            return outdated(route)  # the address is not known here
        peers = (leg.transport.get_extra_info("peername") for leg in self._legs())
        return next(filter(None, (route.address(peer[0] if peer else "") for peer in peers)), None)

    def cut(self) -> None:
        for leg in self._legs():
            leg.cut()
        self._links = []

    def _legs(self) -> list[Leg]:
        legs, ahead = [link.leg for link in self._links], self._leg
        if ahead and ahead.done() and not ahead.cancelled() and not ahead.exception():
            legs.append(ahead.result())
        return [leg for leg in legs if not leg.closed.done()]

    def dial(self) -> asyncio.Task[socket.socket]:
        self._socket = self._socket or asyncio.create_task(self._dial())
        return self._socket

    async def _dial(self) -> socket.socket:
        return await dial(self._service, self._route, self._flow)

    def open(self) -> asyncio.Task[Leg]:
        """For bytes that may not be HTTP."""
        self._leg = self._leg or asyncio.create_task(self._open(self.dial(), ()))
        return self._leg

    def ready(self, request: Request) -> Link | None:
        for link in self._links:
            if link.available and (not request.upgrade or isinstance(link, Http1Client)):
                return link
        if self.encrypted and not (self._links or self._socket):
            kept = self._service.kept.take((self._route, self.http2))
            if kept and request.repeatable and not request.upgrade:
                self._links.append(kept)
                return kept
            if kept:
                kept.leg.close()  # a server may serve one connection at a time
        return None

    async def link(self, request: Request) -> Link:
        if not self._one_at_a_time:
            async with self._dialling:  # one HTTP/2 connection may do for all who wait
                if link := self.ready(request):
                    return link
                if not self._one_at_a_time:
                    return self._suited(request, await self.new_link())
        return self._suited(request, await self.new_link())

    def _suited(self, request: Request, link: Link) -> Link:
        if request.upgrade and not isinstance(link, Http1Client):
            raise unreachable(self._route, "the upstream speaks only HTTP/2, which has no upgrade")
        return link

    async def new_link(self) -> Link:
        ahead, sock, self._leg, self._socket = self._leg, self._socket, None, None
        try:
            offer = ("h2", "http/1.1") if self.http2 else ("http/1.1",)
            leg = await (ahead or self._open(sock, offer))
        except NoSharedProtocol:
            leg = await self._open(None, ("h2",))
        link: Link
        if leg.protocol == "h2" or (self.http2 and (ahead or not self.encrypted)):
            from nacre._supervisor.http2.client import Http2Client

            link = Http2Client(leg, self.encrypted)
        else:
            link, self._one_at_a_time = Http1Client(leg), True
        self._links = [*(old for old in self._links if not old.leg.closed.done()), link]
        return link

    async def _open(self, ahead: asyncio.Task[socket.socket] | None, offer: tuple[str, ...]) -> Leg:
        self._opening += 1
        try:
            sock = await (ahead or self._dial())
            if not self.encrypted:
                return await Leg.to_server(sock)
            context = self._service.upstream_context(offer)
            return await secure(self._route, sock, context, self._route.host)
        finally:
            self._opening -= 1

    async def close(self) -> None:
        for link in self._links:
            if link.idle and self.encrypted:
                self._service.kept.put((self._route, self.http2), link)
            else:
                link.leg.close()
        tasks = [task for task in (self._leg, self._socket) if task]
        for task in tasks:
            task.cancel()
        for result in await asyncio.gather(*tasks, return_exceptions=True):
            if isinstance(result, Leg):
                result.close()
                await result.closed
            elif isinstance(result, socket.socket):
                result.close()
