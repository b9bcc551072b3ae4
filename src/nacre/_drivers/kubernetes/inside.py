"""In the agent's container: calls the steward, waits for orders, and becomes pid 1."""

import _socket
import os
import signal
import stat
import time

from nacre._channel.local import Channel, Reporting
from nacre._channel.message import Message
from nacre._drivers.container.inside import RefusedError, confined, unenforced
from nacre._drivers.kubernetes import places
from nacre._drivers.native.rootfs import make_below
from nacre._sandbox.linux import close_from
from nacre._sandbox.peer import Peer
from nacre._sandbox.resident import Resident

_NOT_PART_OF_ROOT = (".nacre", "dev", "run", "sys")
_CALL_AGAIN_SECONDS = 0.05


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    close_from(3)
    sock = _socket.socket(_socket.AF_UNIX)
    while sock.connect_ex(places.SOCKET):
        time.sleep(_CALL_AGAIN_SECONDS)
    steward = Channel(sock.detach())
    orders = steward.receive()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # or the agent could end us
    gateway = Channel(orders.take_fd())
    with Reporting(gateway):
        _serve(steward, gateway, orders)
    os._exit(0)


def _serve(steward: Channel, gateway: Channel, orders: Message) -> None:
    if orders.get("limits_required", bool):
        for name in unenforced(orders.get("limits", dict)):
            raise RefusedError(f"the node ignores --{name}, which the workspace's quota counts on")
    os.makedirs(home := orders.get("home", str), exist_ok=True)
    for kind, path, content in orders.get("entries", list):
        form = stat.S_IFLNK if kind == "link" else stat.S_IFREG
        make_below(os.path.realpath(home), path.removeprefix(home), form, content)
    granted = [
        (path, writable)
        for named, writable in orders.get("granted", list)
        for path in (_tops() if named == "/" else [named])
        if os.path.exists(path)
    ]
    init = confined(granted, orders)
    init.boundary["pod"] = True
    resident = Resident(init, None, orders)
    Peer(init.loop, steward.detach(), lambda m: resident.admit(m.take_fd()), init.loop.stop)
    resident.serve(gateway)


def _tops() -> list[str]:
    return [f"/{name}" for name in os.listdir("/") if name not in _NOT_PART_OF_ROOT]
