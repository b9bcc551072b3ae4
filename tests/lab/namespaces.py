"""Move this process into namespaces with loopback as their only network.

As a script, it does so and then becomes the command in its arguments. It imports only the
standard library, so that a fault in Nacre cannot open the lab.
"""

import ctypes
import fcntl
import os
import re
import socket
import struct
import sys
import tempfile
from ipaddress import IPv4Network
from pathlib import Path

PUBLIC = IPv4Network("192.88.99.0/24")  # retired, so nobody's, yet in no private range
INTERNAL = IPv4Network("10.99.0.0/24")
HOSTS = Path("/etc/hosts")
HOSTS_HEADER = "# The Nacre test lab\n127.0.0.1 localhost\n"

CLONE_NEWNS = 0x00020000
CLONE_NEWUSER = 0x10000000
CLONE_NEWNET = 0x40000000
MS_BIND = 0x1000
MS_REC = 0x4000
MS_PRIVATE = 0x40000
MNT_DETACH = 2
SIOCSIFFLAGS = 0x8914
SIOCSIFADDR = 0x8916
SIOCSIFNETMASK = 0x891C
IFF_UP = 1
LINUX_CAPABILITY_VERSION_3 = 0x20080522


def enter() -> None:
    """Enter a new lab for good. Call it before any thread starts."""
    # gRPC's handlers for `fork` can crash a child before its `exec`, as one with `user=` is.
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    uid, gid = os.geteuid(), os.getegid()
    _call("unshare", CLONE_NEWNS | CLONE_NEWNET | (CLONE_NEWUSER if uid else 0))
    if uid:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    _mount("none", "/", flags=MS_REC | MS_PRIVATE)
    _replace_resolver()
    _hide_engines()
    _raise_loopback()
    Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")
    if uid:
        _call("capset", struct.pack("Ii", LINUX_CAPABILITY_VERSION_3, 0), bytes(24))


def inside() -> bool:
    """Whether `/etc/hosts` is a lab's, and so may be written."""
    return HOSTS.exists() and HOSTS.read_text().startswith(HOSTS_HEADER)


def _replace_resolver() -> None:
    """Leave the hosts file as the only source of names: resolver daemons live outside the lab."""
    files = {HOSTS: HOSTS_HEADER, Path("/etc/resolv.conf"): "nameserver 127.0.0.1\n"}
    if (nsswitch := Path("/etc/nsswitch.conf")).exists():
        files[nsswitch] = re.sub(r"(?m)^hosts:.*", "hosts: files", nsswitch.read_text())
    with tempfile.TemporaryDirectory() as staging:
        _mount("lab", staging, "tmpfs")
        for target, text in files.items():
            source = Path(staging, target.name)
            source.write_text(text)
            source.chmod(0o644)
            if target.exists():
                _mount(source, target, flags=MS_BIND)
        _call("umount2", os.fsencode(staging), MNT_DETACH)
    if os.path.isdir("/run/nscd"):
        _mount("lab", "/run/nscd", "tmpfs")


def _hide_engines() -> None:
    """`nacre doctor` would call the machine's own engines, and QEMU if it found a kernel."""
    for folder in filter(os.path.isdir, ("/boot", "/run/podman")):
        _mount("lab", folder, "tmpfs")
    if os.path.exists("/var/run/docker.sock"):
        _mount(os.devnull, "/var/run/docker.sock", flags=MS_BIND)


def _raise_loopback() -> None:
    """On loopback, one address makes its whole prefix local."""
    with socket.socket() as sock:
        fcntl.ioctl(sock, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        for label, network in ((b"lo:public", PUBLIC), (b"lo:internal", INTERNAL)):
            for request, address in ((SIOCSIFADDR, network[1]), (SIOCSIFNETMASK, network.netmask)):
                ifreq = struct.pack("16sH2x4s16x", label, socket.AF_INET, address.packed)
                fcntl.ioctl(sock, request, ifreq)


def _mount(source: str | Path, target: str | Path, kind: str = "", flags: int = 0) -> None:
    arguments = map(os.fsencode, (source, target, kind))
    _call("mount", *arguments, ctypes.c_ulong(flags), None)


def _call(name: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments) != 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}{arguments}: {os.strerror(number)}")


if __name__ == "__main__":
    enter()
    os.execvp(sys.argv[1], sys.argv[1:])
