"""Either database behind SQLAlchemy: one thread writes, and others read without waiting for it."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol, TypeVar

from sqlalchemy import Connection, Engine, Select
from sqlalchemy.exc import DBAPIError, OperationalError

from nacre._gateway.errors import DatabaseFailed, SetupError, Unavailable
from nacre._gateway.store.schema import migrate
from nacre._gateway.store.sqlite import Sqlite

T = TypeVar("T")
Place = Path | str  # a file, or PostgreSQL's URL

_READERS = 4
_LOOK_SECONDS = 1

log = logging.getLogger(__name__)


class Unreachable(DatabaseFailed):
    """The server failed, and should be back. A write that ends so may have been made."""


class _Backend(Protocol):
    """Its engines leave a statement's values out of an error, so that no log holds a record."""

    name: str
    writer: Engine
    reader: Engine

    def take(self, connection: Connection) -> None: ...
    def lost(self) -> bool: ...
    def failure(self, error: DBAPIError) -> Unavailable: ...
    def compact(self) -> None: ...
    def close(self) -> None: ...


class Database:
    def __init__(
        self, place: Place, first: Callable[[Connection], object] = migrate, patience: float = 0
    ) -> None:
        """Takes the database, and runs `first`, which brings the schema up to date, all or nothing.
        Waits `patience` seconds for a server that is away or held. Raises SetupError."""
        self._backend = backend = _backend(place)
        self._writer = ThreadPoolExecutor(1, "writer")
        self._readers = ThreadPoolExecutor(_READERS, "reader")
        self._cut: dict[Engine, tuple[float, DBAPIError]] = {}  # each one's last lost connection
        try:
            with _connected(backend, patience) as connection, connection.begin():
                first(connection)
                backend.take(connection)
        except BaseException as error:
            self.close()
            raise _explained(backend, error) from None

    async def read(self, work: Callable[[Connection], T]) -> T:
        """Runs `work` on another thread, where it sees one moment of the database."""
        job = self._readers.submit(self._transact, self._backend.reader, work, time.monotonic())
        return await asyncio.wrap_future(job)

    async def look_up(self, query: Select[str], values: Mapping[str, str]) -> list[str]:
        """One column, by a query that is a constant and that an index answers."""
        if isinstance(self._backend, Sqlite):
            return self._backend.look_up(query, values)
        return await self.read(lambda connection: list(connection.scalars(query, values)))

    async def write(self, work: Callable[[Connection], T]) -> T:
        """Runs `work` on the writing thread, all or nothing. On return it is on the disk."""
        job = self._writer.submit(self._transact, self._backend.writer, work, time.monotonic())
        return await asyncio.wrap_future(job)

    async def hold(self) -> None:
        """Returns when the file has been deleted, or another gateway has taken the server's."""
        while not await asyncio.wrap_future(self._writer.submit(self._backend.lost)):
            await asyncio.sleep(_LOOK_SECONDS)

    def compact(self) -> None:
        """Clears records' earlier versions out of the database's files, if there is room to."""
        try:
            self._writer.submit(self._backend.compact).result()
        except Exception as error:
            log.warning("cannot compact the database %s: %s", self._backend.name, error)

    def close(self) -> None:
        self._writer.shutdown()
        self._readers.shutdown()
        self._backend.close()

    def _transact(self, engine: Engine, work: Callable[[Connection], T], asked: float) -> T:
        if engine in self._cut and asked < self._cut[engine][0]:
            raise self._backend.failure(self._cut[engine][1])  # or a queue's time-outs would add up
        connection = None
        try:
            with engine.connect() as connection, connection.begin():
                return work(connection)
        except DBAPIError as error:
            if connection is None or error.connection_invalidated:
                self._cut[engine] = time.monotonic(), error
            elif not isinstance(error, OperationalError):  # which a full disk is
                raise
            raise self._backend.failure(error) from None


def snapshot(place: Place, work: Callable[[Connection], T]) -> T:
    """Reads one moment of a database that a gateway may be holding. Raises SetupError."""
    backend = _backend(place)
    try:
        with backend.reader.begin() as connection:
            return work(connection)
    except DBAPIError as error:
        raise _explained(backend, error) from None
    finally:
        backend.close()


def _backend(place: Place) -> _Backend:
    if isinstance(place, Path):
        return Sqlite(place, _READERS)
    if not find_spec("psycopg"):
        raise SetupError("PostgreSQL needs the extra `postgres`: install Nacre with it")
    from nacre._gateway.store.postgres import Postgres

    return Postgres(place, _READERS)


def _connected(backend: _Backend, patience: float) -> Connection:
    deadline = time.monotonic() + patience
    while True:
        try:
            return backend.writer.connect()
        except OperationalError as error:
            said = str(error.orig)
            turned_away = "FATAL" in said and "the database system is" not in said
            if turned_away or time.monotonic() >= deadline:
                raise
            backend.failure(error)
            time.sleep(_LOOK_SECONDS)


def _explained(backend: _Backend, error: BaseException) -> BaseException:
    if not isinstance(error, DBAPIError):
        return error
    said = str(error.orig).partition("\n")[0]
    return SetupError(f"cannot use the database {backend.name}: {said}")
