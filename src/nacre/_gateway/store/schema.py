"""Brings a database's schema up to date, within its caller's transaction."""

from sqlalchemy import Connection, inspect

from nacre import __version__
from nacre._gateway.errors import SetupError
from nacre._gateway.store.tables import REVISION


def revision(connection: Connection) -> str:
    """Empty for a new database. Raises SetupError for one that is newer than this code."""
    found = ""
    if inspect(connection).has_table("alembic_version"):
        found = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar() or ""
    return known(found, "the database")


def known(found: str, what: str) -> str:
    if found > REVISION:
        raise SetupError(
            f"{what} was written by a newer Nacre: its schema is {found}, "
            f"and Nacre {__version__} knows up to {REVISION}\n"
            "  install the newer version again; nothing was changed"
        )
    return found


def migrate(connection: Connection, to: str = REVISION) -> None:
    if revision(connection) < to:
        from alembic.command import upgrade
        from alembic.config import Config

        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "nacre._gateway.store:migrations")
        upgrade(config, to)
