"""pid 1: confine itself, report the boundary, then serve the channel until it drops.

The kernel ends every process in the sandbox when this one ends.
"""

from __future__ import annotations

import os
import signal
import struct
import sys

from nacre._channel.local import Channel
from nacre._channel.message import Message
from nacre._sandbox import dns, landlock, privileges, seccomp
from nacre._sandbox.callers import Callers, Programs
from nacre._sandbox.commands import Commands
from nacre._sandbox.connects import Connects
from nacre._sandbox.dial import dial
from nacre._sandbox.linux import syscall
from nacre._sandbox.loop import Loop
from nacre._sandbox.peer import Peer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_SIGNALFD_RECORD_BYTES = 128


class Init:
    def __init__(
        self,
        paths: list[tuple[str, bool]],
        notes: list[str],
        cgroups: list[int],
        callers: Callers | None = None,
        tasks: int = 0,
    ) -> None:
        """Be pid 1, confined to (path, writable) pairs. `notes` are the driver's words for the
        user, and `cgroups` the open `cgroup.procs` files that each command joins. A driver that
        gives pid 1 no capability also gives it other `callers`. One that gives it a user namespace
        can limit the commands' processes and threads to `tasks`."""
        if os.getpid() != 1:
            raise RuntimeError("not the first process of a pid namespace")
        sys.meta_path.clear()  # from here on, an import would load the sandbox's own files
        self.loop, names, leaders = Loop(), dns.Names(), set[int]()
        responder = dns.Responder(names)
        callers = callers or Callers()
        program = seccomp.PROGRAM if callers.privileged else seccomp.assemble(privileged=False)
        self.connects = Connects(self.loop, names, Programs(leaders), callers)
        self.commands = Commands(
            self.loop, leaders, self.connects.listen, (cgroups, tasks), program
        )
        self.on_child: Callable[[], None] = lambda: None
        self._real_paths: dict[str, str] = {}
        self._children = _take_signals()
        namespaces = {n: os.stat(f"/proc/self/ns/{n}").st_ino for n in os.listdir("/proc/self/ns")}
        with open("/proc/net/route", "rb") as table:  # its heading, and all but loopback's routes
            routes = len(table.readlines()[1:])
        if callers.privileged:
            privileges.reduce_to_init()
        else:
            privileges.confirm_none()
        self.boundary: dict[str, object] = {
            "landlock": landlock.restrict(paths),
            "namespaces": namespaces,
            "capabilities": callers.privileged,
            "routes": routes,
            "uid": os.getuid(),
            "notes": notes,
        }
        self.loop.watch(self._children, self._reap)
        self.loop.watch(responder.socket.fileno(), responder.respond)

    def serve(self, channel: Channel) -> None:
        """For a sandbox that ends with its one channel."""
        handlers = {
            "exec": self.commands.start,
            "verdict": self.connects.verdict,
            "resolve": lambda message: peer.send("resolved", paths=self.resolve(message)),
            "dial": dial,
        }
        fd = os.dup(channel.fileno())  # the launcher's code reports a failure on the original
        peer: Peer = Peer(self.loop, fd, lambda m: handlers[m.kind](m), self.loop.stop)
        peer.send("ready", **self.boundary)
        self.connects.ask(peer)
        self.loop.run()

    def resolve(self, request: Message) -> list[str]:
        """The first answer for a path stands, whatever the agent then does to the links."""
        paths = request.strings("paths")
        for path in {*paths} - self._real_paths.keys():
            try:
                self._real_paths[path] = os.path.realpath(path)
            except (OSError, RecursionError):  # links that change, or never end
                self._real_paths[path] = path
        return [self._real_paths[path] for path in paths]

    def _reap(self, _events: int) -> None:
        os.read(self._children, _SIGNALFD_RECORD_BYTES)
        self.commands.reap()
        self.on_child()


def _take_signals() -> int:
    """Returns a descriptor for SIGCHLD. The kernel drops signals that pid 1 does not handle, so
    Python's SIGINT handler, which would let the agent end it, has to go."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGALRM, lambda *_: None)  # interrupts a stalled `connect`
    signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGCHLD])
    mask = struct.pack("Q", 1 << (signal.SIGCHLD - 1))
    return syscall("signalfd4", -1, mask, len(mask), os.O_CLOEXEC)
