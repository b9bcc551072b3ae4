"""Health and Prometheus endpoints over plain HTTP. They name nothing, and change nothing."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Iterable
from http import HTTPStatus
from typing import TYPE_CHECKING

from prometheus_client import CONTENT_TYPE_LATEST, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from nacre import __version__
from nacre._gateway.config import Address
from nacre._gateway.errors import SetupError, Unavailable
from nacre._gateway.extensions import jwks
from nacre._gateway.sandboxes.record import Phase, SandboxRecord

if TYPE_CHECKING:
    from nacre._gateway.state import Gateway

_MAX_HEAD = 16 << 10
_MAX_CLIENTS = 64
_SECONDS = 10


async def listen(gateway: "Gateway", address: Address) -> asyncio.Server:
    clients = asyncio.Semaphore(_MAX_CLIENTS)

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        faults = OSError, EOFError, asyncio.LimitOverrunError
        with contextlib.closing(writer), contextlib.suppress(*faults):
            if clients.locked():
                return
            async with clients, asyncio.timeout(_SECONDS):
                writer.write(await _reply(gateway, await reader.readuntil(b"\r\n\r\n")))
                await writer.drain()

    try:
        return await asyncio.start_server(serve, *address, limit=_MAX_HEAD)
    except OSError:
        raise SetupError(
            f"cannot listen on {address}, which is in use or not this machine's"
        ) from None


async def _reply(gateway: "Gateway", head: bytes) -> bytes:
    method, _, rest = head.partition(b" ")
    path = rest.partition(b" ")[0].partition(b"?")[0]
    status, kind, body = HTTPStatus.OK, "text/plain", b""
    try:
        if method not in (b"GET", b"HEAD"):
            status = HTTPStatus.NOT_IMPLEMENTED
        elif path == b"/metrics":
            sandboxes = await gateway.store.all(SandboxRecord, None)
            kind, body = CONTENT_TYPE_LATEST, generate_latest(_Metrics(gateway, sandboxes))
        elif path == b"/readyz":
            await gateway.store.get(SandboxRecord, "", "")
            if not gateway.listeners.serving:
                status = HTTPStatus.SERVICE_UNAVAILABLE
        elif path == b"/.well-known/jwks.json":
            kind, body = "application/json", jwks(gateway.cipher)
        elif path != b"/healthz":
            status = HTTPStatus.NOT_FOUND
    except Unavailable:
        status = HTTPStatus.SERVICE_UNAVAILABLE
    body = body or f"{status.phrase}\n".encode()
    return (
        f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: {kind}\r\n"
        f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    ).encode() + (b"" if method == b"HEAD" else body)


class _Metrics:
    def __init__(self, gateway: "Gateway", sandboxes: list[SandboxRecord]) -> None:
        self._tally, self._events = gateway.tally, gateway.events
        self._fates = gateway.telemetry.fates
        self._phases = Counter(sandbox.status.phase for sandbox in sandboxes)

    def collect(self) -> Iterable[Metric]:
        build = GaugeMetricFamily("nacre_build_info", "The running version", labels=["version"])
        build.add_metric([__version__], 1)
        sandboxes = GaugeMetricFamily("nacre_sandboxes", "Sandboxes", labels=["phase"])
        for phase in Phase:
            sandboxes.add_metric([phase], self._phases[phase])
        calls = CounterMetricFamily("nacre_calls", "Finished calls", labels=["method", "code"])
        for labels, count in self._tally.calls.items():
            calls.add_metric(labels, count)
        spent = CounterMetricFamily("nacre_call_seconds", "Time spent in them", labels=["method"])
        for method, seconds in self._tally.seconds.items():
            spent.add_metric([method], seconds)
        events = CounterMetricFamily("nacre_events", "Sandboxes' events", labels=["fate"])
        events.add_metric(["stored"], self._events.stored)
        events.add_metric(["dropped"], self._events.dropped)
        about = "What was meant for the collector"
        otlp = CounterMetricFamily("nacre_otlp", about, labels=["signal", "fate"])
        for labels, count in list(self._fates.items()):
            otlp.add_metric(labels, count)
        process = ProcessCollector(registry=None).collect()
        return build, sandboxes, calls, spent, events, otlp, *process
