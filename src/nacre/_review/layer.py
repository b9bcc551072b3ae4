"""A work folder's layer in Nacre's state. Format 1 is a folder that holds:

    record.json    version, the work folder, the baseline, and the paths that a run sealed
    upper, work    the overlay's own two folders
    journal.json   while an apply is under way, what it would leave to be tidied
    trash          what is being removed

The lock is a `flock` on that folder. A layer with no changes in it is removed.
"""

import contextlib
import fcntl
import json
import os
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

from nacre._review import tree
from nacre._review.baseline import Baseline
from nacre._review.scan import Change, Scan, make_transparent
from nacre._review.tree import Node, ReviewError, is_folder, look, quoted
from nacre._workspace.places import Places
from nacre._workspace.view import UPPER, WORK

VERSION = 1
_RECORD, _JOURNAL, _TRASH = "record.json", "journal.json", "trash"
_LOCK_PATIENCE = 1.0  # seconds: a sandbox whose `nacre` was killed takes a moment to end


class Journal(NamedTuple):
    spare: str  # the name under which each new file is made
    folders: list[str]  # where that name may be
    opened: list[str]  # read-only folders, made writable for the time being
    swapped: list[str]  # paths that are missing for a moment, between a folder and a file


class Layer:
    """Use it in a `with` block, which holds the lock."""

    def __init__(self, places: Places) -> None:
        self.work = places.work
        self.folder = places.layer
        self.baseline = Baseline({}, {})
        self.sealed: set[str] = set()
        self._places = places
        self._loaded = False
        self._unreadable = False  # it may be in a later format, so only a discard removes it

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self.lock = self._take_lock()
            stack.callback(os.close, self.lock)
            self.host = os.open(self.work, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, self.host)
            self._held = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        with self._held:
            if look(self.lock, UPPER) is None and not self._unreadable:
                tree.empty(self.lock)
                os.rmdir(self.folder)

    def upper(self) -> contextlib.AbstractContextManager[int]:
        os.chmod(UPPER, stat.S_IRWXU, dir_fd=self.lock)
        return tree.entered(self.lock, UPPER)

    def begin(self, sealed: Iterable[str]) -> None:
        """Make ready for a run, which will find the host's files as they are now."""
        scan = self._scan(prune=True)
        folders, covers = (scan.folders, scan.covers) if scan else ((), ())
        self.baseline = self.baseline.renewed(self.work, folders, covers)
        self.sealed.update(sealed)
        self._save()
        self._throw_away(self.lock, WORK)
        for name in (WORK, UPPER):
            with contextlib.suppress(FileExistsError):
                os.mkdir(name, dir_fd=self.lock)
        os.chmod(UPPER, Node.of(os.fstat(self.host)).permissions, dir_fd=self.lock)
        try:
            os.setxattr(f"{self.folder}/{WORK}", "user.nacre", b"")
        except OSError as error:
            raise ReviewError(
                f"--review needs extended attributes in {self.folder}: {error.strerror}\n"
                "  set XDG_STATE_HOME to a folder on a local disk"
            ) from None

    def changes(self, prune: bool = False) -> list[Change]:
        """What differs from the host now, parents first. `prune` drops the other entries."""
        scan = self._scan(prune)
        if scan is None or not scan.changes:
            self.discard_all()
            return []
        return scan.changes

    def discard_all(self) -> None:
        with contextlib.suppress(ReviewError, OSError):  # nothing may keep a layer alive
            self._load()
        self._unreadable = False
        self._throw_away(self.lock, UPPER)

    def discard(self, paths: Sequence[str]) -> None:
        """Drop the layer's entries at and below these paths. It needs no scan, so that it can
        bring a layer back under the limits."""
        self._load()
        for path in paths:
            with self._holder(path):
                pass  # all are found before any is dropped
        for path in sorted(set(paths), reverse=True):
            with self._holder(path) as (folder, name):
                self._throw_away(folder, name)

    @contextlib.contextmanager
    def applying(self, journal: Journal) -> Iterator[None]:
        self._write(_JOURNAL, journal._asdict())
        try:
            yield
        finally:
            self._recover()

    def _take_lock(self) -> int:
        deadline = time.monotonic() + _LOCK_PATIENCE
        while time.monotonic() < deadline:
            self._places.make_state(self.folder)
            with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as stack:
                stack.callback(os.close, fd := os.open(self.folder, os.O_RDONLY))
                try:
                    fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    time.sleep(0.02)
                    continue
                if os.path.samestat(os.fstat(fd), os.stat(self.folder)):  # not removed meanwhile
                    stack.pop_all()
                    return fd
        raise ReviewError(
            f"the changes to {self.work} are in use\n"
            "  wait for the other `nacre run --review` or `nacre changes` there to end"
        )

    def _scan(self, prune: bool) -> Scan | None:
        self._load()
        if look(self.lock, UPPER) is None:
            return None
        known = len(self.baseline.digests)
        with self.upper() as upper:
            scan = Scan(upper, self.host, self.baseline, prune)
        if len(self.baseline.digests) != known:
            self._save()
        return scan

    @contextlib.contextmanager
    def _holder(self, path: str) -> Iterator[tuple[int, str]]:
        """The folder of the layer that has an entry for `path`, and its name there."""
        with contextlib.ExitStack() as stack, tree.naming(path):
            folder, name, place = self.lock, UPPER, ""
            for inner in path.split("/"):
                if (node := look(folder, name)) is None:
                    break
                if not is_folder(node):
                    raise part_of(path, place)
                tree.unlock(folder, name, node)
                folder = stack.enter_context(tree.entered(folder, name))
                make_transparent(folder, place, self.baseline)
                name, place = inner, tree.join(place, inner)
            if look(folder, name) is None:
                raise ReviewError(f"there is no change to {quoted(path)}")
            yield folder, name

    def _throw_away(self, folder: int, name: str) -> None:
        """It is gone in one step, however long the removal takes."""
        if node := look(folder, name):
            with contextlib.suppress(FileExistsError):
                os.mkdir(_TRASH, stat.S_IRWXU, dir_fd=self.lock)
            tree.unlock(folder, name, node)
            with tree.entered(self.lock, _TRASH) as trash:
                os.rename(name, os.urandom(12).hex(), src_dir_fd=folder, dst_dir_fd=trash)
                tree.empty(trash)

    def _load(self) -> None:
        if self._loaded or not (look(self.lock, _RECORD) or look(self.lock, UPPER)):
            return
        self._unreadable = True
        with self._reading(_RECORD) as record:
            nodes = {path: Node(*fields) for path, fields in record["baseline"].items()}
            self.baseline = Baseline(nodes, dict(record["digests"]))
            self.sealed = set(record["sealed"])
        self._loaded, self._unreadable = True, False
        self._recover()

    def _save(self) -> None:
        record = {
            "work": self.work,
            "sealed": sorted(self.sealed),
            "digests": self.baseline.digests,
            "baseline": self.baseline.nodes,
        }
        self._write(_RECORD, record)

    def _recover(self) -> None:
        """Tidy up after an apply, whether it ended, failed or was killed."""
        if look(self.lock, _JOURNAL) is None:
            return
        with self._reading(_JOURNAL) as fields:
            journal = Journal(*(fields[name] for name in Journal._fields))
        gone = contextlib.suppress(FileNotFoundError, NotADirectoryError)
        for path in journal.folders:
            with gone, tree.entered(self.host, path) as folder:
                if node := look(folder, journal.spare):
                    (os.rmdir if is_folder(node) else os.unlink)(journal.spare, dir_fd=folder)
        for path in journal.opened:
            with gone, tree.entered(self.host, path) as folder:
                if (mode := stat.S_IMODE(os.fstat(folder).st_mode)) & stat.S_IWUSR:
                    os.fchmod(folder, mode & ~stat.S_IWUSR)
        for path in journal.swapped:
            with gone, tree.beside(self.host, path) as (folder, name):
                if look(folder, name) is None:  # we removed it, and not the user
                    self.baseline.nodes.pop(path, None)
        if journal.swapped:
            self._save()
        os.unlink(_JOURNAL, dir_fd=self.lock)

    @contextlib.contextmanager
    def _reading(self, name: str) -> Iterator[dict[str, Any]]:
        try:
            with tree.open_file(self.lock, name) as file:
                fields = json.load(file)
            if fields["version"] != VERSION:
                raise ReviewError(
                    f"the changes in {self.folder} are in format {fields['version']!r}, and this "
                    f"nacre reads format {VERSION}\n  settle them with the nacre that made them"
                )
            yield fields
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            raise ReviewError(
                f"{self.folder}/{name} is damaged, so the changes cannot be checked\n"
                f"  copy what you need from {self.folder}/{UPPER}, then run: nacre changes discard"
            ) from None

    def _write(self, name: str, fields: dict[str, Any]) -> None:
        path = f"{self.folder}/{name}"
        with tree.naming(path), open(f"{path}.new", "w", encoding="ascii") as file:
            file.write(json.dumps({"version": VERSION, **fields}, separators=(",", ":")))
            file.flush()
            os.fsync(file.fileno())
            os.rename(file.name, path)
            os.fsync(self.lock)


def part_of(path: str, entry: str) -> ReviewError:
    return ReviewError(
        f"{quoted(path)} goes with {quoted(entry)}, which was deleted or replaced as a whole\n"
        "  name that instead"
    )


def select(changes: Sequence[Change], paths: Sequence[str]) -> list[Change]:
    """The changes at and below these paths. No path means all."""
    for path in paths:
        if not any(tree.below(change.path, path) for change in changes):
            raise ReviewError(f"there is no change to {quoted(path)}")
    return [c for c in changes if not paths or any(tree.below(c.path, path) for path in paths)]
