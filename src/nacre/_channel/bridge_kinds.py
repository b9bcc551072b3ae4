"""The kinds of descriptor that cross a bridge, and what stands in for each at the far end."""

import contextlib
import fcntl
import os
import socket
import stat
import struct
import termios
import tty
from collections.abc import Sequence

CHANNEL = 0  # a Unix socket that carries messages
LISTENER = 1  # one that accepts channels
DIALLER = 2  # what connects to a listener's stand-in
SOCKET = 3  # a TCP connection
SOURCE = 4  # the end of a pipe that is read
SINK = 5  # the end that is written
TERMINAL = 6  # a terminal's master
SCREEN = 7  # the other side of its stand-in
TWIN = 8  # the same pipe as an earlier descriptor of the message, as after `2>&1`
GONE = 9  # a refused connection, one stream too many, or something that cannot cross

_TCP_CLOSE = 7
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_PATIENCE_SECONDS = 5.0


def kind_of(fd: int) -> int:
    mode = os.fstat(fd).st_mode
    if stat.S_ISFIFO(mode):
        return SINK if fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_WRONLY else SOURCE
    if not stat.S_ISSOCK(mode):
        return TERMINAL if os.isatty(fd) else GONE
    with socket.socket(fileno=os.dup(fd)) as sock:
        if sock.family == socket.AF_UNIX:
            listens = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
            return LISTENER if listens else CHANNEL
        if sock.proto != socket.IPPROTO_TCP:
            return GONE
        over = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] == _TCP_CLOSE
        return GONE if over and not any(fcntl.ioctl(fd, termios.FIONREAD, bytes(4))) else SOCKET


def twin(fd: int, earlier: Sequence[int]) -> int:
    """Which of `earlier` is the same end of the same pipe, or -1."""
    for index, other in enumerate(earlier):
        if os.path.sameopenfile(fd, other) and kind_of(fd) == kind_of(other) == SINK:
            return index
    return -1


def stand_in(kind: int, address: str) -> tuple[int, int, int]:
    """The bridge's descriptor, the one to pass on, and the first one's kind. A listener is
    bound to `address`, or without one to any abstract name."""
    if kind in (SOURCE, SINK):
        reader, writer = os.pipe()
        os.fchmod(reader, 0o666)  # a command of another user opens it as /dev/stdout
        return (writer, reader, SINK) if kind == SOURCE else (reader, writer, SOURCE)
    if kind == TERMINAL:
        master, screen = os.openpty()
        tty.setraw(screen)
        return screen, master, SCREEN
    if kind == LISTENER:
        listener = socket.create_server(address, family=socket.AF_UNIX, backlog=socket.SOMAXCONN)
        listener.setblocking(False)
        return os.dup(listener.fileno()), listener.detach(), DIALLER
    ours, theirs = _tcp_pair() if kind == SOCKET else socket.socketpair()
    return ours.detach(), theirs.detach(), kind


def gone() -> int:
    """A connection that has been reset."""
    ours, theirs = _tcp_pair()
    reset_on_close(ours)
    ours.close()
    return theirs.detach()


def reset_on_close(sock: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)


def _tcp_pair() -> tuple[socket.socket, socket.socket]:
    """Over loopback, since a Unix socket cannot be reset."""
    with socket.socket() as listener:
        listener.settimeout(_PATIENCE_SECONDS)
        listener.bind((b"127.0.0.1", 0))  # bytes: a str would load a codec
        listener.listen()
        theirs = socket.socket()
        theirs.setblocking(False)
        theirs.connect_ex((b"127.0.0.1", listener.getsockname()[1]))
        while (accepted := listener.accept())[1] != theirs.getsockname():
            accepted[0].close()  # another process raced to the listener
    return accepted[0], theirs
