"""The system call filter, as a table with a reason for each row, and its BPF assembler."""

import _socket
import ctypes
import errno
import os
import stat
import struct

from nacre._sandbox.linux import CLONE_NEWUSER, MACHINE, PR_SET_DUMPABLE, numbers, syscall

Code = list[tuple[int, int, int, int]]  # operation, jump if true, jump if false, operand

_LOAD, _EQUAL, _AT_LEAST, _ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER_OFFSET, _ARCHITECTURE_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16
_AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_X32_BIT = 0x40000000

_KILL: Code = [(_RETURN, 0, 0, 0x80000000)]
_NOTIFY: Code = [(_RETURN, 0, 0, 0x7FC00000)]
_ALLOW: Code = [(_RETURN, 0, 0, 0x7FFF0000)]

_SET_MODE_FILTER = 1
_FLAG_NEW_LISTENER = 1 << 3
_FLAG_WAIT_KILLABLE_RECV = 1 << 5  # a timer signal must not restart a held call

_SET_ID = stat.S_ISUID | stat.S_ISGID
_CREATES = os.O_CREAT | (os.O_TMPFILE & ~os.O_DIRECTORY)
_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C
_IOPRIO_WHO_USER = 3
_RARE_SOCKET_TYPES = 0b1100  # those above SOCK_RAW, whose default protocols are SCTP and DCCP


def _fail(code: int) -> Code:
    return [(_RETURN, 0, 0, 0x00050000 | code)]


def _branch(test: int, operand: int, then: Code) -> Code:
    return [(test, 0, len(then), operand), *then]


def _argument(index: int) -> Code:
    """Load an argument's low half, which is all that the kernel reads of those tested here."""
    return [(_LOAD, 0, 0, _ARGUMENTS_OFFSET + 8 * index)]


def _if_bits(index: int, mask: int, then: Code) -> Code:
    return _argument(index) + _branch(_ANY_BIT, mask, then) + _ALLOW


def _switch(index: int, cases: dict[int, Code], otherwise: Code) -> Code:
    tests = [step for value, then in cases.items() for step in _branch(_EQUAL, value, then)]
    return _argument(index) + tests + otherwise


def _new_mode(index: int) -> Code:
    """Set-gid is harmless on a folder, which only pid 1 can tell from a file."""
    set_uid = _branch(_ANY_BIT, stat.S_ISUID, _fail(errno.EPERM))
    return _argument(index) + set_uid + _branch(_ANY_BIT, stat.S_ISGID, _NOTIFY) + _ALLOW


def _unprivileged_table() -> list[tuple[str, Code]]:
    """What else it takes when pid 1 has no capability that the agent lacks."""
    refuse = _fail(errno.EPERM)
    unless_init = _switch(1, {1: refuse}, _ALLOW)
    scheduling = "sched_setaffinity sched_setattr sched_setparam sched_setscheduler"
    return [
        # pid 1 lets go of its copy of the socket, which would keep the port taken.
        ("bind listen", _NOTIFY),
        # pid 1 could not read a non-dumpable caller, so this succeeds and does nothing.
        ("prctl", _switch(0, {PR_SET_DUMPABLE: _fail(0)}, _ALLOW)),
        # These would slow pid 1 down.
        (scheduling, _switch(0, {1: refuse}, _ALLOW)),
        ("setpriority", _switch(0, {os.PRIO_USER: refuse}, unless_init)),
        ("ioprio_set", _switch(0, {_IOPRIO_WHO_USER: refuse}, unless_init)),
    ]


def _table(privileged: bool) -> list[tuple[str, Code]]:
    refuse = _fail(errno.EPERM)
    made = _ALLOW if privileged else _NOTIFY  # by pid 1, which has no other way to a copy
    no_protocol = _fail(errno.EPROTONOSUPPORT)
    plain_ip = _argument(1) + _branch(_ANY_BIT, _RARE_SOCKET_TYPES, no_protocol)
    plain_ip += _switch(
        2, {0: made, _socket.IPPROTO_TCP: made, _socket.IPPROTO_UDP: made}, no_protocol
    )
    families = {
        _socket.AF_UNIX: _ALLOW,
        _socket.AF_INET: plain_ip,
        _socket.AF_INET6: plain_ip,
        _socket.AF_NETLINK: _switch(2, {_socket.NETLINK_ROUTE: _ALLOW}, no_protocol),
    }
    return [
        # A set-id file in a shared folder would be live on the host. The busiest call goes first.
        ("openat", _if_bits(2, _CREATES, _if_bits(3, _SET_ID, refuse))),
        ("open", _if_bits(1, _CREATES, _if_bits(2, _SET_ID, refuse))),
        ("creat mknod", _if_bits(1, _SET_ID, refuse)),
        ("mknodat", _if_bits(2, _SET_ID, refuse)),
        ("chmod fchmod", _new_mode(1)),
        ("fchmodat fchmodat2", _new_mode(2)),
        # TCP Fast Open connects without `connect`.
        ("sendto sendmmsg", _if_bits(3, _socket.MSG_FASTOPEN, _fail(errno.EOPNOTSUPP))),
        ("sendmsg", _if_bits(2, _socket.MSG_FASTOPEN, _fail(errno.EOPNOTSUPP))),
        # These type into a terminal.
        ("ioctl", _switch(1, {_TIOCSTI: refuse, _TIOCLINUX: refuse}, _ALLOW)),
        # BPF cannot see the address, so pid 1 looks at every call.
        ("connect", _NOTIFY),
        # A network namespace does not fence every family: vsock reaches the hypervisor.
        ("socket socketpair", _switch(0, families, _fail(errno.EAFNOSUPPORT))),
        # Their arguments are invisible to a filter. ENOSYS makes libraries use the older call.
        ("clone3 openat2 io_uring_setup io_uring_enter io_uring_register", _fail(errno.ENOSYS)),
        # With a mount of its own, a program could pose as an allowed binary.
        ("clone unshare", _if_bits(0, CLONE_NEWUSER, refuse)),
        ("setns mount umount2 pivot_root open_tree open_tree_attr move_mount", refuse),
        ("fsopen fsconfig fsmount fspick mount_setattr", refuse),
        # These borrow another process's identity or sockets.
        ("ptrace process_vm_readv process_vm_writev pidfd_getfd", refuse),
        # Nothing else keeps a process of the same user from lowering pid 1's limits.
        ("prlimit64", _switch(0, {1: refuse}, _ALLOW)),
        # The user's keyrings and the kernel's log are the host's; the rest is attack surface.
        ("add_key request_key keyctl syslog", refuse),
        ("bpf perf_event_open userfaultfd open_by_handle_at", refuse),
        *([] if privileged else _unprivileged_table()),
    ]


def assemble(machine: str = MACHINE, privileged: bool = True) -> bytes:
    number = numbers(machine)
    code: Code = [
        (_LOAD, 0, 0, _ARCHITECTURE_OFFSET),
        (_EQUAL, len(_KILL), 0, _AUDIT_ARCH[machine]),  # another ABI has other numbers
        *_KILL,
        (_LOAD, 0, 0, _NUMBER_OFFSET),
        *_branch(_AT_LEAST, _X32_BIT, _fail(errno.ENOSYS)),
    ]
    for names, then in _table(privileged):
        calls = [number[name] for name in names.split() if name in number]
        for left, call in zip(range(len(calls) - 1, -1, -1), calls, strict=True):
            code.append((_EQUAL, left, 0 if left else len(then), call))
        code += then if calls else []
    return b"".join(struct.pack("HBBI", *step) for step in code + _ALLOW)


PROGRAM = assemble() if MACHINE in _AUDIT_ARCH else b""  # made while nobody waits for it


def install(program: bytes) -> int:
    """Filter this process and all that it starts. Returns the listener for its held calls."""
    steps = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(steps))
    flags = _FLAG_NEW_LISTENER | _FLAG_WAIT_KILLABLE_RECV
    return syscall("seccomp", _SET_MODE_FILTER, flags, header, about="filter with a listener")
