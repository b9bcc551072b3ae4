"""Packs or unpacks a tar stream, in a child of pid 1 that is confined as a command is.

The stream is its stdin or stdout. Its stderr gets one JSON object: the tally, or the error.
"""

import gc
import json
import os

from nacre._channel import archive
from nacre._channel.message import Message
from nacre._sandbox.linux import close_from

_CHUNK = 1 << 16


def run(request: Message) -> None:
    """Never returns. Relative paths start at the working directory."""
    gc.disable()  # pid 1's objects hold the numbers of descriptors that are no longer theirs
    close_from(3)
    path = request.get("path", str)
    report: dict[str, object]
    try:
        tally = (
            _upload(path, request.get("single", bool))
            if request.kind == "upload"
            else _download(path)
        )
        report = {"files": tally.files, "size": tally.size, "skipped": tally.skipped}
    except OSError as error:
        report = {"error": f"{path}: {error.strerror}"}
    except archive.ArchiveError as error:
        report = {"error": str(error)}
    with open(2, "wb") as stderr:
        stderr.write(json.dumps(report).encode())
    os._exit(0)


def _upload(path: str, single_file: bool) -> archive.Tally:
    folder, name = os.path.split(path) if single_file and not os.path.isdir(path) else (path, "")
    return archive.unpack(folder or ".", lambda size: os.read(0, size), name)


def _download(path: str) -> archive.Tally:
    top = os.getcwd()
    if os.path.commonpath([top, os.path.realpath(path)]) != top:
        raise archive.ArchiveError(f"{path} is not in the working directory, {top}")
    with open(1, "wb", buffering=_CHUNK) as stdout:
        return archive.pack(path, stdout.write)
