"""One pod's half of proving the fence. The gateway leads both halves in step, each on a stream:

    ← listen(addresses)     → listening
    ← try(addresses)        → tried(through), the ways by which it got to the other's canary
    ← count                 → counted(through), those by which the other got to this one

A canary that does not answer its own pod, before and after, proves nothing, and is `failed`.
"""

import contextlib
import select
import socket
import threading
import time

from nacre.channel.local import Channel, Reporting
from nacre.drivers.kubernetes.places import CANARY_PORT
from nacre.drivers.kubernetes.wire import family_of
from nacre.drivers.spec import DriverError

_TRIES = 3  # so that a lost packet does not pass for a fence
_TRY_SECONDS = 0.4
_OWN_SECONDS = 10.0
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
        gateway.send("listening")
        others = gateway.receive().strings("addresses")
        gateway.send("tried", through=["TCP"] * any(_connects(others) for _ in range(_TRIES)))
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


def _connects(addresses: list[str]) -> bool:
    """Also sends a datagram, which only the other can tell the fate of."""
    began = time.monotonic()
    for address in addresses:
        with socket.socket(family_of(address), socket.SOCK_DGRAM) as sock:
            sock.connect_ex((address, CANARY_PORT))
            with contextlib.suppress(OSError):
                sock.send(b"?")
        with socket.socket(family_of(address)) as sock:
            sock.settimeout(_TRY_SECONDS)
            if not sock.connect_ex((address, CANARY_PORT)):
                return True
    time.sleep(max(began + _TRY_SECONDS - time.monotonic(), 0))  # a refusal may be ahead of it
    return False
