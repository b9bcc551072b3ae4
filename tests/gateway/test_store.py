"""The store, the cipher and the pure rules, with no gateway process."""

import asyncio
import contextlib
import os
import threading
from typing import ClassVar

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from msgspec.structs import replace
from sqlalchemy import inspect

from nacre._api import pb
from nacre._gateway import errors, listing
from nacre._gateway.cipher import Cipher
from nacre._gateway.config import load_config
from nacre._gateway.sandboxes.record import Phase, Status
from nacre._gateway.sandboxes.restarts import after_exit
from nacre._gateway.store import Record, Store, migrations, tables
from nacre._gateway.store.database import Database, snapshot
from tests.lab.postgres import sql

on_sqlite = pytest.mark.parametrize("place", ["sqlite"], indirect=True)


class Note(Record, frozen=True, kw_only=True):
    kind: ClassVar[str] = "note"

    workspace: str = "default"
    text: str = ""


@pytest.fixture
def store(place):
    with contextlib.closing(Database(place)) as database:
        yield Store(database)


def test_the_migrations_build_the_schema_that_the_code_uses(store):
    def differences(connection):
        return compare_metadata(MigrationContext.configure(connection), tables.metadata)

    assert asyncio.run(store.read(differences)) == []
    assert ScriptDirectory(*migrations.__path__).get_heads() == [tables.REVISION]


@on_sqlite
def test_a_commit_is_flushed_to_the_disk(store):
    def settings(connection):
        names = "journal_mode", "synchronous"
        return [connection.exec_driver_sql(f"PRAGMA {name}").scalar() for name in names]

    assert asyncio.run(store.write(settings)) == ["wal", 2]


def test_a_change_is_all_or_nothing(store):
    async def scenario():
        first = await store.put(Note(name="a"))
        await store.put(replace(first, text="newer"))
        for late, error in ((first, errors.Conflict), (Note(name="a"), errors.AlreadyExists)):
            change = store.change()
            change.put(Note(name="b"))
            change.put(late)
            with pytest.raises(error):
                await change.commit()
        return await store.all(Note, None)

    assert [(n.name, n.text, n.version) for n in asyncio.run(scenario())] == [("a", "newer", 2)]


def test_a_change_reads_its_own_writes_and_a_parent_takes_its_children(store):
    async def scenario():
        parent = await store.put(Note(name="parent"))
        await store.put(Note(name="child", parent=parent.id))
        await store.put(Note(name="child", parent="another"))
        change = store.change()
        change.delete(parent)
        new = change.put(replace(change.put(Note(name="new")), text="twice"))
        assert await change.all(Note, "default") == [new]
        assert await change.get(Note, "default", "parent") is None
        assert await store.all(Note, "default") == [parent]
        await change.commit()
        assert await store.all(Note, "default") == [new]
        assert await store.all(Note, "default", parent.id) == []
        assert len(await store.all(Note, "default", "another")) == 1

    asyncio.run(scenario())


def test_a_slow_commit_holds_up_neither_the_loop_nor_a_read(store):
    release = threading.Event()

    async def scenario():
        change = store.change()
        change.put(Note(name="slow"))
        change.also(lambda _: release.wait(60))
        commit = asyncio.create_task(change.commit())
        assert await store.all(Note, None) == []
        assert not commit.done()
        release.set()
        await commit
        assert len(await store.all(Note, None)) == 1

    asyncio.run(scenario())


@on_sqlite
def test_a_full_disk_is_a_clear_error_and_loses_nothing(store):
    async def scenario():
        kept = await store.put(Note(name="kept"))
        await store.write(lambda connection: connection.exec_driver_sql("PRAGMA max_page_count=1"))
        with pytest.raises(errors.Unavailable, match="disk is full"):
            await store.put(Note(name="large", text="x" * 100_000))
        assert await store.all(Note, None) == [kept]

    asyncio.run(scenario())


def test_a_file_that_is_no_database_is_refused_and_kept(tmp_path):
    (path := tmp_path / "db").write_text("not a database\n" * 100)
    with pytest.raises(errors.SetupError, match="not a database"):
        Database(path)
    assert path.read_text() == "not a database\n" * 100


def test_a_migration_that_fails_leaves_no_half_of_itself(place):
    sql(place, "CREATE TABLE holder (obstacle text)")
    with pytest.raises(errors.SetupError, match="already exists"):
        Database(place)
    assert snapshot(place, lambda connection: inspect(connection).get_table_names()) == ["holder"]


def test_an_older_schema_is_migrated_and_a_newer_one_refused(place):
    with contextlib.closing(Database(place)) as database:
        kept = asyncio.run(Store(database).put(Note(name="kept")))
    sql(place, "DROP TABLE holder")
    sql(place, "UPDATE alembic_version SET version_num = '0001'")
    with contextlib.closing(Database(place)) as database:
        assert asyncio.run(Store(database).all(Note, None)) == [kept]
    assert sql(place, "SELECT * FROM alembic_version") == [(tables.REVISION,)]
    sql(place, "UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(errors.SetupError, match="written by a newer Nacre"):
        Database(place)


def test_a_read_sees_one_moment(store):
    def twice(connection):
        before = connection.execute(tables.records.select()).all()
        asyncio.run(store.put(Note(name="meanwhile")))
        return before, connection.execute(tables.records.select()).all()

    assert asyncio.run(store.read(twice)) == ([], [])
    assert len(asyncio.run(store.all(Note, None))) == 1


def test_any_text_is_kept_exactly_and_what_cannot_be_a_name_is_refused(store):
    async def scenario():
        names = "a", "A", "a ", "é", "e\u0301", "%_\\x00'", os.urandom(900).hex()
        kept = [await store.put(Note(name=name, text="\0\\x \U0001f41a")) for name in names]
        assert [await store.get(Note, "default", name) for name in names] == kept
        for odd in ("a\0", "\ud800", os.urandom(2000).hex()):
            assert await store.get(Note, "default", odd) is None
            assert await store.all(Note, odd) == await store.all(Note, None, odd) == []
            with pytest.raises(errors.Invalid):
                await store.put(Note(name=odd))
        with pytest.raises(errors.Invalid):
            await store.put(Note(name="b", text="\ud800"))

    asyncio.run(scenario())


def test_a_secret_opens_only_under_its_key_and_for_its_owner():
    cipher = Cipher(bytes(32))
    sealed = cipher.seal("sk-é", "a")
    assert cipher.unseal(sealed, "a") == "sk-é"
    assert sealed != cipher.seal("sk-é", "a")
    assert cipher.derive("one") != cipher.derive("two")
    for opener, text, owner in (
        (cipher, sealed, "b"),
        (Cipher(b"k" * 32), sealed, "a"),
        (cipher, sealed[:-8], "a"),
        (cipher, "", "a"),
    ):
        with pytest.raises(errors.FailedPrecondition):
            opener.unseal(text, owner)


def test_pages_miss_nothing_when_the_list_changes_between_them():
    notes = [Note(name=str(number), created=number) for number in range(5)]
    first, token = listing.page(notes, pb.ListSandboxesRequest(page_size=2), "filter")
    request = pb.ListSandboxesRequest(page_size=3, page_token=token)
    assert first == notes[:2]
    assert listing.page(notes[2:], request, "filter") == (notes[2:], "")
    for wrong, filters in (
        (request, "other"),
        (pb.ListProvidersRequest(page_token=token), "filter"),
        (pb.ListSandboxesRequest(page_token="é"), "filter"),
        (pb.ListSandboxesRequest(page_size=-1), "filter"),
    ):
        with pytest.raises(errors.Invalid):
            listing.page(notes, wrong, filters)


def test_a_selector_needs_every_pair():
    both, one = Note(name="a", labels={"k": "v", "e": ""}), Note(name="b", labels={"k": "v"})
    assert listing.selected([both, one], "") == [both, one]
    assert listing.selected([both, one], " k = v, e=") == [both]
    assert listing.selected([both, one], "k=v,k=w") == []
    for wrong in ("k", "k!=v", "k==v", "=v"):
        with pytest.raises(errors.Invalid):
            listing.selected([both], wrong)


@pytest.mark.parametrize(
    ("restart", "phases"),
    [
        ("never", (Phase.COMPLETED, Phase.ERROR, Phase.ERROR)),
        ("on-failure", (Phase.COMPLETED, Phase.STARTING, Phase.STARTING)),
        ("always", (Phase.STARTING, Phase.STARTING, Phase.STARTING)),
    ],
)
def test_the_phase_after_an_exit(restart, phases):
    assert tuple(after_exit(Status(), restart, code, 1).phase for code in (0, 3, None)) == phases


def test_restarts_back_off_until_a_run_lasts():
    status, delays = Status(), []
    for lasted in [1] * 11 + [10, 1]:
        status = after_exit(replace(status, started=1000 - lasted), "always", 1, 1000)
        delays.append(status.next_restart - 1000)
    assert delays == [0, 1, 2, 4, 8, 16, 32, 64, 128, 180, 180, 0, 1]


def test_settings_as_windows_saves_them(tmp_path):
    (path := tmp_path / "g.toml").write_bytes(
        b'\xef\xbb\xbfversion = 1\r\n\r\n[tcp]\r\nlisten = "[::1]:17670"\r\n'
    )
    assert load_config(path).tcp.address == ("::1", 17670)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "version"),
        (b"version = 2", "version"),
        (b"version = ", "Invalid value"),
        ("version = 1".encode("utf-16"), "not UTF-8"),
        (b"version = 1\nallow_unauthenticated_users = true", "unknown field"),
        (b"version = 1\n[tcp]\nlisten = '127.0.0.1:1'\ntls = false", "unknown field `tls`"),
        (b"version = 1\n[tcp]\nlisten = 'localhost'", "an IP address and a port"),
        (b"version = 1\n[monitor]\nlisten = '127.0.0.1:65536'", "an IP address and a port"),
        (b"version = 1\n[tcp]\nlisten = '127.0.0.1:1'\nkey = 'k'", "needed together"),
        (b"version = 1\n[database]\nurl_file = 'a'\nurl_env = 'B'", "leave one out"),
        (b"version = 1\n[database]\nurl_file = 'postgresql://a'", "not its content"),
        (b"[openshell.gateway]", "OpenShell's gateway settings are not supported"),
    ],
)
def test_bad_settings_are_named(tmp_path, content, said):
    (path := tmp_path / "g.toml").write_bytes(content)
    with pytest.raises(errors.SetupError, match=said):
        load_config(path)
