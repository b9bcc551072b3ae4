"""The launcher: enters new namespaces, forks pid 1, and stays outside to see it end."""

import _socket
import os
import select
import signal

from nacre._channel.local import Channel
from nacre._channel.message import Message
from nacre._drivers.native import identity, network, rootfs
from nacre._drivers.native.process import CHANNEL_FD, serve
from nacre._sandbox.init import Init
from nacre._sandbox.linux import PR_SET_PDEATHSIG, close_from, prctl, syscall, write_file

_NAMESPACES = {
    "mount": 0x00020000,
    "cgroup": 0x02000000,
    "uts": 0x04000000,
    "ipc": 0x08000000,
    "pid": 0x20000000,
    "network": 0x40000000,
}
_ENDINGS = (signal.SIGTERM, signal.SIGCHLD)


def run(channel: Channel | None = None) -> None:
    serve(_launch, channel)


def _launch(channel: Channel, layout: Message) -> None:
    listener = layout.take_fd() if "tokens" in layout.fields else None
    if listener is not None:
        from nacre._sandbox.resident import Resident
    root = rootfs.Root(layout)
    notes = identity.enter(root, layout.get("uid", int), layout.get("gid", int))
    syscall("unshare", sum(_NAMESPACES.values()), about="namespaces")
    root.open_sources()
    signal.pthread_sigmask(signal.SIG_BLOCK, _ENDINGS)  # we must not end before pid 1 has
    if first := os.fork():
        return _watch(first, layout.fds) if listener is None else _stay(first, layout.fds)
    cgroups = [layout.take_fd() for _ in range(layout.get("cgroups", int))]
    needs_launcher = bool(layout.fds)  # which holds its cgroups
    layout.close()
    prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if listener is None:  # a resident's session keeps our id, and the uid made from it, from reuse
        os.setsid()
    _socket.sethostname(layout.get("hostname", str))
    network.configure()
    write_file("/proc/sys/user/max_user_namespaces", "0")
    init = Init(root.enter(), notes, cgroups, tasks=layout.get("tasks", int))
    if listener is None:
        return init.serve(channel)
    if not needs_launcher:
        prctl(PR_SET_PDEATHSIG, 0)
    return Resident(init, listener, layout).serve(channel)


def _stay(first: int, held: list[int]) -> None:
    """End a resident pid 1 on SIGTERM. If nothing is `held`, whoever has a note of pid 1 may kill
    this process instead, to have its memory back."""
    os.closerange(CHANNEL_FD, min(held, default=CHANNEL_FD))
    close_from(max(held, default=CHANNEL_FD - 1) + 1)
    while signal.sigwait(_ENDINGS) != signal.SIGTERM:
        if os.waitpid(first, os.WNOHANG)[0]:
            return
    os.kill(first, signal.SIGKILL)
    os.waitpid(first, 0)


def _watch(first: int, held: list[int]) -> None:
    """Outlast pid 1, and end it if the channel drops: the agent can keep it too busy to notice."""
    close_from(max([CHANNEL_FD, *held]) + 1)
    endings = select.poll()
    endings.register(CHANNEL_FD, select.POLLHUP)
    endings.register(os.pidfd_open(first), select.POLLIN)
    endings.poll()
    os.kill(first, signal.SIGKILL)
    os.waitpid(first, 0)
