"""Builds the sandbox's root from a layout: an empty tmpfs, and only what the steps put on it.

The kept home and the work folder are the agent's, and may be changing under another sandbox. So
no link is ever followed here: the planner has resolved those that it trusts.
"""

from __future__ import annotations

import errno
import os
import stat

from nacre._channel.message import Message
from nacre._drivers.native import mounts
from nacre._drivers.native.mounts import NODEV, NOSUID, RDONLY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_SEALED = RDONLY | NOSUID | NODEV
_FROM_HOST = ("system", "user", "home", "lower", "device")
_USERS_OWN = ("user", "home", "lower")
_SANDBOXS_OWN = ("tmpfs", "home", "upper", "image")  # where mount points may be made


class Root:
    """A step is (kind, path, source, writable), parents first. The kinds:

    system, user, device   a host path; root's sandbox sees a `user` path as its owner does
    home                   the kept home folder
    tmpfs, proc, devpts    a new file system
    lower, upper           a host folder to lie under an overlay, and a tmpfs to take its writes
    overlay                `source` is lower:upper:work, on earlier steps' mounts, which then go
    image                  a part of the overlay at `source`, which goes after the last step
    link, text             a symbolic link to `source`, or a file that holds it
    """

    def __init__(self, layout: Message) -> None:
        self._steps: list[tuple[str, str, str, bool]] = layout.get("steps", list)
        self._scratch = layout.get("scratch", str)
        self._covers: dict[str, str] = layout.get("covers", dict)
        self._sealed = layout.strings("sealed")
        self._pinned = layout.strings("pinned")
        self._hidden = layout.strings("hidden")
        self.trees: dict[str, int] = {}  # by path: the mount that its step will attach
        self._kinds: dict[str, str] = {}
        self._read_only: list[int] = []  # once their mount points are made
        self._root = -1
        self._folders: dict[str, tuple[int, str]] = {}  # passed so far: open, and on which kind

    def hide(self, paths: list[str]) -> None:
        self._hidden += paths

    def seal_proc(self) -> None:
        self._steps = [(*step[:3], step[3] and step[0] != "proc") for step in self._steps]

    def open_sources(self, mapping: Callable[[int, int], int] | None = None) -> None:
        """Take hold of the host's paths. `mapping(uid, gid)` gives the namespace to map ids by."""
        for kind, path, source, writable in self._steps:
            if kind not in _FROM_HOST or path in self.trees:
                continue
            # A device can be written through a read-only mount, but not have its mode changed.
            attributes = NOSUID | (RDONLY if kind == "device" else NODEV if writable else _SEALED)
            fd = mounts.open_path(source)
            info = os.fstat(fd)
            if stat.S_ISLNK(info.st_mode):
                raise OSError(errno.ELOOP, "it has just become a link", source)
            self.trees[path] = mounts.clone_tree(fd, attributes, source)
            os.close(fd)
            if mapping and kind in _USERS_OWN:
                try:
                    mounts.map_ids(self.trees[path], mapping(info.st_uid, info.st_gid), source)
                except OSError:
                    if writable or kind == "lower":  # others still serve, with any user's rights
                        raise

    def close_sources(self) -> None:
        while self.trees:
            os.close(self.trees.popitem()[1])

    def enter(self) -> list[tuple[str, bool]]:
        """Build the root and move into it. Returns what was granted, as (path, writable)."""
        umask = os.umask(0o022)
        mounts.stop_propagation()
        self._root = mounts.new_filesystem("tmpfs", NOSUID | NODEV, mode="755")
        self._attach(os.dup(self._root), mounts.open_path("/"), "/")
        for step in self._steps:
            self.place(*step)
        for whole in {source for kind, _, source, _ in self._steps if kind == "image"}:
            mounts.detach(fd := self._open(whole), whole)
            os.close(fd)
            self._forget(whole)
        self._guard()
        self._forget("")
        mounts.pivot_root(self._root)
        for mount in (*self._read_only, self._root):
            mounts.make_read_only(mount)
            os.close(mount)
        os.umask(umask)
        covered = tuple(f"{path}/" for path in (*self._hidden, self._scratch))
        return [
            (path, writable)
            for kind, path, _, writable in self._steps
            if kind != "link" and not path.startswith(covered)
        ]

    def place(self, kind: str, path: str, source: str, writable: bool) -> None:
        if kind == "link":
            os.close(self._make(path, stat.S_IFLNK, source))
        elif kind == "text":
            os.close(self._make(path, stat.S_IFREG, source))
        else:
            if kind == "overlay":
                tree = self._overlay(*source.split(":"))
            elif kind == "image":
                tree = mounts.clone_tree(fd := self._open(source + path), NOSUID | NODEV, path)
                os.close(fd)
            elif kind in _FROM_HOST:
                tree = self.trees.pop(path)
            else:
                tree = mounts.own_filesystem(kind, writable)
            if kind in ("tmpfs", "image") and not writable:
                self._read_only.append(os.dup(tree))
            form = stat.S_IFDIR if stat.S_ISDIR(os.fstat(tree).st_mode) else stat.S_IFREG
            self._attach(tree, self._make(path, form), path)
            self._kinds[path] = kind

    def _overlay(self, lower: str, upper: str, work: str) -> int:
        """It keeps its own hold on its parts, so no way to them is left inside."""
        fds = {"lowerdir": self._open(lower), "upperdir": self._make(upper, stat.S_IFDIR)}
        fds["workdir"] = self._make(work, stat.S_IFDIR)
        parts = {name: f"/proc/self/fd/{fd}" for name, fd in fds.items()}
        tree = mounts.new_filesystem("overlay", NOSUID | NODEV, "userxattr", index="off", **parts)
        if os.fstatvfs(tree).f_flag & os.ST_RDONLY:  # how it takes a work folder it cannot use
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), "fsconfig(overlay)")
        for path in (lower, os.path.dirname(upper)):
            fds[path] = self._open(path)
            mounts.detach(fds[path], path)
            self._forget(path)
        for fd in fds.values():
            os.close(fd)
        return tree

    def _is_deleted_in_a_layer(self, path: str) -> bool:
        """Whether the host's `path` is missing because an earlier run deleted it."""
        layers = tuple(f"{top}/" for top, kind in self._kinds.items() if kind == "overlay")
        return path.startswith(layers) and not self._form(path)

    def _guard(self) -> None:
        """Pin, seal, cover and hide what exists of the paths named for that."""
        blank_file, blank_folder, stack = (f"{self._scratch}/{n}" for n in ("file", "dir", "pins"))
        os.close(self._make(blank_file, stat.S_IFREG))
        os.close(self._make(blank_folder, stat.S_IFDIR))
        for blank in (blank_file, blank_folder):
            os.chmod(blank[1:], 0, dir_fd=self._root)
        # The kernel will not rename or remove a mount point, in whichever view of it. Pinning a
        # path in a second view, out of sight, spares the agent's view a border that renames
        # could not cross.
        for number, path in enumerate(self._pinned):
            if self._is_deleted_in_a_layer(path):
                continue
            parent, name = os.path.split(path)
            os.close(self._make(f"{stack}/{number}", stat.S_IFDIR))
            self._show(parent, f"{stack}/{number}")
            self._show(path, f"{stack}/{number}/{name}")
        for path in self._sealed:
            if not self._is_deleted_in_a_layer(path):
                self._show(path, path)
        for path, source in self._covers.items():
            if self._form(path) in (stat.S_IFREG, stat.S_IFLNK):
                self._show(source, path)
        for path in [*self._hidden, self._scratch]:
            if form := self._form(path):
                self._show(blank_folder if form == stat.S_IFDIR else blank_file, path)

    def _show(self, source: str, path: str) -> None:
        """Show one path of the new root, read-only, at another."""
        fd = self._open(source)
        self._attach(mounts.clone_tree(fd, _SEALED, source), self._open(path), path)
        os.close(fd)

    def _attach(self, tree: int, target: int, path: str) -> None:
        mounts.move_mount(tree, target, path)
        os.close(tree)
        os.close(target)
        self._forget(path)

    def _open(self, path: str) -> int:
        return mounts.open_path("." + path, self._root)

    def _form(self, path: str) -> int:
        return mounts.form_at("." + path, self._root)

    def _make(self, path: str, form: int, content: str = "") -> int:
        """Open `path`, first making it and its parents wherever the sandbox owns the folder."""
        parent, _, name = path.rpartition("/")
        if parent and parent not in self._folders:
            fd = self._make(parent, stat.S_IFDIR)
            self._folders[parent] = fd, self._kinds.get(parent) or self._folder_above(parent)[1]
        folder, kind = self._folder_above(path)
        try:
            if kind == "home":  # an earlier run may have closed it
                os.chmod(".", stat.S_IMODE(os.fstat(folder).st_mode) | stat.S_IRWXU, dir_fd=folder)
            if kind in _SANDBOXS_OWN:
                ensure_entry(folder, name, form, content)
            return mounts.open_path(name, folder)
        except OSError as error:
            raise OSError(error.errno, error.strerror, f"making {path}") from None

    def _folder_above(self, path: str) -> tuple[int, str]:
        parent = path.rpartition("/")[0]
        return self._folders[parent] if parent else (self._root, "tmpfs")

    def _forget(self, top: str) -> None:
        """The folders from `top` down, which a mount has covered or taken away."""
        for path in [path for path in self._folders if f"{path}/".startswith(f"{top}/")]:
            os.close(self._folders.pop(path)[0])


def make_below(folder: str, path: str, form: int, content: str = "") -> None:
    """No link is followed, and what an earlier run left in the way is moved aside."""
    fd, names = mounts.open_path(folder), path.strip("/").split("/")
    try:
        for number, name in enumerate(names, 1):
            os.chmod(f"/proc/self/fd/{fd}", stat.S_IMODE(os.fstat(fd).st_mode) | stat.S_IRWXU)
            ensure_entry(fd, name, form if number == len(names) else stat.S_IFDIR, content)
            outer, fd = fd, mounts.open_path(name, fd)
            os.close(outer)
    finally:
        os.close(fd)


def ensure_entry(folder: int, name: str, form: int, content: str) -> None:
    """Have a file of this form at `name`. What an earlier run left in the way is moved aside."""
    for _ in range(3):
        try:
            if form == stat.S_IFDIR:
                os.mkdir(name, dir_fd=folder)
            elif form == stat.S_IFLNK:
                os.symlink(content, name, dir_fd=folder)
            else:
                fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder)
                os.write(fd, os.fsencode(content))
                os.close(fd)
            return
        except FileExistsError:
            found = stat.S_IFMT(os.lstat(name, dir_fd=folder).st_mode)
        if found == stat.S_IFLNK == form:
            if os.readlink(name, dir_fd=folder) == content:
                return
            os.unlink(name, dir_fd=folder)
        elif found == form:
            return
        else:
            aside = f"{name}.moved-{os.urandom(4).hex()}"
            os.rename(name, aside, src_dir_fd=folder, dst_dir_fd=folder)
    raise OSError(errno.EBUSY, "something keeps replacing it")
