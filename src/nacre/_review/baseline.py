"""The work folder as the agent found it, which tells the user's later edits from the agent's."""

import contextlib
import os
from collections.abc import Collection
from functools import cached_property

from nacre._review.tree import Node, ReviewError, fingerprint, is_folder, join, parents

MAX_FILES = 1_000_000


class Baseline:
    def __init__(self, nodes: dict[str, Node], digests: dict[str, str]) -> None:
        self.nodes = nodes
        self.digests = digests  # of what the agent changed, so that a `touch` is no conflict

    @cached_property
    def names(self) -> dict[str, list[str]]:
        """What each folder held."""
        found: dict[str, list[str]] = {}
        for path in self.nodes:
            parent, _, name = path.rpartition("/")
            found.setdefault(parent, []).append(name)
        return found

    def conflict(self, path: str, folder: int | None, name: str, now: Node | None) -> str:
        """What has happened on the host to `path`, which is `name` in `folder`, if anything."""
        then = self.nodes.get(path)
        if now is None or folder is None:
            return "deleted" if then else ""
        if then is None:
            return "created"
        if is_folder(now) and is_folder(then):
            return ""
        if now == then:
            if path not in self.digests:
                self.digests[path] = fingerprint(folder, name, now)
            return ""
        known = self.digests.get(path) if now[:2] == then[:2] else ""
        return "" if known and known == fingerprint(folder, name, now) else "changed"

    def renewed(self, work: str, folders: Collection[str], covers: Collection[str]) -> "Baseline":
        """For the next run. The agent will not see the host's side of the layer's `folders`
        themselves, nor anything at or below its other entries: those keep their baseline."""
        nodes = _survey(work, covers)
        for path in folders:
            nodes.pop(path, None)
        if folders or covers:
            for path, node in self.nodes.items():
                if path in folders or path in covers or any(p in covers for p in parents(path)):
                    nodes[path] = node
        kept = {p: d for p, d in self.digests.items() if nodes.get(p) == self.nodes.get(p)}
        return Baseline(nodes, kept)


def _survey(work: str, skipped: Collection[str]) -> dict[str, Node]:
    """What cannot be looked at is left out, which makes any change to it a conflict."""
    nodes: dict[str, Node] = {}
    queue = [""]
    for parent in queue:
        with contextlib.suppress(OSError), os.scandir(f"{work}/{parent}") as entries:
            for entry in entries:
                if (path := join(parent, entry.name)) in skipped:
                    continue
                try:
                    nodes[path] = Node.of(entry.stat(follow_symlinks=False))
                except OSError:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    queue.append(path)
                if len(nodes) > MAX_FILES:
                    raise ReviewError(
                        f"{work} holds over {MAX_FILES:,} files, too many for --review\n"
                        "  name a smaller folder with --workdir"
                    )
    return nodes
