"""One stream of replies, from several pieces of work."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")
Send = Callable[[T], Awaitable[None]]
Work = Callable[[Send[T]], Coroutine[Any, Any, None]]


async def sent(main: Work[T], *beside: Work[T]) -> AsyncGenerator[T, None]:
    """What they send, until `main` ends or any of them fails. At most one reply waits, so a slow
    caller slows the senders."""
    queue: asyncio.Queue[T | Exception | None] = asyncio.Queue(1)

    async def run(work: Work[T]) -> None:
        try:
            await work(queue.put)
        except Exception as error:
            for task in set(tasks) - {asyncio.current_task()}:
                task.cancel()  # now, since the caller may have stopped reading
            await queue.put(error)
        else:
            if work is main:
                await queue.put(None)

    tasks = [asyncio.create_task(run(work)) for work in (main, *beside)]
    try:
        while (item := await queue.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        for task in tasks:
            task.cancel()
