"""What is sent to the collector. With none in the settings, each of these does nothing."""

import asyncio
import base64
import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from nacre._gateway.errors import SetupError
from nacre._gateway.sandboxes.record import SandboxRecord
from nacre._gateway.telemetry.spans import Span, timed

if TYPE_CHECKING:
    from nacre._gateway.state import Gateway
    from nacre._gateway.telemetry.batches import Batches
    from nacre._gateway.telemetry.collector import Collector

_MAX_RELAYED = 64  # batches of all agents, between their arrival and the collector's answer


class Telemetry:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        self.relays = bool(gateway.config.otlp and gateway.config.otlp.agent_traces)
        self.fates: Counter[tuple[str, str]] = Counter()  # by signal, and sent or dropped
        self.traces: Batches[Span] | None = None
        self._events: Batches[str] | None = None
        self._collector: Collector | None = None
        self._relayed = asyncio.Semaphore(_MAX_RELAYED)
        self._stamping = asyncio.Lock()

    async def open(self) -> None:
        if not (config := self._gateway.config.otlp):
            return
        try:
            from nacre._gateway.telemetry import otlp
        except ImportError:
            raise SetupError("[otlp] needs the extra `otel`: install Nacre with it") from None
        from nacre._gateway.telemetry.batches import Batches
        from nacre._gateway.telemetry.collector import Collector

        self._collector = collector = Collector(config, self._gateway.folder)
        if config.traces:
            self.traces = Batches(collector, "traces", otlp.of_spans, self.fates)
        if config.events:
            self._events = Batches(collector, "logs", otlp.of_events, self.fates)

    async def close(self) -> None:
        if self._collector:
            from nacre._gateway.telemetry.collector import SECONDS

            await asyncio.gather(*(b.close(SECONDS) for b in (self.traces, self._events) if b))
            await self._collector.close()

    def events(self, lines: list[str]) -> None:
        """As they have been stored."""
        if self._events:
            self._events.add(lines)

    @contextlib.contextmanager
    def record(self, span: Span) -> Iterator[None]:
        try:
            with timed(span):
                yield
        finally:
            if self.traces:
                self.traces.add([span])

    def step(self, name: str, sandbox: SandboxRecord) -> contextlib.AbstractContextManager[None]:
        driver = {"openshell.gateway.compute_driver": sandbox.spec.driver}
        return self.record(Span(f"sandbox.{name}", _identity(sandbox) | driver))

    async def relay(self, sandbox: SandboxRecord, encoded: str) -> dict[str, Any]:
        """An agent's traces. Only what the collector has taken is answered 200, so none is held."""
        from nacre._gateway.telemetry.collector import Undelivered
        from nacre._gateway.telemetry.stamp import Unfit, stamped

        status, reason = 503, "the collector is busy or away"
        if self.relays and self._collector and not self._relayed.locked():
            try:
                async with self._relayed:
                    async with self._stamping:
                        body = base64.b64decode(encoded)
                        request = await asyncio.to_thread(stamped, body, _identity(sandbox))
                    await self._collector.send("traces", request)
                status, reason = 200, ""
            except Unfit as error:
                status, reason = error.status, str(error)
            except Undelivered as error:
                if not error.passing:
                    status, reason = 400, "the collector refused them"
        self.fates["agent_batches", "sent" if status == 200 else "refused"] += 1
        return {"status": status, "reason": reason}


def _identity(sandbox: SandboxRecord) -> dict[str, str]:
    return {
        "openshell.sandbox.id": sandbox.id,
        "openshell.sandbox.name": sandbox.name,
        "openshell.workspace": sandbox.workspace,
    }
