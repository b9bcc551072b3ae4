"""The gateway's own files, which a crash leaves whole or absent, and those its settings name."""

import contextlib
import os
import re
import ssl
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from nacre._gateway.errors import SetupError

_MAX_SECRET_BYTES = 1 << 16
_MAX_TEXT_BYTES = 1 << 20
_MAX_BUNDLE_BYTES = 16 << 20
_CERTIFICATE = rb"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----"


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
    return _read(path, _MAX_SECRET_BYTES)


def read_text(path: Path) -> str:
    try:
        return _read(path, _MAX_TEXT_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def read_ca(folder: Path, name: str) -> str:
    """The certificates, and nothing else, in the file that a setting names. Empty for no name."""
    if not name:
        return ""
    found = b"\n".join(re.findall(_CERTIFICATE, _read(folder / name, _MAX_BUNDLE_BYTES))).decode()
    try:  # gRPC would not say what is wrong
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=found)
    except (ssl.SSLError, ValueError):
        raise SetupError(f"{folder / name} is not a PEM certificate") from None
    return found + "\n"


def _read(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > limit:
        raise SetupError(f"{path} is over {limit} bytes")
    return content
