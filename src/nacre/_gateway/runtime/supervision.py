"""Keeps one sandbox supervised: gives each supervisor its orders, and takes its events."""

import abc
import asyncio
import contextlib
import logging
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgspec

from nacre._channel.link import Link
from nacre._channel.message import ChannelError, Message
from nacre._gateway.runtime.answers import Answers
from nacre._gateway.runtime.children import Zygote
from nacre._gateway.runtime.folder import Folder
from nacre._gateway.runtime.plan import Answer, Gone, SandboxError, Store
from nacre._supervisor.keyring import History
from nacre._supervisor.orders import DIALECT, Orders
from nacre._supervisor.tripped import forget_trip

_ANSWER_SECONDS = 15.0  # after which a supervisor is taken to be stuck, and replaced
_ATTEMPTS = 3
_STORE_AGAIN_SECONDS = 5.0
_log = logging.getLogger("nacre._gateway.runtime")


class Unfinished(SandboxError):
    """What has to be removed is out of reach for now."""


class Unsupervised(SandboxError):
    """No supervisor was there to take the orders, so they may do for a later one."""


class Shared(NamedTuple):
    socket: str
    key: Callable[[str], bytes]  # for a sandbox's tokens
    store: Store
    zygote: Zygote
    answer: Answer


class Supervision(abc.ABC):
    def __init__(self, shared: Shared, folder: Folder) -> None:
        self.notes: list[str] = []
        self.on_loss: Callable[[], object] = lambda: None  # of a supervisor
        self.replaced = False  # `begin` found that one had been lost
        self.on_trip: Callable[[], object] = lambda: None
        self.trip = ""  # the id of the one that was in force when the last orders took effect
        self.tripped = False
        self._shared = shared
        self._folder = folder
        self._link: Link | None = None
        self._orders: Orders | None = None
        self._history = History()
        self._version = 0
        self._answered = 0
        self._refusal = ""
        self._news = asyncio.Event()
        self._keeping: asyncio.Task[None] | None = None
        self._storing: asyncio.Task[None] | None = None

    @abc.abstractmethod
    async def begin(self) -> None: ...

    @abc.abstractmethod
    def attach(self) -> Link:
        """A new channel to pid 1."""

    async def mended(self) -> bool:
        """Waits for a new way to pid 1, if a lost channel need not mean that this has ended."""
        return False

    @abc.abstractmethod
    async def _keep(self) -> None:
        """Replaces each supervisor that ends, until the sandbox has."""

    @abc.abstractmethod
    def _dismiss(self, stuck: bool) -> None:
        """Have the supervisor end."""

    def _start_keeping(self) -> asyncio.Task[None]:
        self._keeping = asyncio.create_task(self._keep())
        self._keeping.add_done_callback(lambda _: self._news.set())
        return self._keeping

    async def push(self, orders: Orders) -> None:
        """Returns when they are in force. One at a time."""
        retired = self._history.retire_all_but(orders.secrets)
        if not orders.quarantined:
            orders = orders._replace(retired=retired)
        self._orders, self._version = orders, self._version + 1
        self._send_orders()
        heard = False
        for _ in range(_ATTEMPTS):
            if await self._until(lambda: self._answered == self._version):
                if self._refusal:
                    raise SandboxError(self._refusal)
                return
            heard = bool(self._link)
            self._dismiss(stuck=True)
        raise (SandboxError if heard else Unsupervised)("the sandbox's supervisor does not answer")

    async def _until(self, reached: Callable[[], bool]) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_ANSWER_SECONDS):
                while not reached():
                    if not self._keeping or self._keeping.done():
                        raise Gone("the sandbox has ended")
                    self._news.clear()
                    await self._news.wait()
        return reached()

    async def release(self) -> None:
        """Stop looking after it. The supervisor goes on."""
        tasks = [task for task in (self._keeping, self._storing) if task]
        for task in tasks:
            task.cancel()
        self._orders = None
        if self._link:
            self._link.close()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def converse(self, link: Link, hello: Message, epoch: str) -> None:
        if self._link:
            self._link.close()
        self._link = link
        answers = Answers(link, self._answer)
        try:
            if hello.get("dialect", str) != DIALECT:
                return self._dismiss(stuck=False)
            self._send_orders()
            while True:
                self._hear(link, epoch, answers, await link.next())
        finally:
            answers.close()
            if self._link is link:
                self._link = None

    async def _answer(self, kind: str, fields: Mapping[str, Any]) -> dict[str, Any]:
        if kind != "tripped":
            return await self._shared.answer(self._folder.id, kind, fields)
        self.tripped = True
        self.on_trip()
        trip = {name: str(fields[name]) for name in ("wire", "reason")}
        await self._shared.answer(self._folder.id, kind, trip)
        self._recorded(str(fields["id"]))
        return {}

    def _recorded(self, trip: str) -> None:
        forget_trip(self._folder.path, trip)

    def _hear(self, link: Link, epoch: str, answers: Answers, message: Message) -> None:
        message.close()
        if message.kind in ("ask", "forget"):
            answers.hear(message)
        elif message.kind == "events":
            self._storing = asyncio.create_task(self._store(link, epoch, message.get("lines", str)))
        elif message.kind == "fault":
            _log.warning("supervisor of %s: %r", self._folder.id, message.get("text", str))
        elif message.kind in ("applied", "refused"):
            refused = message.kind == "refused"
            self._refusal = message.get("reason", str) if refused else ""
            self.notes = self.notes if refused else message.strings("notes")
            if not refused:
                self.trip = message.get("trip", str)
                self.tripped = bool(self.trip)
            self._answered = message.get("version", int)
            self._news.set()
        else:
            raise ChannelError("a message of an unknown kind")

    async def _store(self, link: Link, epoch: str, lines: str) -> None:
        records = msgspec.json.Decoder().decode_lines(lines)
        while not link.closed:
            try:
                await self._shared.store(self._folder.id, epoch, records)
            except Exception:
                _log.exception("cannot store the events of %s", self._folder.id)
                await asyncio.sleep(_STORE_AGAIN_SECONDS)
            else:
                return link.send("stored")

    def _send_orders(self) -> None:
        if self._link and self._orders:
            self._link.send("orders", version=self._version, orders=self._orders.plain())
