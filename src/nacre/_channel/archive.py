"""Files as a tar stream. Either end may be hostile, so neither follows a link below its top.

Links, permission bits and times are kept. Owners, set-id bits and special files are not.
"""

import contextlib
import errno
import os
import re
import stat
import tarfile
from collections.abc import Callable, Iterator

from nacre._hints import Any

MAX_DEPTH = 256
MAX_LISTED = 200  # skipped entries that are named; the rest are counted
_MAX_HEADER_BYTES = 1 << 20
_CHUNK = 1 << 16
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_SPECIAL = "not a file, a folder or a link"
_FATAL = (errno.ENOSPC, errno.EDQUOT, errno.EIO)


class ArchiveError(Exception):
    """The stream is not a whole tar archive."""


class Tally:
    def __init__(self) -> None:
        self.files = 0  # and links
        self.size = 0
        self._named: list[str] = []
        self._unnamed = 0

    def skip(self, path: str, reason: str | None) -> None:
        if len(self._named) < MAX_LISTED:
            self._named.append(f"{path[:1000]}: {reason}")
        else:
            self._unnamed += 1

    @property
    def skipped(self) -> list[str]:
        return self._named + ([f"and {self._unnamed} more"] if self._unnamed else [])


def pack(
    path: str, write: Callable[[bytes], object], wanted: Callable[[str], bool] = lambda _: True
) -> Tally:
    """A file is one member under its own name. A folder is `.`, then what it holds, by relative
    paths, of which `wanted` chooses."""
    tally, real = Tally(), os.path.realpath(path, strict=True)
    is_folder = os.path.isdir(real)
    os.close(os.open(real, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY))  # or the whole has failed
    name = "." if is_folder else os.path.basename(path)
    for piece in _entry(None, real, name, wanted, tally):
        write(piece)
    write(bytes(2 * tarfile.BLOCKSIZE))
    return tally


def _entry(
    folder: int | None, name: str, path: str, wanted: Callable[[str], bool], tally: Tally
) -> Iterator[bytes]:
    member = tarfile.TarInfo(path)
    with contextlib.ExitStack() as held:
        try:
            info = os.lstat(name, dir_fd=folder)
            if stat.S_ISLNK(info.st_mode):
                member.type, member.linkname = tarfile.SYMTYPE, os.readlink(name, dir_fd=folder)
            elif stat.S_ISDIR(info.st_mode):
                if path.count("/") >= MAX_DEPTH:
                    return tally.skip(path, f"over {MAX_DEPTH} folders deep")
                held.callback(os.close, fd := os.open(name, _FOLDER, dir_fd=folder))
                member.type, names = tarfile.DIRTYPE, sorted(os.listdir(fd))
            elif stat.S_ISREG(info.st_mode):
                flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
                held.callback(os.close, fd := os.open(name, flags, dir_fd=folder))
                member.size = (info := os.fstat(fd)).st_size
            else:
                return tally.skip(path, _SPECIAL)
        except OSError as error:
            return tally.skip(path, error.strerror)
        member.mode, member.mtime = info.st_mode & 0o777, int(info.st_mtime)
        yield member.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")
        if member.isdir():
            for inner in names:
                if wanted(inner_path := inner if path == "." else f"{path}/{inner}"):
                    yield from _entry(fd, inner, inner_path, wanted, tally)
            return
        tally.files += 1
        tally.size += member.size
        left = member.size
        while left and (data := os.read(fd, min(left, _CHUNK))):
            left -= len(data)
            yield data
        if left:
            tally.skip(path, "it shrank while it was read, so its end is zeros")
        left += -member.size % tarfile.BLOCKSIZE
        for at in range(0, left, _CHUNK):
            yield bytes(min(_CHUNK, left - at))


def unpack(
    folder: str, read: Callable[[int], bytes], rename: str = "", *, spare_git: bool = False
) -> Tally:
    """Into `folder`, which is made if it is missing. `read` gives no bytes at the end. With
    `rename`, the archive is one file or link, which gets that name. `spare_git` leaves out what
    would have git run a program."""
    os.makedirs(folder, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES), folder)
    tally = Tally()
    source: Any = _Source(read)
    modes: dict[tuple[str, ...], int] = {}
    top = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with tarfile.open(
            fileobj=source, mode="r|", bufsize=_CHUNK, encoding="utf-8", tarinfo=Member
        ) as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # it would keep every one
                archive.pax_headers.clear()  # type: ignore[attr-defined]  # and global headers
                if member.size < 0:
                    raise ValueError("a size is negative")
                # Not by its size, which a folder or a link may state without having any content.
                source.allowance = archive.offset - member.offset_data + _MAX_HEADER_BYTES
                if rename and (member.isdir() or member.offset):
                    raise ArchiveError("the archive is not a single file")
                member.name = rename or member.name
                try:
                    if spare_git and not member.isdir():
                        _refuse_git_control(os.path.realpath(folder), member.name)
                    _place(archive, member, top, modes, tally)
                except (OSError, ValueError, OverflowError) as error:
                    if rename or getattr(error, "errno", 0) in _FATAL:
                        raise
                    tally.skip(member.name, getattr(error, "strerror", str(error)))
        for names in sorted(modes, reverse=True):  # last, since a mode may lock us out
            with contextlib.suppress(OSError), _entered(top, names) as fd:
                os.fchmod(fd, modes[names])
    except (tarfile.TarError, ValueError, RecursionError) as error:
        raise ArchiveError(f"this is not a tar archive: {error}") from None
    finally:
        os.close(top)
    return tally


def _refuse_git_control(folder: str, name: str) -> None:
    control = r"/\.git(/((modules|worktrees)/.+/)?(hooks(/.*)?|config(\.worktree)?|commondir))?"
    path = "/".join((folder, *_names(name)))
    if re.search(control + r"\Z", path, re.I | re.S) and not path.endswith(".sample"):
        raise ValueError("git would run it, or what it names")


class _Source:
    """Headers are read whole into memory, so each has an allowance."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read
        self.allowance = _MAX_HEADER_BYTES

    def read(self, size: int) -> bytes:
        if self.allowance < 0:
            raise ArchiveError("a header of the archive is over 1 MiB")
        if not (data := self._read(size)):
            raise ArchiveError("the archive was cut short")
        self.allowance -= len(data)
        return data


class Member(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> "Member":
        try:
            return super().fromtarfile(archive)
        except (tarfile.InvalidHeaderError, tarfile.TruncatedHeaderError) as error:  # type: ignore[attr-defined]
            raise tarfile.ReadError(str(error)) from None  # `tarfile` would take it for the end


def _names(path: str) -> tuple[str, ...]:
    names = tuple(name for name in path.split("/") if name not in ("", "."))
    if path.startswith("/") or ".." in names:
        raise ValueError("it leads out of the target")
    if len(names) > MAX_DEPTH + 1:
        raise ValueError(f"over {MAX_DEPTH} folders deep")
    return names


@contextlib.contextmanager
def _entered(top: int, names: tuple[str, ...]) -> Iterator[int]:
    fd = os.dup(top)
    try:
        for name in names:
            with contextlib.suppress(FileExistsError):
                os.mkdir(name, dir_fd=fd)
            try:
                outer, fd = fd, os.open(name, _FOLDER, dir_fd=fd)
            except NotADirectoryError:
                raise ValueError(f"{name} is a link or a file, not a folder") from None
            os.close(outer)
        yield fd
    finally:
        os.close(fd)


def _place(
    archive: tarfile.TarFile,
    member: tarfile.TarInfo,
    top: int,
    modes: dict[tuple[str, ...], int],
    tally: Tally,
) -> None:
    names = _names(member.name)
    if member.isdir():
        with _entered(top, names) as fd:
            if names:
                modes[names] = member.mode & 0o777
                os.fchmod(fd, modes[names] | stat.S_IRWXU)
        return
    if not names or member.issparse() or not (member.isreg() or member.issym() or member.islnk()):
        raise ValueError(_SPECIAL)
    draft = f".nacre-{os.urandom(8).hex()}"  # renamed into place: nothing is written through
    with _entered(top, names[:-1]) as folder:
        try:
            if member.issym():
                os.symlink(member.linkname, draft, dir_fd=folder)
            elif member.islnk():
                *way, name = _names(member.linkname)
                with _entered(top, tuple(way)) as other:
                    os.link(name, draft, src_dir_fd=other, dst_dir_fd=folder, follow_symlinks=False)
            else:
                _write(archive, member, folder, draft)
            os.rename(draft, names[-1], src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with contextlib.suppress(OSError):
                os.unlink(draft, dir_fd=folder)
    tally.files += 1
    tally.size += member.size if member.isreg() else 0


def _write(archive: tarfile.TarFile, member: tarfile.TarInfo, folder: int, name: str) -> None:
    content = archive.extractfile(member)
    assert content
    fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    with open(fd, "wb") as file:
        while data := content.read(_CHUNK):
            file.write(data)
        file.flush()
        os.fchmod(fd, member.mode & 0o777)
        os.utime(fd, (member.mtime, member.mtime))
