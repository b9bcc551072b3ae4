"""Processes that outlive the gateway: forking them from a zygote, and finding them again."""

import asyncio
import contextlib
import os
import resource
import signal
import socket
import sys

import nacre
from nacre._channel.link import Link
from nacre._channel.message import ChannelError
from nacre._drivers.native.process import CHANNEL_FD
from nacre._gateway.runtime.plan import SandboxError

_ENTRY = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from nacre._drivers.zygote import main; main(sys.argv[2:])"
)
_DESCRIPTORS = resource.getrlimit(resource.RLIMIT_NOFILE)  # before the gateway raises its own
_BIRTH_SECONDS = 60.0
RESTOCK_SECONDS = 0.1  # by when the sandbox that took the last spare has started


class Child:
    """Held by a pidfd, so that no signal can reach a later process with the same id."""

    def __init__(self, pid: int, pidfd: int) -> None:
        self.name = _name(pid)  # tells it from any other process, ever
        self.pid = pid
        self.ended = asyncio.Event()
        self._pidfd = pidfd
        asyncio.get_running_loop().add_reader(pidfd, self._on_end)

    @classmethod
    def find(cls, name: str) -> "Child | None":
        try:
            pid = int(name.partition(" ")[0])
            child = cls(pid, os.pidfd_open(pid))
        except (ValueError, OSError):
            return None
        if child.name == name:
            return child
        child.close()
        return None

    @classmethod
    def behind(cls, pidfd: int) -> "Child":
        """For one that cannot know its id outside its own namespace."""
        with open(f"/proc/self/fdinfo/{pidfd}", encoding="ascii") as file:
            return cls(int(file.read().partition("\nPid:")[2].split()[0]), pidfd)

    def signal(self, number: int) -> None:
        if self._pidfd >= 0:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._pidfd, number)

    async def end_within(self, seconds: float) -> None:
        """Wait for it to end, and kill it if it takes longer."""
        try:
            await asyncio.wait_for(self.ended.wait(), seconds)
        except TimeoutError:
            self.signal(signal.SIGKILL)
            await self.ended.wait()

    def close(self) -> None:
        if self._pidfd >= 0:
            asyncio.get_running_loop().remove_reader(self._pidfd)
            os.close(self._pidfd)
            self._pidfd = -1

    def _on_end(self) -> None:
        with contextlib.suppress(OSError):  # most are not ours to reap
            os.waitid(os.P_PIDFD, self._pidfd, os.WEXITED | os.WNOHANG)
        self.close()
        self.ended.set()


def _name(pid: int) -> str:
    """Its id, its start time and this boot's id. Empty if it has ended."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b") ")[2].decode().split()
        with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as boot:
            return "" if fields[0] == "Z" else f"{pid} {fields[19]} {boot.read().strip()}"
    except (OSError, IndexError):
        return ""


class Zygote:
    """It is executed, never forked, and started again if it has ended. One child is forked
    ahead of need, since a fork is a good part of a sandbox's start."""

    def __init__(self, *modules: str, libraries: bool) -> None:
        packages = os.path.dirname(os.path.dirname(os.path.abspath(nacre.__file__)))
        flags = ["-I", "-X", "utf8", *([] if libraries else ["-S"])]
        self._argv = [sys.executable, *flags, "-c", _ENTRY, packages, *modules]
        self._start()
        self._spare: Link | None = None
        self._restocking = asyncio.get_running_loop().call_later(0, self._restock)

    def _restock(self) -> None:
        with contextlib.suppress(OSError):  # out of descriptors
            self._spare = self._link.open_stream("fork")

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            pid = os.posix_spawn(
                sys.executable,
                self._argv,
                {},
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, theirs.fileno(), CHANNEL_FD),
                    *((os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in range(3)),
                ],
                setsid=True,
                setsigdef=[signal.SIGTERM],
                setsigmask=[],
            )
            resource.prlimit(pid, resource.RLIMIT_NOFILE, _DESCRIPTORS)
            self._process, self._link = Child(pid, os.pidfd_open(pid)), Link(ours.detach())

    async def fork(self) -> tuple[Child, Link]:
        """The child does nothing until it hears from its link, and ends if that closes first."""
        self._restocking.cancel()
        self._restocking = asyncio.get_running_loop().call_later(RESTOCK_SECONDS, self._restock)
        for _ in range(2):
            asked = self._link
            link, self._spare = self._spare or asked.open_stream("fork"), None
            with contextlib.ExitStack() as unless_born:
                unless_born.callback(link.close)
                with contextlib.suppress(ChannelError, TimeoutError):
                    async with asyncio.timeout(_BIRTH_SECONDS):
                        born = await link.next()
                    if (child := Child(born.get("pid", int), born.take_fd())).name:
                        unless_born.pop_all()
                        return child, link
            if asked is self._link:
                asked.close()
                self._process.signal(signal.SIGKILL)
                self._start()
        raise SandboxError("cannot start a process for the sandbox")

    async def close(self) -> None:
        """Until the next `fork`, if there is one."""
        self._restocking.cancel()
        if self._spare:
            self._spare.close()
        self._link.close()
        await self._process.end_within(0)
