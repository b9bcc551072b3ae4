"""The kernel's mount calls. They work on descriptors, so no path is looked up twice."""

import errno
import os
import stat
import struct

from nacre._sandbox.linux import syscall

RDONLY, NOSUID, NODEV, NOEXEC = 1, 2, 4, 8
_ATTR_IDMAP = 0x100000

_AT_FDCWD, _AT_EMPTY_PATH, _AT_RECURSIVE = -100, 0x1000, 0x8000
_OPEN_TREE_CLONE = 1
_MOVE_MOUNT_BOTH_EMPTY_PATH = 0x4 | 0x40
_FSOPEN_CLOEXEC = _FSMOUNT_CLOEXEC = 1
_FSCONFIG_SET_FLAG, _FSCONFIG_SET_STRING, _FSCONFIG_CMD_CREATE = 0, 1, 6
_MS_REC, _MS_PRIVATE = 0x4000, 1 << 18
_MNT_DETACH = 2
_RESOLVE_NO_SYMLINKS = 4


def open_path(path: str, folder: int = _AT_FDCWD) -> int:
    """Open a path that has no link on the way. A link at the end is opened, not followed."""
    how = struct.pack("QQQ", os.O_PATH | os.O_NOFOLLOW | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS)
    return syscall("openat2", folder, os.fsencode(path), how, len(how), about=path)


def form_at(path: str, folder: int = _AT_FDCWD) -> int:
    """The type of file that `open_path` finds, or 0 if the agent would find none."""
    try:
        fd = open_path(path, folder)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ELOOP):
            return 0
        raise
    form = stat.S_IFMT(os.fstat(fd).st_mode)
    os.close(fd)
    return form


def clone_tree(source: int, attributes: int, about: str) -> int:
    """A detached copy of all that is mounted from `source` down. It is private: otherwise what
    we mount on it would also appear on the host."""
    flags = _OPEN_TREE_CLONE | _AT_EMPTY_PATH | _AT_RECURSIVE | os.O_CLOEXEC
    tree = syscall("open_tree", source, b"", flags, about=about)
    _mount_setattr(tree, _AT_RECURSIVE, attributes, _MS_PRIVATE, 0, about)
    return tree


def map_ids(tree: int, user_namespace: int, about: str) -> None:
    _mount_setattr(tree, _AT_RECURSIVE, _ATTR_IDMAP, 0, user_namespace, about)


def make_read_only(mount: int) -> None:
    _mount_setattr(mount, 0, RDONLY, 0, 0, "/")


def _mount_setattr(
    tree: int, flags: int, attributes: int, propagation: int, namespace: int, about: str
) -> None:
    change = struct.pack("QQQQ", attributes, 0, propagation, namespace)
    syscall("mount_setattr", tree, b"", _AT_EMPTY_PATH | flags, change, len(change), about=about)


def new_filesystem(kind: str, attributes: int, *flags: str, **options: str) -> int:
    context = syscall("fsopen", kind.encode(), _FSOPEN_CLOEXEC, about=kind)
    for flag in flags:
        syscall("fsconfig", context, _FSCONFIG_SET_FLAG, flag.encode(), None, 0, about=flag)
    for key, value in {"source": kind, **options}.items():
        setting = (key.encode(), value.encode())
        syscall("fsconfig", context, _FSCONFIG_SET_STRING, *setting, 0, about=f"{kind} {key}")
    syscall("fsconfig", context, _FSCONFIG_CMD_CREATE, None, None, 0, about=kind)
    mount = syscall("fsmount", context, _FSMOUNT_CLOEXEC, attributes, about=kind)
    os.close(context)
    return mount


def own_filesystem(kind: str, writable: bool) -> int:
    """A sandbox's proc or devpts. Any other kind is a tmpfs."""
    if kind == "proc":
        attributes = NOSUID | NODEV | NOEXEC | (0 if writable else RDONLY)
        return new_filesystem(kind, attributes, hidepid="ptraceable")
    if kind == "devpts":
        return new_filesystem(kind, NOSUID | NOEXEC, ptmxmode="666", mode="620")
    return new_filesystem("tmpfs", NOSUID | NODEV, size="50%")


def move_mount(tree: int, target: int, about: str) -> None:
    syscall("move_mount", tree, b"", target, b"", _MOVE_MOUNT_BOTH_EMPTY_PATH, about=about)


def detach(mount: int, about: str) -> None:
    syscall("umount2", f"/proc/self/fd/{mount}".encode(), _MNT_DETACH, about=about)


def stop_propagation() -> None:
    syscall("mount", None, b"/", None, _MS_REC | _MS_PRIVATE, None, about="/ private")


def pivot_root(root: int) -> None:
    os.fchdir(root)
    syscall("pivot_root", b".", b".")
    syscall("umount2", b".", _MNT_DETACH, about="the host's root")
    os.chdir("/")
