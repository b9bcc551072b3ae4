"""Connects to a server inside, for a client outside.

→ dial(address, port), with a stream of its own
← on that stream: dialling, with a socket of the sandbox's whose handshake has begun; or failed
"""

import _socket
import errno

from nacre._channel.local import Channel
from nacre._channel.message import ChannelError, Message

_LOOPBACK = {"127.0.0.1": _socket.AF_INET, "::1": _socket.AF_INET6}


def dial(request: Message) -> None:
    """Never waits: a server that does not accept must not hold up pid 1."""
    stream = Channel(request.take_fd())
    address, port = request.get("address", str), request.get("port", int)
    if address not in _LOOPBACK or not 0 < port < 65536:
        raise ChannelError("a dial to something other than a port on loopback")
    try:
        try:
            sock = _begin(address, port)
        except OSError as error:
            return stream.send("failed", errno=error.errno)
        stream.send("dialling", [sock.fileno()])  # our copy closes with its last reference
    except ChannelError:
        return  # nobody is waiting any more
    finally:
        stream.close()


def _begin(address: str, port: int) -> _socket.socket:
    sock = _socket.socket(_LOOPBACK[address], _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK)
    code = sock.connect_ex((address.encode(), port))  # bytes: a str would load a codec
    if code not in (0, errno.EINPROGRESS):
        raise OSError(code, "connect")
    return sock
