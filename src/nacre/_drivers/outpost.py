"""Runs one of Nacre's modules on another machine, with a channel to it over its stdin and stdout.

There, `python -m nacre._drivers.outpost MODULE [PATH]` names its version, forks to `run` the
module, and is the bridge's far end. A listener that is passed to it listens at PATH. It ends with
the child or the stream. Whoever provides the stream has authenticated it, and keeps it private.
"""

import importlib
import os
import socket
import sys

from nacre import __version__
from nacre._channel.bridge import Bridge
from nacre._channel.local import Channel
from nacre._drivers.spec import DriverError
from nacre._sandbox.loop import Loop

_NAME = "nacre"
_GREETING_BYTES = 64
_GREETING_SECONDS = 120.0


def await_greeting(wire: socket.socket) -> None:
    wire.settimeout(_GREETING_SECONDS)
    try:
        with wire.makefile("rb", buffering=0) as stream:
            name, _, version = stream.readline(_GREETING_BYTES).decode("latin-1").partition(" ")
    except OSError:
        name = version = ""
    if name != _NAME:
        raise DriverError("Nacre did not start in it")
    if version.strip() != __version__:
        raise DriverError(f"it has Nacre {version.strip()!a}, and this is {__version__!a}")


def carry(wire: int, channel: int) -> None:
    """Until either closes. This takes both over."""
    loop = Loop()
    Bridge(loop, (wire, wire), channel, __version__, host=True, on_end=loop.stop)
    loop.run()


def main(module: str, address: str = "") -> None:
    run = importlib.import_module(module).run
    ours, theirs = Channel.pair()
    os.write(1, f"{_NAME} {__version__}\n".encode())
    wire, nothing = (os.dup(0), os.dup(1)), os.open(os.devnull, os.O_RDWR)
    for fd in range(3):  # what a middleware prints must not reach the engine
        os.dup2(nothing, fd)
    if os.fork() == 0:
        for fd in (*wire, ours.detach()):
            os.close(fd)
        try:
            run(theirs)
        finally:
            os._exit(0)
    theirs.close()
    loop = Loop()
    Bridge(loop, wire, ours.detach(), __version__, host=False, on_end=loop.stop, address=address)
    loop.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
