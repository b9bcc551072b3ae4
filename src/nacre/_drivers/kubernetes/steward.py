"""Nacre's own container in the workload's pod. It alone has the pod's key, and it ends with pid 1.

The porter calls it. Each request brings a stream, on which it is answered:

    describe                    described(image, run), where `run` came with the orders, if any did
    canary                      see `canary`
    orders(files, run, pid_1)   built, or failed(errno, detail), from pid 1
    attach                      the stream is pid 1's
"""

import contextlib
import json
import os
import socket
import sys
from pathlib import Path

from nacre._channel.local import Channel
from nacre._channel.message import ChannelError, Message
from nacre._drivers.kubernetes import canary, places
from nacre._drivers.kubernetes.wire import Door, be_first_process
from nacre._drivers.spec import RUNTIME_FOLDER
from nacre._sandbox.loop import Loop
from nacre._sandbox.peer import Peer


def supply() -> None:
    """As an init container: fill the runtime folder, so that any image can run pid 1."""
    from nacre._drivers import bundle

    modules = (f"{__package__}.{name}" for name in ("inside", "seed"))
    os.rename(bundle.ensure(places.DRIVER, *modules), places.BUNDLE)
    for folder in (places.KEPT, places.DOOR):
        os.mkdir(folder)
    for name in places.COVERS.values():
        Path(RUNTIME_FOLDER, name).touch()


class _Steward:
    def __init__(self, loop: Loop) -> None:
        with socket.create_server(f"{places.SOCKET}.draft", family=socket.AF_UNIX) as ear:
            os.rename(ear.getsockname(), places.SOCKET)
            self._pid_1 = Peer(loop, ear.accept()[0].detach(), lambda _: None, loop.stop)
        os.unlink(places.SOCKET)
        self._run = ""
        Door(loop, places.WORKLOAD_PORT, "supervisor", self._obey)

    def _obey(self, request: Message) -> None:
        if request.kind == "describe":
            image = json.loads(Path(places.FACTS).read_bytes())
            stream = Channel(request.take_fd())
            with contextlib.closing(stream), contextlib.suppress(ChannelError):
                stream.send("described", image=image, run=self._run)
        elif request.kind == "canary" and not self._run:
            canary.begin(request.take_fd())
        elif request.kind == "orders" and not self._run:
            self._run = request.get("run", str)
            for name, content in request.get("files", dict).items():
                path = Path(RUNTIME_FOLDER, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.encode("latin-1"))  # in place: it may be mounted
            self._pid_1.send("orders", request.fds, **request.get("pid_1", dict))
        elif request.kind == "attach" and self._run:
            self._pid_1.send("attach", request.fds)


def main() -> None:
    be_first_process()
    if sys.argv[1:] == ["supply"]:
        return supply()
    _Steward(loop := Loop())
    loop.run()


if __name__ == "__main__":
    main()
