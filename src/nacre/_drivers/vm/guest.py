"""The guest's first process. It finds the host, and holds the bridge's guest end."""

import os
import select
import time
from collections.abc import Callable
from typing import TypeVar

from nacre._channel.bridge import Bridge
from nacre._channel.local import Channel
from nacre._drivers.native import mounts, network
from nacre._drivers.vm import inside
from nacre._sandbox.linux import libc, syscall, write_file
from nacre._sandbox.loop import Loop

T = TypeVar("T")

_PORTS = "/sys/class/virtio-ports"
_PATIENCE_SECONDS = 20.0
_FINIT_MODULE, _MODULE_INIT_COMPRESSED_FILE = 313, 4
_FILESYSTEMS = (("proc", "/proc"), ("sysfs", "/sys"), ("devtmpfs", "/dev"), ("devpts", "/dev/pts"))


def main() -> None:
    if os.getpid() != 1:
        raise RuntimeError("not the first process of a guest")
    _leave_initramfs()
    for kind, path in (*_FILESYSTEMS, ("cgroup2", inside.CGROUPS)):
        _mount(kind, kind, path)
    _load_modules()
    network.configure()  # a socket's stand-in is a connection over loopback
    wire = _await(_open_port, "virtio-serial port")
    _mount(inside.TAG, "virtiofs", inside.SHARE)
    ours, theirs = Channel.pair()
    if os.fork() == 0:
        os.close(wire)
        ours.close()
        inside.run(theirs)
    theirs.close()
    write_file("/proc/self/oom_score_adj", "-1000")
    inside.raise_descriptor_limit()
    with open(inside.TOKEN, encoding="ascii") as file:
        token = file.read()
    loop = Loop()
    bridge = Bridge(loop, (wire, wire), ours.detach(), token, host=False, on_end=loop.stop)
    loop.run()
    time.sleep(0 if bridge.failure else _PATIENCE_SECONDS)  # the host ends us when it has read all
    raise SystemExit(bridge.failure)


def _leave_initramfs() -> None:
    """For a mount of it, since the kernel's first mount cannot be pivoted away from."""
    root = mounts.clone_tree(top := mounts.open_path("/"), 0, "/")
    mounts.move_mount(root, top, "/")
    os.fchdir(root)
    os.chroot(".")
    os.close(root)
    os.close(top)


def _mount(source: str, kind: str, path: str) -> None:
    os.makedirs(path, exist_ok=True)
    syscall("mount", source.encode(), path.encode(), kind.encode(), 0, None, about=kind)


def _load_modules() -> None:
    """One that needs another fails until that has been loaded."""
    waiting = sorted(os.listdir(inside.MODULES))
    while waiting:
        before, waiting = waiting, [name for name in waiting if not _load(name)]
        if waiting == before:
            raise SystemExit(f"the guest kernel refuses its module {waiting[0]}")


def _load(name: str) -> bool:
    flags = 0 if name.endswith(".ko") else _MODULE_INIT_COMPRESSED_FILE
    with open(f"{inside.MODULES}/{name}", "rb") as file:
        return not libc.syscall(_FINIT_MODULE, file.fileno(), b"", flags)


def _open_port() -> int | None:
    for name in os.listdir(_PORTS):
        with open(f"{_PORTS}/{name}/name", encoding="ascii") as file:
            if file.read().strip() != inside.PORT:
                continue
        connected = select.poll()
        connected.register(fd := os.open(f"/dev/{name}", os.O_RDWR), select.POLLHUP)
        while connected.poll(0):  # until the host's end is announced, a read finds the end
            time.sleep(0.01)
        return fd
    return None


def _await(find: Callable[[], T | None], what: str) -> T:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            if (found := find()) is not None:
                return found
        except FileNotFoundError:
            pass
        time.sleep(0.01)
    raise SystemExit(f"the guest kernel found no {what}")
