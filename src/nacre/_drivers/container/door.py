"""Takes the one call that pid 1 makes from its container. The socket and its token serve once."""

import contextlib
import hmac
import os
import socket
from collections.abc import Callable

from nacre._channel.local import Channel
from nacre._channel.message import ChannelError
from nacre._drivers.container.engine import peer_uid
from nacre._drivers.container.inside import SOCKET, TOKEN
from nacre._drivers.spec import DriverError

CALL_SECONDS = 120


def take_call(
    folder: str, accept: Callable[[socket.socket], socket.socket], uid: int | None = None
) -> tuple[Channel, int]:
    """Gives a channel to pid 1, and its pidfd. `accept` has the container started, and waits on
    the listener. `uid` is the one that the caller must have, where that is known."""
    token = os.urandom(32).hex()
    with contextlib.chdir(folder), socket.create_server(SOCKET, family=socket.AF_UNIX) as ear:
        os.chmod(SOCKET, 0o666)  # no other user of the host can enter the stage
        with open(TOKEN, "w", encoding="ascii") as file:
            file.write(token)
        caller = accept(ear)
        for name in (SOCKET, TOKEN):
            os.unlink(name)
    expected, line = uid in (None, peer_uid(caller)), Channel(caller.detach())
    with contextlib.suppress(ChannelError):
        hello = line.receive()
        if expected and hmac.compare_digest(hello.get("token", str).encode(), token.encode()):
            return line, hello.take_fd()
    raise DriverError("what called from the container is not Nacre's pid 1")
