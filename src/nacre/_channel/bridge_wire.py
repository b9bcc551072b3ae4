"""The byte stream under a bridge: its greeting, its TLS if any, and what waits to be written."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from nacre._channel.bridge_greeting import Greeting
from nacre._channel.bridge_streams import READ, WRITE
from nacre._channel.message import ChannelError

if TYPE_CHECKING:
    from nacre._channel.tls import Tls

_READ_BYTES = 1 << 18
_MAX_UNSENT = 8 << 20  # only a peer that asks for answers and reads none gets there


class Loop(Protocol):
    def watch(self, fd: int, handler: Callable[[int], None], events: int = ...) -> None: ...
    def forget(self, fd: int) -> None: ...
    def later(self, seconds: float, action: Callable[[], None]) -> None: ...
    def cancel(self, action: Callable[[], None]) -> None: ...


class Wire:
    """`on_ready` is called when there may be something to `read`, or room to `flush`."""

    def __init__(
        self,
        loop: Loop,
        fds: tuple[int, int],
        token: str,
        host: bool,
        tls: "Tls | None",
        on_ready: Callable[[int], None],
    ) -> None:
        self.greeted = False
        self.unsent = bytearray()
        self._loop, self._fds, self._tls, self._on_ready = loop, fds, tls, on_ready
        self._writing = False
        self._greeting = Greeting(token, host, self.say)
        for fd in fds:
            os.set_blocking(fd, False)
        loop.watch(fds[0], on_ready, READ)

    def say(self, data: bytes) -> None:
        self.unsent += self._tls.seal(data) if self._tls else data

    def flush(self) -> None:
        source, sink = self._fds
        try:
            while self.unsent:
                del self.unsent[: os.write(sink, self.unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self.unsent.clear()  # the end of what there is to read will say so
        if self._writing != bool(self.unsent):
            self._writing = not self._writing
            if source == sink:
                self._loop.watch(source, self._on_ready, READ | WRITE * self._writing)
            elif self._writing:
                self._loop.watch(sink, self._on_ready, WRITE)
            else:
                self._loop.forget(sink)

    def read(self) -> bytes | None:
        """What has come since the greeting, which may be nothing. None at the end."""
        try:
            data = os.read(self._fds[0], _READ_BYTES)
        except BlockingIOError:
            return b""
        except ConnectionError:
            return None
        if not data:
            return None
        if len(self.unsent) > _MAX_UNSENT:
            raise ChannelError("the far end asks for answers, and reads none")
        if self._tls:
            data = self._tls.open(data)
            self.say(b"")
        if self.greeted:
            return data
        rest = self._greeting.hear(data)
        self.greeted = rest is not None
        return rest or b""

    def close(self) -> None:
        self.unsent.clear()
        for fd in set(self._fds):
            self._loop.forget(fd)
            os.close(fd)
