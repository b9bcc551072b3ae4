"""The way out. A name is resolved once, and only an address that was checked is dialled."""

import asyncio
import contextlib
import os
import socket
import ssl

from nacre._audit.event import Flow
from nacre._outbound import is_own
from nacre._policy import hosts
from nacre._policy.barred import Barred
from nacre._policy.decide import Denial, Route
from nacre._supervisor.company import CompanyProxy
from nacre._supervisor.leg import Leg
from nacre._supervisor.refusal import Refusal
from nacre._supervisor.service import Service
from nacre._supervisor.watch import QUARANTINED

DIAL_SECONDS = 15  # for each address, and then for the TLS handshake
MAX_ADDRESSES = 8


class NoSharedProtocol(Refusal):
    """The server speaks none of the protocols that the handshake offered."""


def proxy_for(service: Service, route: Route) -> CompanyProxy | None:
    proxy = service.settings.proxy
    direct = not proxy or route.host_alias or proxy.bypasses(route.host, route.port)
    return None if direct else proxy


async def dial(service: Service, route: Route, flow: Flow) -> socket.socket:
    if isinstance(route, Barred):
        raise Refusal(403, route.denial)
    _unless_isolated(service)
    _unless_middleware(service, route, route.host)
    if route.host_alias and service.settings.elsewhere:
        raise unreachable(route, f"{route.host} is not supported on a distant engine")
    if proxy := proxy_for(service, route):
        from nacre._supervisor.tunnel import tunnel

        # Behind a proxy, outside names often do not resolve at all.
        target = route.host if route.any_address else (await _checked(service, route, flow))[0]
        if route.any_address and route.off_host:  # the proxy may be on this machine
            found = []
            with contextlib.suppress(Refusal):
                found = await resolve(route, route.host)
            for ip in filter(is_own, found):
                raise Refusal(403, route.own_address(ip))
        return await tunnel(service, route, proxy, target)
    return await connect(route, route.host, await _checked(service, route, flow), route.port)


def _unless_isolated(service: Service) -> None:
    if service.watch.isolated:
        raise Refusal(403, QUARANTINED)


def _unless_middleware(service: Service, route: Route, *names: str) -> None:
    if any((hosts.normal(name), route.port) in service.settings.remotes.places for name in names):
        reason = "this is where a middleware service listens, which no rule can allow"
        raise Refusal(403, Denial("ssrf_denied", reason, route.rule))


async def _checked(service: Service, route: Route, flow: Flow) -> list[str]:
    found = ["127.0.0.1", "::1"] if route.host_alias else await resolve(route, route.host)
    for ip in found:
        service.watch.destination(flow, ip)
    _unless_isolated(service)
    _unless_middleware(service, route, *found)
    denials = {ip: route.address(ip) for ip in found}
    for ip in found if route.off_host else ():
        denials[ip] = denials[ip] or (route.own_address(ip) if is_own(ip) else None)
    allowed = [ip for ip, denial in denials.items() if denial is None]
    if not allowed:
        raise Refusal(403, next(denial for denial in denials.values() if denial))
    return allowed


async def resolve(route: Route, host: str) -> list[str]:
    loop = asyncio.get_running_loop()
    try:
        found = await loop.getaddrinfo(host.encode(), route.port, type=socket.SOCK_STREAM)
    except OSError as error:
        raise unreachable(route, f"cannot resolve {host}: {error.strerror}") from None
    # IPv4 first: a broken IPv6 path is common, and costs a whole time-out.
    return sorted(dict.fromkeys(str(row[4][0]) for row in found), key=lambda ip: ":" in ip)


async def connect(route: Route, name: str, addresses: list[str], port: int) -> socket.socket:
    causes = []
    for ip in addresses[:MAX_ADDRESSES]:
        try:
            return await _connect(ip, port)
        except OSError as error:
            causes.append(os.strerror(error.errno) if error.errno else "timed out")
    raise unreachable(route, f"cannot connect to {name}: {causes[0]}")


async def _connect(ip: str, port: int) -> socket.socket:
    sock = socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET)
    try:
        sock.setblocking(False)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)  # outlive a NAT's memory
        async with asyncio.timeout(DIAL_SECONDS):
            await asyncio.get_running_loop().sock_connect(sock, (ip, port))
    except BaseException:
        sock.close()
        raise
    return sock


async def secure(route: Route, sock: socket.socket, context: ssl.SSLContext, host: str) -> Leg:
    try:
        async with asyncio.timeout(DIAL_SECONDS):
            return await Leg.to_server(sock, context, host)
    except TimeoutError:
        raise unreachable(route, f"TLS with {host} timed out") from None
    except ssl.SSLCertVerificationError as error:
        fix = "if a private CA signed it, name that CA in SSL_CERT_FILE when you run nacre"
        reason = f"the certificate of {host} is not trusted: {error.verify_message}"
        raise unreachable(route, reason, fix) from None
    except OSError as error:
        refusal = unreachable(route, f"TLS with {host} failed: {cause(error)}")
        if "no application protocol" in str(error).lower().replace("_", " "):
            refusal = NoSharedProtocol(refusal.status, refusal.denial)
        raise refusal from None


def unreachable(route: Route, reason: str, fix: str = "") -> Refusal:
    return Refusal(502, Denial("upstream_unreachable", reason, route.rule, fix=fix))


def cause(error: OSError) -> str:
    reason = getattr(error, "reason", None) or error.strerror
    return (reason or "the connection closed").lower().replace("_", " ")
