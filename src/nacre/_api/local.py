"""Where the per-user gateway lives."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

SOCKET = "gateway.sock"
LOG = "gateway.log"
_LONGEST_ADDRESS = 103  # of a Unix socket, on the strictest system


def xdg_folder(environ: Mapping[str, str], variable: str, default: str) -> Path:
    named = Path(environ.get(variable, ""))
    return named if named.is_absolute() else Path(environ.get("HOME") or Path.home(), default)


def gateway_folder(environ: Mapping[str, str]) -> Path:
    return xdg_folder(environ, "XDG_STATE_HOME", ".local/state").resolve() / "nacre" / "gateway"


@contextmanager
def socket_address(folder: Path) -> Iterator[str]:
    """A path to the folder's socket that is short enough to bind or connect to."""
    if len(os.fsencode(folder / SOCKET)) <= _LONGEST_ADDRESS:
        yield str(folder / SOCKET)
        return
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET}"
    finally:
        os.close(descriptor)
