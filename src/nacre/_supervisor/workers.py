"""Places and threads for calls of middleware, so that a slow one holds up only its own request."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Callable

MAX_RUNNING = 32  # a call that never returns keeps its place, as a thread cannot be stopped
MAX_WAITING = 64


class Workers:
    def __init__(self) -> None:
        self._places = asyncio.Semaphore(MAX_RUNNING)
        self._waiting = 0

    @property
    def full(self) -> bool:
        return self._waiting >= MAX_WAITING

    async def call(self, work: Callable[[], object], seconds: float) -> object:
        """What `work` returns or raises. Raises TimeoutError if that takes too long."""
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[object] = loop.create_future()

        def settle(result: object) -> None:
            self._places.release()
            if not outcome.done():
                outcome.set_result(result)

        def run() -> None:
            try:
                result = work()
            except BaseException as error:
                result = error
            with contextlib.suppress(RuntimeError):  # the run has ended
                loop.call_soon_threadsafe(settle, result)

        await self._enter(seconds)
        threading.Thread(target=run, daemon=True).start()
        return await asyncio.wait_for(outcome, seconds)

    @contextlib.asynccontextmanager
    async def place(self, seconds: float) -> AsyncIterator[None]:
        """For a call that needs no thread."""
        await self._enter(seconds)
        try:
            yield
        finally:
            self._places.release()

    async def _enter(self, seconds: float) -> None:
        self._waiting += 1
        try:
            async with asyncio.timeout(seconds):
                await self._places.acquire()
        finally:
            self._waiting -= 1
