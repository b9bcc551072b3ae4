"""A channel on pid 1's loop. However slow or dead its other end, pid 1 goes on."""

from __future__ import annotations

from nacre._channel.message import ChannelError, Message
from nacre._channel.queued import Queued
from nacre._sandbox.loop import READ, WRITE, Loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Peer(Queued):
    """`on_loss` is called when the other end has gone or broken the protocol."""

    def __init__(
        self,
        loop: Loop,
        fd: int,
        on_message: Callable[[Message], None],
        on_loss: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__(fd, self._watch)
        self._loop = loop
        self.on_message = on_message
        self.on_loss = on_loss
        self._watch(False)

    def _watch(self, writing: bool) -> None:
        self._loop.watch(self.fileno(), self._ready, READ | WRITE if writing else READ)

    def _ready(self, events: int) -> None:
        if events & WRITE:
            self.flush()
        message = None
        try:
            if message := self.receive():
                self.on_message(message)
        except ChannelError:
            self.close()
            self.on_loss()
        finally:
            if message:
                message.close()

    def close(self) -> None:
        if not self.closed:
            self._loop.forget(self.fileno())
            super().close()
