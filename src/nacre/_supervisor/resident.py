"""A supervisor in a process of its own, which outlives the gateway that started it.

    → hello(sandbox, epoch, token, dialect), at the start and on each SIGUSR1
    ← orders(version, orders)          → applied(version, notes, trip), or refused(version, reason)
    → events(lines)                    ← stored
    → fault(text)
    → ask, forget                      ← answer, unanswered (see `questions`)

It ends with its sandbox or on SIGTERM, and spools the events that have not been stored.
"""

import asyncio
import contextlib
import gc
import os
import resource
import signal
import time
from collections.abc import Coroutine, Mapping
from typing import Any

import uvloop

from nacre._channel.link import Link, connect_to
from nacre._channel.local import Channel
from nacre._channel.message import ChannelError, Message
from nacre._policy.model import PolicyError
from nacre._policy.tripwires import Trip
from nacre._supervisor import authority, inquiry  # noqa: F401 (for the zygote)
from nacre._supervisor.advisor import Advisor
from nacre._supervisor.boundary import BoundaryError, confirm
from nacre._supervisor.gate import Gate
from nacre._supervisor.keyring import Keyring
from nacre._supervisor.orders import DIALECT, Orders
from nacre._supervisor.outbox import Outbox
from nacre._supervisor.questions import Questions, Unanswered
from nacre._supervisor.service import Service
from nacre._supervisor.settings import Settings
from nacre._supervisor.stages import load_stages
from nacre._supervisor.tally import Tally
from nacre._supervisor.tripped import Tripped, kept_trip

_DRAIN_SECONDS = 0.2  # for what the sandbox sent last
_STORE_SECONDS = 1.0
_REPORT_AGAIN_SECONDS = 2.0


def run(channel: Channel) -> None:
    async def serve() -> None:
        start = channel.receive()  # in the loop, which a spare process has then made already
        channel.close()
        if "elsewhere" in start.fields:
            from nacre._supervisor.elsewhere import stand_in

            return await stand_in(start)
        return await Resident(start).serve()

    run_to_its_end(serve())


def run_to_its_end(serving: Coroutine[None, None, None]) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # Not `uvloop.run`, whose care for Ctrl-C copies many of the zygote's pages.
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.get_loop().run_until_complete(serving)


class Resident:
    """Its public methods are all that it does on the gateway's machine."""

    elsewhere = False

    def __init__(self, start: Message) -> None:
        self.start = start
        epoch = start.get("epoch", str)
        tally = None if self.elsewhere else Tally(start.get("folder", str), epoch)
        self.outbox = Outbox(epoch, self._send_events, tally)
        self._keyring = Keyring()
        self._link: Link | None = None
        self._unanswered = 0  # events
        self._gate: Gate | None = None
        self._notes: list[str] = []
        self._expiry: asyncio.TimerHandle | None = None
        self._called = asyncio.Event()
        self.over = asyncio.Event()
        self._questions = Questions()
        self._stored = asyncio.Event()  # a batch has been
        self._tripped: Tripped | None = None
        self._reporting: asyncio.Task[None] | None = None
        self._frozen: tuple[bool, Tripped | None] | None = None  # as pid 1 was last told

    async def serve(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGUSR1, self._called.set)
        loop.add_signal_handler(signal.SIGTERM, self.over.set)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        loop.set_exception_handler(self._report)
        talking = loop.create_task(self._stay_in_touch())
        talking.add_done_callback(lambda _: self.over.set())
        await self.over.wait()
        if self._gate:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._gate.service.idle(), _DRAIN_SECONDS)
        self.spool()

    async def connect(self, again: bool) -> int:
        """To the gateway."""
        if again:
            await self._called.wait()
        self._called.clear()
        return connect_to(self.start.get("gateway", str))

    def read_orders(self, plain: object) -> Orders:
        return Orders.read(plain)

    def kept_trip(self) -> Tripped | None:
        return kept_trip(self.start.get("folder", str))

    def keep_trip(self, tripped: Tripped) -> None:
        tripped.keep(self.start.get("folder", str))

    def spool(self) -> None:
        self.outbox.spool(self.start.get("folder", str))

    async def _stay_in_touch(self) -> None:
        while True:
            with contextlib.suppress(OSError, ChannelError):
                link = Link(await self.connect(again=bool(self._gate)))
                with contextlib.closing(link):
                    await self._converse(link)
            self._link = None
            self._questions.use(None)
            if not self._gate:
                return

    async def _converse(self, link: Link) -> None:
        known = {name: self.start.get(name, str) for name in ("sandbox", "epoch", "token")}
        link.send("hello", dialect=DIALECT, **known)
        self._link, self._unanswered = link, 0
        self._questions.use(link)
        self._send_events()
        self._report_trip()
        while True:
            await self._hear(link, await link.next())

    async def _hear(self, link: Link, message: Message) -> None:
        if message.kind == "stored":
            self.outbox.stored(self._unanswered)
            self._unanswered = 0
            self._stored.set()
            return self._send_events()
        if message.kind != "orders":
            return self._questions.hear(message)
        version, replaces = message.get("version", int), bool(self._gate)
        try:
            trip = await self._apply(self.read_orders(message.get("orders", list)))
        except (PolicyError, BoundaryError, ValueError) as error:
            link.send("refused", version=version, reason=str(error))
        else:
            link.send("applied", version=version, notes=self._notes, trip=trip.id if trip else "")
        if replaces:
            gc.collect()  # the old engine has cycles, and dozens would pile up before Python looked

    async def _apply(self, orders: Orders) -> Tripped | None:
        """Returns the trip that was in force when they took effect."""
        stages = load_stages(orders.policy, orders.remotes)
        settings = Settings(
            orders.policy,
            self._keyring.replace(orders.secrets, orders.retired),
            orders.trust,
            stages,
            orders.proxy,
            tuple(self._keyring.retired),
            orders.own_ports,
            orders.suspended,
            orders.advisor,
            orders.guide,
            orders.quarantined,
            self.elsewhere,
            orders.relay,
            orders.remotes,
        )
        gate, channel = (self._gate, None) if self._gate else self._attach(settings, orders)
        if self._tripped and self._tripped.id == orders.lifted:
            self._tripped = None
            self._report_trip()
            gate.service.watch.lift()
        await gate.change(settings)
        trip = self._tripped
        self._freeze(gate)
        if channel:
            channel.send("confirmed")
            self._gate = gate
        await gate.settled()
        self._watch_expiry()
        return trip

    def _attach(self, settings: Settings, orders: Orders) -> tuple[Gate, Channel]:
        channel = Channel(connect_to(self.start.get("attach", str)))
        channel.send("hello", role="supervisor", token=self.start.get("attach_token", str))
        service = Service(settings, [self.outbox], Advisor(self._ask))  # while pid 1 is built
        ready = channel.receive()
        self._notes = confirm(ready, orders.policy, orders.read_only_devices).notes
        gate = Gate(channel, service, {})
        gate.ended.add_done_callback(self._on_end)
        gate.on_trip = self._on_trip
        told = ready.strings("trip")
        known = Tripped(*told) if len(told) == len(Tripped._fields) else None
        if tripped := known or self.kept_trip():
            self._tripped, gate.service.watch.trip = tripped, Trip(tripped.wire, tripped.reason)
            self._report_trip()
        return gate, channel

    def _freeze(self, gate: Gate) -> None:
        """Or thaw, as is now due."""
        isolated = gate.service.watch.isolated
        if isolated or self._frozen != (False, None):
            self._frozen = isolated, self._tripped
            gate.freeze(isolated, self._tripped or ())
        if isolated:
            self._keyring.clear()

    def _on_trip(self) -> None:
        assert self._gate
        assert self._gate.service.watch.trip
        self._tripped = Tripped(os.urandom(8).hex(), *self._gate.service.watch.trip)
        self._freeze(self._gate)
        self._gate.service.loop.call_soon(self.keep_trip, self._tripped)
        self._report_trip()

    def _report_trip(self) -> None:
        """Until a gateway has recorded it, and then never again: that could undo a release."""

        async def report(tripped: Tripped) -> None:
            while True:
                with contextlib.suppress(Unanswered):
                    await self._questions.ask("tripped", tripped._asdict())
                    break
                await asyncio.sleep(_REPORT_AGAIN_SECONDS)
            self._tripped = tripped._replace(state="told")
            if self._gate:
                self._freeze(self._gate)

        if self._reporting:
            self._reporting.cancel()
        if self._tripped and self._tripped.state == "new":
            self._reporting = asyncio.create_task(report(self._tripped))

    async def _ask(self, kind: str, fields: Mapping[str, Any]) -> dict[str, Any]:
        if kind == "route" and self._link:  # it may be about a denial of a moment ago
            self._send_events()
            caught_up = self.outbox.caught_up()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_STORE_SECONDS):
                    while not caught_up():
                        self._stored.clear()
                        await self._stored.wait()
        return await self._questions.ask(kind, fields)

    def _on_end(self, ended: asyncio.Future[None]) -> None:
        if not isinstance(error := ended.exception(), ChannelError):
            self._report(None, {"message": "the gate failed", "exception": error})
        self.over.set()

    def _watch_expiry(self) -> None:
        """A new request looks at the clock itself. This is for those in flight."""
        assert self._gate
        if self._expiry:
            self._expiry.cancel()
        now, service = time.time(), self._gate.service
        if coming := [key.expires - now for key in service.settings.keys if key.expires > now]:
            self._expiry = service.loop.call_later(min(*coming, 86400) + 0.01, self._on_expiry)

    def _on_expiry(self) -> None:
        assert self._gate
        self._gate.review()
        self._watch_expiry()

    def _send_events(self) -> None:
        if self._link and not self._unanswered and (batch := self.outbox.oldest()):
            self._unanswered = len(batch)
            self._link.send("events", lines=b"".join(batch).decode())

    def _report(self, _loop: object, context: dict[str, Any]) -> None:
        """Only the kind of exception: its words could quote a request."""
        if self._link and self._link.flushed:
            kind = type(context.get("exception")).__name__
            self._link.send("fault", text=f"{context['message'][:200]}: {kind}")
