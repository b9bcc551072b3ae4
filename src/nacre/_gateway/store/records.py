"""Typed, versioned records, and changes that write several of them or none."""

import abc
import re
import time
import uuid
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, TypeVar

import msgspec
from sqlalchemy import Connection, and_, bindparam, delete, insert, select, update
from sqlalchemy.exc import IntegrityError

from nacre._gateway.errors import AlreadyExists, Conflict, Invalid, NotFound
from nacre._gateway.store.database import Database
from nacre._gateway.store.tables import records
from nacre._policy.report import quoted

DEFAULT_WORKSPACE = "default"

_MAX_KEY_BYTES = 2000  # PostgreSQL indexes up to about 2700
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """Stored as JSON. A field added later needs a default; any other change needs a migration."""

    kind: ClassVar[str]  # stored, and used in messages

    name: str
    workspace: str  # empty for what belongs to the whole gateway
    parent: str = ""  # the id of a record that this one is deleted with
    id: str = msgspec.field(default_factory=lambda: str(uuid.uuid4()))
    version: int = 0  # how often it has been written
    created: float = msgspec.field(default_factory=time.time)
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


T = TypeVar("T")
R = TypeVar("R", bound=Record)
_Key = tuple[str, str, str, str]

_KEY_NAMES = ("at_kind", "at_workspace", "at_parent", "at_name")
_AT = and_(*(records.c[name.removeprefix("at_")] == bindparam(name) for name in _KEY_NAMES))
_AS_READ = and_(_AT, records.c.version == bindparam("was"))
_GET = select(records.c.body).where(_AT)
_EVERYWHERE = select(records.c.body).filter_by(kind=bindparam("kind"), parent=bindparam("parent"))
_IN_WORKSPACE = _EVERYWHERE.filter_by(workspace=bindparam("workspace"))
_INSERT = insert(records)
_UPDATE = update(records).where(_AS_READ)
_DELETE = delete(records).where(_AS_READ)
_DELETE_CHILDREN = delete(records).where(records.c.parent == bindparam("id"))


class View(abc.ABC):
    """The records as they are (`Store`), or as they would be (`Change`)."""

    @abc.abstractmethod
    async def get(self, kind: type[R], workspace: str, name: str, parent: str = "") -> R | None: ...

    @abc.abstractmethod
    async def all(self, kind: type[R], workspace: str | None, parent: str = "") -> list[R]:
        """Oldest first. No `workspace` means all of them."""

    async def require(self, kind: type[R], workspace: str, name: str, parent: str = "") -> R:
        if record := await self.get(kind, workspace, name, parent):
            return record
        raise NotFound(f"{kind.kind} {quoted(name)} not found")


class Store(View):
    def __init__(self, database: Database) -> None:
        self.read = database.read
        self.write = database.write
        self._look_up = database.look_up

    async def get(self, kind: type[R], workspace: str, name: str, parent: str = "") -> R | None:
        if not _storable(workspace, parent, name):
            return None
        at = dict(zip(_KEY_NAMES, (kind.kind, workspace, parent, name), strict=True))
        found = await self._look_up(_GET, at)
        return msgspec.json.decode(found[0], type=kind) if found else None

    async def all(self, kind: type[R], workspace: str | None, parent: str = "") -> list[R]:
        if not _storable(workspace or "", parent):
            return []
        query, at = _EVERYWHERE, {"kind": kind.kind, "parent": parent}
        if workspace is not None:
            query, at = _IN_WORKSPACE, at | {"workspace": workspace}
        found = await self._look_up(query, at)
        return sorted((msgspec.json.decode(body, type=kind) for body in found), key=age)

    def change(self) -> "Change":
        return Change(self)

    async def put(self, record: R) -> R:
        change = self.change()
        record = change.put(record)
        await change.commit()
        return record

    async def delete(self, record: Record) -> None:
        change = self.change()
        change.delete(record)
        await change.commit()


class Change(View):
    """Writes that are not made yet. Its own reads show them."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._writes: dict[_Key, tuple[Record, Record | None]] = {}  # as read, and as it will be
        self._more: list[Callable[[Connection], object]] = []
        self._items: dict[Hashable, list[Any]] = {}
        self._after: list[Callable[[], object]] = []

    def put(self, record: R) -> R:
        """Adds a new record, or replaces the version that was read. Gives it as it will be kept."""
        if not _storable(record.workspace, record.parent, record.name):
            raise Invalid(f"the name of a {record.kind} is too long, or is not text")
        before = self._before(record)
        after = msgspec.structs.replace(record, version=before.version + 1)
        self._writes[_key(record)] = before, after
        return after

    def delete(self, record: Record) -> None:
        self._writes[_key(record)] = self._before(record), None

    def also(self, work: Callable[[Connection], object]) -> None:
        """More statements for the same transaction."""
        self._more.append(work)

    def together(
        self, key: Hashable, item: T, work: Callable[[Connection, list[T]], object]
    ) -> None:
        """As `also`, but the first `work` with this key is done for all the items that have it."""
        if key not in self._items:
            self.also(lambda connection: work(connection, self._items[key]))
        self._items.setdefault(key, []).append(item)

    def after(self, act: Callable[[], object]) -> None:
        """Runs on the event loop, once the commit has succeeded."""
        self._after.append(act)

    async def commit(self) -> None:
        """Raises AlreadyExists, or Conflict if a record was changed after it was read."""
        if self._writes or self._more:
            await self._store.write(self._apply)
        for act in self._after:
            act()

    async def get(self, kind: type[R], workspace: str, name: str, parent: str = "") -> R | None:
        if written := self._writes.get((kind.kind, workspace, parent, name)):
            return written[1] if isinstance(written[1], kind) else None
        return await self._store.get(kind, workspace, name, parent)

    async def all(self, kind: type[R], workspace: str | None, parent: str = "") -> list[R]:
        stored = await self._store.all(kind, workspace, parent)
        found = [record for record in stored if _key(record) not in self._writes]
        for _, new in self._writes.values():
            if (
                isinstance(new, kind)
                and new.parent == parent
                and workspace in (None, new.workspace)
            ):
                found.append(new)
        return sorted(found, key=age)

    def _before(self, record: Record) -> Record:
        return self._writes.get(_key(record), (record, None))[0]

    def _apply(self, connection: Connection) -> None:
        for key, (before, after) in self._writes.items():
            what = f"{before.kind} {quoted(before.name)}"
            at = {**dict(zip(_KEY_NAMES, key, strict=True)), "was": before.version}
            if after is None:
                done = connection.execute(_DELETE, at)
                connection.execute(_DELETE_CHILDREN, {"id": before.id})
            elif before.version:
                done = connection.execute(_UPDATE, at | _content(after))
            else:
                place = dict(zip(records.primary_key.columns.keys(), key, strict=True))
                try:
                    done = connection.execute(_INSERT, place | _content(after))
                except IntegrityError:
                    raise AlreadyExists(f"{what} already exists") from None
            if before.version and not done.rowcount:
                raise Conflict(f"{what} was changed meanwhile: try again")
        for work in self._more:
            work(connection)


def age(record: Record) -> tuple[float, str]:
    return record.created, record.id


def _key(record: Record) -> _Key:
    return record.kind, record.workspace, record.parent, record.name


def _storable(*names: str) -> bool:
    """In both databases."""
    text = "".join(names)
    return not _NOT_TEXT.search(text) and len(text.encode()) <= _MAX_KEY_BYTES


def _content(record: Record) -> dict[str, object]:
    try:
        return {"version": record.version, "body": msgspec.json.encode(record).decode()}
    except UnicodeEncodeError:
        raise Invalid(f"{record.kind} {quoted(record.name)} holds what is not text") from None
