"""A rename is a deletion and a new file with the same content. The two are settled together."""

import stat
from collections.abc import Sequence

from nacre._review import tree
from nacre._review.layer import Layer
from nacre._review.scan import Change
from nacre._review.tree import Node
from nacre._workspace.view import UPPER


def find_renames(layer: Layer, changes: Sequence[Change]) -> dict[str, Change]:
    """For a new file's path, the deletion of one with the same content."""
    added = [(c, c.new) for c in changes if c.new and c.new.size and not c.old]
    sizes = {node.size for _, node in added}
    deleted: dict[tuple[int, str], list[Change]] = {}
    for change in reversed(changes):
        if (old := change.old) and not change.new and old.size in sizes:
            digest = _fingerprint(layer.host, change.path, old)
            deleted.setdefault((old.size, digest), []).append(change)
    sizes = {size for size, digest in deleted if digest}
    renamed = {}
    for change, new in added:
        if new.size in sizes:
            digest = _fingerprint(layer.lock, f"{UPPER}/{change.path}", new)
            if digest and deleted.get((new.size, digest)):
                renamed[change.path] = deleted[new.size, digest].pop()
    return renamed


def with_other_names(
    layer: Layer, changes: Sequence[Change], paths: Sequence[str], *, folders: bool
) -> list[str]:
    """`paths`, and the other name of each rename among them, or the file could end up under
    neither. An old name may be in a folder that was deleted whole: `folders` takes that too."""
    chosen = dict.fromkeys(paths)
    renames = find_renames(layer, [c for c in changes if not c.excess]) if paths else {}

    def has(path: str) -> bool:
        return any(place in chosen for place in (path, *tree.parents(path)))

    for new, old in renames.items():
        if has(new) and not has(old.path) and (folders or old.entry == old.path):
            chosen[old.entry] = None
    return [*chosen, *(new for new, old in renames.items() if has(old.path) and not has(new))]


def _fingerprint(top: int, path: str, node: Node) -> str:
    if node.form != stat.S_IFREG:
        return ""
    with tree.naming(path), tree.beside(top, path) as (folder, name):
        return tree.fingerprint(folder, name, node)
