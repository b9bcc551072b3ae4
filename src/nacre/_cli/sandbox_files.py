"""`nacre sandbox upload` and `download`."""

import argparse
import itertools
import os
import posixpath
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from nacre._api import pb
from nacre._audit.text import one_line
from nacre._cli import client, commands, output
from nacre._sdk.connection import Connection

if TYPE_CHECKING:
    from nacre._channel.archive import Tally
    from nacre._cli.ignored import Ignored
    from nacre._sdk.transfer import Write


def configure(parent: argparse.ArgumentParser) -> None:
    add = commands.command(parent, "upload", "copy a file or folder in", _upload).add_argument
    add("name", metavar="SANDBOX")
    add("source", metavar="PATH")
    add("destination", nargs="?", default="", metavar="DEST", help="default: the working directory")
    add("--no-git-ignore", action="store_true", help="also what git ignores")

    add = commands.command(parent, "download", "copy a file or folder out", _download).add_argument
    add("name", metavar="SANDBOX")
    add("source", metavar="SOURCE", help="inside the sandbox's working directory")
    add("destination", nargs="?", default=".", metavar="PATH", help="default: the current folder")


class Progress:
    """A count of bytes on a terminal, and what was moved at the end."""

    def __init__(self, what: str) -> None:
        output.note(one_line(what))
        self._live = sys.stderr.isatty()
        self._bytes, self._due = 0, 0.0

    def count(self, data: bytes) -> bytes:
        self._bytes += len(data)
        if self._live and time.monotonic() >= self._due:
            self._due = time.monotonic() + 0.1
            print(f"  {_size(self._bytes):12}", end="\r", file=sys.stderr, flush=True)
        return data

    def finish(self, verb: str, tally: "Tally", skipped: list[str], file: TextIO) -> None:
        for entry in skipped:
            output.note(one_line(f"skipped {entry}"))
        files = f"{tally.files:,} file{'s' * (tally.files != 1)}"
        output.done(f"{verb} complete: {files}, {_size(tally.size)}", file)


def _size(count: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count >> shift:
            return f"{count / (1 << shift):.1f} {unit}"
    return f"{count} B"


class Upload:
    """Checked when it is made, so that a bad one comes to light before anything is created."""

    def __init__(self, source: str, destination: str, filtered: bool) -> None:
        os.lstat(source)
        self._source, self._destination = source, destination
        self._is_link = os.path.islink(source)
        self._is_folder = os.path.isdir(source) and not self._is_link
        given = Path(source)
        self._name = "" if given.name == ".." else given.name
        self._path = given.resolve() if self._is_folder else given.parent.resolve() / given.name
        if not (self._is_link or self._is_folder or given.is_file()):
            raise output.Failure(f"{source} is not a file, a folder or a link")
        self._ignored: Ignored | None = None
        if filtered:
            self._filter()

    def _filter(self) -> None:
        from nacre._cli.ignored import Ignored, find_top

        if not (top := find_top(self._path if self._is_folder else self._path.parent)):
            if self._is_folder:
                output.warn(f"{self._source} is not in a git work tree, so nothing is left out")
            return
        ignored = self._ignored = Ignored(top)
        inside = list(self._path.iterdir()) if self._is_folder else []
        if ignored.covers(self._path) or (inside and all(path in ignored for path in inside)):
            raise output.Failure(f"git ignores all of {self._source}: add --no-git-ignore")

    def send(self, connection: Connection, sandbox: str, file: TextIO) -> None:
        from nacre._channel.archive import Tally, pack
        from nacre._sdk.transfer import send

        start = pb.UploadStart(workspace_scope=connection.scope, sandbox=sandbox)
        start.destination = posixpath.join(self._destination, self._name * self._is_folder)
        if not self._is_folder and not self._ignored:
            start.destination, start.single_file = self._destination, bool(self._destination)
        progress = Progress(f"Uploading {self._source} to {sandbox}:{start.destination or '.'}")
        tally, left_out = Tally(), Tally()

        def wanted(relative: str) -> bool:
            if self._ignored and self._path / relative in self._ignored:
                left_out.skip(relative, "ignored by git")
                return False
            return True

        def fill(write: "Write") -> Tally:
            nonlocal tally
            if self._is_link:
                write(_link_archive(self._path))
                tally.files = 1
            else:
                tally = pack(str(self._path), lambda data: write(progress.count(data)), wanted)
            return tally

        skipped = send(connection, start, fill)
        progress.finish("Upload", tally, left_out.skipped + skipped, file)


def _link_archive(path: Path) -> bytes:
    """A link goes as a link even when it is named: an agent may have aimed it at a secret."""
    import tarfile

    member = tarfile.TarInfo(path.name)
    member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)
    return member.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape") + bytes(1024)


def _upload(args: argparse.Namespace) -> None:
    upload = Upload(args.source, args.destination, not args.no_git_ignore)
    upload.send(client.connect(args), args.name, sys.stdout)


def _download(args: argparse.Namespace) -> None:
    from nacre._channel.archive import Tally
    from nacre._sdk.transfer import receive

    if not args.source or not args.destination:
        args.error("a path cannot be empty")
    connection, tally = client.connect(args), Tally()
    progress = Progress(f"Downloading {args.name}:{args.source} to {args.destination}")

    def take(pieces: Iterator[bytes]) -> Tally:
        nonlocal tally
        tally = place(map(progress.count, pieces), args.source, args.destination)
        return tally

    skipped = receive(connection, args.name, args.source, take)
    progress.finish("Download", tally, skipped, sys.stdout)


def place(pieces: Iterator[bytes], source: str, destination: str) -> "Tally":
    """A folder's contents go into `destination`. A file goes where `cp` would put it, under the
    name that the user gave and not the one that the archive has."""
    import tempfile

    from nacre._channel.archive import unpack

    head = b""
    while len(head) < 3 and (piece := next(pieces, b"")):
        head += piece
    rest = itertools.chain([head], pieces)
    if head.startswith((b"./\0", b".\0")):  # the first member's name
        return unpack(destination, lambda _: next(rest, b""), spare_git=True)
    name, target = posixpath.basename(source), Path(destination)
    if name in ("", ".", ".."):
        raise output.Failure(f"{source} names a folder, but the sandbox sent something else")
    if destination.endswith("/") or target.is_dir():
        target /= name
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".nacre-") as staging:
        tally = unpack(staging, lambda _: next(rest, b""))
        arrived = list(os.scandir(staging))
        if len(arrived) != 1 or arrived[0].is_dir(follow_symlinks=False):
            raise output.Failure("\n".join([f"{source} did not come as one file", *tally.skipped]))
        if target.is_dir() and not target.is_symlink():
            raise output.Failure(f"{target} is a folder, and {source} is not")
        os.replace(arrived[0].path, target)
    return tally
