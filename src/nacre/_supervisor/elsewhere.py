"""A supervisor on another machine, and the process that stands for it on the gateway's.

A driver listens at the socket that `start` names as `elsewhere`. For each connection it has `run`
called beside the sandbox, and carries the channel there. To the gateway the stand-in is the
supervisor: it takes the signals and writes the files, and each of the two ends with the other.

    → start, with `roots` and `trip`        ← tripped(trip)
    → link, with a connection to the gateway
    → end                                   ← events(lines), of those that are not stored
"""

import asyncio
import contextlib
import os
import signal

import msgspec

from nacre._channel.link import Link, connect_to
from nacre._channel.local import Channel
from nacre._channel.message import ChannelError, Message
from nacre._supervisor.orders import Orders
from nacre._supervisor.outbox import MAX_WAITING_BYTES, spool
from nacre._supervisor.resident import Resident, run_to_its_end
from nacre._supervisor.tripped import Tripped, kept_trip
from nacre._supervisor.trust import read_roots

ATTACH = "/stage/attach/socket"  # where the driver has pid 1 listen, as `run` sees it


async def stand_in(start: Message) -> None:
    folder, loop = start.get("folder", str), asyncio.get_running_loop()
    far = Link(connect_to(start.get("elsewhere", str)))

    def call() -> None:
        fd = connect_to(start.get("gateway", str))
        far.send("link", [fd])
        os.close(fd)

    def call_again() -> None:
        with contextlib.suppress(OSError):
            call()

    known = {name: start.get(name, str) for name in ("sandbox", "epoch", "token", "attach_token")}
    roots = read_roots(start.strings("roots")).decode()
    far.send("start", **known, attach=ATTACH, roots=roots, trip=kept_trip(folder) or [])
    call()
    loop.add_signal_handler(signal.SIGUSR1, call_again)
    loop.add_signal_handler(signal.SIGTERM, far.send, "end")
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    lines = bytearray()
    with contextlib.suppress(ChannelError, msgspec.ValidationError):
        while len(lines) < 2 * MAX_WAITING_BYTES:
            with contextlib.closing(await far.next()) as message:
                if message.kind == "tripped":
                    msgspec.convert(message.get("trip", list), Tripped).keep(folder)
                else:
                    lines += message.get("lines", str).encode(errors="replace")
    spool(folder, start.get("epoch", str), [bytes(lines)] if lines else [])


def run(channel: Channel) -> None:
    run_to_its_end(_Far(channel.receive(), channel).serve())


class _Far(Resident):
    elsewhere = True

    def __init__(self, start: Message, channel: Channel) -> None:
        super().__init__(start)
        self._channel = channel
        self._given: asyncio.Queue[int] = asyncio.Queue()
        self._roots = os.memfd_create("roots")
        os.write(self._roots, roots := start.get("roots", str).encode())
        self._has_roots = bool(roots)

    async def serve(self) -> None:
        self._stand_in = Link(os.dup(self._channel.fileno()))
        listening = asyncio.create_task(self._listen())
        listening.add_done_callback(lambda _: self.over.set())
        await super().serve()

    async def _listen(self) -> None:
        with contextlib.suppress(ChannelError):
            while (message := await self._stand_in.next()).kind == "link":
                self._given.put_nowait(message.take_fd())

    async def connect(self, again: bool) -> int:
        return await self._given.get()

    def read_orders(self, plain: object) -> Orders:
        orders, roots = Orders.read(plain), [f"/proc/self/fd/{self._roots}"] * self._has_roots
        return orders._replace(trust=orders.trust._replace(roots=roots))

    def kept_trip(self) -> Tripped | None:
        return Tripped(*told) if (told := self.start.strings("trip")) else None

    def keep_trip(self, tripped: Tripped) -> None:
        self._stand_in.send("tripped", trip=tripped)

    def spool(self) -> None:
        os.set_blocking(self._channel.fileno(), True)
        with contextlib.suppress(ChannelError):
            while batch := self.outbox.oldest():
                self._channel.send("events", lines=b"".join(batch).decode())
                self.outbox.stored(len(batch))
