"""Supervisors' events on their way to the disk. Those that wait together share one commit."""

import asyncio
from collections import deque
from typing import Any, NamedTuple

from sqlalchemy import Connection

from nacre._gateway.errors import Unavailable
from nacre._gateway.events.chain import Chains
from nacre._gateway.store import Store
from nacre._supervisor.bucket import Bucket

_GROUP_BATCHES, _GROUP_RECORDS = 16, 500  # any other write may have to wait for one group
# A commit costs as much as dozens of events, so beyond this rate a few wait for more to come.
_COMMITS_AT_ONCE, _COMMITS_PER_SECOND, _FEW_RECORDS = 20, 20, 64

Added = tuple[list[str], int]


class _Batch(NamedTuple):
    sandbox: str
    epoch: str
    records: list[dict[str, Any]]
    added: asyncio.Future[Added]


class Intake:
    def __init__(self, store: Store, chains: Chains) -> None:
        self._store, self._chains = store, chains
        self._waiting: deque[_Batch] = deque()
        self._writing: asyncio.Task[None] | None = None
        self._pace = Bucket(_COMMITS_AT_ONCE, _COMMITS_PER_SECOND)

    async def append(self, sandbox: str, epoch: str, records: list[dict[str, Any]]) -> Added:
        """As `Chains.append`. They are on the disk when this returns."""
        added: asyncio.Future[Added] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Batch(sandbox, epoch, records, added))
        if not self._writing or self._writing.done():
            self._writing = asyncio.create_task(self._drain())
        return await added

    async def _drain(self) -> None:
        while self._waiting:
            while (pause := self._pace.take()) and self._few():
                await asyncio.sleep(pause)
            group, count = list[_Batch](), 0
            while self._waiting and len(group) < _GROUP_BATCHES and count < _GROUP_RECORDS:
                group.append(self._waiting.popleft())
                count += len(group[-1].records)
            await self._write(group)

    def _few(self) -> bool:
        if len(self._waiting) >= _GROUP_BATCHES:
            return False
        return sum(len(batch.records) for batch in self._waiting) < _FEW_RECORDS

    async def _write(self, group: list[_Batch]) -> None:
        def work(connection: Connection) -> list[Added]:
            return [self._chains.append(connection, *batch[:3]) for batch in group]

        try:
            for batch, added in zip(group, await self._store.write(work), strict=True):
                if not batch.added.done():
                    batch.added.set_result(added)
        except Exception as error:
            for batch in group:
                if len(group) > 1 and not isinstance(error, Unavailable):
                    await self._write([batch])  # one that is malformed fails alone
                elif not batch.added.done():
                    batch.added.set_exception(error)
