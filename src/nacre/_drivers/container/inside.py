"""In the container: calls the keeper, checks what the engine built, and becomes pid 1."""

from __future__ import annotations

import _socket
import contextlib
import os

from nacre._channel.local import Channel, Reporting
from nacre._channel.message import Message
from nacre._drivers.cpu import quota
from nacre._sandbox.init import Init
from nacre._sandbox.linux import close_from
from nacre._sandbox.unprivileged import Unprivileged
from nacre._workspace.paths import mount_table

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

DOOR = "/.nacre/.driver"
BUNDLE = f"{DOOR}/python"
SOCKET, TOKEN = "socket", "token"  # in the door's folder

_CGROUPS = "/sys/fs/cgroup"
_LIMIT_FILES = {  # of cgroup versions 2 and 1, and what one of our units is there
    "cpu": (("cpu.max", "cpu/cpu.cfs_quota_us"), quota(1)),
    "memory": (("memory.max", "memory/memory.limit_in_bytes"), 1),
    "pids": (("pids.max", "pids/pids.max"), 1),
}


class RefusedError(Exception):
    """The container is not what was asked for."""


def main() -> None:
    close_from(3)
    sock = _socket.socket(_socket.AF_UNIX)
    with open(f"{DOOR}/{TOKEN}", "rb") as file:
        token = file.read().decode()
    sock.connect(f"{DOOR}/{SOCKET}")
    keeper = Channel(sock.detach())
    keeper.send("hello", [itself := os.pidfd_open(os.getpid())], token=token)
    os.close(itself)
    orders = keeper.receive()
    channel = Channel(orders.take_fd())
    with Reporting(channel):
        _serve(keeper, channel, orders)
    os._exit(0)


def _serve(keeper: Channel, channel: Channel, orders: Message) -> None:
    if "tokens" in orders.fields:
        from nacre._sandbox.resident import Resident
    _check_mounts(orders.get("binds", dict))
    init = confined(orders.get("granted", list), orders)
    init.loop.watch(keeper.fileno(), lambda _: init.loop.stop())
    if "tokens" in orders.fields:
        return Resident(init, orders.take_fd(), orders).serve(channel)
    return init.serve(channel)


def confined(granted: list[tuple[str, bool]], orders: Message) -> Init:
    notes = [*orders.strings("notes"), *_weaknesses(orders.get("limits", dict))]
    granted = [*granted, *(_gpus() if orders.get("gpu", bool) else ())]
    os.umask(orders.get("umask", int))
    init = Init(granted, notes, [], Unprivileged())
    if not init.boundary["landlock"]:
        raise RefusedError("a container needs Landlock, which this kernel or engine has off")
    return init


def _check_mounts(binds: dict[str, list[int]]) -> None:
    writable = {mount.path: mount.writable for mount in mount_table()}  # the later is on top
    for path, (wanted, *file) in binds.items():
        info = os.lstat(path)  # the kernel lists a mount by its real path
        is_meant = file in ([], [info.st_dev, info.st_ino])
        if writable.get(path) not in (False, wanted) or not is_meant:
            raise RefusedError(
                f"the engine did not mount the host's {path}\n"
                "  it has just changed, or the engine does not see this machine's files"
            )
    for path in (path for path in writable if writable[path] and path not in binds):
        holder = max((p for p in binds if path.startswith(f"{p}/")), key=len, default="")
        if holder and not binds[holder][0]:
            raise RefusedError(
                f"the engine cannot make {path}, a mount below {holder}, read-only\n"
                "  grant the folders beside it, or use --driver native"
            )


def unenforced(limits: dict[str, int]) -> Iterator[str]:
    """By what the kernel says: an engine may take a limit and drop it."""
    for name, (files, unit) in _LIMIT_FILES.items():
        found = [_first_word(f"{_CGROUPS}/{file}") for file in files if limits[name]]
        if found and not any(n.isdigit() and int(n) <= limits[name] * unit + 1 for n in found):
            yield name


def _weaknesses(limits: dict[str, int]) -> Iterator[str]:
    for name in unenforced(limits):
        yield (
            f"the engine ignores --{name}, so that limit is not in force\n"
            "  a rootless engine needs cgroup v2, with that controller delegated to you"
        )
    with open("/proc/self/status", "rb") as status:
        if b"\nSeccomp:\t2" not in status.read():
            yield "the engine applies no seccomp profile, so Nacre's filter stands alone"


def _first_word(path: str) -> bytes:
    with contextlib.suppress(OSError, IndexError), open(path, "rb") as file:
        return file.read().split()[0]
    return b""


def _gpus() -> list[tuple[str, bool]]:
    names = [name for name in os.listdir("/dev") if name.startswith(("nvidia", "dxg", "dri"))]
    if not names:
        raise RefusedError("--gpu: the engine gave the container no GPU")
    return [(f"/dev/{name}", True) for name in names]
