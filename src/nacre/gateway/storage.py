"""Where a gateway's state is: the claim on its folder, and the way to its database."""

import contextlib
import fcntl
import os
import socket
import time
from pathlib import Path

import msgspec

from nacre.api.local import socket_address
from nacre.gateway.errors import SetupError
from nacre.gateway.files import read_secret, write_private
from nacre.gateway.store.config import Storage

_HANDOVER_SECONDS = 10
_REMEMBERED = "database.json"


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
    with contextlib.suppress(UnicodeDecodeError):
        return read_secret(folder / storage.url_file).decode("utf-8-sig").strip()
    raise SetupError(f"{folder / storage.url_file} is not UTF-8 text: save it as UTF-8")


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
