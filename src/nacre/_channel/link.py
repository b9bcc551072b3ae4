"""The local transport for asyncio, and Unix sockets at paths of any length."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Iterator

from nacre._channel.message import ChannelError, Message
from nacre._channel.queued import Queued


class Link(Queued):
    """One task at a time may wait in `next`."""

    def __init__(self, fd: int) -> None:
        super().__init__(fd, self._watch_writes)
        self._loop = asyncio.get_running_loop()
        self._readable = asyncio.Event()

    def _watch_writes(self, wanted: bool) -> None:
        if wanted:
            self._loop.add_writer(self.fileno(), self.flush)
        else:
            self._loop.remove_writer(self.fileno())

    async def next(self) -> Message:
        while not self.closed:
            if message := self.receive():
                return message
            self._readable.clear()
            self._loop.add_reader(self.fileno(), self._readable.set)
            try:
                await self._readable.wait()
            finally:
                if not self.closed:
                    self._loop.remove_reader(self.fileno())
        raise ChannelError("the channel closed")

    def open_stream(self, kind: str, /, **fields: object) -> "Link":
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self.send(kind, [theirs.fileno()], **fields)
            return Link(ours.detach())

    def close(self) -> None:
        if not self.closed:
            self._loop.remove_reader(self.fileno())
            self._loop.remove_writer(self.fileno())
            self._readable.set()
            super().close()


def listen_at(path: str) -> socket.socket:
    """Takes the place of any socket that was there."""
    with _short(path) as address:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(address)
        listener = socket.create_server(address, family=socket.AF_UNIX, backlog=socket.SOMAXCONN)
    listener.setblocking(False)
    return listener


def connect_to(path: str) -> int:
    """Never waits: a listener whose queue is full counts as absent."""
    with _short(path) as address, socket.socket(socket.AF_UNIX) as sock:
        sock.setblocking(False)
        sock.connect(address)
        sock.setblocking(True)
        return sock.detach()


@contextlib.contextmanager
def _short(path: str) -> Iterator[str]:
    """An address holds only 107 bytes."""
    folder = os.open(os.path.dirname(path), os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{os.path.basename(path)}"
    finally:
        os.close(folder)
