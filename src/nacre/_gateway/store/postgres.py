"""A database on a PostgreSQL server, which one gateway holds at a time.

Every write goes through one connection, and that connection holds an advisory lock: who has lost
the lock has nothing to write with. The server ends the connection of a holder that falls silent.
A holder that connects again goes on only if the token in the database is still its own, since
what it keeps in memory is stale once another has been there.
"""

import contextlib
import logging
import re
import uuid
from collections.abc import Callable
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Connection, Engine, create_engine, delete, insert
from sqlalchemy.exc import DBAPIError

from nacre._gateway.errors import SetupError
from nacre._gateway.store.database import Unreachable
from nacre._gateway.store.tables import holder

LEASE_SECONDS = 15
STATEMENT_SECONDS = 20

_GRACE_SECONDS = 2  # for a server that still answers to end the statement itself
_LOCK = int.from_bytes(b"nacre")
_OLDEST = 14  # the first with idle_session_timeout
_DEFAULTS = {
    "connect_timeout": "5",
    "tcp_user_timeout": "10000",
    "target_session_attrs": "read-write",
    "application_name": "nacre",
}
_DURABLE = (
    "SELECT set_config('synchronous_commit', 'on', false) "
    "WHERE current_setting('synchronous_commit') = 'off'"
)

log = logging.getLogger(__name__)


class _Bounded(psycopg.Connection[Any]):
    """A server that is frozen, or behind a proxy, keeps TCP content and never answers."""

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return super().wait(gen, interval, timeout or STATEMENT_SECONDS + _GRACE_SECONDS)
        except psycopg.errors._WaitTimeout:
            self.close()
            raise psycopg.OperationalError("the server does not answer") from None


class Postgres:
    def __init__(self, url: str, readers: int) -> None:
        self._options = _DEFAULTS | _parse(url) | {"client_encoding": "UTF8"}
        self.name = "{dbname} at {host}".format_map({"host": "localhost"} | self._options)
        self._token = ""
        self._lost = False
        self._complaint = ""
        self.writer = _engine(lambda: self._connect(holding=True), 1, "READ COMMITTED")
        self.reader = _engine(lambda: self._connect(holding=False), readers, "REPEATABLE READ")

    def take(self, connection: Connection) -> None:
        self._token = str(uuid.uuid4())
        connection.execute(delete(holder))
        connection.execute(insert(holder), {"token": self._token})

    def lost(self) -> bool:
        """Whether another has taken over. Asking is what keeps the lock."""
        try:
            self.writer.connect().close()
        except DBAPIError as error:
            self.failure(error)
        else:
            if self._complaint:
                log.info("the database %s answers again", self.name)
            self._complaint = ""
        return self._lost

    def failure(self, error: DBAPIError) -> Unreachable:
        """Where the server is, and what it said, is for the operator and not for a caller."""
        if (said := str(error.orig).partition("\n")[0]) != self._complaint:
            log.warning("the database %s: %s", self.name, said)
        self._complaint = said
        return Unreachable("the gateway's database is not available: try again later")

    def compact(self) -> None:
        with self.writer.connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            connection.exec_driver_sql("VACUUM FULL records")

    def close(self) -> None:
        self.reader.dispose()
        self.writer.dispose()

    def _connect(self, holding: bool) -> _Bounded:
        options: dict[str, Any] = self._options
        connection = _Bounded.connect(autocommit=True, **options)
        with contextlib.ExitStack() as failing:
            failing.callback(connection.close)
            if connection.info.server_version < _OLDEST * 10_000:
                raise SetupError(f"PostgreSQL before version {_OLDEST} is not supported")
            if connection.info.parameter_status("server_encoding") != "UTF8":
                raise SetupError(f"the database {self.name} needs the encoding UTF8")
            connection.execute(f"SET statement_timeout = '{STATEMENT_SECONDS}s'")
            if holding:
                self._lock(connection)
            failing.pop_all()
        connection.autocommit = False
        return connection

    def _lock(self, connection: _Bounded) -> None:
        def true(query: str, *values: object) -> bool:
            return connection.execute(query, values).fetchone() == (True,)

        connection.execute(_DURABLE)
        connection.execute(f"SET idle_session_timeout = '{LEASE_SECONDS}s'")
        connection.execute(f"SET idle_in_transaction_session_timeout = '{LEASE_SECONDS}s'")
        locked = not self._lost and true("SELECT pg_try_advisory_lock(%s)", _LOCK)
        if self._token and not (
            true("SELECT to_regclass('holder') IS NOT NULL")
            and true("SELECT token = %s FROM holder", self._token)
        ):
            self._lost = True
        if self._lost or not locked:
            raise psycopg.OperationalError("another gateway is using it")


def _engine(connect: Callable[[], _Bounded], size: int, isolation: str) -> Engine:
    return create_engine(
        "postgresql+psycopg://",
        creator=connect,
        hide_parameters=True,
        isolation_level=isolation,
        pool_size=size,
        max_overflow=0,
        pool_pre_ping=True,
        use_native_hstore=False,
    )


def _parse(url: str) -> dict[str, str]:
    """No message quotes the URL. A password that is not escaped spills into the other parts."""
    with contextlib.suppress(psycopg.ProgrammingError, UnicodeError):
        parts = {name: str(value) for name, value in conninfo_to_dict(url).items()}
        if (
            re.fullmatch(r"postgres(ql)?://[^\0\r\n]*", url)
            and re.fullmatch(r"[\d,]*", parts.get("port", ""))
            and "dbname" in parts
            and "@" not in parts.get("host", "") + parts["dbname"]
        ):
            return parts
    raise SetupError(
        "the database's URL is not of the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE\n"
        "  in a password, write % as %25, @ as %40, / as %2F and a space as %20"
    )
