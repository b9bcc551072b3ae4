"""The keeper's part on a distant engine, in a container of Nacre's image with no network.

    → prepare, with the sandbox's listener      ← prepared, once pid 1's container can start
    → orders, for pid 1                         ← built, or failed(errno, detail)

It then lasts as long as pid 1 and its channel both do, and pid 1 ends when it does.
"""

import os
import select
import socket

from nacre._channel.local import Channel, Reporting
from nacre._channel.message import ChannelError
from nacre._drivers import bundle
from nacre._drivers.container import inside
from nacre._drivers.spec import RUNTIME_FOLDER, DriverError

STAGE = "/stage"  # a volume that goes with this container
RUNTIME, BUNDLES, ATTACH = "runtime", "bundles", "attach"  # in it
BUNDLE = f"{BUNDLES}/current"
DOOR = RUNTIME + inside.DOOR.removeprefix(RUNTIME_FOLDER)
_CALL_SECONDS = 120


def run(launcher: Channel) -> None:
    with Reporting(launcher):
        listener = launcher.receive().take_fd()
        os.rename(bundle.ensure(f"{STAGE}/{BUNDLES}", inside.__name__), f"{STAGE}/{BUNDLE}")
        os.chdir(f"{STAGE}/{DOOR}")
        line = _await_call(launcher)
        ours, theirs = Channel.pair()
        line.send("orders", [theirs.fileno(), listener], **launcher.receive().fields)
        theirs.close()
        os.close(listener)
        answer = ours.receive()
        answer.close()
        launcher.send(answer.kind, **answer.fields)
        select.select([line, launcher], [], [])


def _await_call(launcher: Channel) -> Channel:
    """The socket and its token serve only once."""
    with open(inside.TOKEN, "w", encoding="ascii") as file:
        file.write(token := os.urandom(32).hex())
    with socket.create_server(inside.SOCKET, family=socket.AF_UNIX) as ear:
        os.chmod(inside.SOCKET, 0o666)
        launcher.send("prepared")
        ear.settimeout(_CALL_SECONDS)
        try:
            line = Channel(ear.accept()[0].detach())
            hello = line.receive()
        except (TimeoutError, ChannelError):
            raise DriverError("Nacre's pid 1 did not call from its container") from None
    for name in (inside.SOCKET, inside.TOKEN):
        os.unlink(name)
    hello.close()
    if hello.get("token", str) != token:
        raise DriverError("what called from the container is not Nacre's pid 1")
    return line
