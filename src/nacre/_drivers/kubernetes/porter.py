"""The supervisor's pod: `python -m nacre._drivers.kubernetes.porter MODULE` forks a child to `run`
the module, calls the steward, and is called by one gateway after another.

    ← hello                     → welcome(version, epoch, fresh, over)
    ← start, link, end          for the child, which gets only the first `start`
    ← own_canary                with a stream: see `canary`
    ← anything else             for the steward
                                → what the child says; then over, once it has ended

What an ended child left is told to each gateway, until one deletes the pod.
"""

import importlib
import os
import signal
import socket
import sys
import time
from pathlib import Path

from nacre import __version__
from nacre._channel.local import Channel
from nacre._channel.message import Message
from nacre._drivers.kubernetes import canary, places
from nacre._drivers.kubernetes.wire import Door, Wire, be_first_process, context_for
from nacre._sandbox.loop import Loop
from nacre._sandbox.peer import Peer

_ATTACH = "/tmp/attach"  # where the child finds pid 1
_CALL_SECONDS = 1.0
_CALL_AGAIN_SECONDS = 0.1


class _Porter:
    def __init__(self, loop: Loop, child: int) -> None:
        self._loop = loop
        self._epoch = os.urandom(8).hex()
        self._fresh, self._leaving = True, False
        self._left: list[Message] = []
        self._child = Peer(loop, child, self._hear_child, self._lose_child)
        wire = Wire(loop, _call_steward(), context_for("workload", server=False))
        self._steward = Peer(loop, wire.fd, lambda _: None, lambda: self._child.send("end"))
        self._steward.send("hello")
        self._attach = socket.create_server(_ATTACH, family=socket.AF_UNIX)
        loop.watch(self._attach.fileno(), self._pass_attach)
        self._door = Door(loop, places.SUPERVISOR_PORT, "gateway", self._obey, self._lose_gateway)
        reader, writer = os.pipe()
        signal.signal(signal.SIGTERM, lambda *_: os.write(writer, b"."))
        loop.watch(reader, lambda _: self._leave(reader))

    def _pass_attach(self, _events: int) -> None:
        with self._attach.accept()[0] as sock:
            self._steward.send("attach", [sock.fileno()])

    def _obey(self, message: Message) -> None:
        kind = message.kind
        if kind == "hello":
            state = {"epoch": self._epoch, "fresh": self._fresh, "over": self._child.closed}
            self._tell(Message("welcome", state | {"version": __version__}))
            for left in self._left:
                self._tell(left)
            self._left = [left for left in self._left if left.kind != "tripped"]
        elif kind == "start":
            if self._fresh:
                self._child.send(kind, **message.fields, epoch=self._epoch, attach=_ATTACH)
            self._fresh = False
        elif kind == "own_canary":
            canary.begin(message.take_fd())
        else:
            peer = self._child if kind in ("link", "end") else self._steward
            peer.send(kind, message.fds, **message.fields)

    def _tell(self, message: Message) -> None:
        if self._door.caller:
            self._door.caller.send(message.kind, **message.fields)

    def _hear_child(self, message: Message) -> None:
        """A trip is told once: to tell it again could undo a release."""
        self._tell(message)
        if message.kind != "tripped" or not self._door.caller:
            self._left.append(message)

    def _lose_child(self) -> None:
        self._hear_child(Message("over", {}))
        self._lose_gateway()

    def _leave(self, signals: int) -> None:
        self._loop.forget(signals)
        self._leaving = True
        self._child.send("end")
        self._lose_gateway()

    def _lose_gateway(self) -> None:
        """One that has heard `over` hangs up."""
        if self._leaving and self._child.closed and not self._door.caller:
            self._loop.stop()


def _call_steward() -> socket.socket:
    address = Path(places.KEYS, "service").read_text(encoding="ascii"), places.WORKLOAD_PORT
    while True:
        try:
            return socket.create_connection(address, _CALL_SECONDS)
        except OSError:
            time.sleep(_CALL_AGAIN_SECONDS)


def main(module: str) -> None:
    be_first_process()
    run = importlib.import_module(module).run
    ours, theirs = Channel.pair()
    if os.fork() == 0:
        ours.close()
        nothing = os.open(os.devnull, os.O_RDWR)
        for fd in range(3):  # what a middleware prints must not reach the cluster's logs
            os.dup2(nothing, fd)
        try:
            run(theirs)
        finally:
            os._exit(0)
    theirs.close()
    _Porter(loop := Loop(), ours.detach())
    loop.run()
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
