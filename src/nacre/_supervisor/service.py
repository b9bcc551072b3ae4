"""What all of a supervisor's connections share."""

import asyncio
import os
import ssl
from collections.abc import Coroutine, Sequence
from typing import TYPE_CHECKING

from nacre._audit.event import Event, Sink
from nacre._supervisor.kept import Kept
from nacre._supervisor.mends import ignore_abandoned_handshakes
from nacre._supervisor.roots import find_index
from nacre._supervisor.settings import Settings
from nacre._supervisor.trust import read_roots
from nacre._supervisor.watch import Watch
from nacre._supervisor.workers import Workers

if TYPE_CHECKING:
    from nacre._supervisor.advisor import Advisor
    from nacre._supervisor.authority import Authority


class Service:
    def __init__(
        self, settings: Settings, sinks: Sequence[Sink], advisor: "Advisor | None" = None
    ) -> None:
        # glibc raises its thresholds to the largest block freed (mallopt(3)). Left low, they have
        # it map and unmap memory for each piece of a download.
        bytes(4 << 20)
        self.loop = asyncio.get_running_loop()
        ignore_abandoned_handshakes(self.loop)
        self.settings = settings
        self.advisor = advisor  # there is none without a gateway
        self.watch = Watch(self)
        self.kept = Kept()
        self.held_bytes = 0
        self.workers = Workers()
        self._contexts: dict[tuple[str, ...], tuple[ssl.SSLContext, str | None]] = {}
        self._authority: Authority | None = None
        self._sinks = sinks
        self._flush_due = False
        self._tasks: set[asyncio.Task[None]] = set()

    def record(self, event: Event) -> None:
        for sink in self._sinks:
            sink.record(event)
        if not self._flush_due:
            self._flush_due = True
            self.loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._flush_due = False
        for sink in self._sinks:
            sink.flush()

    def spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = self.loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def idle(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    @property
    def authority(self) -> "Authority":
        if self._authority is None:
            from nacre._supervisor.authority import Authority  # slow, and a run may never use TLS

            assert self.settings.trust
            self._authority = Authority(self.settings.trust.authority)
        return self._authority

    def upstream_context(self, protocols: tuple[str, ...]) -> ssl.SSLContext:
        trust = self.settings.trust
        assert trust
        context, index = self._contexts.get(protocols, (None, None))
        if not context or (index and not os.path.isdir(index)):
            context, roots = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), read_roots(trust.roots)
            if index := None if self.settings.elsewhere else find_index(trust.folder, roots):
                context.load_verify_locations(capath=index)
            elif roots:
                context.load_verify_locations(cadata=roots.decode())
            if protocols:
                context.set_alpn_protocols(protocols)
            self._contexts[protocols] = context, index
        return context
