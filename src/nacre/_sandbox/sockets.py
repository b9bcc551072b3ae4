"""Socket addresses, and connecting a caller's socket to one that the supervisor will get."""

import _socket
import ctypes
import errno
import select
import signal
import struct
import sys

from nacre._sandbox.linux import libc

_V4_IN_V6 = bytes(10) + b"\xff\xff"
_LOOPBACK_V4 = _socket.inet_aton("127.0.0.1")
_LOOPBACK_V6 = bytes(15) + b"\1"
_TCP_CLOSE = 7
_PATIENCE = 0.25  # seconds; a caller can set options that keep its handshake from finishing


def parse(raw: bytes) -> tuple[bytes, int] | None:
    """The packed address and port in an IP `sockaddr`. An IPv4 address always has four bytes."""
    family, port = int.from_bytes(raw[:2], sys.byteorder), int.from_bytes(raw[2:4])
    if family == _socket.AF_INET and len(raw) >= 16:
        return raw[4:8], port
    if family == _socket.AF_INET6 and len(raw) >= 24:
        return raw[8:24].removeprefix(_V4_IN_V6), port
    return None


def text(address: bytes) -> str:
    return _socket.inet_ntop(_family(address), address)


def is_loopback(address: bytes) -> bool:
    return not any(address) or address == _LOOPBACK_V6 or (len(address) == 4 and address[0] == 127)


def is_unconnected_tcp(sock: _socket.socket) -> bool:
    return (
        sock.proto == _socket.IPPROTO_TCP
        and sock.getsockopt(_socket.IPPROTO_TCP, _socket.TCP_INFO, 1)[0] == _TCP_CLOSE
    )


def connect(sock: _socket.socket, address: bytes, port: int) -> int:
    """Returns the error number. Python's own `connect` would resume after the alarm."""
    family = struct.pack("H", sock.family) + port.to_bytes(2)
    if sock.family == _socket.AF_INET:
        raw = family + address.ljust(12, b"\0")
    else:
        raw = family + bytes(4) + (_V4_IN_V6 + address)[-16:] + bytes(4)
    signal.setitimer(signal.ITIMER_REAL, _PATIENCE)
    failed = libc.connect(sock.fileno(), raw, len(raw))
    signal.setitimer(signal.ITIMER_REAL, 0)
    return ctypes.get_errno() if failed else 0


def join(sock: _socket.socket, address: bytes, port: int) -> tuple[int, int]:
    """Connect `sock` within the sandbox. Returns the far end, and what `connect` should return."""
    listener, address = _listen(address, port)
    try:
        result = connect(sock, address, listener.getsockname()[1])
        if result not in (0, errno.EINPROGRESS):
            raise OSError(errno.ETIMEDOUT if result == errno.EINTR else result, "connect")
        host, own_port = sock.getsockname()[:2]
        waiting = select.poll()
        waiting.register(listener, select.POLLIN)
        while waiting.poll(_PATIENCE * 1000):
            far_end, peer = listener._accept()  # type: ignore[attr-defined]
            if peer[:2] == (host.removeprefix("::ffff:"), own_port):
                return far_end, result
            _socket.close(far_end)  # another process raced to the listener
        raise OSError(errno.ETIMEDOUT, "accept")
    finally:
        listener.close()


def _family(address: bytes) -> int:
    return _socket.AF_INET if len(address) == 4 else _socket.AF_INET6


def _listen(address: bytes, port: int) -> tuple[_socket.socket, bytes]:
    """Listen where the caller asked if that can be had, so that `getpeername` tells the truth."""
    loopback = _LOOPBACK_V4 if len(address) == 4 else _LOOPBACK_V6
    for place, number in ((address, port), (address, 0), (loopback, 0)):
        listener = _socket.socket(_family(address), _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK)
        try:
            listener.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 1)
            listener.bind((text(place).encode(), number))  # bytes: a str would load a codec
            listener.listen()
        except OSError:
            listener.close()
        else:
            return listener, place
    raise OSError(errno.EADDRNOTAVAIL, "listen")
