"""Host paths, and the links on the way to them."""

import _thread
import contextlib
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence

from nacre._hints import NamedTuple

_MAX_LINKS = 40
_look = _thread._local()


class WorkspaceError(Exception):
    """The files asked for cannot be given safely. The message says what to do instead."""


class Resolved(NamedTuple):
    real: str
    links: dict[str, str]  # each link passed, at its own real place: its text

    def link_in(self, folders: Iterable[str]) -> str | None:
        """The first link passed that lies in one of these folders."""
        folders = tuple(folders)
        return next((link for link in self.links if within_any(link, folders)), None)


class Sides(NamedTuple):
    """Whose file a path inside names. Without an image, it is always the host's."""

    image: str = ""  # the host folder that holds it
    host: tuple[str, ...] = ()  # what is the host's all the same

    def in_image(self, path: str) -> bool:
        return bool(self.image) and not within_any(path, self.host)

    def locate(self, real: str) -> str:
        """Where the host has a path that has no link on the way."""
        return self.image + real if self.in_image(real) else real

    def resolve(self, path: str) -> Resolved:
        return resolve(path, self.locate)

    def mode(self, path: str) -> int:
        """Of what `path` leads to, or 0 if there is nothing."""
        try:
            if not self.image:
                return os.stat(path).st_mode
            mode = os.lstat(self.locate(self.resolve(path).real)).st_mode
        except OSError:
            return 0
        return 0 if stat.S_ISLNK(mode) else mode

    def names_in(self, folder: str) -> list[str]:
        return names_in(self.locate(self.resolve(folder).real)) if self.mode(folder) else []


class HostMount(NamedTuple):
    path: str
    root: str  # the part of its file system that it shows
    kind: str
    options: list[str]  # of the file system
    writable: bool


def parents(path: str) -> list[str]:
    """Outermost first, without the root."""
    return [path[:at] for at in range(1, len(path)) if path[at] == "/"]


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def within_any(path: str, folders: Iterable[str]) -> bool:
    return any(within(path, folder) for folder in folders)


@contextlib.contextmanager
def one_look() -> Iterator[None]:
    """Within it, this thread reads each link once: a plan passes the same folders many times."""
    _look.targets = {}
    try:
        yield
    finally:
        del _look.targets


def real_path(path: str) -> str:
    return resolve(path).real


def resolve(path: str, locate: Callable[[str], str] = str) -> Resolved:
    """Like `realpath`, keeping the links. What does not exist is taken as written."""
    real, links, hops = "", dict[str, str](), 0
    targets: dict[str, str] = getattr(_look, "targets", {})
    names = (path if path.startswith("/") else f"{os.getcwd()}/{path}").split("/")[::-1]
    while names:
        name = names.pop()
        if name == "..":
            real = real.rpartition("/")[0]
        elif name not in ("", "."):
            if (target := targets.get(place := locate(f"{real}/{name}"))) is None:
                try:
                    target = targets[place] = os.readlink(place)
                except OSError:
                    target = targets[place] = ""
            if not target:
                real += "/" + name
                continue
            if (hops := hops + 1) > _MAX_LINKS:
                return Resolved(f"{real}/{name}", links)  # a loop: it exists for nobody
            links[f"{real}/{name}"] = target
            names += target.split("/")[::-1]
            real = "" if target.startswith("/") else real
    return Resolved(real or "/", links)


def beyond(path: str, folders: Sequence[str]) -> bool:
    """Whether neither the path nor a link on the way to it is in one of the folders."""
    found = resolve(path)
    return not (found.link_in(folders) or within_any(found.real, folders))


def resolve_output(flag: str, path: str, writable: Iterable[str]) -> str:
    """The real path of a file that Nacre is to write, which an agent must not have chosen."""
    found = resolve(path)
    if os.path.islink(found.real):
        raise WorkspaceError(f"{flag} {path}: its links lead in a circle")
    if link := found.link_in(writable):
        raise WorkspaceError(
            f"{flag} {path}: {link} is a link that an agent could have written\n"
            f"  if you mean to write to {found.real}, name that path"
        )
    return found.real


def mount_table() -> list[HostMount]:
    def text(field: bytes) -> str:
        return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), field))

    with open("/proc/self/mountinfo", "rb") as table:
        rows = [list(map(text, line.rstrip(b"\n").split(b" "))) for line in table]
    return [
        HostMount(row[4], row[3], row[-3], row[-1].split(","), row[5][:2] == "rw") for row in rows
    ]


def names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def read_start(path: str, size: int) -> str:
    """The start of a regular file as text, or nothing. A planted FIFO must not make us wait."""
    try:
        if not os.path.isfile(path):
            return ""
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return file.read(size).decode("utf-8", "surrogateescape").removeprefix("\ufeff")
    except OSError:
        return ""
