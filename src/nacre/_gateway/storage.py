"""Where a gateway's state is: the claim on its folder, and the way to its database."""

import fcntl
import functools
import os
import socket
import time
from pathlib import Path

import msgspec

from nacre._api.local import socket_address
from nacre._gateway.config import Config
from nacre._gateway.errors import SetupError
from nacre._gateway.files import read_text, write_private
from nacre._gateway.store.config import Storage

_HANDOVER_SECONDS = 10
_REMEMBERED = "database.json"
_NEEDED = "needs-settings"


@functools.cache
def claim(folder: Path) -> None:
    """The kernel holds the lock for as long as this process lives, and no longer."""
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    folder.mkdir(0o700, exist_ok=True)
    if folder.stat().st_uid != os.getuid():
        raise SetupError(f"{folder} is another user's: set XDG_STATE_HOME to a folder of your own")
    folder.chmod(0o700)
    lock = os.open(folder / "gateway.lock", os.O_RDWR | os.O_CREAT, 0o600)
    deadline = time.monotonic() + _HANDOVER_SECONDS
    while not _locked(lock):
        if _answers(folder) or time.monotonic() > deadline:
            raise SetupError(
                f"a gateway already runs in {folder}\n  end it with `nacre gateway stop`"
            )
        time.sleep(0.02)  # the last one is on its way out
    (folder / "gateway.pid").write_text(f"{os.getpid()}\n")


def without_settings(folder: Path) -> Config:
    """Claims the folder for a gateway that has no settings file, if its state can do without."""
    claim(folder)
    if names := needed(folder):
        raise SetupError(
            f"this gateway's state was last served with settings for {', '.join(names)}\n"
            "  start it with `nacre gateway serve --config FILE`; to do without them from now on, "
            f"delete {folder / _NEEDED}"
        )
    return Config(version=1)


def needed(folder: Path) -> list[str]:
    return read_text(folder / _NEEDED).split() if (folder / _NEEDED).exists() else []


def note_needed(config: Config, folder: Path) -> None:
    if config.governing:
        write_private(folder / _NEEDED, "\n".join([*config.governing, ""]).encode())
    else:
        (folder / _NEEDED).unlink(missing_ok=True)


def chosen(given: Storage | None, folder: Path) -> Storage:
    """Without settings, as it last was: a gateway that a command starts must not begin afresh."""
    if given:
        return given
    try:
        return msgspec.json.decode((folder / _REMEMBERED).read_bytes(), type=Storage)
    except FileNotFoundError:
        return Storage()
    except ValueError as error:
        raise SetupError(f"{folder / _REMEMBERED}: {error}") from None


def remember(storage: Storage, folder: Path) -> None:
    if storage == Storage():
        (folder / _REMEMBERED).unlink(missing_ok=True)
    else:
        write_private(folder / _REMEMBERED, msgspec.json.encode(storage))


def place(storage: Storage, folder: Path) -> Path | str:
    """The file or the URL. The variable is taken away, so that no child process has it."""
    if storage.url_env:
        if not (url := os.environ.pop(storage.url_env, "").strip()):
            raise SetupError("the variable that `database.url_env` names is not set")
        return url
    if not storage.url_file:
        return folder / "gateway.db"
    return read_text(folder / storage.url_file).strip()


def _locked(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _answers(folder: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe, socket_address(folder) as path:
        probe.setblocking(False)
        return probe.connect_ex(path) == 0
