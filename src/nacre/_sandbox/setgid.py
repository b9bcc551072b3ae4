"""Sets a folder's set-gid bit for a caller, which the filter cannot tell from a file's.

On a folder the bit only passes its group on. pid 1 changes the very folder that it has opened and
looked at, as the same user and through the same mounts, and never lets the kernel make the call.
"""

import contextlib
import errno
import os
import stat
import struct

from nacre._sandbox.callers import Callers
from nacre._sandbox.linux import syscall
from nacre._sandbox.notifications import Call

CALLS = ("chmod", "fchmod", "fchmodat", "fchmodat2")

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = -100, 0x100, 0x1000
_RESOLVE_NO_MAGICLINKS = 2
_PATH_MAX = 4096
# How the C library changes a mode without following a link. It means the caller's descriptor.
_OWN_DESCRIPTORS = (b"/proc/self/fd", b"/proc/thread-self/fd")
_MAX_DIGITS = 9


def change_mode(call: Call, callers: Callers) -> None:
    mode = call.arguments[2 if call.name.startswith("fchmodat") else 1] & 0o7777
    try:
        with contextlib.ExitStack() as opened:
            target = _open_target(call, callers, opened)
            if not stat.S_ISDIR(os.fstat(target).st_mode):
                return call.finish(errno.EPERM)
            if call.waiting():
                os.chmod(f"/proc/self/fd/{target}", mode)
    except OSError as error:
        return call.finish(error.errno or errno.EPERM)
    call.finish()


def _open_target(call: Call, callers: Callers, opened: contextlib.ExitStack) -> int:
    def held(fd: int) -> int:
        opened.callback(os.close, fd)
        return fd

    if call.name == "fchmod":
        return held(callers.open_descriptor(call.thread, call.integer(0)))
    at, pointer = (_AT_FDCWD, 0) if call.name == "chmod" else (call.integer(0), 1)
    flags = call.integer(3) if call.name == "fchmodat2" else 0
    if flags & ~(_AT_SYMLINK_NOFOLLOW | _AT_EMPTY_PATH):
        raise OSError(errno.EINVAL, "flags")
    raw = callers.read_memory(call.thread, call.arguments[pointer], _PATH_MAX)
    path, ended, _ = raw.partition(b"\0")
    if not ended:
        raise OSError(errno.ENAMETOOLONG if len(raw) == _PATH_MAX else errno.EFAULT, "path")
    follows = not flags & _AT_SYMLINK_NOFOLLOW
    folder, _, name = path.rpartition(b"/")
    if follows and folder in _OWN_DESCRIPTORS and name.isdigit() and len(name) <= _MAX_DIGITS:
        return held(callers.open_descriptor(call.thread, int(name)))
    if at == _AT_FDCWD or path.startswith(b"/"):
        start = held(os.open(f"/proc/{call.thread}/cwd", os.O_PATH))
    else:
        start = held(callers.open_descriptor(call.thread, at))
    if not path and flags & _AT_EMPTY_PATH:
        return start
    how = os.O_PATH | os.O_CLOEXEC | (0 if follows else os.O_NOFOLLOW)
    packed = struct.pack("QQQ", how, 0, _RESOLVE_NO_MAGICLINKS)
    return held(syscall("openat2", start, path, packed, len(packed)))
