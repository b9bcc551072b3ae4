"""What git would ignore, found without running git: an agent may have written its settings."""

import os
import stat
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from nacre._api.local import xdg_folder
from nacre._cli import output

MAX_BYTES = 1 << 20  # of one file of patterns


def find_top(path: Path) -> Path | None:
    """The work tree that `path` is in."""
    return next((up for up in (path, *path.parents) if os.path.lexists(up / ".git")), None)


class Ignored:
    def __init__(self, top: Path) -> None:
        self._top = top
        own = xdg_folder(os.environ, "XDG_CONFIG_HOME", ".config") / "git/ignore"
        self._last_resort = [_patterns(_git_folder(top) / "info/exclude"), _patterns(own.resolve())]
        self._of_folder: dict[Path, GitIgnoreSpec] = {}

    def __contains__(self, path: Path) -> bool:
        """By its own name: the caller does not look into an ignored folder."""
        if path.name == ".git":
            return True
        slash = "/" if path.is_dir() and not path.is_symlink() else ""
        folders = path.parents[: len(path.parts) - len(self._top.parts)]
        for folder in folders:
            if folder not in self._of_folder:
                self._of_folder[folder] = _patterns(folder / ".gitignore")
        nearest_first = [(folder, self._of_folder[folder]) for folder in folders]
        for folder, spec in nearest_first + [(self._top, spec) for spec in self._last_resort]:
            verdict = spec.check_file(f"{path.relative_to(folder)}{slash}").include
            if verdict is not None:
                return verdict
        return False

    def covers(self, path: Path) -> bool:
        """Whether it, or a folder above it, is ignored."""
        depth = len(path.parts) - len(self._top.parts)
        return any(step in self for step in (path, *path.parents)[:depth])


def _git_folder(top: Path) -> Path:
    """That of the main work tree, if `top` is a linked one."""
    folder = top / _text(top / ".git").removeprefix("gitdir:").strip()
    if folder == top:
        return top / ".git"
    return folder / _text(folder / "commondir").strip()


def _patterns(path: Path) -> GitIgnoreSpec:
    usable: list[Any] = []
    for line in _text(path).replace("\r\n", "\n").split("\n"):
        try:
            usable += GitIgnoreSpec.from_lines([line]).patterns
        except ValueError:  # to git, a malformed pattern matches nothing
            continue
    return GitIgnoreSpec(usable)


def _text(path: Path) -> str:
    """As for git, only a plain file counts."""
    try:
        if not stat.S_ISREG(path.lstat().st_mode):
            return ""
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return ""
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise output.Failure(f"{path} is over 1 MiB: shorten it, or add --no-git-ignore")
    return data.decode("utf-8-sig", "surrogateescape")
