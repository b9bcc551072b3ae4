"""The launcher process, as its parent sees it, and how every driver's begins and ends."""

import _socket
import os
import sys

import nacre

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from nacre._channel.local import Channel
    from nacre._channel.message import Message

CHANNEL_FD = 3
_SIGTERM = 15
_ENTRY = (
    "import gc, sys; gc.disable(); sys.path.append(sys.argv[1]); "
    "from nacre import _loading; _loading.shorten(); "
    "from nacre._drivers.{}.launcher import run; gc.freeze(); gc.enable(); run()"
)


def unfit() -> str:
    """Why this Python can run no sandbox, if so."""
    if sys.platform != "linux":
        return "a sandbox or a gateway on anything but Linux is not supported"
    if not (hasattr(os, "pidfd_open") and hasattr(os, "memfd_create")):
        return (
            "a Python that lacks pidfd_open or memfd_create, as conda's does, is not supported: "
            "install Nacre with your distribution's"
        )
    return ""


class Launcher:
    """A fresh interpreter that waits for a layout. Start it early: it loads while we do.

    It is executed, never forked, and with no environment: our memory holds secrets.
    """

    def __init__(self, driver: str = "native") -> None:
        ours, theirs = _socket.socketpair()
        packages = os.path.dirname(os.path.dirname(os.path.abspath(nacre.__file__)))
        flags = ["-I", "-S"] if driver == "native" else ["-I"]  # the others use libraries
        self.pid = os.posix_spawn(
            sys.executable,
            [sys.executable, *flags, "-X", "utf8", "-c", _ENTRY.format(driver), packages],
            {},
            file_actions=[
                (os.POSIX_SPAWN_DUP2, theirs.fileno(), CHANNEL_FD),
                *((os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in range(3)),
            ],
            setsid=True,
            setsigdef=[_SIGTERM],
            setsigmask=[],
        )
        theirs.close()
        from nacre._channel.local import Channel  # only now, with the launcher on its way

        self.channel = Channel(ours.detach())

    def stop(self) -> None:
        """Return once no process of the sandbox is left."""
        if self.pid:
            self.channel.hang_up()
            os.kill(self.pid, _SIGTERM)  # in case it is still loading, and has started nothing
            os.waitpid(self.pid, 0)
            self.pid = 0


def serve(launch: "Callable[[Channel, Message], None]", channel: "Channel | None") -> None:
    """In the launcher, which a zygote gives its `channel`. Never returns."""
    import signal  # here, since the parent does without these until we have started

    from nacre._channel.local import Channel, Reporting
    from nacre._sandbox.linux import close_from

    if channel is None:
        close_from(CHANNEL_FD + 1)
        channel = Channel(CHANNEL_FD)
    try:
        with Reporting(channel):
            os.chdir("/")
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            launch(channel, channel.receive())
    finally:
        os._exit(0)
