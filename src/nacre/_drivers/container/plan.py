"""From a layout to the mounts that an engine can make, and what pid 1 must then find.

The root is the engine's image, read-only. Each writable folder is a mount from the host, and so is
each guard. An engine follows links, here and in the container, and the agent of another sandbox
may be changing them. So we open each source without, and pid 1 checks that it got that very file.
"""

import os
import shutil
import stat
from typing import NamedTuple

from nacre._channel.message import Message
from nacre._drivers.container.identity import Identity, renumbered
from nacre._drivers.container.stage import Stage
from nacre._drivers.native.mounts import form_at, open_path
from nacre._drivers.native.rootfs import make_below
from nacre._drivers.spec import RUNTIME_FOLDER, DriverError
from nacre._workspace.implicit import STANDARD_DEVICES
from nacre._workspace.paths import Sides, names_in, parents, within, within_any
from nacre._workspace.view import UPPER, Mount

_ENGINES_OWN = ("/dev", "/proc", "/run", "/sys")
_ALWAYS_COVERED = ("group", "hostname", "hosts", "passwd", "resolv.conf")  # in /etc


class Bind(NamedTuple):
    source: str
    writable: bool
    file: tuple[int, int] | None  # its device and inode, if it is on this machine


class Plan:
    def __init__(self, layout: Message, terms: Message, stage: Stage, who: Identity) -> None:
        self.binds: dict[str, Bind] = {}
        self.tmpfs: dict[str, bool] = {}  # whether the agent may write it
        self.devices: list[str] = []
        self.granted: list[tuple[str, bool]] = []
        self._terms, self._stage, self._who = terms, stage, who
        self._image = terms.get("image_root", str)
        self._own: dict[str, str] = {}  # the agent's folders, in which we make what is missing
        self._hidden = layout.strings("hidden")
        if os.path.lexists(self._image + RUNTIME_FOLDER):
            raise _in_the_way(RUNTIME_FOLDER, "Nacre's own files")
        self._mounts = [Mount(*fields) for fields in terms.get("mounts", list)]
        for mount in self._mounts:
            if not any(mount.path.startswith(f"{path}/") for path in self._hidden):
                self._place(mount)
        self._fill_runtime_folder(layout)
        self._guard(layout)

    def orders(self, layout: Message, umask: int, notes: list[str]) -> dict[str, object]:
        """For pid 1."""
        return {
            "binds": {path: (b.writable, *(b.file or ())) for path, b in self.binds.items()},
            "granted": self.granted,
            "limits": self._terms.get("limits", dict),
            "gpu": self._terms.get("gpu", bool),
            "umask": umask,
            "notes": notes,
            **{name: layout.fields[name] for name in ("tokens", "grace") if name in layout.fields},
        }

    def bind(self, path: str, source: str, writable: bool = False) -> None:
        info = _look(source)
        if stat.S_ISLNK(info.st_mode):
            raise DriverError(
                f"{path} is a link, and guarding a link in a container is not supported\n"
                "  put the file itself there, or use --driver native"
            )
        self.binds[path] = Bind(source, writable, (info.st_dev, info.st_ino))

    def _place(self, mount: Mount) -> None:
        kind, path, source, writable = mount
        if closed := self._closed_parent(path):
            self._own[closed] = self._new_folder()
            self.bind(closed, self._own[closed])
        if kind in ("link", "text"):
            made = self._make(path, stat.S_IFLNK if kind == "link" else stat.S_IFREG, source)
            if not made and not (self._form(path) == stat.S_IFLNK or within(path, "/dev")):
                raise DriverError(
                    f"{path} is a link, and granting one in a container is not supported\n"
                    "  name the real path"
                )
            return
        self._check_room(path)
        self.granted.append((path, writable or (kind == "proc" and self._terms.get("gpu", bool))))
        if kind == "device" and path not in STANDARD_DEVICES:
            self.devices.append(path)
        elif kind == "tmpfs" and path != self._terms.get("home", str):
            self._make(path, stat.S_IFDIR)
            self.tmpfs[path] = writable
        elif kind in ("tmpfs", "home") or (kind == "image" and writable):
            source = self._copy(mount) if kind == "image" else source or self._new_folder()
            self._share(path, source, writable, owned=True)
            self._own[path] = source
        elif kind in ("system", "user"):
            self._share(path, source, writable, owned=kind == "user")
        elif kind == "image" and self._holder(path):
            self._share(path, source, writable, owned=True)

    def _share(self, path: str, source: str, writable: bool, owned: bool) -> None:
        self._make(path, stat.S_IFDIR if stat.S_ISDIR(_look(source).st_mode) else stat.S_IFREG)
        if owned and self._who.needs_mapping:
            try:
                source = self._stage.map_owner(source, self._who.uid, self._who.gid)
            except OSError as error:
                if writable:  # a read-only path still serves, with the rights of any user
                    raise DriverError(
                        f"cannot make {path} the agent's own: {error.strerror}\n"
                        "  run nacre as an ordinary user"
                    ) from None
        self.bind(path, source, writable)

    def _new_folder(self) -> str:
        os.mkdir(folder := self._stage.new_place("own"))
        return folder

    def _copy(self, mount: Mount) -> str:
        """Of a part of the image. In a kept layer it is made once, and is an overlay's upper."""
        if not (layer := self._terms.get("layer", str)):
            return _copy(mount.source, self._stage.new_place("own"))
        kept = f"{layer}/{UPPER}{mount.path}"
        make_below(layer, os.path.dirname(kept).removeprefix(layer), stat.S_IFDIR)
        if not os.path.lexists(kept):
            draft = f"{layer}/draft"
            shutil.rmtree(draft, ignore_errors=True)
            os.rename(_copy(mount.source, draft), kept)
        return kept

    def _holder(self, path: str) -> str:
        """The mount that `path` is below, or nothing for the image."""
        return next((p for p in parents(path)[::-1] if p in self.binds or p in self.tmpfs), "")

    def _locate(self, path: str) -> str:
        """Where the host has what will be at `path`, if it does."""
        holder = path if path in self.binds or path in self.tmpfs else self._holder(path)
        if holder in self.tmpfs:
            return ""
        return (self.binds[holder].source if holder else self._image) + path.removeprefix(holder)

    def _form(self, path: str) -> int:
        return form_at(self._locate(path))

    def _make(self, path: str, form: int, content: str = "") -> bool:
        """The engine would make a mount point as root, and through any link."""
        if (holder := self._holder(path)) in self._own:
            make_below(self._own[holder], path.removeprefix(holder), form, content)
        return holder in self._own

    def _fill_runtime_folder(self, layout: Message) -> None:
        folder, uid, gid = f"{self._stage.folder}/runtime", self._who.uid, self._who.gid
        for kind, path, source, _ in layout.get("steps", list):
            if kind in ("text", "system") and within(path, RUNTIME_FOLDER):
                name = path.removeprefix(RUNTIME_FOLDER)
                os.makedirs(os.path.dirname(folder + name), exist_ok=True)
                if kind == "system":
                    shutil.copyfile(source, folder + name)
                else:
                    if name == "/passwd":
                        source = renumbered(source, layout.get("uid", int), uid, gid)
                    elif name == "/group":
                        source = renumbered(source, layout.get("gid", int), gid)
                    make_below(folder, name, stat.S_IFREG, source)
                self.granted.append((path, False))
        self.bind(RUNTIME_FOLDER, folder)

    def _guard(self, layout: Message) -> None:
        sealed = layout.strings("sealed")
        for path in sorted({*layout.strings("pinned"), *sealed}):
            if not within_any(os.path.dirname(path), (*sealed, *self._hidden)):
                self.bind(path, self._locate(path), writable=path not in sealed)
        for path, source in layout.get("covers", dict).items():
            if self._form(path) == stat.S_IFREG:
                self.bind(path, self._locate(source))
            elif path.removeprefix("/etc/") in _ALWAYS_COVERED:
                self._cover_missing(path, self._locate(source))
        blank_file, blank_folder = self._stage.new_place("own"), self._stage.new_place("own")
        os.mknod(blank_file, stat.S_IFREG)
        os.mkdir(blank_folder, 0)
        hidden = [*self._hidden, *self._not_granted()]
        for path in hidden:
            if self._form(path) and (closed := self._closed_parent(path)):
                self._share(closed, self._image + closed, False, owned=True)
            form = self._form(path)
            if form not in (0, stat.S_IFLNK) and not within_any(os.path.dirname(path), hidden):
                self.bind(path, blank_folder if form == stat.S_IFDIR else blank_file)

    def _cover_missing(self, path: str, source: str) -> None:
        """The engine makes the file, at the end of any link. Else it would add one of its own."""
        real = Sides(self._image).resolve(path).real
        if real != path and (self._holder(real) or within_any(real, ("/dev", "/proc", "/sys"))):
            raise _in_the_way(path, real)
        if real != path or not self._holder(path) or self._make(path, stat.S_IFREG):
            self.bind(real, source)
            self.granted.append((real, False))

    def _check_room(self, path: str) -> None:
        """Through its links, an image could have its own files mounted over those of pid 1."""
        if not self._holder(path):
            place = "/dev" if within(path, "/dev") else path
            for link in Sides(self._image).resolve(place).links:
                raise _in_the_way(link, path)

    def _not_granted(self) -> list[str]:
        """The image's folders that would not exist under the native driver."""
        shown = [*(mount.path for mount in self._mounts), RUNTIME_FOLDER, *_ENGINES_OWN]
        ways = {parent for path in (*shown, *self.binds) for parent in parents(path)}
        return [
            path
            for folder in ("", *ways)
            if not within_any(folder or "/", shown) and (not folder or self._form(folder))
            for path in (f"{folder}/{name}" for name in names_in(f"{self._image}{folder}/"))
            if path not in ways and path not in shown and self._form(path) == stat.S_IFDIR
            if names_in(self._image + path)
        ]

    def _closed_parent(self, path: str) -> str:
        """A folder of the image that only its owner may pass, as /root is. The agent may not be."""
        for way in parents(path):
            in_image = self._locate(way) == self._image + way and self._form(way)
            if in_image and not _look(self._image + way).st_mode & stat.S_IXOTH:
                return way
        return ""


def _in_the_way(path: str, of: str) -> DriverError:
    return DriverError(f"the image's {path} is in the way of {of}\n  use --driver native")


def _look(path: str) -> os.stat_result:
    fd = open_path(path)
    try:
        return os.fstat(fd)
    finally:
        os.close(fd)


def _copy(source: str, target: str) -> str:
    if os.path.isdir(source):
        return shutil.copytree(source, target, symlinks=True)
    return shutil.copy2(source, target)
