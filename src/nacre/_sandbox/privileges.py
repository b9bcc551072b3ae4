"""Capabilities: pid 1 keeps one, in its own user namespace, or has none. A command has none."""

import errno
import struct

from nacre._sandbox.linux import (
    PR_CAPBSET_DROP,
    PR_SET_DUMPABLE,
    PR_SET_NO_NEW_PRIVS,
    prctl,
    syscall,
)

_CAPABILITY_VERSION_3 = 0x20080522
_CAP_SYS_PTRACE = 19  # to inspect callers; it also keeps them from renicing pid 1


def capset(mask: int, inheritable: int = 0) -> None:
    header = struct.pack("Ii", _CAPABILITY_VERSION_3, 0)
    syscall("capset", header, struct.pack("6I", mask, mask, inheritable, 0, 0, 0))


def reduce_to_init() -> None:
    for capability in range(64):
        try:
            prctl(PR_CAPBSET_DROP, capability)
        except OSError as error:
            if error.errno != errno.EINVAL:  # past the last one that this kernel knows
                raise
            break
    capset(1 << _CAP_SYS_PTRACE)
    prctl(PR_SET_DUMPABLE, 0)
    prctl(PR_SET_NO_NEW_PRIVS, 1)


def confirm_none() -> None:
    """For a pid 1 that was started with no capability, and no way to get one."""
    with open("/proc/self/status", "rb") as file:
        if any(int(line.split()[1], 16) for line in file if line.startswith(b"Cap")):
            raise OSError(errno.EPERM, "it was left a capability", "pid 1")
    prctl(PR_SET_DUMPABLE, 0)
    prctl(PR_SET_NO_NEW_PRIVS, 1)


def drop_all() -> None:
    capset(0)
