"""The gateway's end of the wire to a supervisor's pod. It costs no process and no thread."""

import asyncio
import contextlib
import re
import socket
from collections.abc import Callable

import msgspec

from nacre._channel.link import Link
from nacre._channel.message import ChannelError, Message
from nacre._drivers.kubernetes import status
from nacre._drivers.kubernetes.api import Object
from nacre._drivers.kubernetes.places import SUPERVISOR_PORT
from nacre._drivers.kubernetes.pods import Pods
from nacre._drivers.kubernetes.wire import Wire, family_of
from nacre._drivers.spec import DriverError
from nacre._gateway.runtime.folder import Folder
from nacre._sandbox.loop import Loop
from nacre._supervisor.outbox import MAX_WAITING_BYTES, spool
from nacre._supervisor.tripped import Tripped

_CALL_SECONDS = 10.0
_ANSWER_SECONDS = 60.0
_EVENTS_AT_ONCE = 32
UNREACHED = (ChannelError, TimeoutError, OSError)


class Wires(Loop):
    """The loop that bridges need, run by asyncio's."""

    def __init__(self) -> None:
        super().__init__()
        self._outer = asyncio.get_running_loop()
        self._handles: dict[Callable[[], None], asyncio.TimerHandle] = {}
        self._outer.add_reader(self._epoll.fileno(), self._step)

    def later(self, seconds: float, action: Callable[[], None]) -> None:
        def act() -> None:
            del self._handles[action]
            action()

        self.cancel(action)
        self._handles[action] = self._outer.call_later(seconds, act)

    def cancel(self, action: Callable[[], None]) -> None:
        if handle := self._handles.pop(action, None):
            handle.cancel()

    def _step(self) -> None:
        for _ in range(_EVENTS_AT_ONCE):
            if not (ready := self._epoll.poll(0, 1)):
                return
            self._handlers[ready[0][0]](ready[0][1])


class Contact:
    def __init__(self, wire: Wire, link: Link, welcome: Message) -> None:
        self.link, self._wire = link, wire
        self.version, self.epoch = welcome.get("version", str), welcome.get("epoch", str)
        self.fresh = welcome.get("fresh", bool)  # no gateway has started its supervisor
        self.over = welcome.get("over", bool)  # which has ended
        self.told: set[str] = set()  # the trips that the gateway has recorded
        if not re.fullmatch(r"[0-9a-f]{16}", self.epoch):
            raise ChannelError("an epoch that cannot name a file")

    @classmethod
    async def make(cls, wires: Wires, pods: Pods, supervisor: Object) -> "Contact":
        """Raises one of `UNREACHED`."""
        address = status.addresses(supervisor)[0]
        with contextlib.ExitStack() as unless_welcome:
            sock = unless_welcome.enter_context(socket.socket(family_of(address)))
            sock.setblocking(False)
            async with asyncio.timeout(_CALL_SECONDS):
                await asyncio.get_running_loop().sock_connect(sock, (address, SUPERVISOR_PORT))
                wire = Wire(wires, sock.dup(), pods.context(supervisor))
                sock.close()
                unless_welcome.callback(wire.cut)
                link = unless_welcome.enter_context(contextlib.closing(Link(wire.fd)))
                link.send("hello")
                contact = cls(wire, link, await link.next())
            unless_welcome.pop_all()
        return contact

    async def ask(self, kind: str, /, **fields: object) -> Message:
        with contextlib.closing(self.link.open_stream(kind, **fields)) as stream:
            return await answer(stream)

    async def follow(self, folder: Folder) -> None:
        """Until the wire or the supervisor ends. What that leaves goes where a local one's does."""
        lines = bytearray()
        try:
            with contextlib.suppress(ChannelError, msgspec.ValidationError):
                while len(lines) < 2 * MAX_WAITING_BYTES:
                    message = await self.link.next()
                    message.close()
                    if message.kind == "over":
                        self.over = True
                        break
                    if message.kind != "tripped":
                        lines += message.get("lines", str).encode(errors="replace")
                    elif (
                        trip := msgspec.convert(message.get("trip", list), Tripped)
                    ).id not in self.told:
                        trip.keep(folder.path)
        finally:
            self.close()
            with contextlib.suppress(OSError):  # a full disk must not keep a sandbox unsupervised
                spool(folder.path, self.epoch, [bytes(lines)] if lines else [])

    def close(self) -> None:
        self.link.close()
        self._wire.cut()


async def answer(stream: Link) -> Message:
    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            message = await stream.next()
    except TimeoutError:
        raise DriverError("the sandbox's pods do not answer") from None
    message.close()
    if message.kind == "failed":
        raise DriverError(message.get("detail", str))
    return message
