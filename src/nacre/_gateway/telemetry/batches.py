"""What waits for the collector, within a bound. Nothing else ever waits for it."""

import asyncio
import contextlib
import logging
from collections import Counter, deque
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Generic, TypeVar

from nacre._gateway.telemetry.collector import Collector, Signal, Undelivered

T = TypeVar("T")

MAX_WAITING = 16384
_BATCH = 256
_GATHER_SECONDS = 0.2
_RETRY_SECONDS = 1.0

log = logging.getLogger(__name__)


class Batches(Generic[T]):
    def __init__(
        self,
        collector: Collector,
        signal: Signal,
        encode: Callable[[Iterable[T]], bytes],
        fates: Counter[tuple[str, str]],
    ) -> None:
        self._collector, self._signal, self._encode, self._fates = collector, signal, encode, fates
        self._waiting: deque[T] = deque()
        self._news, self._empty = asyncio.Event(), asyncio.Event()
        self._empty.set()
        self._trouble = ""
        self._sending = asyncio.create_task(self._run())

    def add(self, items: list[T]) -> None:
        room = MAX_WAITING - len(self._waiting)
        self._waiting += items[:room]
        self._fates[self._signal, "dropped"] += len(items[room:])
        self._empty.clear()
        self._news.set()

    async def close(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._empty.wait(), seconds)
        self._sending.cancel()
        if self._waiting:
            log.warning("%d %s never reached the collector", len(self._waiting), self._signal)

    async def _run(self) -> None:
        while True:
            await self._news.wait()
            await asyncio.sleep(_GATHER_SECONDS)
            while self._waiting:
                await self._send(list(islice(self._waiting, _BATCH)))
            self._news.clear()
            self._empty.set()

    async def _send(self, batch: list[T]) -> None:
        try:
            await self._collector.send(self._signal, self._encode(batch))
            self._trouble = ""
        except Undelivered as error:
            if self._trouble != str(error):
                log.warning("the collector does not take %s: %s", self._signal, error)
            self._trouble = str(error)
            if error.passing:
                return await asyncio.sleep(_RETRY_SECONDS)
        self._fates[self._signal, "dropped" if self._trouble else "sent"] += len(batch)
        for _ in batch:
            self._waiting.popleft()
