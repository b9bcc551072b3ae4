"""Answers pid 1: a verdict for each held `connect`, then a connection for each stream."""

import asyncio
import contextlib
import re
import socket
from collections.abc import Callable, Mapping, Sequence

import uvloop

from nacre._audit.event import Event, Flow, Sink
from nacre._channel.local import Channel
from nacre._channel.message import ChannelError, Message
from nacre._policy.barred import Barred
from nacre._policy.decide import Denial, Engine, Route
from nacre._policy.denials import POLICY_DENIED
from nacre._policy.identity import Caller, Pins, Program
from nacre._policy.learning import LearningEngine
from nacre._policy.tripwires import is_metadata
from nacre._supervisor.advisor import HOST
from nacre._supervisor.boundary import binary_paths, links_in
from nacre._supervisor.connection import Connection
from nacre._supervisor.own import RELAY, Own
from nacre._supervisor.refusal import denial_event
from nacre._supervisor.service import Service
from nacre._supervisor.settings import Settings, TrippedError
from nacre._supervisor.turn import turn_of
from nacre._supervisor.watch import QUARANTINED

MAX_CONNECTIONS = 4096
MAX_BARRED = 256  # denied, and accepted all the same
_MAX_PROGRAMS, _MAX_PATH = 65, 4200
_HOST = re.compile(r"[a-z0-9_.:-]{1,253}")
_OVERLOAD = Denial(
    "too_many_connections",
    f"the sandbox has {MAX_CONNECTIONS} connections open",
    fix="close some, and connect again",
)
_ADVISORS = Denial("advisor_only", f"{HOST} takes only HTTP, on {MAX_BARRED} connections at most")
_RELAYS = Denial("relay_only", f"traces go by HTTP, on {MAX_BARRED} connections at most")
_SUSPENDED = Denial("suspended", "the sandbox is suspended")


def serve(
    channel: Channel, settings: Settings, links: Mapping[str, str], sinks: Sequence[Sink]
) -> None:
    """Run until the channel drops, which raises `ChannelError`, and open connections have ended.
    A tripwire drops it, and raises `TrippedError`."""

    async def main() -> None:
        service = Service(settings, sinks)
        gate = Gate(channel, service, links)
        gate.on_trip = gate.end_sandbox
        try:
            await gate.ended
        finally:
            await service.idle()
            if trip := service.watch.trip:
                raise TrippedError(f"quarantine.{trip.wire} has ended the sandbox")

    uvloop.run(main())


def _engine(settings: Settings, links: Mapping[str, str]) -> Engine:
    kind = Engine if settings.policy.learning is None else LearningEngine
    return kind(settings.policy, links, settings.own_ports)


def _is_read(settings: Settings, flow: Flow, denial: Denial) -> bool:
    """Whether the requests of a denied connection matter: to the advisor, or to a tripwire."""
    watched = settings.keys and settings.policy.quarantine.misdirected_placeholder
    wanted = settings.advisor or watched
    return bool(wanted) and denial.error == POLICY_DENIED and not is_metadata(flow.host)


class Gate:
    def __init__(self, channel: Channel, service: Service, links: Mapping[str, str]) -> None:
        self._channel = channel
        self.service = service
        self._engine = _engine(service.settings, links)
        self._links, self._asked = links, set[str]()
        self._pins = Pins()
        self._expected: dict[int, tuple[Route, Flow]] = {}
        self._open: set[Connection] = set()
        self._resolved: asyncio.Queue[Message] = asyncio.Queue(1)
        self.ended: asyncio.Future[None] = service.loop.create_future()
        self.on_trip: Callable[[], None] = lambda: None  # has the agent stopped
        self._barred: set[Connection] = set()
        self._ends: list[socket.socket] = []
        self._unsettled = 0  # `freeze` messages
        self._settled = asyncio.Event()
        self._settled.set()
        service.watch.on_trip = self._on_trip
        service.loop.add_reader(channel.fileno(), self._receive)

    async def change(self, settings: Settings) -> None:
        """When this returns, nothing that the new settings forbid is still being carried."""
        if paths := [path for path in binary_paths(settings.policy) if path not in self._asked]:
            self._channel.send("resolve", paths=paths)
            self._links = {**self._links, **links_in(await self._resolved.get(), paths)}
            self._asked.update(paths)
        self._engine = _engine(settings, self._links)
        self.service.settings = settings
        self.service.kept.clear()  # no new route would take them, and they hold the old policy
        if self.service.watch.isolated:
            return self._isolate()
        turn_of(self.service.loop).severed = False
        self.review()

    def review(self) -> None:
        self.service.watch.alert = False
        try:
            for connection in list(self._open):
                barred = isinstance(connection.route, Barred)
                connection.review(self._answer(connection.route.caller, connection.flow, barred))
        finally:
            self.service.watch.alert = True

    def freeze(self, on: bool, trip: Sequence[str]) -> None:
        """For a pid 1 that outlives us, and gives `trip` back to the next supervisor."""
        self._unsettled += 1
        self._settled.clear()
        with contextlib.suppress(ChannelError):  # `_receive` finds that out
            self._channel.send("freeze", on=on, trip=trip)

    async def settled(self) -> None:
        await self._settled.wait()

    def end_sandbox(self) -> None:
        """For a pid 1 that ends with its channel."""
        with contextlib.suppress(OSError):
            self._channel.hang_up()

    def _on_trip(self) -> None:
        self.on_trip()
        self._isolate()

    def _isolate(self) -> None:
        """The agent is to see its connections end only when it runs again: it might exit, and
        take with it the state that is to be inspected."""
        service = self.service
        self._ends += filter(None, (connection.hold_open() for connection in self._open))
        turn_of(service.loop).sever()
        service.settings = service.settings._replace(keys=(), retired=())
        self.review()

    def _on_frozen(self) -> None:
        self._unsettled -= 1
        if not self._unsettled:
            while self._ends:
                self._ends.pop().close()
            self._settled.set()

    def _answer(self, caller: Caller, flow: Flow, may_bar: bool) -> Route | Denial:
        settings = self.service.settings
        if self.service.watch.isolated:
            return QUARANTINED
        if settings.suspended:
            return _SUSPENDED
        barrable = flow.port == 80 or (flow.port == 443 and bool(settings.trust))
        if flow.host == HOST and barrable:
            return Own(caller, HOST, flow.port, _ADVISORS) if may_bar else _ADVISORS
        if settings.relay and (flow.host, flow.port) == RELAY:
            return Own(caller, *RELAY, _RELAYS) if may_bar else _RELAYS
        answer = self._engine.connect(caller, flow.host, flow.port)
        if isinstance(answer, Denial) and barrable and may_bar and _is_read(settings, flow, answer):
            return Barred(caller, flow.host, flow.port, answer)
        return answer

    def _receive(self) -> None:
        try:
            message = self._channel.receive()
            if message.kind == "connect":
                self._decide(message)
            elif message.kind in ("stream", "abandoned"):
                self._accept(message)
            elif message.kind == "resolved":
                self._resolved.put_nowait(message)
            elif message.kind == "frozen" and self._unsettled:
                self._on_frozen()
            else:
                raise ChannelError("a message of an unknown kind")
            message.close()
        except Exception as error:  # whatever it is, no more is let through
            self.service.loop.remove_reader(self._channel.fileno())
            self.ended.set_exception(error)

    def _decide(self, message: Message) -> None:
        number, host, port = (
            message.get("id", int),
            message.get("host", str),
            message.get("port", int),
        )
        paths, hashes = message.strings("paths"), message.strings("hashes")
        firsts = message.strings("firsts") if "firsts" in message.fields else hashes
        if not (
            _HOST.fullmatch(host)
            and 0 < port < 65536
            and 0 < len(paths) == len(hashes) == len(firsts) <= _MAX_PROGRAMS
            and max(map(len, paths + hashes + firsts)) <= _MAX_PATH
        ):
            raise ChannelError("a malformed connect message")
        # The hashes that pid 1 first saw, perhaps under an earlier supervisor, are the pins.
        caller = self._pins.identify(list(map(Program, paths, firsts)))
        if firsts != hashes and not caller.doubt:
            caller = self._pins.identify(list(map(Program, paths, hashes)))
        flow = Flow(caller.path, message.get("pid", int), host, port)
        full = len(self._open) + len(self._expected) >= MAX_CONNECTIONS
        self.service.watch.destination(flow)
        may_bar = len(self._barred) < MAX_BARRED
        answer = _OVERLOAD if full else self._answer(caller, flow, may_bar)
        if isinstance(answer, Denial):
            self.service.watch.record(denial_event(flow, "denied", answer))
        else:
            if not isinstance(answer, Barred):  # whose requests are recorded
                self.service.record(Event(flow, "allowed", answer.rule))
            self._expected[number] = answer, flow
        self._channel.send("verdict", id=number, allow=isinstance(answer, Route))

    def _accept(self, message: Message) -> None:
        expected = self._expected.pop(message.get("id", int), None)
        if expected is None:
            raise ChannelError("a stream that was not allowed")
        route, flow = expected
        barred = isinstance(route, Barred)
        if message.kind == "stream":
            client = socket.socket(fileno=message.take_fd())
            connection = Connection(self.service, route, flow, client)
            self._open.add(connection)
            connection.task.add_done_callback(lambda _: self._open.remove(connection))
            if barred:
                self._barred.add(connection)
                connection.task.add_done_callback(lambda _: self._barred.remove(connection))
            if (answer := self._answer(route.caller, flow, barred)) is not route:  # since then
                connection.review(answer)
        elif isinstance(route, Barred) and not isinstance(route, Own):
            self.service.watch.record(denial_event(flow, "denied", route.denial))
