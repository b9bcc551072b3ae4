"""Takes away the mount points and links that runs made in a kept home, when no run is using it.

Removing one earlier would take the mount away from every other sandbox that has it. Each run
notes its own in a ledger, which is also the lock, so those of a killed run go too.
"""

import contextlib
import fcntl
import os
import stat
from collections.abc import Iterator

from nacre._hints import BinaryIO
from nacre._workspace.view import View


@contextlib.contextmanager
def tidied(view: View, home: str, ledger_file: str) -> Iterator[None]:
    """`home` is the host folder. The sandbox must start and end within the block."""
    notes = (
        f"{mount.path.removeprefix(view.home)}\0{mount.source if mount.kind == 'link' else ''}\0"
        for mount in view.mounts
        if mount.path.startswith(f"{view.home}/") and mount.kind != "text"
    )
    with open(ledger_file, "a+b", buffering=0) as ledger:
        _sweep(home, ledger)
        fcntl.flock(ledger, fcntl.LOCK_SH)
        ledger.write(os.fsencode("".join(notes)))
        try:
            yield
        finally:
            _sweep(home, ledger)


def _sweep(home: str, ledger: BinaryIO) -> None:
    with contextlib.suppress(OSError), _opened(home) as top:
        fcntl.flock(ledger, fcntl.LOCK_EX | fcntl.LOCK_NB)
        ledger.seek(0)
        words = os.fsdecode(ledger.read()).split("\0")
        for path, link in sorted(set(zip(words[::2], words[1::2], strict=False)), reverse=True):
            with contextlib.suppress(OSError):  # a folder on the way is not empty
                _remove(top, path.split("/")[1:], link)
        ledger.truncate(0)


@contextlib.contextmanager
def _opened(name: str, folder: int | None = None) -> Iterator[int]:
    fd = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
    try:
        yield fd
    finally:
        os.close(fd)


def _remove(folder: int, names: list[str], link: str) -> None:
    """Only what is empty, or a link with this text. The home is the agent's: none is followed."""
    if not names or not os.access(names[0], os.F_OK, dir_fd=folder, follow_symlinks=False):
        return
    name, *rest = names
    found = os.lstat(name, dir_fd=folder)
    if stat.S_ISDIR(found.st_mode):
        with _opened(name, folder) as inner:
            _remove(inner, rest, link)
        os.rmdir(name, dir_fd=folder)
    elif not rest and (os.readlink(name, dir_fd=folder) == link if link else not found.st_size):
        os.unlink(name, dir_fd=folder)
