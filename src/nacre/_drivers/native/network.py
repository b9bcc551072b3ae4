"""The sandbox's network: loopback and nothing else. Having no route out is the fence."""

import _socket
import fcntl
import os
import struct

from nacre._sandbox.dns import OWN_ADDRESS, PREFIX_LENGTH
from nacre._sandbox.linux import write_file

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_RTM_NEWADDR, _IFA_LOCAL = 20, 2
_NLM_F_REQUEST_ACK_CREATE = 0x1 | 0x4 | 0x400
_NLMSG_HEADER = struct.Struct("IHHII")
_LOOPBACK_INDEX = 1


def configure() -> None:
    route = _socket.socket(_socket.AF_NETLINK, _socket.SOCK_RAW, _socket.NETLINK_ROUTE)
    fcntl.ioctl(route.fileno(), _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    # The C library also wants an address outside 127/8 before it will look up any name.
    body = struct.pack("BBBBI", _socket.AF_INET, PREFIX_LENGTH, 0, 0, _LOOPBACK_INDEX)
    body += struct.pack("HH4s", 8, _IFA_LOCAL, _socket.inet_aton(OWN_ADDRESS))
    size = _NLMSG_HEADER.size + len(body)
    route.send(_NLMSG_HEADER.pack(size, _RTM_NEWADDR, _NLM_F_REQUEST_ACK_CREATE, 1, 0) + body)
    (error,) = struct.unpack_from("i", route.recv(4096), _NLMSG_HEADER.size)
    route.close()
    if error:
        raise OSError(-error, os.strerror(-error), f"adding {OWN_ADDRESS} to loopback")
    write_file("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")
