"""What is particular to a database on a server: one holder, outages, and its password."""

import asyncio
import contextlib
import itertools
import os
import signal
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from pathlib import Path
from typing import ClassVar

import pytest

from nacre._api import pb
from nacre._gateway import storage
from nacre._gateway.errors import SetupError
from nacre._gateway.store import Record, Store
from nacre._gateway.store import postgres as backend
from nacre._gateway.store.config import Storage
from nacre._gateway.store.database import Database, Unreachable
from nacre._sdk.errors import NacreError
from tests.lab import need
from tests.lab.gateway import eventually
from tests.lab.postgres import PASSWORD, Postgres, sql
from tests.lab.storage import add_provider, caller, command, new_key, providers, settings

API = "127.0.0.1:17681"
LISTENERS = f"[tcp]\nlisten = '{API}'\n[monitor]\nlisten = '127.0.0.1:9181'"
HOLDER = """SELECT pid FROM pg_locks WHERE locktype = 'advisory'
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


class Note(Record, frozen=True, kw_only=True):
    kind: ClassVar[str] = "note"

    workspace: str = ""


@pytest.fixture
def opened():
    with contextlib.ExitStack() as stack:
        yield lambda url, **more: stack.enter_context(contextlib.closing(Database(url, **more)))


@pytest.fixture(scope="module")
def fragile(lab):
    """A server that its tests may crash."""
    with contextlib.closing(Postgres()) as server:
        yield server


def put(database, name):
    return asyncio.run(Store(database).put(Note(name=name)))


def names(database):
    return [note.name for note in asyncio.run(Store(database).all(Note, None))]


def cut(url):
    assert sql(url, f"SELECT pg_terminate_backend(({HOLDER}), 60000)") == [(True,)]


def test_one_gateway_holds_a_database_and_one_that_was_replaced_never_writes(postgres, opened):
    first = opened(url := postgres.fresh())
    with pytest.raises(SetupError, match="another gateway is using it"):
        Database(url)
    put(opened(postgres.fresh()), "in another database")
    cut(url)
    put(first, "nobody came between")
    cut(url)
    second = opened(url)
    with pytest.raises(Unreachable):
        put(first, "while the second holds it")
    put(second, "the second's")
    second.close()
    with pytest.raises(Unreachable):
        put(first, "after the second has left")
    asyncio.run(first.hold())
    assert names(opened(url, patience=60)) == ["nobody came between", "the second's"]


@pytest.mark.parametrize("writing", [False, True])
def test_a_holder_that_falls_silent_is_replaced(postgres, opened, monkeypatch, writing):
    with monkeypatch.context() as patch:
        first = opened(url := postgres.fresh())
        patch.setattr(backend, "LEASE_SECONDS", 0.5)
        cut(url)
        put(first, "connected again")

    async def scenario():
        inside, release = threading.Event(), threading.Event()
        change = Store(first).change()
        change.put(Note(name="late"))
        change.also(lambda _: inside.set() or release.wait(60))
        commit = asyncio.create_task(change.commit()) if writing else change.commit()
        await asyncio.to_thread(inside.wait, 5 * writing)
        second = opened(url, patience=60)
        release.set()
        with pytest.raises(Unreachable):
            await commit
        return second

    assert names(asyncio.run(scenario())) == ["connected again"]


def test_a_server_that_never_answers_is_given_up_and_then_used_again(postgres, opened, monkeypatch):
    database = opened(url := postgres.fresh())
    [(pid,)] = sql(url, HOLDER)
    os.kill(pid, signal.SIGSTOP)
    try:
        with monkeypatch.context() as patch, pytest.raises(Unreachable):
            patch.setattr(backend, "STATEMENT_SECONDS", 0)
            put(database, "unheard")
    finally:
        os.kill(pid, signal.SIGCONT)
    eventually(lambda: not sql(url, HOLDER))
    put(database, "heard")
    assert names(database) == ["heard"]


def test_an_acknowledged_write_survives_the_server_s_crash(fragile, opened):
    url = fragile.fresh()
    fragile.sql(f"ALTER DATABASE {url.rpartition('/')[2]} SET synchronous_commit = off")
    database = opened(url)
    assert (
        asyncio.run(database.write(lambda c: c.exec_driver_sql("SHOW synchronous_commit").scalar()))
        == "on"
    )
    written = [put(database, str(number)).name for number in range(20)]
    fragile.crash()
    for attempt in (names, lambda database: put(database, "refused")):
        with pytest.raises(Unreachable):
            attempt(database)
    fragile.start()
    put(database, "later")
    assert names(database) == [*written, "later"]


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("postgresql://nacre:hunter2@{at}/postgres", "password authentication failed"),
        ("postgresql://nacre:{password}@{at}/absent", "does not exist"),
        ("postgresql://nacre:hunter2@127.0.0.1:1/db", "Connection refused"),
        ("postgresql://nacre:a@hunter2@{at}/db", "not of the form"),
        ("postgresql://nacre:hunter2/a@{at}/db", "not of the form"),
        ("postgresql://nacre:1/hunter2@{at}/db", "not of the form"),
        ("postgresql://nacre:hunter2%zz@{at}/db", "not of the form"),
        ("postgresql://nacre:hunter2%ff@{at}/db", "not of the form"),
        ("postgresql://nacre:hunter2@{at}", "not of the form"),
        ("mysql://nacre:hunter2@{at}/db", "not of the form"),
        ("", "not of the form"),
    ],
)
def test_a_wrong_url_is_explained_without_its_password(postgres, url, said):
    with pytest.raises(SetupError, match=said) as raised:
        Database(url.format(at=f"{postgres.host}:{postgres.port}", password=PASSWORD))
    assert "hunter2" not in str(raised.value) and PASSWORD not in str(raised.value)


def test_what_else_is_needed_is_named(postgres, monkeypatch):
    with pytest.raises(SetupError, match="needs the encoding UTF8"):
        Database(postgres.fresh("ENCODING LATIN1 TEMPLATE template0"))
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(SetupError, match="the extra `postgres`"):
        Database(postgres.url("postgres"))


def test_a_gateway_that_is_killed_goes_on_from_an_empty_folder(postgres, users):
    first, second, third = users(), users(), users()
    secrets = {"url": postgres.fresh(), "key": new_key()}
    first.serve(settings(first, LISTENERS, **secrets))
    assert first.cli("gateway", "issue-certificate", "alice", "--out", "alice").returncode == 0
    first.create("kept", environment={"GREETING": "hello"})
    first.call("StopSandbox", name="kept")
    events = first.cli("logs", "kept", "-o", "json").stdout
    add_provider(first, "last", "made-up")
    first.kill()

    running = second.serve(settings(second, LISTENERS, **secrets))
    assert providers(second) == ["last"]
    assert second.cli("logs", "kept", "-o", "json").stdout == events != ""
    assert second.cli("logs", "kept", "--verify").returncode == 0
    assert second.call("GetSandbox", name="kept").sandbox.spec.environment == {"GREETING": "hello"}
    assert caller(API, first.work / "alice") == "alice"
    assert not {"gateway.db", "gateway.key"} & set(os.listdir(second.folder_of_state))

    (third.home / "g.toml").write_text(settings(third, **secrets))
    waiting = third.start(third.program, "gateway", "serve", "--config", third.home / "g.toml")
    assert "another gateway is using it" in waiting.stderr.readline()
    running.send_signal(signal.SIGSTOP)
    cut(secrets["url"])
    assert any("is serving" in line for line in waiting.stderr)
    running.send_signal(signal.SIGCONT)
    assert running.wait() == 1
    assert "another gateway has taken over" in second.log.read_text()

    third.kill()
    assert providers(third) == ["last"]  # from a gateway that this call starts, with no settings
    third.kill()


def test_an_outage_is_reported_and_heals(fragile, fresh_gateway):
    def ready():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return opener.open("http://127.0.0.1:9181/readyz").status
        except urllib.error.HTTPError as error:
            return error.code

    user = fresh_gateway
    process = user.serve(settings(user, LISTENERS, url=fragile.fresh()))
    user.create("steady")
    user.create("ending", "sleep", f"{os.getpid()}1")
    fragile.crash()
    try:
        with pytest.raises(NacreError) as raised:
            providers(user)
        assert (raised.value.code, ready()) == ("UNAVAILABLE", 503)
        [pid] = [p for p, line in command_lines() if line == b"sleep\0%d1\0" % os.getpid()]
        os.kill(pid, signal.SIGTERM)
        eventually(lambda: "Connection refused" in user.log.read_text())
        eventually(lambda: not Path(f"/proc/{pid}").exists())
    finally:
        fragile.start()
    assert ready() == 200
    phase = lambda: user.call("GetSandbox", name="ending").sandbox.status.phase  # noqa: E731
    eventually(lambda: phase() == pb.SANDBOX_PHASE_ERROR)
    assert user.run_in("steady", "echo", "here").stdout == "here\n"
    assert process.poll() is None and PASSWORD not in user.log.read_text()


def test_a_create_whose_commit_is_cut_off_starts_or_leaves_nothing(fragile, fresh_gateway):
    def stall(standby):
        """A commit is made, and its answer waits for a standby that there is not."""
        fragile.sql(f"ALTER SYSTEM SET synchronous_standby_names = '{standby}'")
        fragile.sql("SELECT pg_reload_conf()")

    def cut_once_made():
        waiting = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = "
        eventually(lambda: fragile.sql(waiting + "'SyncRep'"))
        stall("")

    user, url = fresh_gateway, fragile.fresh()
    user.serve(settings(user, "", url=url))
    sql(
        url,
        """CREATE FUNCTION cut() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(60); END';
        CREATE TRIGGER cut AFTER INSERT ON records EXECUTE FUNCTION cut()""",
    )
    with pytest.raises(NacreError, match="not available"):
        user.create("unmade")
    sql(url, "DROP TRIGGER cut ON records")
    user.create("unmade")

    stall("absent")
    threading.Thread(target=cut_once_made, daemon=True).start()
    with pytest.raises(NacreError, match="not available"):
        for number in itertools.count():  # until the server has taken the setting
            user.create(name := f"made{number}")
    phase = lambda: user.call("GetSandbox", name=name).sandbox.status.phase  # noqa: E731
    eventually(lambda: phase() == pb.SANDBOX_PHASE_READY)
    assert user.run_in(name, "echo", "here").stdout == "here\n"
    with pytest.raises(NacreError, match="already exists"):
        user.create(name)


def command_lines():
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            yield int(pid), Path("/proc", pid, "cmdline").read_bytes()


def test_a_url_in_a_variable_reaches_no_child(monkeypatch, tmp_path):
    monkeypatch.setenv("DATABASE", "postgresql://made-up\n")
    show = [need("printenv"), "DATABASE"]
    assert b"made-up" in subprocess.run(show, capture_output=True).stdout
    assert storage.place(Storage(url_env="DATABASE"), tmp_path) == "postgresql://made-up"
    assert subprocess.run(show, capture_output=True).stdout == b""


def test_no_sandbox_reads_the_url_or_the_key(postgres, fresh_gateway):
    user, url = fresh_gateway, postgres.fresh()
    text = settings(user, key=new_key()) + "\nurl_env = 'DATABASE'"
    assert "is not set" in command(user, text, "serve").stderr
    user.env |= {"DATABASE": url}
    user.serve(text)
    (user.home / "other").write_text("shown")
    policy = (
        f"version: 1\nfilesystem_policy: {{read_only: [/usr, /lib, /etc, /proc, '{user.home}']}}"
    )
    user.create("reader", policy=policy)
    assert user.run_in("reader", "cat", user.home / "other").stdout == "shown"
    assert user.run_in("reader", "cat", user.home / "secrets/key")[:2] == (1, "")
    assert PASSWORD not in user.run_in("reader", "sh", "-c", "cat /proc/*/environ").stdout
    assert sql(url, "SELECT name FROM records WHERE kind = 'sandbox'") == [("reader",)]
