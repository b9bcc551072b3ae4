"""Questions to the gateway, over a link that may drop.

→ ask(id, kind, fields), and forget(id) if the asker leaves
← answer(id, fields), or unanswered(id)
"""

import asyncio
from collections.abc import Mapping
from typing import Any

from nacre._channel.link import Link
from nacre._channel.message import Message


class Unanswered(Exception):
    """The gateway is away, or it failed."""


class Questions:
    def __init__(self) -> None:
        self._link: Link | None = None
        self._open: dict[int, asyncio.Future[dict[str, Any] | None]] = {}
        self._count = 0

    def use(self, link: Link | None) -> None:
        self._link = link
        for answer in self._open.values():
            if not answer.done():
                answer.set_result(None)

    async def ask(self, kind: str, fields: Mapping[str, Any]) -> dict[str, Any]:
        if not (link := self._link):
            raise Unanswered
        self._count = number = self._count + 1
        self._open[number] = asyncio.get_running_loop().create_future()
        link.send("ask", id=number, kind=kind, fields=fields)
        try:
            found = await self._open[number]
        except asyncio.CancelledError:
            link.send("forget", id=number)
            raise
        finally:
            del self._open[number]
        if found is None:
            raise Unanswered
        return found

    def hear(self, message: Message) -> None:
        answer = self._open.get(message.get("id", int))
        if answer and not answer.done():
            answer.set_result(message.get("fields", dict) if message.kind == "answer" else None)
