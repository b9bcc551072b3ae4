"""The assembled filter, run by a small BPF interpreter so that both architectures are covered."""

import errno
import os
import re
import socket
import struct
import sys
from pathlib import Path

import pytest

if sys.platform != "linux":
    pytest.skip("seccomp is Linux's", allow_module_level=True)

from nacre._sandbox.linux import ARCHITECTURES, MACHINE, numbers
from nacre._sandbox.seccomp import assemble

AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7, "i386": 0x40000003}
ACTIONS = {0x7FFF0000: "allow", 0x7FC00000: "notify", 0x80000000: "kill"}
JUMPS = {0x15: int.__eq__, 0x35: int.__ge__, 0x45: int.__and__}
HIGH = 1 << 32  # the kernel ignores this half of an `int` argument

CASES = [
    ("connect", (), "notify"),
    ("openat", (0, 0, os.O_CREAT, 0o755), "allow"),
    ("openat", (0, 0, os.O_DIRECTORY, 0o4755), "allow"),
    ("openat", (0, 0, os.O_CREAT, 0o4755), "EPERM"),
    ("openat", (0, 0, os.O_TMPFILE, 0o2755), "EPERM"),
    ("fchmod", (0, 0o1777), "allow"),
    ("fchmod", (0, 0o4755), "EPERM"),
    *((name, (0, 0, 0o755), "allow") for name in ("fchmodat", "fchmodat2", "mknodat")),
    *((name, (0, 0, 0o6755), "EPERM") for name in ("fchmodat", "fchmodat2", "mknodat")),
    *((name, (0, 0, 0o2755), "notify") for name in ("fchmodat", "fchmodat2")),
    ("mknodat", (0, 0, 0o2755), "EPERM"),
    ("sendmsg", (0, 0, socket.MSG_DONTWAIT), "allow"),
    ("sendmsg", (0, 0, socket.MSG_FASTOPEN), "ENOTSUP"),
    ("sendmmsg", (0, 0, 0, socket.MSG_FASTOPEN), "ENOTSUP"),
    ("ioctl", (0, 0x5413), "allow"),
    ("ioctl", (0, HIGH | 0x5412), "EPERM"),
    ("socketpair", (socket.AF_UNIX, socket.SOCK_SEQPACKET), "allow"),
    ("socket", (socket.AF_INET6, socket.SOCK_STREAM | socket.SOCK_CLOEXEC, 6), "allow"),
    ("socket", (socket.AF_INET6, socket.SOCK_SEQPACKET), "EPROTONOSUPPORT"),
    ("socket", (socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_SCTP), "EPROTONOSUPPORT"),
    ("socket", (socket.AF_VSOCK, socket.SOCK_STREAM), "EAFNOSUPPORT"),
    ("socket", (HIGH | socket.AF_ALG,), "EAFNOSUPPORT"),
    ("clone", (0x3D0F00,), "allow"),
    ("clone", (0x10000011,), "EPERM"),
    ("prlimit64", (0,), "allow"),
    ("prlimit64", (HIGH | 1,), "EPERM"),
    *((name, (), "ENOSYS") for name in ("clone3", "openat2", "io_uring_setup")),
    *((name, (), "EPERM") for name in ("ptrace", "pidfd_getfd", "mount", "fsopen", "bpf")),
]


def verdict(program, machine, number, arguments=()):
    data = struct.pack("<II8x6Q", number, AUDIT_ARCH[machine], *(*arguments, *[0] * 6)[:6])
    at = value = 0
    while True:
        operation, if_true, if_false, operand = struct.unpack_from("HBBI", program, 8 * at)
        at += 1
        if operation == 0x06:
            return ACTIONS.get(operand) or errno.errorcode[operand ^ 0x50000]
        if operation == 0x20:
            (value,) = struct.unpack_from("<I", data, operand)
        else:
            at += if_true if JUMPS[operation](value, operand) else if_false


@pytest.mark.parametrize("machine", ARCHITECTURES)
def test_each_call_gets_its_verdict(machine):
    program, number = assemble(machine), numbers(machine)
    found = [(name, args, verdict(program, machine, number[name], args)) for name, args, _ in CASES]
    assert found == CASES


@pytest.mark.parametrize("machine", ARCHITECTURES)
def test_without_a_capability_pid_1_makes_sockets_and_the_filter_protects_it(machine):
    program, number = assemble(machine, privileged=False), numbers(machine)
    cases = [case for case in CASES if case[0] != "socket" or case[2] != "allow"] + [
        ("socket", (socket.AF_INET, socket.SOCK_STREAM), "notify"),
        ("socket", (socket.AF_UNIX, socket.SOCK_STREAM), "allow"),
        ("bind", (), "notify"),
        ("sched_setaffinity", (0,), "allow"),
        ("sched_setaffinity", (HIGH | 1,), "EPERM"),
        ("setpriority", (os.PRIO_PROCESS, 0), "allow"),
        ("setpriority", (os.PRIO_PGRP, 1), "EPERM"),
        ("setpriority", (os.PRIO_USER, 0), "EPERM"),
        ("ioprio_set", (3, 0), "EPERM"),
    ]
    found = [(name, args, verdict(program, machine, number[name], args)) for name, args, _ in cases]
    assert found == cases


def test_the_older_calls_of_x86_64_cannot_set_the_setuid_bit_either():
    program, number = assemble("x86_64"), numbers("x86_64")
    for name, before in (("open", (0, os.O_CREAT)), ("chmod", (0,)), ("creat", (0,))):
        assert verdict(program, "x86_64", number[name], (*before, 0o4755)) == "EPERM"
        assert verdict(program, "x86_64", number[name], (*before, 0o755)) == "allow"


@pytest.mark.parametrize("machine", ARCHITECTURES)
def test_calls_outside_the_table_are_allowed_whatever_their_arguments(machine):
    program = assemble(machine)
    others = set(range(512)) - set(numbers(machine).values())
    assert {verdict(program, machine, call, [HIGH - 1] * 6) for call in others} == {"allow"}


@pytest.mark.parametrize("machine", ARCHITECTURES)
def test_another_abi_cannot_slip_past_with_other_numbers(machine):
    program = assemble(machine)
    assert {verdict(program, other, 0) for other in AUDIT_ARCH if other != machine} == {"kill"}
    assert verdict(program, machine, 0x40000000 | numbers(machine)["connect"]) == "ENOSYS"


@pytest.mark.parametrize(
    ("machine", "header"),
    [("x86_64", "x86_64-linux-gnu/asm/unistd_64.h"), ("aarch64", "asm-generic/unistd.h")],
)
def test_call_numbers_are_those_of_the_kernels_headers(machine, header):
    if not (path := Path("/usr/include", header)).exists():
        pytest.skip(f"{path} is not installed on this {MACHINE} machine")
    known = dict(re.findall(r"#define __NR_(\w+)\s+(\d+)", path.read_text()))
    ours = {name: str(number) for name, number in numbers(machine).items()}
    newer = {"fchmodat2", "open_tree_attr"} - set(known)
    assert {name: known.get(name) for name in ours.keys() - newer}.items() <= ours.items()
