"""Keeps a connection that is made for somebody else away from this machine's own ports."""

import contextlib
import socket
import struct
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from nacre._policy.addresses import always_blocked, parse_address

if TYPE_CHECKING:
    import ssl
    import urllib.request

_RTM_NEWROUTE, _RTM_GETROUTE, _NLM_F_REQUEST, _RTA_DST, _RTN_LOCAL = 24, 26, 1, 1, 2
_HEADER, _ROUTE = struct.Struct("IHHII"), struct.Struct("BB5xBI")  # nlmsghdr, rtmsg


def is_own(ip: str) -> bool:
    """Whether the kernel would deliver to this machine. What it cannot be asked counts as so."""
    address = parse_address(ip)
    if address is None or address.is_loopback or address.is_unspecified:
        return True
    family, packed = socket.AF_INET if address.version == 4 else socket.AF_INET6, address.packed
    body = _ROUTE.pack(family, 8 * len(packed), 0, 0)
    body += struct.pack("HH", 4 + len(packed), _RTA_DST) + packed
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
            size = _HEADER.size + len(body)
            kernel.send(_HEADER.pack(size, _RTM_GETROUTE, _NLM_F_REQUEST, 0, 0) + body)
            reply = kernel.recv(4096)
    except OSError:
        return True
    routed = _HEADER.unpack_from(reply)[1] == _RTM_NEWROUTE
    return bool(routed and _ROUTE.unpack_from(reply, _HEADER.size)[2] == _RTN_LOCAL)


def refusal(ip: str, port: int, ports: Collection[int]) -> str:
    """Why not, for someone who may reach only these `ports` of this machine."""
    address = parse_address(ip)
    if address and always_blocked(address) == "link-local":
        return "link-local addresses are always blocked"
    if port not in ports and is_own(ip):
        return f"port {port} of the gateway's host is not in its setting host.ports"
    return ""


def handler(
    ports: Collection[int] | None, context: "ssl.SSLContext | None" = None, plain: bool = False
) -> "urllib.request.BaseHandler":
    """urllib's for https, or for `plain` http. With `ports`, it holds each connection to them,
    and so each redirect too."""
    from urllib import request

    def do_open(kind: Any, asked: request.Request, **options: Any) -> Any:
        def make(host: str, **settings: Any) -> Any:
            made = kind(host, **settings)
            made._create_connection = lambda to, seconds, _: _connect(made, seconds, ports or ())
            return made

        return usual(make, asked, **options)

    found: Any = request.HTTPHandler() if plain else request.HTTPSHandler(context=context)
    if ports is not None:
        usual, found.do_open = found.do_open, do_open
    return found  # type: ignore[no-any-return]


def _connect(connection: Any, seconds: float, ports: Collection[int]) -> socket.socket:
    """Only an address that was checked is dialled. A proxy looks the name up for itself."""
    if connection._tunnel_host:
        with contextlib.suppress(socket.gaierror):
            _checked(connection._tunnel_host.strip("[]"), connection._tunnel_port, ports)
        return socket.create_connection((connection.host, connection.port), seconds)
    *first, last = _checked(connection.host, connection.port, ports)
    for ip in first:
        with contextlib.suppress(OSError):
            return socket.create_connection((ip, connection.port), seconds)
    return socket.create_connection((last, connection.port), seconds)


def _checked(host: str, port: int, ports: Collection[int]) -> list[str]:
    found = [str(row[4][0]) for row in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
    for why in filter(None, (refusal(ip, port, ports) for ip in found)):
        raise PermissionError(why)
    return found
