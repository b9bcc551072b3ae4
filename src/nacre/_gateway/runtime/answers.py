"""The gateway's end of a supervisor's `questions`, for as long as one link lasts."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from nacre._channel.link import Link
from nacre._channel.message import Message

_MAX_OPEN = 256  # more than an honest supervisor asks at once
_log = logging.getLogger("nacre._gateway.runtime")


class Answers:
    def __init__(
        self, link: Link, answer: Callable[[str, Mapping[str, Any]], Awaitable[dict[str, Any]]]
    ) -> None:
        self._link = link
        self._answer = answer
        self._open: dict[int, asyncio.Task[None]] = {}

    def hear(self, message: Message) -> None:
        number = message.get("id", int)
        if message.kind == "forget":
            if task := self._open.get(number):
                task.cancel()
        elif number in self._open or len(self._open) >= _MAX_OPEN:
            self._link.send("unanswered", id=number)
        else:
            kind, fields = message.get("kind", str), message.get("fields", dict)
            self._open[number] = task = asyncio.create_task(self._serve(number, kind, fields))
            task.add_done_callback(lambda _: self._open.pop(number))

    def close(self) -> None:
        for task in self._open.values():
            task.cancel()

    async def _serve(self, number: int, kind: str, fields: Mapping[str, Any]) -> None:
        try:
            self._link.send("answer", id=number, fields=await self._answer(kind, fields))
        except Exception:
            _log.exception("cannot answer a supervisor's %r", kind[:40])
            self._link.send("unanswered", id=number)
