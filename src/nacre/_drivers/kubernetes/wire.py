"""A channel between two pods: a bridge within mutual TLS. The caller says `hello` first."""

import os
import resource
import signal
import socket
import ssl
from collections.abc import Callable
from pathlib import Path

from nacre._channel.bridge import Bridge
from nacre._channel.message import Message
from nacre._channel.tls import Tls, pinned
from nacre._drivers.kubernetes import places
from nacre._sandbox.loop import Loop
from nacre._sandbox.peer import Peer

_TOKEN = "nacre"  # TLS has done the proving. Pods of an older version must still be reached.
_MAX_STRANGERS = 16
_OPTIONS = {  # a peer whose machine has vanished is given up in half a minute
    socket.TCP_NODELAY: 1,
    socket.TCP_KEEPIDLE: 15,
    socket.TCP_KEEPINTVL: 5,
    socket.TCP_USER_TIMEOUT: 30_000,
}


class Wire:
    """It takes the socket over. The caller is the bridge's host. `fd` is for whoever made it."""

    def __init__(self, loop: Loop, sock: socket.socket, context: ssl.SSLContext) -> None:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _OPTIONS.items():
            sock.setsockopt(socket.IPPROTO_TCP, option, value)
        ours, theirs = socket.socketpair()
        self.fd, fd = ours.detach(), sock.detach()
        host = context.protocol == ssl.PROTOCOL_TLS_CLIENT
        self._bridge = Bridge(loop, (fd, fd), theirs.detach(), _TOKEN, host=host, tls=Tls(context))

    def cut(self) -> None:
        self._bridge.guarded(self._bridge.hang_up)


class Door:
    """Where a pod is called, on its own address. Each proven caller takes the last one's place."""

    def __init__(
        self,
        loop: Loop,
        port: int,
        role: str,
        on_message: Callable[[Message], None],
        on_loss: Callable[[], None] = lambda: None,
    ) -> None:
        self.caller: Peer | None = None
        self._loop, self._on_message, self._on_loss = loop, on_message, on_loss
        self._context = context_for(role, server=True)
        self._wire: Wire | None = None
        self._strangers: list[Wire] = []
        address = os.environ[places.ADDRESS_VARIABLE]
        self._listener = socket.create_server((address, port), family=family_of(address))
        self._listener.setblocking(False)
        loop.watch(self._listener.fileno(), self._accept)

    def _accept(self, _events: int) -> None:
        def greet(hello: Message) -> None:
            if wire not in self._strangers:
                return
            self._strangers.remove(wire)
            if self._wire and self.caller:
                self.caller.close()
                self._wire.cut()
            self._wire, self.caller = wire, peer
            peer.on_message, peer.on_loss = self._on_message, self._lose
            self._on_message(hello)

        try:
            wire = Wire(self._loop, self._listener.accept()[0], self._context)
        except OSError:
            return
        peer = Peer(self._loop, wire.fd, greet)
        self._strangers.append(wire)
        if len(self._strangers) > _MAX_STRANGERS:
            self._strangers.pop(0).cut()

    def _lose(self) -> None:
        self.caller = None
        self._on_loss()


def context_for(role: str, server: bool) -> ssl.SSLContext:
    """For talking to that role, from this pod's Secret."""
    own, other = (Path(places.KEYS, name).read_bytes() for name in ("own", role))
    return pinned(own, other, server)


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def be_first_process() -> None:
    """Of a container. That gets only the signals that it handles, and may get few descriptors."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    allow_descriptors()


def allow_descriptors() -> None:
    """A wire takes one for each stream."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
