"""Compares the layer with the host, and can leave in it only what still differs.

The layer is the upper folder of an overlay. A file or link in it replaces the host's, a character
device 0:0 (a whiteout) deletes it, and a folder is merged with the host's unless marked opaque.
Each tidying step leaves what a sandbox would see as it was, so a scan can be cut short anywhere.
"""

import contextlib
import itertools
import os
import stat
from collections.abc import Callable
from typing import NamedTuple

from nacre._review import tree
from nacre._review.baseline import Baseline
from nacre._review.tree import Node, ReviewError, is_folder, join, look

MAX_ENTRIES = 500_000
MAX_DEPTH = 100
MAX_PATH_BYTES = 3072
MAX_FILE_BYTES = 8 << 30
OPAQUE = "user.overlay.opaque"
_ORDINARY = (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR)


class Change(NamedTuple):
    path: str
    old: Node | None  # on the host now
    new: Node | None
    entry: str  # the layer's entry behind it: for what a deleted folder held, that folder
    conflict: str = ""  # the host's was created, changed or deleted meanwhile
    excess: str = ""  # the limit that it is over
    target: str = ""  # of a new link

    @property
    def special(self) -> bool:
        """A FIFO, socket or device, which is never applied."""
        return self.new is not None and self.new.form not in _ORDINARY


class Scan:
    """Without `prune`, entries that make no difference stay: the host may yet change back."""

    def __init__(self, upper: int, host: int, baseline: Baseline, prune: bool) -> None:
        self._prune = prune
        self.changes: list[Change] = []  # parents first
        self.folders: set[str] = set()  # of the layer, merged with the host's
        self.covers: set[str] = set()  # its other entries
        self._baseline = baseline
        self._left = MAX_ENTRIES
        self._compare_folder("", upper, host)

    def _names(self, path: str, folder: int) -> list[str]:
        with os.scandir(folder) as entries:
            names = sorted(entry.name for entry in itertools.islice(entries, self._left + 1))
        self._left -= len(names)
        if self._left < 0:
            raise ReviewError(
                f"the changes cover over {MAX_ENTRIES:,} files, counted as far as "
                f"{tree.quoted(path or '.')}\n  drop some with: nacre changes discard PATH"
            )
        return names

    def _compare_folder(self, parent: str, upper: int, host: int | None) -> None:
        for name in self._names(parent, upper):
            with tree.naming(path := join(parent, name)):
                self._compare(path, upper, host, name)

    def _compare(self, path: str, upper: int, host: int | None, name: str) -> None:
        info = os.lstat(name, dir_fd=upper)
        old, new = look(host, name), Node.of(info)
        tree.unlock(upper, name, new)
        if stat.S_ISCHR(new.mode) and not info.st_rdev:
            if host is None or old is None:
                return self._drop(os.unlink, upper, name)
            self._delete(path, path, host, name, old)
        elif excess := _excess(path, new):
            self.changes.append(Change(path, old, new, path, excess=excess))
        elif new.form not in _ORDINARY:
            self.changes.append(Change(path, old, new, path))
        elif is_folder(new):
            return self._merge(path, upper, host, name, old, new)
        elif host is not None and old is not None and _same(upper, host, name, old, new):
            return self._drop(os.unlink, upper, name)
        else:
            target = os.readlink(name, dir_fd=upper) if new.form == stat.S_IFLNK else ""
            conflict = self._baseline.conflict(path, host, name, old)
            self.changes.append(Change(path, old, new, path, conflict, target=target))
            if host is not None and is_folder(old):
                self._delete_inside(path, path, host, name)
        self.covers.add(path)

    def _merge(
        self, path: str, upper: int, host: int | None, name: str, old: Node | None, new: Node
    ) -> None:
        then = self._baseline.nodes.get(path)
        untouched = then is not None and is_folder(then) and then.permissions == new.permissions
        settled, conflict = False, self._baseline.conflict(path, host, name, old)
        if old is not None and is_folder(old):
            settled = untouched or old.permissions == new.permissions
            if old.permissions == new.permissions:
                self._baseline.nodes[path] = old
            elif then is not None and then.permissions != old.permissions:
                conflict = "changed"
        if not settled:
            self.changes.append(Change(path, old, new, path, conflict))
        with contextlib.ExitStack() as stack:
            inner = stack.enter_context(tree.entered(upper, name))
            if host is not None:
                host = stack.enter_context(tree.entered(host, name)) if is_folder(old) else None
            make_transparent(inner, path, self._baseline)
            before = len(self.folders) + len(self.covers)
            self._compare_folder(path, inner, host)
        if len(self.folders) + len(self.covers) > before or not (settled or untouched):
            self.folders.add(path)
        else:
            self._drop(os.rmdir, upper, name)
            if not settled:  # the user removed a folder that the agent only passed through
                self.changes.pop()

    def _drop(self, remove: Callable[..., None], upper: int, name: str) -> None:
        if self._prune:
            remove(name, dir_fd=upper)

    def _delete(self, path: str, entry: str, host: int, name: str, old: Node) -> None:
        conflict = self._baseline.conflict(path, host, name, old)
        excess = _excess(path, None)
        self.changes.append(Change(path, old, None, entry, conflict, excess))
        if is_folder(old) and not excess:
            self._delete_inside(path, entry, host, name)

    def _delete_inside(self, path: str, entry: str, host: int, name: str) -> None:
        with tree.naming(path), tree.entered(host, name) as folder:
            for inner in self._names(path, folder):
                if old := look(folder, inner):
                    self._delete(join(path, inner), entry, folder, inner, old)


def make_transparent(folder: int, path: str, baseline: Baseline) -> None:
    """Turn a replaced folder into a merged one with a whiteout for each name that it hid. Then
    each entry stands alone, and what the user has added since is not taken for deleted."""
    try:
        if os.getxattr(folder, OPAQUE) != b"y":
            return
    except OSError:
        return
    for name in baseline.names.get(path, ()):
        node = look(folder, name)
        if node is None:
            os.mknod(name, stat.S_IFCHR, 0, dir_fd=folder)
        elif is_folder(node):
            tree.unlock(folder, name, node)
            with tree.entered(folder, name) as inner:
                os.setxattr(inner, OPAQUE, b"y")
    os.removexattr(folder, OPAQUE)


def _excess(path: str, new: Node | None) -> str:
    if path.count("/") >= MAX_DEPTH:
        return f"over {MAX_DEPTH} folders deep"
    if len(os.fsencode(path)) > MAX_PATH_BYTES:
        return f"its path is over {MAX_PATH_BYTES} bytes"
    if new is not None and new.size > MAX_FILE_BYTES:
        return f"over {MAX_FILE_BYTES >> 30} GiB"
    return ""


def _same(upper: int, host: int, name: str, old: Node, new: Node) -> bool:
    if (old.form, old.permissions, old.size) != (new.form, new.permissions, new.size):
        return False
    if new.form == stat.S_IFLNK:
        return os.readlink(name, dir_fd=upper) == os.readlink(name, dir_fd=host)
    try:
        with tree.open_file(upper, name) as ours, tree.open_file(host, name) as theirs:
            while (chunk := ours.read(tree.CHUNK)) == theirs.read(tree.CHUNK):
                if not chunk:
                    return True
    except PermissionError:
        pass  # the host's cannot be read, so it counts as different
    return False
