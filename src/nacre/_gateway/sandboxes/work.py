"""One sandbox's tasks. What a failing database or cluster cuts short is taken up again."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from nacre._gateway.errors import DatabaseFailed, Refusal
from nacre._gateway.runtime.supervision import Unfinished

if TYPE_CHECKING:
    from nacre._gateway.state import Gateway

T = TypeVar("T")

_AGAIN_SECONDS = 2

log = logging.getLogger(__name__)


class Work:
    def __init__(
        self,
        gateway: "Gateway",
        name: str,
        mend: Callable[[bool], Coroutine[Any, Any, None]],
        remove: Callable[[], Coroutine[Any, Any, None]],
    ) -> None:
        """`mend` is told whether it was the database that failed."""
        self._gateway, self._name = gateway, name
        self._mend, self._remove = mend, remove
        self._tasks: set[asyncio.Task[Any]] = set()
        self._removal: asyncio.Task[None] | None = None
        self._mending: asyncio.Task[None] | None = None

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Work that deleting the sandbox cancels."""
        task = self._gateway.spawn(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_done)
        return task

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def over(self) -> None:
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def mend_soon(self, of_database: bool) -> None:
        async def mend() -> None:
            await asyncio.sleep(_AGAIN_SECONDS)
            await self._mend(of_database)

        self._mending = self.spawn(mend())

    def delete(self) -> asyncio.Task[None]:
        """Everyone who asks waits for the same removal. One that has failed is tried again."""
        if not self._removal or self._removal.done():
            self._removal = self._gateway.spawn(self._remove())
            self._removal.add_done_callback(self._on_removal)
        return self._removal

    def _on_done(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, Refusal | Unfinished):  # asyncio now will not
            log.error("a fault in sandbox %s", self._name, exc_info=error)
        if isinstance(error, DatabaseFailed | Unfinished):
            if not (self._removal or self._mending) or self._mending is task:
                self.mend_soon(isinstance(error, DatabaseFailed))
        elif self._mending is task:
            self._mending = None

    def _on_removal(self, task: asyncio.Task[None]) -> None:
        async def again() -> None:
            await asyncio.sleep(_AGAIN_SECONDS)
            self.delete()

        if not task.cancelled() and isinstance(task.exception(), DatabaseFailed):
            self.spawn(again())
