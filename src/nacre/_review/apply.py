"""Writes changes to the work folder.

Nothing is written unless all of it can be. Each file is then made under a spare name and renamed
into place, so it is always the old one or the new. The layer keeps everything until the host has
it on disk: after an interruption, the next scan simply finds less that differs.
"""

import ctypes
import os
import re
import shutil
import stat
from collections.abc import Iterable, Sequence

from nacre._review import tree
from nacre._review.layer import Journal, Layer, part_of, select
from nacre._review.renames import with_other_names
from nacre._review.risks import flags
from nacre._review.scan import Change
from nacre._review.tree import Node, ReviewError, is_folder, look, quoted

_MAX_LISTED = 20
_HISTORY = re.compile(
    r"(?:^|/)\.git/(?:modules/.+/)?(?:(?:refs|logs|reftable)/|packed-refs$|HEAD$)"
)


def apply(
    layer: Layer, paths: Sequence[str] = (), *, accept_flagged: bool, overwrite: bool
) -> list[Change]:
    """Apply the changes at and below `paths`, or all. Returns them, with the special files,
    which are dropped instead."""
    everything = layer.changes()
    paths = with_other_names(layer, everything, paths, folders=False)
    chosen = _with_parents(everything, select(everything, paths))
    changes = [change for change in chosen if not change.special]
    flagged = {} if accept_flagged else flags(layer, everything)
    conflicts = [c for c in changes if c.conflict and not (overwrite and _may_go(c.path, paths))]
    _refuse_if_unfit(layer, changes, flagged, conflicts)
    if changes:
        journal = _plan(layer, changes)
        with layer.applying(journal), layer.upper() as upper:
            for path in journal.opened:
                with tree.naming(path), tree.entered(layer.host, path) as folder:
                    os.fchmod(folder, stat.S_IMODE(os.fstat(folder).st_mode) | stat.S_IWUSR)
            for change in _in_order(changes):
                _write(layer, upper, change, journal.spare)
            if ctypes.CDLL(None, use_errno=True).syncfs(layer.host):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), layer.work)
    layer.discard([change.path for change in chosen if change.special])
    layer.changes(prune=True)
    return chosen


def _may_go(path: str, named: Sequence[str]) -> bool:
    """The user's commits are overwritten only by name: that takes the reflog's way back too."""
    return not _HISTORY.search(path) or path in named


def _with_parents(everything: Sequence[Change], chosen: Sequence[Change]) -> list[Change]:
    paths = {change.path for change in chosen}
    for change in chosen:
        if change.entry not in paths:
            raise part_of(change.path, change.entry)
    above = {parent for path in paths for parent in tree.parents(path)}
    return [c for c in everything if c.path in paths or (c.path in above and not is_folder(c.old))]


def _refuse_if_unfit(
    layer: Layer, changes: Sequence[Change], flagged: dict[str, str], conflicts: Sequence[Change]
) -> None:
    changed = [(change.path, f"{change.conflict} meanwhile") for change in conflicts]
    lines = [
        *_objection(
            "over a limit",
            [(change.path, change.excess) for change in changes if change.excess],
            "drop each with: nacre changes discard PATH",
        ),
        *_objection(
            "changed on the host since the agent saw them",
            [item for item in changed if not _HISTORY.search(item[0])],
            "keep yours with `nacre changes discard PATH`, or take the agent's with --overwrite",
        ),
        *_objection(
            "git's history moved on the host too, and the agent's would drop your commits",
            [item for item in changed if _HISTORY.search(item[0])],
            "keep yours, and the agent's files uncommitted, with `nacre changes discard .git`\n"
            "  or name each of these to `nacre changes apply --overwrite`",
        ),
        *_objection(
            "able to run code on the host",
            [(change.path, flagged[change.path]) for change in changes if change.path in flagged],
            "read them with `nacre changes diff PATH`, then discard them or add --accept-flagged",
        ),
    ]
    needed = sum(change.new.size for change in changes if change.new and not change.excess)
    if needed > (free := shutil.disk_usage(layer.work).free):
        lines.append(f"the changes take {needed:,} bytes, and the disk has {free:,} free")
    if lines:
        raise ReviewError("\n  ".join(["nothing was applied", *lines]))


def _objection(heading: str, found: Sequence[tuple[str, str]], advice: str) -> list[str]:
    lines = [f"  {quoted(path)}  ({reason})" for path, reason in found[:_MAX_LISTED]]
    if len(found) > len(lines):
        lines.append(f"  and {len(found) - len(lines):,} more")
    return [f"{heading}:", *lines, advice] if found else []


def _plan(layer: Layer, changes: Sequence[Change]) -> Journal:
    folders = sorted({change.path.rpartition("/")[0] for change in changes})
    made = {change.path for change in changes if not is_folder(change.old)}
    opened = []
    for path in folders:
        if path not in made:
            with tree.naming(path), tree.entered(layer.host, path) as folder:
                if not os.fstat(folder).st_mode & stat.S_IWUSR:
                    opened.append(path)
    swapped = [change.path for change in changes if _is_swap(change)]
    return Journal(f".nacre-{os.urandom(8).hex()}", folders, opened, swapped)


def _is_swap(change: Change) -> bool:
    """A folder for a file or the reverse, which one rename cannot do."""
    return bool(change.old and change.new) and is_folder(change.old) != is_folder(change.new)


def _in_order(changes: Sequence[Change]) -> Iterable[Change]:
    """Whatever removes comes last, so that a renamed file is never missing under both names."""

    def removes(change: Change) -> bool:
        return change.new is None or (is_folder(change.old) and not is_folder(change.new))

    yield from (change for change in changes if not removes(change))
    yield from filter(removes, reversed(changes))


def _write(layer: Layer, upper: int, change: Change, spare: str) -> None:
    old, new = change.old, change.new
    try:
        with tree.beside(layer.host, change.path) as (folder, name):
            if new is not None and is_folder(old) and is_folder(new):
                with tree.entered(folder, name) as inner:
                    kept = stat.S_IMODE(os.fstat(inner).st_mode) & ~0o077
                    return os.fchmod(inner, kept | new.permissions & 0o077)
            if new is not None:
                _make(upper, change, new, folder, spare)
                if os.geteuid() == 0:  # as if written from inside, where the owner is the agent
                    info = os.fstat(layer.host)
                    os.chown(spare, info.st_uid, info.st_gid, dir_fd=folder, follow_symlinks=False)
            if _identity(look(folder, name)) != _identity(old):
                raise OSError(0, "it has just changed on the host")
            if new is None or _is_swap(change):
                (os.rmdir if is_folder(old) else os.unlink)(name, dir_fd=folder)
            if new is not None:
                os.rename(spare, name, src_dir_fd=folder, dst_dir_fd=folder)
    except OSError as error:
        raise ReviewError(
            f"cannot apply {quoted(change.path)}: {error.strerror}\n"
            "  what is not yet applied is kept: mend the cause, and apply again"
        ) from None


def _identity(node: Node | None) -> tuple[int, ...]:
    """Without what our own steps change: a folder's times, and the ctime of a hard link."""
    if node is None:
        return ()
    return (node.inode,) if is_folder(node) else (node.inode, node.mode, node.size, node.mtime)


def _make(upper: int, change: Change, new: Node, folder: int, spare: str) -> None:
    """Content and permissions are all that is carried over: no owner, times or attributes."""
    if change.target:
        os.symlink(change.target, spare, dir_fd=folder)
    elif is_folder(new):
        os.mkdir(spare, stat.S_IRWXU, dir_fd=folder)
        with tree.entered(folder, spare) as inner:
            inherited = os.fstat(inner).st_mode & stat.S_ISGID  # from the user's own folder
            os.fchmod(inner, new.permissions | inherited)
    else:
        fd = os.open(spare, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        with open(fd, "wb") as copy, tree.beside(upper, change.path) as source:
            with tree.open_file(*source) as original:
                shutil.copyfileobj(original, copy, tree.CHUNK)
            copy.flush()
            os.fchmod(fd, new.permissions)
            if change.old:
                os.fsync(fd)  # a power cut must not leave an empty file in place of the old one
