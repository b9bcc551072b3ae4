"""`nacre gateway backup` and `restore`, within and between the two databases."""

import asyncio
import contextlib
import gzip
import io
import stat
from pathlib import Path

import pytest
from sqlalchemy import inspect

from nacre._gateway.cipher import Cipher
from nacre._gateway.errors import SetupError
from nacre._gateway.events.log import Limit
from nacre._gateway.store import Store, backup, tables
from nacre._gateway.store.database import Database, snapshot
from nacre._gateway.store.schema import migrate
from tests.lab.postgres import sql
from tests.lab.storage import add_provider, command, new_key, providers, settings

CIPHER = Cipher(bytes(32))


def copied(place, file=None):
    file = file or io.BytesIO()
    snapshot(place, lambda connection: backup.write(connection, CIPHER, file))
    return file.getvalue()


def load(place, content):
    backup.check(file := io.BytesIO(content), [CIPHER])
    Database(place, lambda connection: backup.load(connection, file)).close()


def test_a_gateway_moves_to_postgresql_and_back(postgres, users):
    first, second, third, key = users(), users(), users(), new_key()
    first.serve(settings(first, key=key))
    add_provider(first, "hub", "made-up-token")
    first.create("kept", environment={"GREETING": "héllo"}, providers=["hub"])
    first.call("StopSandbox", name="kept")
    events = first.cli("logs", "kept", "-o", "json").stdout
    assert first.cli("gateway", "backup", "copy").returncode == 0
    copy = first.work / "copy"
    assert "exists" in first.cli("gateway", "backup", "copy").stderr
    assert "already runs" in first.cli("gateway", "restore", "copy").stderr
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600
    assert b"made-up-token" not in gzip.decompress(copy.read_bytes())

    url = postgres.fresh()
    wrong = command(second, settings(second, url=url, key=new_key()), "restore", copy)
    assert wrong.returncode == 1 and "made under another key" in wrong.stderr
    assert snapshot(url, lambda connection: inspect(connection).get_table_names()) == []
    text = settings(second, url=url, key=key)
    assert "nothing to back up" in command(second, text, "backup", "empty").stderr
    assert list(second.work.iterdir()) == []
    assert command(second, text, "restore", copy).returncode == 0
    second.serve(text)
    piped = second.cli("gateway", "backup", "-", text=False).stdout

    text = settings(third, key=key)
    (path := third.home / "g.toml").write_text(text)
    restored = third.cli("gateway", "restore", "-", "--config", path, input=piped, text=False)
    assert restored.returncode == 0
    third.serve(text)
    for user in (second, third):
        assert user.cli("logs", "kept", "-o", "json").stdout == events != ""
        assert providers(user) == ["hub"]
        user.call("StartSandbox", name="kept")
        try:
            assert user.run_in("kept", "printenv", "GREETING").stdout == "héllo\n"
            assert user.cli("logs", "kept", "--verify").returncode == 0
        finally:
            user.call("DeleteSandbox", name="kept")


def test_a_sandbox_runs_on_while_its_gateway_changes_database(postgres, fresh_gateway):
    user, url = fresh_gateway, postgres.fresh()
    running = user.create("busy")
    for step in (["stop"], ["backup", "copy"]):
        assert user.cli("gateway", *step).returncode == 0
    assert command(user, settings(user, url=url), "restore", "copy").returncode == 0
    assert user.run_in("busy", "true").returncode == 0
    assert user.call("GetSandbox", name="busy").sandbox.status == running.status
    add_provider(user, "later", "made-up")
    assert sql(url, "SELECT name FROM records WHERE kind = 'provider'") == [("later",)]


def test_a_backup_is_of_one_moment_and_a_used_database_takes_none(place):
    class Meanwhile(io.BytesIO):
        def write(self, data):
            if self.tell() > 10:  # past gzip's header, so reading has begun
                sql(place, "INSERT INTO event_heads SELECT count(*), 0, '', '' FROM event_heads")
            return super().write(data)

    with contextlib.closing(Database(place)) as database:
        for number in range(3):  # large enough that gzip writes while it reads
            noise = "".join(new_key() for _ in range(3000))
            asyncio.run(Store(database).put(Limit(name=str(number), labels={"a": noise})))
        before = copied(place)
        assert gzip.decompress(copied(place, Meanwhile())) == gzip.decompress(before)
    assert (after := gzip.decompress(copied(place))) != gzip.decompress(before)
    with pytest.raises(SetupError, match="not empty"):
        load(place, before)
    assert gzip.decompress(copied(place)) == after


def test_a_backup_from_an_earlier_schema_is_migrated(place, tmp_path):
    def first(connection):
        migrate(connection, "0001")
        rows = [(str(n), "", "", "", 1, "{}") for n in range(1001)]
        connection.exec_driver_sql("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?)", rows)

    Database(tmp_path / "old", first).close()
    load(place, copied(tmp_path / "old"))
    assert sql(place, "SELECT count(*) FROM records") == [(1001,)]
    assert sql(place, "SELECT * FROM alembic_version") == [(tables.REVISION,)]


def test_every_table_but_the_holder_s_is_in_it(tmp_path):
    Database(tmp_path / "db").close()
    text = gzip.decompress(copied(tmp_path / "db")).decode()
    assert [name for name in tables.metadata.tables if f'"{name}"' not in text] == ["holder"]


def test_any_cut_or_change_is_refused(tmp_path):
    with contextlib.closing(Database(tmp_path / "db")) as database:
        asyncio.run(Store(database).put(Limit()))
    whole = copied(tmp_path / "db")
    plain = gzip.decompress(whole)
    backup.check(io.BytesIO(gzip.compress(plain)), [Cipher(b"k" * 32), CIPHER])
    spoilt = [whole[:at] for at in range(len(whole))] + [
        whole + b"x",
        whole * 2,
        Path(__file__).read_bytes(),
    ]
    for at, byte in enumerate(plain):
        spoilt += map(gzip.compress, (plain[:at], plain[:at] + bytes([byte ^ 1]) + plain[at + 1 :]))
    for content in spoilt:
        with pytest.raises(SetupError):
            backup.check(io.BytesIO(content), [CIPHER])
    for old, new in ((b'backup":1', b'backup":2'), (tables.REVISION.encode(), b"9999")):
        with pytest.raises(SetupError, match="newer Nacre"):
            backup.check(io.BytesIO(gzip.compress(plain.replace(old, new, 1))), [CIPHER])
