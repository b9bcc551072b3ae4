"""What the guest boots from, in memory, so that nothing is left on disk however it ends."""

import os
import shutil
import stat
from collections.abc import Sequence
from typing import BinaryIO

from nacre._drivers import bundle
from nacre._drivers.vm.inside import MODULES, TOKEN

BUNDLE = "/bundle"
_GUEST = "nacre._drivers.vm.guest"


def init_command() -> list[str]:
    return bundle.command(BUNDLE, _GUEST)


def copy_of(path: str) -> int:
    """For a process that may no longer be allowed to open `path`."""
    fd = os.memfd_create("kernel")
    with open(path, "rb") as source, open(fd, "wb", closefd=False) as target:
        shutil.copyfileobj(source, target)
    return fd


def build(bundles: str, modules: Sequence[str], token: str) -> int:
    folder = bundle.ensure(bundles, _GUEST)
    files = {f"{MODULES}/{os.path.basename(path)}": path for path in modules}
    folders = [MODULES]
    for top, _, names in os.walk(folder):
        folders.append(BUNDLE + top.removeprefix(folder))
        files |= {f"{folders[-1]}/{name}": f"{top}/{name}" for name in names}
    fd = os.memfd_create("initrd")
    with open(fd, "wb", closefd=False) as archive:
        for name in folders:
            _add(archive, name, stat.S_IFDIR | 0o755)
        for name, path in files.items():
            with open(path, "rb") as file:
                _add(archive, name, stat.S_IFREG | 0o755, file.read())
        _add(archive, TOKEN, stat.S_IFREG | 0o400, token.encode())
        _add(archive, "TRAILER!!!", 0)
    return fd


def _add(archive: BinaryIO, path: str, mode: int, content: bytes = b"") -> None:
    """A member of a cpio archive in the "newc" format."""
    name = os.fsencode(path.lstrip("/")) + b"\0"
    numbers = (0, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name), 0)
    for part in (b"070701" + b"".join(b"%08x" % n for n in numbers) + name, content):
        archive.write(part)
        archive.write(bytes(-len(part) % 4))
