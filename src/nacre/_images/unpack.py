"""Lays tar archives over each other in a tree, as the OCI image specification describes.

`tarfile` only reads. Each entry's folder is resolved by the tree, and the entry is always made
anew there, so nothing is written through a link. Owners, set-id bits, extended attributes, devices
and FIFOs are left out.
"""

import bz2
import gzip
import hashlib
import io
import lzma
import os
import shutil
import tarfile
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from nacre._channel.archive import Member
from nacre._images.image import ImageError
from nacre._images.tree import Tree

MAX_BYTES = 64 * 2**30
FREE_BYTES, MAX_RATIO = 2**30, 100  # beyond the first, an image grows to at most that many times
MAX_ENTRIES = 2_000_000
MAX_HEADER_BYTES = 2**20

_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_CHUNK = 2**16
_ZSTD = b"\x28\xb5\x2f\xfd"
_CODECS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"BZh": bz2.open,
}


class Unpacker:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._packed = self._unpacked = self._entries = 0
        self._new: set[str] = set()  # in this layer, which its own whiteouts spare
        self._last = ("", "")  # the folder of the last entry, and its host path

    def add(self, path: str, progress: Callable[[int, int], None], checked: bool = True) -> str:
        """Gives the digest of what was read, decompressed. A layer may lack tar's end marker,
        but an archive that was not `checked` in some other way would have been cut short."""
        self._packed += (size := os.path.getsize(path))
        self._new, self._last = set(), ("", "")
        with open(path, "rb") as file:
            try:
                for entry, archive in _entries(stream := _Stream(file, self._room()), checked):
                    self._count(entry)
                    self._place(entry, archive)
                    progress(file.tell(), size)
            except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
                raise ImageError(f"it is damaged, or not a tar archive: {error}") from None
        return stream.digest.hexdigest()

    def _room(self) -> int:
        return min(MAX_BYTES, FREE_BYTES + MAX_RATIO * self._packed) - self._unpacked

    def _count(self, entry: tarfile.TarInfo) -> None:
        self._entries += 1
        self._unpacked += entry.size
        if self._entries > MAX_ENTRIES:
            raise ImageError(f"it has over {MAX_ENTRIES:,} files")
        if entry.size < 0 or self._room() < 0:
            raise _too_large()

    def _place(self, entry: tarfile.TarInfo, archive: tarfile.TarFile) -> None:
        folder, name = _split(entry.name)
        if not name:
            return
        try:
            if folder != self._last[0]:
                self._last = folder, self._tree.make_folder(folder)
            parent = self._last[1]
            if name == _OPAQUE:
                self._remove_old([f"{parent}/{child}" for child in os.listdir(parent)])
            elif name.startswith(_WHITEOUT):
                if (gone := name.removeprefix(_WHITEOUT)) in ("", ".", ".."):
                    raise ImageError(f"its whiteout {entry.name[:200]!r} names no file")
                self._remove_old([f"{parent}/{gone}"])
            else:
                self._write(f"{parent}/{name}", entry, archive)
        except OSError as error:
            raise ImageError(f"cannot unpack {entry.name[:200]!r}: {error.strerror}") from None

    def _write(self, path: str, entry: tarfile.TarInfo, archive: tarfile.TarFile) -> None:
        if not (entry.isdir() and _is_folder(path)):
            self._remove(path)
        if entry.isdir():
            os.makedirs(path, exist_ok=True)
            os.chmod(path, entry.mode & 0o777 | 0o700)
        elif entry.issym():
            os.symlink(entry.linkname, path)
        elif entry.islnk():
            folder, name = _split(entry.linkname)
            os.link(f"{self._tree.make_folder(folder)}/{name}", path, follow_symlinks=False)
        elif entry.isreg() and (content := archive.extractfile(entry)):
            with open(path, "xb") as file:
                shutil.copyfileobj(content, file, _CHUNK)
            os.chmod(path, entry.mode & 0o777 | 0o600)
            os.utime(path, (entry.mtime, entry.mtime))  # Python's compiled files depend on it
        while path != self._tree.folder and path not in self._new:
            self._new.add(path)
            path = os.path.dirname(path)

    def _remove_old(self, paths: list[str]) -> None:
        for path in paths:
            if path not in self._new:
                self._remove(path)
            elif _is_folder(path):
                paths += [f"{path}/{child}" for child in os.listdir(path)]

    def _remove(self, path: str) -> None:
        if os.path.lexists(path):
            self._last = ("", "")  # it may have been on the way there
            shutil.rmtree(path) if _is_folder(path) else os.unlink(path)


def _is_folder(path: str) -> bool:
    return not os.path.islink(path) and os.path.isdir(path)


def _split(path: str) -> tuple[str, str]:
    names = [name for name in path.split("/") if name not in ("", ".")]
    if ".." in names:
        raise ImageError(f"its path {path[:200]!r} has '..' in it")
    return "/" + "/".join(names[:-1]), "".join(names[-1:])


def _too_large() -> ImageError:
    return ImageError(
        f"it unpacks to over {MAX_BYTES >> 30} GiB, "
        f"or to over {FREE_BYTES >> 30} GiB plus {MAX_RATIO} times its own size"
    )


class _Stream:
    """The archive, decompressed. `tarfile` would read a header of any size into memory."""

    def __init__(self, file: io.BufferedReader, room: int) -> None:
        start = file.peek(8)
        if start.startswith(_ZSTD):
            raise ImageError("zstd compression is not supported: use gzip")
        codec = next((_CODECS[magic] for magic in _CODECS if start.startswith(magic)), None)
        self._file = codec(file) if codec else file
        self._room = room
        self.position = 0
        self.digest = hashlib.sha256()
        self.header_end = MAX_HEADER_BYTES

    def read(self, size: int) -> bytes:
        try:
            data: bytes = self._file.read(size)
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise tarfile.ReadError(error) from None
        self.position += len(data)
        self.digest.update(data)
        if self.position > self._room:
            raise _too_large()
        if self.position > self.header_end + _CHUNK:
            raise ImageError(f"a header in it is over {MAX_HEADER_BYTES >> 20} MiB")
        return data


def _entries(stream: Any, checked: bool) -> Iterator[tuple[tarfile.TarInfo, tarfile.TarFile]]:
    with tarfile.open(fileobj=stream, mode="r|", bufsize=_CHUNK, tarinfo=Member) as archive:
        while entry := archive.next():
            stream.header_end = archive.offset + MAX_HEADER_BYTES
            archive.members.clear()  # type: ignore[attr-defined]
            archive.pax_headers = {}  # those for all later entries would pile up
            yield entry, archive
    stream.header_end = MAX_BYTES
    while stream.read(_CHUNK):  # the checksum comes last
        pass
    if not checked and stream.position < archive.offset + tarfile.BLOCKSIZE:
        raise tarfile.ReadError("it is cut short")
