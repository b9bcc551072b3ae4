"""A repository's control files: the ones that make the host's git run a program."""

import contextlib
import os
import re
from collections.abc import Iterator

from nacre._hints import NamedTuple
from nacre._workspace.paths import names_in, read_start, within

_GUARDED = ("config", "hooks", "config.worktree", "commondir", "gitdir")
_MAX_FOLDERS = 4096  # looked at for submodules and worktrees


class Repository(NamedTuple):
    """What is, or may become, a repository: `.git` need not exist."""

    dot_git: str
    folder: str  # holds the objects and the configuration: `.git`, or where a worktree points

    def control_paths(self) -> list[str]:
        paths = [f"{folder}/{name}" for folder in self._git_folders() for name in _GUARDED]
        return paths if os.path.isdir(self.dot_git) else [self.dot_git, *paths]

    def snapshot(self) -> dict[str, tuple[int, ...]]:
        """The state of each control file that exists, without reading any."""
        found: dict[str, tuple[int, ...]] = {}
        for path in self.control_paths():
            hooks = [f"{path}/{name}" for name in names_in(path) if not name.endswith(".sample")]
            for file in hooks if os.path.isdir(path) and not os.path.islink(path) else [path]:
                with contextlib.suppress(OSError):
                    found[file] = _state(os.lstat(file))
                    found[file] += _state(os.stat(file))  # a hook often links to a tracked script
        return found

    def _git_folders(self) -> Iterator[str]:
        """Its own folder, then those of its worktrees and submodules."""
        yield self.folder
        queue = [f"{self.folder}/worktrees", f"{self.folder}/modules"]
        for parent in queue:
            for name in names_in(parent):
                if len(queue) >= _MAX_FOLDERS:
                    return
                folder = f"{parent}/{name}"
                if os.path.lexists(f"{folder}/HEAD"):
                    yield folder
                    queue.append(f"{folder}/modules")
                elif not os.path.islink(folder):
                    queue.append(folder)  # a submodule's name may hold slashes


def _state(info: os.stat_result) -> tuple[int, ...]:
    return info.st_ino, info.st_mode, info.st_size, info.st_ctime_ns


def repository_in(top: str) -> Repository:
    dot_git = os.path.join(top, ".git")
    return Repository(dot_git, _verified_pointer(top, dot_git) or dot_git)


def _verified_pointer(top: str, dot_git: str) -> str | None:
    """Where a `.git` file leads, if that place is out of the agent's reach and points back."""
    pointer = read_start(dot_git, 4096).strip()
    if not pointer.startswith("gitdir: ") or "\0" in pointer:
        return None
    own = os.path.realpath(os.path.join(top, pointer.removeprefix("gitdir: ")))
    if within(own, top):
        return None
    if os.path.basename(os.path.dirname(own)) == "worktrees":
        shared = os.path.dirname(os.path.dirname(own))
        back, expected = read_start(f"{own}/gitdir", 4096).strip(), dot_git
    else:  # a submodule
        setting = re.search(r"^\s*worktree = (.+)$", read_start(f"{own}/config", 65536), re.M)
        shared, back, expected = own, setting[1].strip() if setting else "", top
    points_back = back and os.path.normpath(os.path.join(own, back)) == expected
    # An agent can give a repository's contents to any folder that it was once granted, but not
    # a repository's name.
    named_so = re.search(r"\.(git|bare)(/|$)", shared)
    return shared if points_back and named_so and os.path.isdir(f"{shared}/objects") else None
