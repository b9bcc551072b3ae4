"""One pod's half of proving the fence. The gateway leads both halves in step, each on a stream:

    ← listen(addresses)          → listening(resolvers), this pod's name servers
    ← try(addresses, resolvers)  → tried(through, resolved): how it got to the other's canary
    ← count                      → counted(through): how the other got to this one

A canary that does not answer its own pod, before and after, proves nothing, and is `failed`.
Name servers are tried since many namespaces let every pod reach them, and a query carries data.
"""

import contextlib
import re
import select
import socket
import threading
import time
from pathlib import Path

from nacre._channel.local import Channel, Reporting
from nacre._drivers.kubernetes.places import CANARY_PORT
from nacre._drivers.kubernetes.wire import family_of
from nacre._drivers.spec import DriverError

_TRIES = 3  # so that a lost packet does not pass for a fence
_TRY_SECONDS = 0.4
_OWN_SECONDS = 10.0
_QUERY = bytes.fromhex("0001 0000 0001 0000 0000 0000") + b"\x09localhost\0\0\1\0\1"
_KINDS = {"TCP": socket.SOCK_STREAM, "UDP": socket.SOCK_DGRAM}


def begin(fd: int) -> None:
    threading.Thread(target=_serve, args=[Channel(fd)], daemon=True).start()


def _serve(gateway: Channel) -> None:
    with contextlib.closing(gateway), Reporting(gateway), contextlib.ExitStack() as held:
        canaries = {}
        for address in gateway.receive().strings("addresses"):
            for name, kind in _KINDS.items():
                canary = held.enter_context(socket.socket(family_of(address), kind))
                canary.bind((address, CANARY_PORT))
                if kind == socket.SOCK_STREAM:
                    canary.listen()
                canaries[canary] = name
        _check_own(list(canaries))
        gateway.send("listening", resolvers=_resolvers())
        wanted = gateway.receive()
        asked = [held.enter_context(_datagrams(each, 53)) for each in wanted.strings("resolvers")]
        others = wanted.strings("addresses")
        sent = [held.enter_context(_datagrams(each, CANARY_PORT)) for each in others]
        connected = any(_connects(others, [*asked, *sent]) for _ in range(_TRIES))
        gateway.send("tried", through=["TCP"] * connected, resolved=any(map(_answered, asked)))
        gateway.receive()
        through = [canaries[canary] for canary in select.select(list(canaries), [], [], 0)[0]]
        _check_own(list(canaries))
        gateway.send("counted", through=through)


def _check_own(canaries: list[socket.socket]) -> None:
    for canary in canaries:
        canary.settimeout(_OWN_SECONDS)
        try:
            with socket.socket(canary.family, canary.type) as caller:
                caller.settimeout(_OWN_SECONDS)
                caller.connect(canary.getsockname())
                caller.send(b"?")
                canary.recv(1) if canary.type == socket.SOCK_DGRAM else canary.accept()[0].close()
        except OSError as error:
            raise DriverError(f"a pod cannot reach its own canary: {error}") from None


def _resolvers() -> list[str]:
    found = re.findall(r"(?m)^nameserver\s+([0-9a-f.:]+)\s*$", Path("/etc/resolv.conf").read_text())
    return [address for address in found if not address.startswith(("127.", "::1"))]


def _datagrams(address: str, port: int) -> socket.socket:
    sock = socket.socket(family_of(address), socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    sock.connect_ex((address, port))
    return sock


def _answered(sock: socket.socket) -> bool:
    try:
        return bool(sock.recv(1))
    except OSError:
        return False


def _connects(addresses: list[str], datagrams: list[socket.socket]) -> bool:
    """One round. It takes its whole time, which the datagrams may need."""
    end, connected = time.monotonic() + _TRY_SECONDS, False
    for sock in datagrams:
        with contextlib.suppress(OSError):
            sock.send(_QUERY)
    for address in addresses:
        with socket.socket(family_of(address)) as sock:
            sock.settimeout(_TRY_SECONDS)
            connected |= not sock.connect_ex((address, CANARY_PORT))
    time.sleep(max(end - time.monotonic(), 0))
    return connected
