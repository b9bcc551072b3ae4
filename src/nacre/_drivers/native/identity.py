"""The user namespace, and who the agent is on the host.

An ordinary user's agent is that user, less all capabilities. Root's must not be root, who owns
files that no one else may read. It gets an unused id instead, and sees the user's folders through
mounts that map their owner to that id.
"""

import ctypes
import os
import signal
import stat

from nacre._drivers.native.rootfs import Root
from nacre._sandbox.linux import CLONE_NEWUSER, PR_SET_DUMPABLE, libc, prctl, syscall, write_file

_UNUSED_IDS = 0x70000000  # above the ranges that distributions hand out
_CLONE_VM = 0x100
_STACK_BYTES = 1 << 16
_ORPHAN_SECONDS = 5  # for which a namespace's holder is left, if we are killed before we end it


def enter(root: Root, uid: int, gid: int) -> list[str]:
    """Enter a new user namespace as `uid`, with every capability in it. Returns warnings."""
    owns_the_system = os.geteuid() == 0 and os.stat("/etc").st_uid == 0
    if not owns_the_system:
        _enter_as_self(uid, gid)
        return []
    try:
        namespace = _prepare_stranger(root, uid, gid)
    except OSError as error:
        root.close_sources()
        root.hide(_private_files("/etc"))
        root.seal_proc()  # the kernel's settings in there belong to this user
        _enter_as_self(uid, gid)
        return [
            f"cannot give the agent a host user of its own ({error.filename}: {error.strerror})\n"
            "  it has no capabilities, but can read root's files in granted folders outside /etc\n"
            "  to avoid that, run nacre as an ordinary user"
        ]
    syscall("setns", namespace, CLONE_NEWUSER, about="user namespace")
    os.close(namespace)
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)
    prctl(PR_SET_DUMPABLE, 1)  # changing ids closed our own /proc entries to us
    return []


def _enter_as_self(uid: int, gid: int) -> None:
    outer_uid, outer_gid = os.geteuid(), os.getegid()
    syscall("unshare", CLONE_NEWUSER, about="user namespace")
    write_file("/proc/self/setgroups", "deny")
    _write_maps("self", (uid, outer_uid), (gid, outer_gid))


def _prepare_stranger(root: Root, uid: int, gid: int) -> int:
    stranger = unused_id()
    mappings: dict[tuple[int, int], int] = {}

    def mapping(owner: int, group: int) -> int:
        if (owner, group) not in mappings:
            mappings[owner, group] = new_namespace((owner, stranger), (group, stranger))
        return mappings[owner, group]

    try:
        root.open_sources(mapping)
    finally:
        for fd in mappings.values():
            os.close(fd)
    os.setgroups([])
    return new_namespace((uid, stranger), (gid, stranger))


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
        _write_maps(str(holder), uids, gids)
        return os.open(f"/proc/{holder}/ns/user", os.O_RDONLY)
    finally:
        os.kill(holder, signal.SIGKILL)
        os.waitpid(holder, 0)


def _write_maps(process: str, uids: tuple[int, int], gids: tuple[int, int]) -> None:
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
