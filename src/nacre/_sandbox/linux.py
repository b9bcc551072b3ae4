"""System calls that Python does not wrap, and their numbers on each architecture."""

import ctypes
import os

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long

ARCHITECTURES = ("x86_64", "aarch64")
MACHINE = os.uname().machine

# name: (x86-64, arm64). None where an architecture never had the call.
_OWN_NUMBERS: dict[str, tuple[int, int | None]] = {
    "add_key": (248, 217),
    "bind": (49, 200),
    "bpf": (321, 280),
    "capset": (126, 91),
    "chmod": (90, None),
    "clone": (56, 220),
    "connect": (42, 203),
    "creat": (85, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "ioctl": (16, 29),
    "ioprio_set": (251, 30),
    "keyctl": (250, 219),
    "listen": (50, 201),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "mount": (165, 40),
    "open": (2, None),
    "open_by_handle_at": (304, 265),
    "openat": (257, 56),
    "perf_event_open": (298, 241),
    "pivot_root": (155, 41),
    "prctl": (157, 167),
    "prlimit64": (302, 261),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "ptrace": (101, 117),
    "request_key": (249, 218),
    "sched_setaffinity": (203, 122),
    "sched_setattr": (314, 274),
    "sched_setparam": (142, 118),
    "sched_setscheduler": (144, 119),
    "seccomp": (317, 277),
    "sendmmsg": (307, 269),
    "sendmsg": (46, 211),
    "sendto": (44, 206),
    "setns": (308, 268),
    "setpriority": (141, 140),
    "signalfd4": (289, 74),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "syslog": (103, 116),
    "umount2": (166, 39),
    "unshare": (272, 97),
    "userfaultfd": (323, 282),
}
# Calls added since Linux 5.1 have one number everywhere.
_SHARED_NUMBERS = {
    "io_uring_setup": 425,
    "io_uring_enter": 426,
    "io_uring_register": 427,
    "open_tree": 428,
    "move_mount": 429,
    "fsopen": 430,
    "fsconfig": 431,
    "fsmount": 432,
    "fspick": 433,
    "clone3": 435,
    "close_range": 436,
    "openat2": 437,
    "pidfd_getfd": 438,
    "mount_setattr": 442,
    "landlock_create_ruleset": 444,
    "landlock_add_rule": 445,
    "landlock_restrict_self": 446,
    "fchmodat2": 452,
    "open_tree_attr": 467,
}


def numbers(machine: str) -> dict[str, int]:
    column = ARCHITECTURES.index(machine)
    own = {name: row[column] for name, row in _OWN_NUMBERS.items()}
    return {name: number for name, number in own.items() if number is not None} | _SHARED_NUMBERS


_NUMBERS = numbers(MACHINE) if MACHINE in ARCHITECTURES else {}
NAMES = {number: name for name, number in _NUMBERS.items()}

CLONE_NEWUSER = 0x10000000
PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_CAPBSET_DROP = 24
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38


def syscall(name: str, *arguments: object, about: str = "") -> int:
    """Make a call. A failure is an OSError that names the call and what it was about."""
    widened = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = libc.syscall(ctypes.c_long(_NUMBERS[name]), *widened)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code), f"{name}({about})")
    return result


def prctl(option: int, value: int) -> None:
    syscall("prctl", option, value, 0, 0, 0, about=str(option))


def close_from(first: int, *, keep: int = -1) -> None:
    """Close every descriptor from `first` on, but `keep`."""
    if keep > first:
        syscall("close_range", first, keep - 1, 0)
    syscall("close_range", max(first, keep + 1), 0xFFFFFFFF, 0)


def write_file(path: str, text: str) -> None:
    """Write a kernel setting, with the path in any error."""
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, text.encode())
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        os.close(fd)
