"""A real PostgreSQL server in the lab. As a pytest plugin, it gives the `postgres` fixture."""

import contextlib
import itertools
import os
import signal
import socket
import sqlite3
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg
import pytest

from tests.lab.tools import missing, need

PASSWORD = "made-up-database-password"

_NOBODY = 65534
_ROOTS = Path(__file__).parents[2] / ".postgres", Path("/")  # see scripts/postgres


class Postgres:
    """`addresses` are where it listens, with commas. `url` uses the first."""

    def __init__(self, addresses: str = "127.0.0.1") -> None:
        found = [p for root in _ROOTS for p in root.glob("usr/lib/postgresql/*/bin/initdb")]
        self._programs = found[0].parent if found else missing("PostgreSQL")
        self._folder = tempfile.TemporaryDirectory(prefix="postgres-")  # one that nobody can enter
        self._addresses, self._numbers = addresses, itertools.count()
        self.host = addresses.split(",")[0]
        with socket.create_server((self.host, 0)) as free:
            self.port = free.getsockname()[1]
        folder = Path(self._folder.name)
        (folder / "password").write_text(PASSWORD)
        if not os.getuid():
            os.chown(folder, _NOBODY, _NOBODY)
        options = "--username=admin", "--pwfile=password", "--encoding=UTF8", "--no-sync"
        assert self._spawn("initdb", "--auth=reject", *options).wait() == 0, self.log
        (folder / "data/pg_hba.conf").write_text("host all all all scram-sha-256\n")
        self.start()
        self.sql(f"CREATE ROLE nacre LOGIN PASSWORD '{PASSWORD}'")

    @property
    def log(self) -> str:
        return Path(self._folder.name, "log").read_text()

    def url(self, database: str, user: str = "nacre") -> str:
        return f"postgresql://{user}:{PASSWORD}@{self.host}:{self.port}/{database}"

    def fresh(self, options: str = "") -> str:
        """The URL of a new, empty database, whose owner has no other rights."""
        name = f"test{next(self._numbers)}"
        self.sql(f"CREATE DATABASE {name} OWNER nacre {options}")
        return self.url(name)

    def sql(self, statement: str) -> list[tuple]:
        """As the server's administrator."""
        return sql(self.url("postgres", "admin"), statement)

    def start(self) -> None:
        options = "-h", self._addresses, "-p", str(self.port), "-k", "", "-N", "300", "-B", "32MB"
        self._process = self._spawn("postgres", *options)
        while True:
            with contextlib.suppress(psycopg.OperationalError):
                self.sql("SELECT 1")
                return
            assert self._process.poll() is None, self.log
            time.sleep(0.02)

    def crash(self) -> None:
        """An immediate shutdown, which saves nothing."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def close(self) -> None:
        self.crash()
        self._folder.cleanup()

    def _spawn(self, program: str, *arguments: str) -> subprocess.Popen[bytes]:
        """It refuses to run as root, and as a user who has no name."""
        if os.getuid():
            nobody = [need("unshare"), f"--map-user={_NOBODY}", need("setpriv")]
        else:
            nobody = [need("setpriv"), f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups"]
        with open(f"{self._folder.name}/log", "a") as log:
            return subprocess.Popen(
                [*nobody, "--pdeathsig=QUIT", self._programs / program, "-D", "data", *arguments],
                cwd=self._folder.name,
                env={"LD_LIBRARY_PATH": str(self._programs.parents[2])},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )


def sql(place: Path | str, statement: str) -> list[tuple]:
    """Behind the gateway's back, in either kind of database."""
    if isinstance(place, Path):
        connection = sqlite3.connect(place, 60, isolation_level=None)
    else:
        connection = psycopg.connect(place, autocommit=True)
    with contextlib.closing(connection):
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


@pytest.fixture(scope="session")
def postgres(lab):
    with contextlib.closing(Postgres()) as server:
        yield server


def if_wanted(request, user) -> None:
    """With NACRE_TEST_POSTGRES set, every gateway in the user's folder runs on PostgreSQL."""
    if os.environ.get("NACRE_TEST_POSTGRES"):
        user.folder_of_state.mkdir(0o700, parents=True)
        (user.folder_of_state / "url").write_text(request.getfixturevalue("postgres").fresh())
        (user.folder_of_state / "database.json").write_text('{"url_file": "url"}')


def database_of(user) -> Path | str:
    """For `sql`, whichever `if_wanted` chose."""
    url = user.folder_of_state / "url"
    return url.read_text() if url.exists() else user.folder_of_state / "gateway.db"
