"""Changes as lines for a person. Whatever a terminal would act on is escaped, in a pipe too."""

import os
import stat
from collections.abc import Iterator, Mapping, Sequence

from nacre._audit.text import one_line
from nacre._review import tree
from nacre._review.hunks import hunks
from nacre._review.layer import Layer
from nacre._review.renames import find_renames
from nacre._review.risks import is_git_data
from nacre._review.scan import Change
from nacre._review.tree import Node, is_folder, quoted
from nacre._workspace.view import UPPER

MAX_DIFF_BYTES = 2 << 20
MAX_DIFF_LINES = 20_000
_FORMS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


class Report:
    """With `brief`, git's own data takes one line for all of it."""

    def __init__(
        self, layer: Layer, changes: Sequence[Change], flagged: Mapping[str, str], brief: bool
    ) -> None:
        self._layer = layer
        self._flagged = flagged
        self._changes = [change for change in changes if not (brief and self._is_routine(change))]
        self._routine = len(changes) - len(self._changes)
        plain = [c for c in self._changes if not (c.conflict or c.excess)]
        self._renamed = find_renames(layer, [c for c in plain if c.new or c.path not in flagged])
        sources = {change.path for change in self._renamed.values()}
        self._changes = [change for change in self._changes if change.path not in sources]

    def listing(self) -> Iterator[str]:
        if self._routine:
            yield f"modified  .git/  ({self._routine:,} changes to commits, branches and the index)"
        yield from map(self._line, self._changes)

    def diff(self) -> Iterator[str]:
        if self._routine:
            yield f"# {next(self.listing())}"
        for change in self._changes:
            yield f"# {self._line(change)}"
            if not (change.path in self._renamed or change.special or change.excess):
                with tree.naming(change.path):
                    yield from self._hunks(change)

    def _is_routine(self, change: Change) -> bool:
        remarkable = change.conflict or change.excess or change.path in self._flagged
        return is_git_data(change) and not remarkable

    def _line(self, change: Change) -> str:
        old, new, notes = change.old, change.new, []
        name = quoted(change.path + "/" * is_folder(new or old))
        if source := self._renamed.get(change.path):
            verb, name, old = "renamed", f"{quoted(source.path)} -> {name}", source.old
        elif change.special:
            verb, notes = "skipped", ["a FIFO, socket or device is never applied"]
        elif old is None or new is None:
            verb = "added" if new else "deleted"
        elif old.form != new.form:
            verb, notes = "replaced", [f"was a {_FORMS.get(old.form, 'special file')}"]
        else:
            verb = "modified"
        if change.target:
            notes.append(f"link to {quoted(change.target)}")
        elif new and old and old.form == new.form and old.permissions != new.permissions:
            notes.append(f"mode {old.permissions:o} -> {new.permissions:o}")
        elif new and not (old and old.form == new.form) and _is_unusual(new):
            notes.append(f"mode {new.permissions:o}")
        if change.path in self._flagged:
            notes.append(f"FLAGGED: {self._flagged[change.path]}")
        if change.conflict:
            notes.append(f"CONFLICT: {change.conflict} on the host meanwhile")
        if change.excess:
            notes.append(f"REFUSED: {change.excess}")
        return f"{verb:9} {name}" + (f"  ({'; '.join(notes)})" if notes else "")

    def _hunks(self, change: Change) -> Iterator[str]:
        path = change.path
        old = _content(self._layer.host, path, change.old)
        new = _content(self._layer.lock, f"{UPPER}/{path}", change.new)
        if reason := _why_not_shown(old) or _why_not_shown(new):
            sizes = [node.size if node else 0 for node in (change.old, change.new)]
            yield "#   not shown, {}: {:,} -> {:,} bytes".format(reason, *sizes)
            if new:
                yield f"#   the new file is {quoted(f'{self._layer.folder}/{UPPER}/{path}')}"
            return
        if old != new:
            yield f"--- {quoted(f'a/{path}') if _is_file(change.old) else os.devnull}"
            yield f"+++ {quoted(f'b/{path}') if _is_file(change.new) else os.devnull}"
            for line in hunks(old, new):
                yield "\t".join(map(one_line, line.split("\t")))


def _is_file(node: Node | None) -> bool:
    return node is not None and node.form == stat.S_IFREG


def _is_unusual(node: Node) -> bool:
    """A new file that can be run, or anything that every user can write."""
    return bool(node.permissions & (0o103 if _is_file(node) else 0o002))


def _content(top: int, path: str, node: Node | None) -> bytes:
    if not _is_file(node):
        return b""
    with tree.beside(top, path) as (folder, name), tree.open_file(folder, name) as file:
        return file.read(MAX_DIFF_BYTES + 1)


def _why_not_shown(content: bytes) -> str:
    if b"\0" in content:
        return "binary"
    if len(content) > MAX_DIFF_BYTES or content.count(b"\n") > MAX_DIFF_LINES:
        return f"over {MAX_DIFF_BYTES >> 20} MiB or {MAX_DIFF_LINES:,} lines"
    return ""
