"""One side of a connection, and its hand-over from one carrier to the next."""

import asyncio
import contextlib
import select
import socket
import ssl
import struct
from collections.abc import Callable

import aiofastnet

from nacre._supervisor.mends import keep_certificates_in_memory
from nacre._supervisor.turn import turn_of

# Bounds only the wait for a peer to take its last bytes, which may be a slow reader's.
_TLS_CLOSE_SECONDS = 3600.0
# Less than this waits for its place in the turn.
_SMALL_READ, _SMALL_WRITE = 8 << 10, 64 << 10
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)

keep_certificates_in_memory()


class Leg(asyncio.Protocol):
    """Keeps what arrives until a carrier calls `attach`."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        self.early = b""
        self.spoke = asyncio.Event()  # there is something in `early`, or it has ended
        self.closed: asyncio.Future[None] = loop.create_future()
        self.congested = False  # it is not taking our bytes fast enough
        self.ended: bool | None = None  # once nothing more will come: whether it ended cleanly
        self.protocol = ""  # as agreed in the TLS handshake
        self._turn = turn_of(loop)
        self._arrived = b""
        self._leaving: list[bytes] = []
        self._leaving_size = 0
        self._open = False
        self._reading = True
        self._on_data: Callable[[bytes], None] = self._keep
        self._on_change: Callable[[], None] = self.spoke.set

    @classmethod
    async def to_server(
        cls, sock: socket.socket, context: ssl.SSLContext | None = None, host: str | None = None
    ) -> "Leg":
        leg = cls()
        await aiofastnet.create_connection(
            asyncio.get_running_loop(),
            lambda: leg,
            sock=sock,
            ssl=context,
            server_hostname=host,
            ssl_shutdown_timeout=_TLS_CLOSE_SECONDS if context else None,
        )
        return leg

    async def accept(self, sock: socket.socket, context: ssl.SSLContext | None) -> None:
        await aiofastnet.connect_accepted_socket(
            asyncio.get_running_loop(),
            lambda: self,
            sock,
            ssl=context,
            ssl_shutdown_timeout=_TLS_CLOSE_SECONDS if context else None,
        )

    def attach(self, on_data: Callable[[bytes], None], on_change: Callable[[], None]) -> None:
        """`on_change` is called when `congested`, `ended` or `closed` changes."""
        self._on_data, self._on_change = on_data, on_change
        early, self.early = self.early, b""
        if early:
            on_data(early)

    def detach(self, unread: bytes) -> "Leg":
        self._on_data, self._on_change, self.early = self._keep, self.spoke.set, unread
        return self

    async def receive(self) -> bytes:
        """For a carrier that does not attach. Empty at the end."""
        while not self.early and self.ended is None:
            self.spoke.clear()
            self.read(True)
            await self.spoke.wait()
        data, self.early = self.early, b""
        return data

    async def drain(self) -> None:
        while self.congested and self._open:
            self.spoke.clear()
            await self.spoke.wait()

    def unsent(self) -> int:
        return self.transport.get_write_buffer_size() if self._open else 0

    def read(self, wanted: bool) -> None:
        """What has been taken from the socket in this turn is still delivered."""
        if wanted != self._reading and not self.transport.is_closing():
            self._reading = wanted
            if wanted:
                self.transport.resume_reading()
            else:
                self._turn.write(self._pause)

    def _pause(self) -> None:
        # Paused while it delivers, aiofastnet keeps the rest of what it has read until more
        # arrives, and drops it if the connection closes first.
        if not (self._reading or self.transport.is_closing()):
            self.transport.pause_reading()

    def write(self, data: bytes) -> None:
        if not self._leaving:
            self._turn.write(self._send)
        self._leaving.append(data)
        self._leaving_size += len(data)
        if self._leaving_size >= _SMALL_WRITE:
            self._send()

    def _send(self) -> None:
        data = b"".join(self._leaving)
        self._leaving, self._leaving_size = [], 0
        if data and not self.transport.is_closing():
            self.transport.write(data)

    def half_close(self) -> None:
        """TLS here cannot stay half open."""
        self._send()
        if not self.transport.can_write_eof():
            self.close()
        elif not self.transport.is_closing():
            self.transport.write_eof()

    def close(self) -> None:
        """Send what is waiting, then end cleanly."""
        self._on_data = _discard
        self._send()
        if not self.transport.is_closing():
            self.read(True)
            self.transport.close()

    def cut(self) -> None:
        """End so that the peer sees a failure."""
        if not self._open:
            return
        self._send()
        if sock := self.transport.get_extra_info("socket"):
            with contextlib.suppress(OSError):
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        self.transport.abort()

    def sever(self) -> None:
        """Cut, and drop whatever has not been handled or written."""
        self._arrived, self._leaving, self.early = b"", [], b""
        self._on_data = _discard
        self.cut()

    def hung_up(self) -> bool:
        """Whether the peer has stopped sending, even if all that it sent has not been read."""
        if self.ended is not None or self.transport.is_closing():
            return True
        watch = select.poll()
        watch.register(self.transport.get_extra_info("socket"), select.POLLRDHUP)
        return bool(watch.poll(0))

    def _keep(self, data: bytes) -> None:
        self.early += data
        self.read(False)
        self.spoke.set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = transport  # type: ignore[assignment]
        self._open = True
        self._turn.open.add(self.sever)
        if self._turn.severed:
            return self.sever()
        if session := transport.get_extra_info("ssl_object"):
            self.protocol = session.selected_alpn_protocol() or ""

    def data_received(self, data: bytes) -> None:
        waiting, self._arrived = self._arrived, self._arrived + data
        if len(self._arrived) >= _SMALL_READ:
            self._deliver()
        elif not waiting:
            self._turn.work(self._deliver)

    def _deliver(self) -> None:
        data, self._arrived = self._arrived, b""
        try:
            if data:
                self._on_data(data)
        except Exception as error:  # a fault of ours: it ends this connection and no other
            self.cut()
            failure = {"message": "a connection failed", "exception": error}
            asyncio.get_running_loop().call_exception_handler(failure)

    def eof_received(self) -> bool:
        self._deliver()
        self.ended = True
        self._on_change()
        return self.transport.can_write_eof()  # TCP can stay half open, and TLS here cannot

    def connection_lost(self, exc: Exception | None) -> None:
        self._deliver()
        self._open = False
        self._turn.open.discard(self.sever)
        if self.ended is None:
            self.ended = exc is None
        if not self.closed.done():
            self.closed.set_result(None)
        self._on_change()
        self._on_data, self._on_change = _discard, self.spoke.set

    def pause_writing(self) -> None:
        self.congested = True  # the writer looks when it has written

    def resume_writing(self) -> None:
        self.congested = False
        asyncio.get_running_loop().call_soon(lambda: self._on_change())


def _discard(_data: bytes) -> None:
    """Bytes that arrive after the end."""
