"""A database in one file. The lock on the gateway's folder keeps a second gateway out."""

import contextlib
import functools
import os
import sqlite3
from collections.abc import Mapping
from pathlib import Path

from sqlalchemy import URL, Connection, Select, create_engine, event
from sqlalchemy.exc import DBAPIError

from nacre._gateway.errors import DatabaseFailed

_FAILED = "the gateway's database failed"
_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",  # in WAL mode, anything less can lose a commit with the power
    "journal_size_limit = 4194304",
)
_text = functools.cache(str)  # of a query


class Sqlite:
    def __init__(self, path: Path, readers: int) -> None:
        self.name, self._path = str(path), path
        if not path.exists():  # closing a file that is open here would drop SQLite's locks
            os.close(os.open(path, os.O_CREAT, 0o600))  # SQLite gives its other files this mode
        self._ours = path.stat()  # it stays open, so no other file can take its number
        url = URL.create("sqlite", database=str(path))
        self.writer = self.reader = create_engine(url, hide_parameters=True, pool_size=readers + 1)
        event.listen(self.writer, "connect", _prepare)
        event.listen(self.writer, "begin", _begin)
        self._direct = sqlite3.connect(path, isolation_level=None, check_same_thread=False)

    def look_up(self, query: Select[str], values: Mapping[str, str]) -> list[str]:
        """On the caller's thread: it waits for no writer, and takes a tenth of a thread's turn."""
        try:
            return [text for (text,) in self._direct.execute(_text(query), values)]
        except sqlite3.OperationalError as error:
            raise DatabaseFailed(f"{_FAILED}: {error}") from None

    def close(self) -> None:
        self._direct.close()
        self.writer.dispose()

    def take(self, connection: Connection) -> None:
        pass

    def lost(self) -> bool:
        """Whether the file has been deleted."""
        try:
            return not os.path.samestat(self._path.stat(), self._ours)
        except OSError as error:
            return isinstance(error, FileNotFoundError)

    def failure(self, error: DBAPIError) -> DatabaseFailed:
        return DatabaseFailed(f"{_FAILED}: {error.orig}")

    def compact(self) -> None:
        with contextlib.closing(self.writer.raw_connection()) as connection:
            connection.cursor().execute("VACUUM")
            connection.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _prepare(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # the module would begin none for a SELECT or a CREATE
    # Setting this writes, and a reader that did so would fail the writer's open transaction.
    if connection.execute("PRAGMA auto_vacuum").fetchall() == [(0,)]:
        connection.execute("PRAGMA auto_vacuum = FULL")
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _begin(connection: Connection) -> None:
    connection.exec_driver_sql("BEGIN")
