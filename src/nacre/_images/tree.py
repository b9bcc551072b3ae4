"""A folder taken as a root: the kernel resolves each path in it, and no link or `..` leads out."""

import ctypes
import os
import struct

from nacre._images.image import ImageError

MAX_DEPTH = 128
MAX_TEXT_BYTES = 4 * 2**20  # of a manifest, a configuration or an account file

_SYS_OPENAT2 = 437  # on every architecture
_RESOLVE_NO_MAGICLINKS, _RESOLVE_IN_ROOT = 0x02, 0x10
_libc = ctypes.CDLL(None, use_errno=True)


class Tree:
    """Nothing else may write the folder meanwhile."""

    def __init__(self, folder: str) -> None:
        self.folder = os.path.realpath(folder)

    def find(self, path: str) -> str | None:
        """The host path that `path` leads to, which has no link in it."""
        try:
            return self._real(path)
        except OSError:
            return None

    def make_folder(self, path: str) -> str:
        """Like `find`, making what is missing."""
        try:
            found = self._real(path + "/.")
        except FileNotFoundError:
            self._check_depth(path.strip("/"))
            parent, name = os.path.split(path.rstrip("/"))
            os.mkdir(found := f"{self.make_folder(parent)}/{name}")
            os.chmod(found, 0o755)
        self._check_depth(found.removeprefix(self.folder + "/") if found != self.folder else "")
        return found

    def read(self, path: str) -> bytes | None:
        if not (found := self.find(path)) or not os.path.isfile(found):
            return None
        with open(found, "rb") as file:
            if len(data := file.read(MAX_TEXT_BYTES + 1)) > MAX_TEXT_BYTES:
                raise ImageError(f"its {path} is over {MAX_TEXT_BYTES >> 20} MiB")
        return data

    def sync(self) -> None:
        """So that a power cut cannot leave a finished image with empty files."""
        fd = os.open(self.folder, os.O_RDONLY)
        _libc.syncfs(fd)
        os.close(fd)

    def _check_depth(self, path: str) -> None:
        if path.count("/") >= MAX_DEPTH:
            raise ImageError(f"it has folders over {MAX_DEPTH} deep")

    def _real(self, path: str) -> str:
        if "\0" in path:
            raise ImageError("a path in it has a NUL character")
        resolve = _RESOLVE_IN_ROOT | _RESOLVE_NO_MAGICLINKS
        how = struct.pack("QQQ", os.O_PATH | os.O_CLOEXEC, 0, resolve)
        root = os.open(self.folder, os.O_PATH)
        try:
            while (fd := _openat2(root, os.fsencode(path), how)) < 0:
                error = OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
                if not isinstance(error, BlockingIOError):  # a rename anywhere raced with a `..`
                    raise error
        finally:
            os.close(root)
        try:
            real = os.readlink(f"/proc/self/fd/{fd}")
        finally:
            os.close(fd)
        if not f"{real}/".startswith(f"{self.folder}/"):
            raise ImageError(f"{self.folder} was moved while it was in use")
        return real


def _openat2(folder: int, path: bytes, how: bytes) -> int:
    number, fd, size = map(ctypes.c_long, (_SYS_OPENAT2, folder, len(how)))
    return int(_libc.syscall(number, fd, path, how, size))
