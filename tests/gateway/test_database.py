"""The database's own promises."""

import asyncio
import contextlib

from nacre._gateway.store.database import Database


def test_a_new_reader_does_not_spoil_a_write_that_has_begun(tmp_path):
    def mode(connection):
        return connection.exec_driver_sql("PRAGMA auto_vacuum").scalar()

    def read_then_write(connection):
        connection.exec_driver_sql("SELECT * FROM alembic_version").all()
        seen = asyncio.run(database.read(mode))  # on a second connection, made now
        connection.exec_driver_sql("CREATE TABLE later (a)")
        return seen

    with contextlib.closing(Database(tmp_path / "gateway.db")) as database:
        assert asyncio.run(database.write(read_then_write)) == 1
