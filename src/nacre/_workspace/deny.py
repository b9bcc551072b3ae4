"""`filesystem_policy.deny`: finds the files that match, hides them, and pins the way to them.

A mount hides what is there at the start. Pinning keeps it under the name that matched, so that the
next run finds it again. Whatever would leave a match unseen is refused.
"""

import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from nacre._policy.automaton import GlobSet
from nacre._policy.globs import path_glob
from nacre._policy.grammar import Choice, Glob
from nacre._policy.hidden import split_hidden
from nacre._policy.model import PathGrant
from nacre._workspace.paths import WorkspaceError, parents, within, within_any
from nacre._workspace.view import View

MAX_SEARCHED = 1_000_000
MAX_HIDDEN = 1000
_ANY_DEPTH = 1 << 30


class _Search(NamedTuple):
    folder: str
    rule: PathGrant  # the first that starts there
    globs: list[Glob]  # for paths relative to the folder
    depth: int


def hide_denied(
    view: View, rules: Sequence[PathGrant], work: str, layers: Mapping[str, str], notes: list[str]
) -> View:
    """`layers` gives, for a path inside, a further host folder whose files show there."""
    sources = [(m.path, m.source) for m in view.mounts if m.source and m.kind != "link"]
    finder = _Finder([*sources, *layers.items()], view)
    shown, sides = [path for path, _ in sources], view.sides
    rules = [
        r
        for r in rules
        if not view.confined or _touches(split_hidden(r.path, work)[0], view, shown)
    ]
    for rule in rules:
        start = split_hidden(rule.path, work)[0]
        if rule.path.startswith("/") and not (within_any(start, shown) or sides.mode(start)):
            owner = "image" if sides.in_image(start) else "host"
            notes.append(
                f"{rule.origin}: deny {rule.path} hides nothing: the {owner} has no {start}\n"
                f"  for a path in the work folder, write .{rule.path}"
            )
    matches: dict[str, PathGrant] = {}
    for path, rule in finder.find(rules, work):
        matches[path] = rule
        if len(matches) > MAX_HIDDEN:
            raise _refusal(rule, f"over {MAX_HIDDEN} files match", "name their folder instead")
    hidden, ways = set[str](), set[str]()
    for path, rule in matches.items():
        found = sides.resolve(path)  # a link that matches stands for what it leads to
        if within(work, found.real):
            link = f"{path} leads to " if found.real != path else ""
            raise _refusal(rule, f"{link}{found.real}, which holds the work folder", "narrow it")
        mode = sides.mode(found.real)
        ordinary = stat.S_ISREG(mode) or stat.S_ISDIR(mode)  # not /dev/null
        hidden.update((path, found.real) if ordinary else (path,))
        ways.update(found.links)
        told = not view.confined or within_any(found.real, shown)
        if told and stat.S_ISREG(mode) and os.stat(sides.locate(found.real)).st_nlink > 1:
            notes.append(f"{path} is hidden, but has a hard link, whose name may not be")
    ways.update(finder.links)
    pinned = {parent for path in hidden | ways for parent in parents(path)} | ways
    pinned -= {mount.path for mount in view.mounts}
    denied = (path for path in hidden if within_any(path, shown) or _holds_any(path, shown))
    return view._replace(
        pinned=tuple(sorted({*view.pinned, *filter(view.can_write, pinned)})),
        denied=tuple(sorted({*view.denied, *denied})),
    )


def _touches(start: str, view: View, shown: Sequence[str]) -> bool:
    """A search that starts anywhere else could only tell a guest what the host has."""
    return view.sides.in_image(start) or within_any(start, shown) or _holds_any(start, shown)


def _holds_any(folder: str, paths: Sequence[str]) -> bool:
    return any(within(path, folder) for path in paths)


def _refusal(rule: PathGrant, cause: str, fix: str) -> WorkspaceError:
    return WorkspaceError(f"{rule.origin}: cannot deny {rule.path}: {cause}\n  {fix}")


class _Finder:
    def __init__(self, sources: Sequence[tuple[str, str]], view: View) -> None:
        self.links: set[str] = set()  # passed on the way to a match
        self._sources = sources
        self._hidden = set(view.hidden)  # already, as Nacre's state is
        self._sides = view.sides
        self._left = MAX_SEARCHED

    def find(self, rules: Sequence[PathGrant], work: str) -> Iterator[tuple[str, PathGrant]]:
        searches: dict[str, _Search] = {}
        for rule in rules:
            start, rest = split_hidden(rule.path, work)
            if within(start, "/proc"):
                raise _refusal(rule, "hiding part of /proc is not supported", "remove the entry")
            folder, name = (start, "") if rest else os.path.split(start.rstrip("/"))
            found = self._sides.resolve(folder or "/")
            if not rest and self._exists(path := os.path.join(found.real, name), rule):
                self.links.update(found.links)
                yield os.path.normpath(path), rule
            elif rest:
                self.links.update(found.links)
                # A name with a bracket in it may be meant as it stands, so it matches both ways.
                exact = rest.removeprefix("**/")
                depth = _ANY_DEPTH if "**" in rest else rest.count("/") + 1
                anywhere = path_glob("**/") if exact != rest else ()
                search = searches.setdefault(found.real, _Search(found.real, rule, [], 0))
                search.globs.append((Choice((path_glob(rest), (*anywhere, exact))),))
                searches[found.real] = search._replace(depth=max(depth, search.depth))
        for search in searches.values():
            yield from ((path, search.rule) for path in self._search(search))

    def _exists(self, path: str, rule: PathGrant) -> bool:
        for shown, source in self._sources:
            if within(shown, path):
                return True
            if within(path, shown):
                try:
                    os.lstat(source + path.removeprefix(shown))
                except (FileNotFoundError, NotADirectoryError):
                    continue
                except OSError as error:
                    self._give_up(source + path.removeprefix(shown), rule, error)
                    continue
                return True
        return False

    def _search(self, search: _Search) -> Iterator[str]:
        globs, top = GlobSet(search.globs), search.folder.rstrip("/") + "/"
        for shown, source in self._sources:
            if within(search.folder, shown):
                queue = [search.folder]
            elif within(shown, search.folder):
                way = [p for p in (*parents(shown), shown) if p.startswith(top)]
                queue = [shown]
                if match := next((p for p in way if globs.matches(p[len(top) :])), None):
                    yield match
                    continue
            else:
                continue
            for folder in queue:
                if (folder + "/")[len(top) :].count("/") >= search.depth:
                    continue
                for entry in self._entries(source + folder.removeprefix(shown), search.rule):
                    path = f"{folder}/{entry.name}"
                    if globs.matches(path[len(top) :]):
                        yield path
                    elif entry.is_dir(follow_symlinks=False) and path not in self._hidden:
                        queue.append(path)

    def _entries(self, folder: str, rule: PathGrant) -> Iterator[os.DirEntry[str]]:
        try:
            os.lstat(f"{folder}/.")  # a folder that can be listed but not entered
            with os.scandir(folder) as entries:
                for entry in entries:
                    self._left -= 1
                    if self._left < 0:
                        cause = f"there are over {MAX_SEARCHED:,} files to search"
                        raise _refusal(rule, cause, "give the pattern a folder to start in")
                    yield entry
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            self._give_up(folder, rule, error)

    def _give_up(self, path: str, rule: PathGrant, error: OSError) -> None:
        """Refuse, unless the way is closed by another user, and so closed to the agent too."""
        if isinstance(error, PermissionError):
            closed = next(p for p in (path, *reversed(parents(path))) if os.path.lexists(p))
            if os.lstat(closed).st_uid != os.geteuid() and not os.access(closed, os.X_OK):
                return
            path = closed
        raise _refusal(
            rule,
            f"{path[:300]} cannot be searched: {error.strerror}",
            "make it readable, or remove it",
        )
