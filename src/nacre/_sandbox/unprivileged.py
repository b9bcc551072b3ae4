"""Looking into callers without a capability, under a container engine's own filter.

That filter refuses `pidfd_getfd` and `process_vm_readv`. So memory is read through `/proc`, and
pid 1 makes each IP socket itself and keeps a copy until the caller has put it to use. Where it has
no copy, a new socket takes the place of the caller's, and loses that one's options.
"""

import _socket
import errno
import os

from nacre._sandbox.callers import Callers, Socket
from nacre._sandbox.notifications import Call

MAX_COPIES = 256  # nothing tells us of a socket that is closed unused
_PROTOCOLS = {
    b"TCP": (_socket.AF_INET, _socket.SOCK_STREAM),
    b"TCPv6": (_socket.AF_INET6, _socket.SOCK_STREAM),
    b"UDP": (_socket.AF_INET, _socket.SOCK_DGRAM),
    b"UDPv6": (_socket.AF_INET6, _socket.SOCK_DGRAM),
}
_INODE_COLUMN = 9


class _Substitute(Socket):
    def deliver(self, call: Call) -> None:
        fd = call.integer(0)
        with open(f"/proc/{call.thread}/fdinfo/{fd}", "rb") as file:
            flags = int(file.read().partition(b"flags:")[2].split()[0], 8)
        os.set_blocking(self.fileno(), not flags & os.O_NONBLOCK)
        call.replace(fd, self.fileno(), bool(flags & os.O_CLOEXEC))


class Unprivileged(Callers):
    privileged = False

    def __init__(self) -> None:
        self._copies: dict[int, int] = {}  # by inode, oldest first

    def read_memory(self, thread: int, address: int, size: int) -> bytes:
        fd = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
        try:
            return os.pread(fd, size, address)
        except (OSError, OverflowError):
            raise OSError(errno.EFAULT, "memory") from None
        finally:
            os.close(fd)

    def open_descriptor(self, thread: int, fd: int) -> int:
        try:
            return os.open(f"/proc/{thread}/fd/{fd}", os.O_PATH)
        except FileNotFoundError:
            raise OSError(errno.EBADF, "descriptor") from None

    def make_socket(self, call: Call) -> None:
        family, kind, protocol = map(call.integer, range(3))
        try:
            made = self._keep(family, kind, protocol)
            call.finish_with(made, bool(kind & _socket.SOCK_CLOEXEC))
        except OSError:
            call.resume()  # the filter has passed these arguments, and the kernel knows the error

    def _keep(self, family: int, kind: int, protocol: int) -> int:
        if len(self._copies) >= MAX_COPIES:
            os.close(self._copies.pop(next(iter(self._copies))))
        made = _socket.socket(family, kind, protocol).detach()
        self._copies[os.fstat(made).st_ino] = made
        return made

    def release(self, call: Call) -> None:
        if (copy := self._take_copy(call)) is not None:
            os.close(copy)

    def _take_copy(self, call: Call) -> int | None:
        try:
            info = os.stat(f"/proc/{call.thread}/fd/{call.integer(0)}")
        except OSError:
            return None
        copy = self._copies.get(info.st_ino)
        if copy is None or not os.path.samestat(info, os.fstat(copy)):
            return None
        return self._copies.pop(info.st_ino)

    def take_socket(self, call: Call, process: int) -> Socket:
        if (copy := self._take_copy(call)) is not None:
            return Socket(fileno=copy)
        link = f"/proc/{call.thread}/fd/{call.integer(0)}"
        name = os.getxattr(link, "system.sockprotoname").rstrip(b"\0")
        if name not in _PROTOCOLS or _is_in_use(name, os.stat(link).st_ino):
            raise OSError(errno.EISCONN, "not a socket to replace")
        return _Substitute(fileno=_socket.socket(*_PROTOCOLS[name]).detach())


def _is_in_use(protocol: bytes, inode: int) -> bool:
    """Whether a TCP socket is connected or listening."""
    if not protocol.startswith(b"TCP"):
        return False
    with open("/proc/net/tcp" if protocol == b"TCP" else "/proc/net/tcp6", "rb") as table:
        return any(row.split()[_INODE_COLUMN] == b"%d" % inode for row in table)
