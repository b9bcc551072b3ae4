"""Runs a gateway in this process, until it is told to stop."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import sys
import time
from pathlib import Path

import uvloop
from msgspec.structs import replace
from sqlalchemy import Connection

from nacre import __version__
from nacre._audit.text import printable
from nacre._gateway import keys, storage
from nacre._gateway.cipher import Cipher
from nacre._gateway.config import Config
from nacre._gateway.errors import Refusal, SetupError
from nacre._gateway.state import Gateway
from nacre._gateway.store import Store
from nacre._gateway.store.config import Storage
from nacre._gateway.store.database import Database, Place
from nacre._gateway.store.schema import migrate

_PATIENCE_SECONDS = 45  # for a server to come up, or a vanished gateway's lock to lapse

log = logging.getLogger(__name__)


class _Formatter(logging.Formatter):
    converter = staticmethod(time.gmtime)

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record)).replace("\n", "\n  ")


def serve(config: Config, folder: Path) -> None:
    """Raises SetupError or OSError if it cannot start, or cannot go on."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("nacre").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # a container's pid 1 would ignore it
    storage.claim(folder)
    os.chdir("/")
    settings = storage.chosen(config.database, folder)
    place = storage.place(settings, folder)
    database, cipher = _open(settings, folder, place)
    with contextlib.closing(database):
        storage.remember(settings, folder)
        config = replace(config, database=settings)
        uvloop.run(_run(config, folder, database, cipher, remote=isinstance(place, str)))


def _open(settings: Storage, folder: Path, place: Place) -> tuple[Database, Cipher]:
    """An upgrade and a change of key are one transaction, so a wrong key changes nothing."""
    settled = []

    def first(connection: Connection) -> None:
        migrate(connection)
        settled.append(keys.settle(connection, settings, folder))

    database = Database(place, first, _PATIENCE_SECONDS if isinstance(place, str) else 0)
    [(cipher, rotated)] = settled
    if rotated:
        database.compact()
        log.info("the database is now under the new key")
    if cipher.previous:
        log.warning("certificates from the previous key work until `previous_key_file` is removed")
    return database, cipher


async def _run(
    config: Config, folder: Path, database: Database, cipher: Cipher, remote: bool
) -> None:
    gateway = Gateway(config, folder, Store(database), cipher)
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, gateway.stopping.set)

    async def hold() -> None:
        await database.hold()
        gateway.abandoned = not remote  # no command could reach the sandboxes of a deleted file

    holding = asyncio.create_task(hold())
    holding.add_done_callback(lambda _: gateway.stopping.set())
    async with contextlib.AsyncExitStack() as stack:
        try:
            if config.monitor:
                from nacre._gateway.monitor import listen

                stack.callback((await listen(gateway, config.monitor.address)).close)
            stack.push_async_callback(gateway.close)
            await gateway.open()
        except Refusal as error:
            raise SetupError(str(error)) from None
        gc.freeze()  # a full collection would otherwise walk every module, while streams wait
        log.info("Nacre %s is serving from %s, as pid %d", __version__, folder, os.getpid())
        await gateway.stopping.wait()
    if remote and holding.done():
        holding.result()
        raise SetupError("another gateway has taken over the database; sandboxes run on")
    log.info("stopped; %s", "its state is gone" if gateway.abandoned else "sandboxes run on")
