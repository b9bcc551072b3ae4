"""Git's configuration inside: the user's name, email and ignored names, and HTTPS for SSH remotes.

Nothing else of the user's configuration goes in, since it may hold credentials.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping

from nacre._workspace.paths import read_start, real_path

CONFIG, IGNORED = "gitconfig", "gitignore"

_COPIED = ("user.name", "user.email", "core.excludesfile")
_MAX_IGNORED_BYTES = 64 << 10
_MAX_INCLUDE_DEPTH = 10
_LINE = r'\s*(?:\[([\w.-]+)(?:\s+"(.*?)")?\])?\s*(?:([A-Za-z][\w-]*)\s*=(.*))?'
_VALUE_PART = r'"((?:\\.|[^"\\])*)"|((?:\\.|[^"\\#;])+)|[#;].*'
_CONTINUATION = r"(\\\\)|\\\r?\n"  # a backslash that is itself escaped continues nothing
_ESCAPES = {"n": "\n", "t": "\t", "b": "\b"}
_QUOTED = str.maketrans({'"': r"\"", "\\": r"\\", "\n": r"\n"})


def inner_files(
    home: str, git_folder: str, environ: Mapping[str, str], hosts: list[str], place: str
) -> dict[str, str]:
    """By name, the files to show in the folder `place`."""
    xdg = environ.get("XDG_CONFIG_HOME") or f"{home}/.config"
    chosen = environ.get("GIT_CONFIG_GLOBAL")
    files = [chosen] if chosen else [f"{xdg}/git/config", f"{home}/.gitconfig"]
    found = dict(_wanted(files, home, git_folder, 0))
    ignore = real_path(_expand(found.pop("excludesfile", f"{xdg}/git/ignore"), home))
    # An agent that once worked on the user's dotfiles must not choose which file is copied in.
    named_so = any(word in os.path.basename(ignore).lower() for word in ("ignore", "exclude"))
    lines = ["[include]", "\tpath = /etc/gitconfig", "[user]"]
    lines += [f'\t{key} = "{value.translate(_QUOTED)}"' for key, value in found.items()]
    if ignored := read_start(ignore, _MAX_IGNORED_BYTES) if named_so else "":
        lines += ["[core]", f"\texcludesFile = {place}/{IGNORED}"]
    for host in hosts:
        lines.append(f'[url "https://{host}/"]')
        lines += [f"\tinsteadOf = git@{host}:", f"\tinsteadOf = ssh://git@{host}/"]
    return {CONFIG: "\n".join(lines) + "\n", IGNORED: ignored}


def _wanted(
    files: Iterable[str], home: str, git_folder: str, depth: int
) -> Iterator[tuple[str, str]]:
    for file in filter(os.path.exists, files):
        for section, condition, key, value in _settings(read_start(file, 1 << 20)):
            if f"{section}.{key}" in _COPIED and not condition:
                yield key, value
            elif (key == "path" and depth < _MAX_INCLUDE_DEPTH) and (
                section == "include"
                or (section == "includeif" and _holds(condition, file, home, git_folder))
            ):
                included = os.path.join(os.path.dirname(file), _expand(value, home))
                yield from _wanted([included], home, git_folder, depth + 1)


def _settings(text: str) -> Iterator[tuple[str, str, str, str]]:
    section = subsection = ""
    for line in re.sub(_CONTINUATION, r"\1", text).split("\n"):
        if found := re.match(_LINE, line):
            if found[1]:
                section, subsection = found[1].lower(), found[2] or ""
            if found[3]:
                value = "".join(a + b for a, b in re.findall(_VALUE_PART, found[4])).strip()
                value = re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), value)
                yield section, subsection, found[3].lower(), value


def _holds(condition: str, file: str, home: str, git_folder: str) -> bool:
    from fnmatch import fnmatchcase

    kind, _, pattern = condition.partition(":")
    pattern = os.path.dirname(file) + pattern[1:] if pattern.startswith("./") else pattern
    pattern = _expand(pattern, home) + ("*" if pattern.endswith("/") else "")
    pattern = pattern if pattern.startswith("/") else "*/" + pattern
    if kind == "gitdir/i":
        return fnmatchcase(git_folder.lower(), pattern.lower())
    return kind == "gitdir" and fnmatchcase(git_folder, pattern)


def _expand(path: str, home: str) -> str:
    return home + path[1:] if path.startswith("~/") else path
