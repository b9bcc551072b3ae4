"""The console of the gateway's own user, who signs in with a link.

It listens on a random address in 127.0.0.0/8. No policy can allow such an address, and the host
alias leads only to 127.0.0.1, so no sandbox reaches it, whoever started that sandbox. To a browser
it is another site than a port forwarded from a sandbox, and one where no page has run before, so
none has left a service worker there.
"""

import os
import secrets
import socket
import sys
from ipaddress import IPv4Address
from typing import TYPE_CHECKING

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Scope

from nacre._gateway.console.logins import Login
from nacre._gateway.console.server import Site, body_of
from nacre._gateway.errors import Unavailable

if TYPE_CHECKING:
    from nacre._gateway.state import Gateway


class _Token(msgspec.Struct):
    token: str


class OwnSite(Site):
    def __init__(self, gateway: "Gateway") -> None:
        address = f"127.{'.'.join(str(1 + secrets.randbelow(254)) for _ in range(3))}"
        try:
            listener = socket.create_server((address, 0))
        except OSError as error:
            raise Unavailable(f"cannot listen on {address}: {error.strerror}") from None
        self.port: int = listener.getsockname()[1]
        # Browsers resolve any name under `localhost` themselves, which suits a tunnel's near end.
        hosts = address, f"nacre-{secrets.token_hex(8)}.localhost"
        super().__init__(gateway, listener, [f"http://{host}:{self.port}" for host in hosts])

    async def admit(self, request: Request) -> Login:
        token = (await body_of(request, _Token, 1024)).token
        if login := self.logins.redeem(token, _peer_uid(request.scope) == os.geteuid()):
            return login
        raise HTTPException(401, "this link was used, has expired, or is another user's")


def _peer_uid(scope: Scope) -> int | None:
    """Who owns the other end of a connection within this machine, while it is open."""
    ends = [
        f"{int.from_bytes(IPv4Address(host).packed, sys.byteorder):08X}:{port:04X}"
        for host, port in (scope["client"], scope["server"])
    ]
    with open("/proc/net/tcp") as table:
        rows = map(str.split, table)
        return next((int(row[7]) for row in rows if row[1:4] == [*ends, "01"]), None)
