"""The launcher: forks pid 1 into new namespaces, and stays outside to see it end.

    ← begin     optional: what needs no layout is done while that is worked out
    ← layout
    → forked    with a resident's pidfd. From then on the channel is pid 1's

Whoever is to move the launcher to another cgroup does so before it sends anything.
"""

import _socket
import os
import select
import signal

from nacre._channel.local import MAX_FDS, Channel
from nacre._channel.message import Message
from nacre._drivers.native import identity, network, rootfs
from nacre._drivers.native.process import CHANNEL_FD, serve
from nacre._sandbox.init import Init
from nacre._sandbox.linux import (
    CLONE_NEWUSER,
    PR_SET_PDEATHSIG,
    close_from,
    prctl,
    syscall,
    write_file,
)
from nacre._sandbox.privileges import drop_all

_AT_BIRTH = {"user": CLONE_NEWUSER, "uts": 0x04000000, "pid": 0x20000000, "network": 0x40000000}
_WITH_LAYOUT = {"mount": 0x00020000, "cgroup": 0x02000000, "ipc": 0x08000000}
_ENDINGS = (signal.SIGTERM, signal.SIGCHLD)


def run(channel: Channel | None = None) -> None:
    serve(_launch, channel)


def _launch(channel: Channel, message: Message) -> None:
    own, (outside, inside), first = (os.geteuid(), os.getegid()), Channel.pair(), -1
    signal.pthread_sigmask(signal.SIG_BLOCK, _ENDINGS)  # we must not end before pid 1 has
    try:
        flags = sum(_AT_BIRTH.values()) | signal.SIGCHLD
        first = syscall("clone", flags, 0, 0, 0, 0, about="namespaces")  # we have one thread
    finally:
        if first < 0 and message.kind == "begin":
            channel.receive()  # or sending the layout would fail before our report is read
    if first == 0:
        message.close()
        outside.close()
        return _be_init(channel, inside, own)
    inside.close()
    try:
        layout = _equip(first, outside, channel, message)
    except BaseException:
        _end(first)
        raise
    outside.close()
    if "tokens" not in layout.fields:
        return _watch(first, layout.fds)
    os.close(layout.take_fd())
    return _stay(first, layout.fds)


def _equip(first: int, way: Channel, channel: Channel, message: Message) -> Message:
    """Gives pid 1 its layout, and what can be had only out here. Returns the layout."""
    chooser = identity.Chooser()
    layout = channel.receive() if message.kind == "begin" else message
    way.send("layout", layout.fds, **layout.fields)
    root, uid, gid = rootfs.Root(layout), layout.get("uid", int), layout.get("gid", int)
    choice = chooser.choose(root, lambda to: identity.write_maps(str(first), (uid, to), (gid, to)))
    paths, trees = list(root.trees), list(root.trees.values())
    for at in range(0, len(paths), MAX_FDS):
        way.send("trees", trees[at : at + MAX_FDS], paths=paths[at : at + MAX_FDS])
    root.close_sources()
    if "tokens" in layout.fields:
        channel.send("forked", [pidfd := os.pidfd_open(first)])
        os.close(pidfd)
    way.send(choice.kind, **choice.fields)
    way.receive()  # until pid 1 is that user, we need our rights in order to end it
    if choice.kind == "stranger":
        identity.take_ids(identity.unused_id(), identity.unused_id())
    drop_all()
    return layout


def _be_init(channel: Channel, launcher: Channel, own: tuple[int, int]) -> None:
    write_file("/proc/sys/user/max_user_namespaces", "0")
    network.configure()
    layout = launcher.receive()
    listener = layout.take_fd() if "tokens" in layout.fields else None
    if listener is None:  # a resident's session keeps its launcher's id, and its uid, from reuse
        os.setsid()
    else:
        from nacre._sandbox.resident import Resident
    cgroups = [layout.take_fd() for _ in range(layout.get("cgroups", int))]
    needs_launcher = bool(layout.fds)  # which holds its cgroups
    layout.close()
    _socket.sethostname(layout.get("hostname", str))
    root = rootfs.Root(layout)
    while (message := launcher.receive()).kind == "trees":
        root.trees.update(zip(message.strings("paths"), message.fds, strict=True))
    notes = identity.become(message, root, (layout.get("uid", int), layout.get("gid", int)), own)
    prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # only now, since a change of user clears it
    launcher.send("done")
    launcher.close()
    syscall("unshare", sum(_WITH_LAYOUT.values()), about="namespaces")
    root.open_sources()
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
    _end(first)


def _watch(first: int, held: list[int]) -> None:
    """Outlast pid 1, and end it if the channel drops: the agent can keep it too busy to notice."""
    close_from(max([CHANNEL_FD, *held]) + 1)
    endings = select.poll()
    endings.register(CHANNEL_FD, select.POLLHUP)
    endings.register(os.pidfd_open(first), select.POLLIN)
    endings.poll()
    _end(first)


def _end(first: int) -> None:
    os.kill(first, signal.SIGKILL)
    os.waitpid(first, 0)
