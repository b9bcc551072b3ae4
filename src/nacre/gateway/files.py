"""Files that only the gateway's user reads, and that a crash leaves whole or absent."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from nacre.gateway.errors import SetupError

_MAX_SECRET_BYTES = 1 << 16


@contextlib.contextmanager
def private_file(path: Path) -> Iterator[IO[bytes]]:
    descriptor, spare = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(spare, path)
    except BaseException:
        os.unlink(spare)
        raise
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def write_private(path: Path, content: bytes) -> None:
    with private_file(path) as file:
        file.write(content)


def read_secret(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_SECRET_BYTES + 1)
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > _MAX_SECRET_BYTES:
        raise SetupError(f"{path} is over {_MAX_SECRET_BYTES} bytes")
    return content
