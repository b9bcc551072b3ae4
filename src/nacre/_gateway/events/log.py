"""The gateway's view of its event log."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, Row, select

from nacre._audit.gateway import Kind, gateway_record
from nacre._audit.ocsf import OTHER
from nacre._gateway import settings
from nacre._gateway.events.chain import CHAIN_KEY, GATEWAY, ROWS, Chains, Head
from nacre._gateway.events.intake import Intake
from nacre._gateway.store import Change, Record
from nacre._gateway.store.tables import event_heads, events

if TYPE_CHECKING:
    from nacre._gateway.state import Gateway

EXPORT = "ocsf.jsonl"

_EXPORT_BYTES = 16 << 20
_EXPORT_BACKUPS = 2
_PAGE = 200
_DENIED = '"disposition_id":2,'  # as it is stored; in a string the quotes would be escaped
_DENIALS_WITHIN = 20_000  # of the newest events


class Limit(Record, frozen=True, kw_only=True):
    """Kept, so that a gateway started by a command, with no settings file, trims nothing more."""

    kind: ClassVar[str] = "event limit"

    name: str = "limit"
    workspace: str = ""
    size: int = 256 << 20


class Wanted(NamedTuple):
    limit: int = 0  # of the newest that match, or 0 for all
    since: int = 0  # milliseconds
    sources: tuple[str, ...] = ()
    severity: int = 0
    after: int = 0


class Page(NamedTuple):
    rows: list[Row[Any]]
    missed: int  # trimmed before this reader came to them


class Events:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        self._chains = Chains(gateway.cipher.derive(CHAIN_KEY), Limit().size)
        self._intake = Intake(gateway.store, self._chains)
        self._storing: dict[str, asyncio.Task[None]] = {}  # each sandbox's latest batch
        self._followers: dict[asyncio.Event, str] = {}
        self.stored = 0  # from supervisors, since the gateway started
        self.dropped = 0

    async def open(self) -> None:
        def begin(connection: Connection) -> None:
            if not connection.execute(select(event_heads.c.sandbox).limit(1)).first():
                self._chains.begin(connection, GATEWAY, "")

        store, wanted = self._gateway.store, self._gateway.config.max_event_bytes
        limit = await store.get(Limit, "", "limit") or Limit()
        if wanted and wanted != limit.size:
            limit = await store.put(replace(limit, size=wanted))
        self._chains.limit = limit.size
        await store.write(begin)

    def begin(self, change: Change, sandbox_id: str, name: str) -> None:
        """Comes before a new sandbox's first event."""
        change.also(lambda connection: self._chains.begin(connection, sandbox_id, name))

    def emit(
        self,
        change: Change,
        sandbox_id: str,
        kind: Kind,
        message: str,
        failed: bool = False,
        subject: str = "",
    ) -> None:
        """An event of the gateway's, stored if and only if the change is."""
        self.add(change, sandbox_id, gateway_record(kind, message, failed, subject))

    def config(
        self, change: Change, sandbox_id: str, state: str, message: str, facts: Mapping[str, Any]
    ) -> None:
        """As `emit`, for a named step such as Approved, which a line shows as CONFIG:APPROVED."""
        told = " ".join(f"{key}:{str(value).lower()}" for key, value in facts.items())
        record = gateway_record("config", f"[{told}] {message}" if told else message, False, "")
        record |= {
            "activity_id": OTHER,
            "activity_name": state,
            "type_uid": record["class_uid"] * 100 + OTHER,
            "type_name": f"{record['class_name']}: Other",
        }
        self.add(change, sandbox_id, record | ({"unmapped": dict(facts)} if facts else {}))

    def add(self, change: Change, sandbox_id: str, record: dict[str, Any]) -> None:
        """As `emit`, for a whole OCSF record."""
        lines = list[str]()

        def append(connection: Connection, batch: list[dict[str, Any]]) -> None:
            lines.extend(self._chains.append(connection, sandbox_id, None, batch)[0])

        change.together(("events", sandbox_id), record, append)
        change.after(lambda: self._gateway.telemetry.events(lines))
        self._wake_with(change, sandbox_id)

    def forget(self, change: Change, sandbox_id: str) -> None:
        change.also(lambda connection: self._chains.forget(connection, sandbox_id))
        self._gateway.advisor.forget(sandbox_id)
        self._wake_with(change, sandbox_id)

    async def store(self, sandbox_id: str, epoch: str, records: list[dict[str, Any]]) -> None:
        """A supervisor's events. They are on the disk, and exported, when this returns.

        Being cancelled does not stop that: the batch would come again only to be skipped as a
        repeat. A sandbox's next batch waits for it.
        """
        before = self._storing.get(sandbox_id)

        async def in_turn() -> None:
            try:
                if before:
                    await asyncio.wait([before])
                await self._store(sandbox_id, epoch, records)
            finally:
                if self._storing.get(sandbox_id) is task:
                    del self._storing[sandbox_id]

        self._storing[sandbox_id] = task = asyncio.create_task(in_turn())
        await asyncio.shield(task)

    async def close(self) -> None:
        await asyncio.gather(*self._storing.values(), return_exceptions=True)

    async def _store(self, sandbox_id: str, epoch: str, records: list[dict[str, Any]]) -> None:
        store = self._gateway.store
        lines, dropped = await self._intake.append(sandbox_id, epoch, records)
        self.stored += len(lines)
        self.dropped += dropped
        self._wake(sandbox_id)
        self._gateway.telemetry.events(lines)
        if denied := [line for line in lines if _DENIED in line]:
            await self._gateway.advisor.denied(sandbox_id, denied)
        if lines and (await settings.effective(store, sandbox_id)).get(settings.OCSF_JSON):
            entry = logging.makeLogRecord({"msg": "\n".join(lines)})
            await asyncio.to_thread(self._export.handle, entry)

    @cached_property
    def _export(self) -> logging.Handler:
        from logging.handlers import RotatingFileHandler

        path = self._gateway.folder / EXPORT
        return RotatingFileHandler(path, "a", _EXPORT_BYTES, _EXPORT_BACKUPS, "utf-8", delay=True)

    async def denials(self, sandbox_id: str, last: int) -> list[dict[str, Any]]:
        """Newest first."""

        def read(connection: Connection) -> list[dict[str, Any]]:
            recent = self._chains.head(connection, sandbox_id).last - _DENIALS_WITHIN
            query = ROWS.where(events.c.position > recent, events.c.body.contains(_DENIED))
            newest = query.order_by(events.c.position.desc()).limit(last)
            rows = connection.execute(newest, {"of": sandbox_id})
            return [msgspec.json.decode(row.body) for row in rows]

        return await self._gateway.store.read(read)

    async def verify(self, sandbox_id: str) -> tuple[Head, list[str]]:
        return await self._gateway.store.read(lambda c: self._chains.verify(c, sandbox_id))

    async def head(self, sandbox_id: str) -> Head:
        return await self._gateway.store.read(lambda c: self._chains.head(c, sandbox_id))

    async def read(
        self, sandbox_id: str, wanted: Wanted, follow: bool
    ) -> AsyncGenerator[Page, None]:
        """Oldest first. A reader holds only a position, so a slow one costs no memory.

        Following ends when the sandbox is deleted.
        """
        store, query = self._gateway.store, _matching(wanted).params(of=sandbox_id)
        woken = asyncio.Event()
        self._followers[woken] = sandbox_id

        def start(connection: Connection) -> tuple[int, int]:
            head = self._chains.head(connection, sandbox_id)
            position = wanted.after or head.trimmed
            if wanted.limit:
                older = query.order_by(events.c.position.desc()).offset(wanted.limit).limit(1)
                position = max(position, connection.scalar(older) or 0)
            return position, head.last

        def page(connection: Connection) -> tuple[Head, list[Row[Any]]]:
            head = self._chains.head(connection, sandbox_id)
            rest = query.where(
                events.c.position.between(position + 1, head.last if follow else end)
            )
            return head, list(connection.execute(rest.order_by(events.c.position).limit(_PAGE)))

        try:
            position, end = await store.read(start)
            while True:
                head, rows = await store.read(page)
                yield Page(rows, max(0, head.trimmed - position))
                if len(rows) == _PAGE:
                    position = rows[-1].position
                    continue
                if not follow or (sandbox_id and not head.last):
                    return
                position = max(position, head.last)
                await woken.wait()
                woken.clear()
                await store.write(lambda _: None)  # the write that woke us is committed by then
        finally:
            del self._followers[woken]

    def _wake_with(self, change: Change, sandbox_id: str) -> None:
        loop = asyncio.get_running_loop()
        change.also(lambda _: loop.call_soon_threadsafe(self._wake, sandbox_id))

    def _wake(self, sandbox_id: str) -> None:
        for woken, followed in self._followers.items():
            if followed == sandbox_id:
                woken.set()


def _matching(wanted: Wanted) -> Any:
    query = ROWS.where(events.c.time >= wanted.since, events.c.severity >= wanted.severity)
    return query.where(events.c.source.in_(wanted.sources)) if wanted.sources else query
