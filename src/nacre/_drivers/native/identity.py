"""The user namespace, and who the agent is on the host.

An ordinary user's agent is that user, less all capabilities. Root's must not be root, who owns
files that no one else may read. It gets an unused id instead, and sees the user's folders through
mounts that map their owner to that id.
"""

from __future__ import annotations

import ctypes
import os
import signal
import stat

from nacre._channel.message import Message
from nacre._drivers.native.rootfs import Root
from nacre._sandbox.linux import CLONE_NEWUSER, PR_SET_DUMPABLE, libc, prctl, syscall, write_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_UNUSED_IDS = 0x70000000  # above the ranges that distributions hand out
_CLONE_VM = 0x100
_STACK_BYTES = 1 << 16
_ORPHAN_SECONDS = 5  # for which a namespace's holder is left, if we are killed before we end it


class Chooser:
    """Works outside the namespace. It is made ahead of need, and chooses once."""

    def __init__(self) -> None:
        self._owns_the_system = os.geteuid() == 0 and os.stat("/etc").st_uid == 0
        self._mappings: dict[tuple[int, int], int] = {}
        if self._owns_the_system:
            try:  # for the kept home, at least
                self._mapping(os.geteuid(), os.getegid())
            except OSError:
                return  # `choose` finds that out again

    def choose(self, root: Root, map_to: Callable[[int], None]) -> Message:
        """Gives user, stranger or root(private, cause). For a stranger, it has opened the root's
        sources and called `map_to` with the id on the host."""
        if not self._owns_the_system:
            return Message("user", {})
        try:
            root.open_sources(self._mapping)
            os.setgroups([])
            map_to(unused_id())
        except OSError as error:
            root.close_sources()
            cause = f"{error.filename}: {error.strerror}"
            return Message("root", {"private": _private_files("/etc"), "cause": cause})
        finally:
            while self._mappings:
                os.close(self._mappings.popitem()[1])
        return Message("stranger", {})

    def _mapping(self, owner: int, group: int) -> int:
        if (owner, group) not in self._mappings:
            self._mappings[owner, group] = new_namespace((owner, unused_id()), (group, unused_id()))
        return self._mappings[owner, group]


def enter(root: Root, uid: int, gid: int) -> list[str]:
    """Enter a new user namespace as `uid`, with every capability in it. Returns warnings."""
    own, made = (os.geteuid(), os.getegid()), list[int]()
    choice = Chooser().choose(root, lambda to: made.append(new_namespace((uid, to), (gid, to))))
    if made:
        syscall("setns", made[0], CLONE_NEWUSER, about="user namespace")
        os.close(made[0])
    else:
        syscall("unshare", CLONE_NEWUSER, about="user namespace")
    return become(choice, root, (uid, gid), own)


def become(choice: Message, root: Root, ids: tuple[int, int], own: tuple[int, int]) -> list[str]:
    """Take a user and group in the new namespace. `own` are those that we had outside it."""
    uid, gid = ids
    if choice.kind == "stranger":
        take_ids(uid, gid)
        prctl(PR_SET_DUMPABLE, 1)  # changing ids closed our own /proc entries to us
        return []
    write_file("/proc/self/setgroups", "deny")
    write_maps("self", (uid, own[0]), (gid, own[1]))
    if choice.kind == "user":
        return []
    root.hide(choice.strings("private"))
    root.seal_proc()  # the kernel's settings in there belong to this user
    return [
        f"cannot give the agent a host user of its own ({choice.get('cause', str)})\n"
        "  it has no capabilities, but can read root's files in granted folders outside /etc\n"
        "  to avoid that, run nacre as an ordinary user"
    ]


def take_ids(uid: int, gid: int) -> None:
    os.setgroups([])
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)


def unused_id() -> int:
    return _UNUSED_IDS + os.getpid()


def new_namespace(uids: tuple[int, int], gids: tuple[int, int]) -> int:
    """A descriptor for a user namespace that maps one (inner, outer) user and group."""
    # Its holder shares our memory and runs no Python, so it costs a fraction of a fork.
    stack = ctypes.create_string_buffer(_STACK_BYTES)
    top, flags = ctypes.byref(stack, _STACK_BYTES), _CLONE_VM | CLONE_NEWUSER | signal.SIGCHLD
    holder = libc.clone(libc.sleep, top, flags, ctypes.c_void_p(_ORPHAN_SECONDS))
    if holder < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code), "clone(user namespace)")
    try:
        write_maps(str(holder), uids, gids)
        return os.open(f"/proc/{holder}/ns/user", os.O_RDONLY)
    finally:
        os.kill(holder, signal.SIGKILL)
        os.waitpid(holder, 0)


def write_maps(process: str, uids: tuple[int, int], gids: tuple[int, int]) -> None:
    for name, (inner, outer) in (("uid_map", uids), ("gid_map", gids)):
        write_file(f"/proc/{process}/{name}", f"{inner} {outer} 1")


def _private_files(folder: str) -> list[str]:
    """What is below `folder` and closed to other users."""
    found = []
    for entry in os.scandir(folder):
        if not entry.stat(follow_symlinks=False).st_mode & stat.S_IROTH:
            found.append(entry.path)
        elif entry.is_dir(follow_symlinks=False):
            found += _private_files(entry.path)
    return found
