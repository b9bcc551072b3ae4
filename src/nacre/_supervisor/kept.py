"""Idle upstream connections that have outlived the agent's connection."""

import asyncio
from collections.abc import Hashable

from nacre._supervisor.message import Link

KEPT_SECONDS = 4.0  # under the 5 that common servers wait
MAX_KEPT = 64


class Kept:
    def __init__(self) -> None:
        self._links: dict[Link, tuple[Hashable, asyncio.TimerHandle]] = {}

    def put(self, key: Hashable, link: Link) -> None:
        if len(self._links) >= MAX_KEPT:
            self._drop(next(iter(self._links)))
        timer = asyncio.get_running_loop().call_later(KEPT_SECONDS, self._drop, link)
        self._links[link] = key, timer

    def take(self, key: Hashable) -> Link | None:
        for link in reversed(self._links):
            if self._links[link][0] == key and link.idle:
                self._links.pop(link)[1].cancel()
                return link
        return None

    def clear(self) -> None:
        for link in list(self._links):
            self._drop(link)

    def _drop(self, link: Link) -> None:
        self._links.pop(link)[1].cancel()
        link.leg.close()
