"""Files below an open folder, reached without following any link.

A path here is relative, and the empty path is the folder itself.
"""

import contextlib
import errno
import hashlib
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from nacre._workspace.paths import WorkspaceError

CHUNK = 1 << 20
_MAX_FINGERPRINTED = 8 << 20
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class ReviewError(WorkspaceError):
    """The changes cannot be kept, shown or settled as asked. None of them is lost."""


class Node(NamedTuple):
    mode: int
    size: int
    inode: int
    mtime: int
    ctime: int

    @classmethod
    def of(cls, info: os.stat_result) -> "Node":
        return cls(info.st_mode, info.st_size, info.st_ino, info.st_mtime_ns, info.st_ctime_ns)

    @property
    def form(self) -> int:
        return stat.S_IFMT(self.mode)

    @property
    def permissions(self) -> int:
        """The bits that count: no set-id or sticky bit, and the owner is never locked out."""
        return self.mode & 0o777 | (stat.S_IRWXU if is_folder(self) else stat.S_IRUSR)


def is_folder(node: Node | None) -> bool:
    return node is not None and stat.S_ISDIR(node.mode)


def join(path: str, name: str) -> str:
    return f"{path}/{name}" if path else name


def below(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or in it."""
    return not folder or path == folder or path.startswith(folder + "/")


def parents(path: str) -> Iterator[str]:
    """Nearest first, without the top."""
    while path := path.rpartition("/")[0]:
        yield path


def look(folder: int | None, name: str) -> Node | None:
    if folder is None:
        return None
    try:
        return Node.of(os.lstat(name, dir_fd=folder))
    except FileNotFoundError:
        return None


@contextlib.contextmanager
def entered(top: int, path: str) -> Iterator[int]:
    fd = os.open(".", _FOLDER, dir_fd=top)
    try:
        for name in filter(None, path.split("/")):
            outer, fd = fd, os.open(name, _FOLDER, dir_fd=fd)
            os.close(outer)
        yield fd
    finally:
        os.close(fd)


@contextlib.contextmanager
def beside(top: int, path: str) -> Iterator[tuple[int, str]]:
    """The folder that holds `path`, and its name there."""
    parent, _, name = path.rpartition("/")
    with entered(top, parent) as folder:
        yield folder, name


def open_file(folder: int, name: str) -> BinaryIO:
    fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(errno.EINVAL, "it is no longer a file", name)
    return open(fd, "rb")


def fingerprint(folder: int, name: str, node: Node) -> str:
    """A digest of a link's text or a small file's content. Empty where there is none."""
    with contextlib.suppress(PermissionError):
        if node.form == stat.S_IFLNK:
            return hashlib.sha256(os.fsencode(os.readlink(name, dir_fd=folder))).hexdigest()
        if node.form == stat.S_IFREG and node.size <= _MAX_FINGERPRINTED:
            with open_file(folder, name) as file:
                return hashlib.sha256(file.read(node.size + 1)).hexdigest()
    return ""


def unlock(folder: int, name: str, node: Node) -> None:
    """Undo a `chmod` that would keep us out. Only for the layer, which nothing else is using."""
    if node.form in (stat.S_IFDIR, stat.S_IFREG) and node.mode & 0o7777 != node.permissions:
        os.chmod(name, node.permissions, dir_fd=folder)


def empty(top: int) -> None:
    """Remove all that is in a folder of ours, however deep, with few descriptors."""
    while names := os.listdir(top):
        for name in names:
            if not _remove_unless_folder(top, name):
                with entered(top, name) as folder:
                    for inner in os.listdir(folder):
                        if not _remove_unless_folder(folder, inner):
                            lifted = os.urandom(12).hex()
                            os.rename(inner, lifted, src_dir_fd=folder, dst_dir_fd=top)
                os.rmdir(name, dir_fd=top)


def _remove_unless_folder(folder: int, name: str) -> bool:
    try:
        os.unlink(name, dir_fd=folder)
    except IsADirectoryError:
        os.chmod(name, stat.S_IRWXU, dir_fd=folder)
        return False
    return True


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Give an error the whole path, where the system call knew one name of it."""
    try:
        yield
    except OSError as error:
        raise ReviewError(f"{quoted(path)}: {error.strerror}") from None


def quoted(path: str) -> str:
    """A name that is one harmless word on a terminal. An odd one is quoted as bash reads it."""
    if path.isprintable() and not any(char in path for char in " \\'\""):
        return path
    if path.isprintable() and not any(char in path for char in "\\'"):
        return f"'{path}'"
    return "$'" + "".join(map(_escaped, path)) + "'"


def _escaped(char: str) -> str:
    if char.isprintable():
        return "\\" + char if char in "\\'" else char
    return "".join(f"\\x{byte:02x}" for byte in os.fsencode(char))
