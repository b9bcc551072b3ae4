"""Sends OTLP requests, over gRPC or HTTP. It follows no redirect, and uses no proxy."""

import asyncio
import contextlib
import http.client
import re
import ssl
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import grpc

from nacre._extensions.client import open_channel
from nacre._gateway.errors import SetupError
from nacre._gateway.files import read_ca, read_text
from nacre._gateway.telemetry.config import Otlp

Signal = Literal["traces", "logs"]

SECONDS = 5.0
AT_ONCE = 16
_METHODS = {
    "traces": "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
    "logs": "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
}
# What the protocol says is worth another try.
_BUSY_STATUSES = (429, 502, 503, 504)
_BUSY_CODES = ("CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE")
_HEADER = re.compile(r"([A-Za-z0-9_.-]+)\s*[:=]\s*([ -~]+)")
_MAX_REPLY_BYTES = 4 << 20


class Undelivered(Exception):
    def __init__(self, reason: str, passing: bool) -> None:
        super().__init__(reason)
        self.passing = passing


class Collector:
    def __init__(self, config: Otlp, folder: Path) -> None:
        self._url = url = urlsplit(config.endpoint)
        self._headers = _headers(folder / config.headers_file) if config.headers_file else {}
        self._threads = ThreadPoolExecutor(AT_ONCE, "otlp")  # a stalled collector holds only these
        self._channel: grpc.aio.Channel | None = None
        ca = read_ca(folder, config.ca)
        self._tls = ssl.create_default_context(cadata=ca or None)
        if config.protocol == "grpc":
            ca = ca or "".join(map(ssl.DER_cert_to_PEM_cert, self._tls.get_ca_certs(True)))
            self._channel = open_channel(f"{url.scheme}://{url.netloc}", ca, _MAX_REPLY_BYTES)

    async def send(self, signal: Signal, request: bytes) -> None:
        """Raises Undelivered, with none of the collector's own words."""
        try:
            async with asyncio.timeout(SECONDS):
                if self._channel:
                    export: Any = self._channel.unary_unary(_METHODS[signal])
                    await export(request, metadata=tuple(self._headers.items()))
                else:
                    await asyncio.wrap_future(self._threads.submit(self._post, signal, request))
        except grpc.aio.AioRpcError as error:
            raise Undelivered(error.code().name, error.code().name in _BUSY_CODES) from None
        except (OSError, http.client.HTTPException) as error:
            raise Undelivered(type(error).__name__, passing=True) from None

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        if self._channel:
            await self._channel.close()

    def _post(self, signal: Signal, request: bytes) -> None:
        url, headers = self._url, self._headers | {"content-type": "application/x-protobuf"}
        connection = http.client.HTTPConnection(url.netloc, timeout=SECONDS)
        if url.scheme == "https":
            connection = http.client.HTTPSConnection(url.netloc, timeout=SECONDS, context=self._tls)
        with contextlib.closing(connection):
            connection.request("POST", f"{url.path.rstrip('/')}/v1/{signal}", request, headers)
            status = connection.getresponse().status
        if not 200 <= status < 300:
            raise Undelivered(f"HTTP {status}", status in _BUSY_STATUSES)


def _headers(path: Path) -> dict[str, str]:
    headers = {}
    for number, line in enumerate(map(str.strip, read_text(path).splitlines()), 1):
        if header := _HEADER.fullmatch(line):
            headers[header[1].lower()] = header[2]
        elif line:
            raise SetupError(f"{path}:{number} is not a header in ASCII, such as `name: value`")
    return headers
