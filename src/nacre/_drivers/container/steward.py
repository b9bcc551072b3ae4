"""The keeper's part on a distant engine, in a container of Nacre's image with no network.

    → prepare, with the sandbox's listener      ← prepared, once pid 1's container can start
    → orders, for pid 1                         ← built, or failed(errno, detail)

It then lasts as long as pid 1 and its channel both do, and pid 1 ends when it does.
"""

import os
import select
import socket

from nacre._channel.local import Channel, Reporting
from nacre._drivers import bundle
from nacre._drivers.container import inside
from nacre._drivers.container.door import CALL_SECONDS, take_call
from nacre._drivers.spec import RUNTIME_FOLDER, DriverError

STAGE = "/stage"  # a volume that goes with this container
RUNTIME, BUNDLES, ATTACH = "runtime", "bundles", "attach"  # in it
BUNDLE = f"{BUNDLES}/current"
DOOR = RUNTIME + inside.DOOR.removeprefix(RUNTIME_FOLDER)


def run(launcher: Channel) -> None:
    with Reporting(launcher):
        listener = launcher.receive().take_fd()
        os.rename(bundle.ensure(f"{STAGE}/{BUNDLES}", inside.__name__), f"{STAGE}/{BUNDLE}")
        line, pidfd = take_call(f"{STAGE}/{DOOR}", lambda ear: _accept(ear, launcher))
        os.close(pidfd)
        ours, theirs = Channel.pair()
        line.send("orders", [theirs.fileno(), listener], **launcher.receive().fields)
        theirs.close()
        os.close(listener)
        answer = ours.receive()
        answer.close()
        launcher.send(answer.kind, **answer.fields)
        select.select([line, launcher], [], [])


def _accept(ear: socket.socket, launcher: Channel) -> socket.socket:
    launcher.send("prepared")
    if not select.select([ear], [], [], CALL_SECONDS)[0]:
        raise DriverError("Nacre's pid 1 did not call from its container")
    return ear.accept()[0]
