"""Backup and restore, as an operator runs them. Both raise SetupError."""

import shutil
import tempfile
from pathlib import Path
from typing import IO

from sqlalchemy import Connection

from nacre._gateway import keys, storage
from nacre._gateway.cipher import key_path, load_cipher
from nacre._gateway.errors import SetupError
from nacre._gateway.store import backup
from nacre._gateway.store.config import Storage
from nacre._gateway.store.database import Database, snapshot
from nacre._gateway.store.schema import revision


def back_up(settings: Storage, folder: Path, file: IO[bytes]) -> None:
    unused = SetupError("there is nothing to back up: no gateway has used this database")

    def write(connection: Connection) -> None:
        if not revision(connection):
            raise unused
        cipher = load_cipher(settings, folder)
        backup.write(connection, keys.opener(connection, cipher, key_path(settings, folder)), file)

    if isinstance(place := storage.place(settings, folder), Path) and not place.exists():
        raise unused
    snapshot(place, write)


def restore(settings: Storage, folder: Path, file: IO[bytes]) -> None:
    storage.claim(folder)
    cipher = load_cipher(settings, folder)
    with tempfile.TemporaryFile(dir=folder) as copy:  # so that what is checked is what is loaded
        shutil.copyfileobj(file, copy)
        backup.check(copy, list(filter(None, (cipher, cipher.previous))))
        place = storage.place(settings, folder)
        Database(place, lambda connection: backup.load(connection, copy)).close()
    storage.remember(settings, folder)
