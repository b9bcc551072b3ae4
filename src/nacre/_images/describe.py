"""From an image's settings and its own files to an `Image`."""

import os

from nacre._images.image import Image, ImageError, opened
from nacre._images.manifests import Settings
from nacre._images.tree import Tree

_POLICY_FILES = (
    "/etc/nacre/policy.yaml",
    "/etc/openshell/policy.yaml",
    "/etc/navigator/policy.yaml",
)
_MAX_ID = 2**32 - 2


def describe(tree: Tree, settings: Settings) -> Image:
    """Without the reference and the root. A missing WORKDIR is made, as engines do."""
    pairs = (entry.partition("=") for entry in settings.env or ())
    env = {name: value for name, is_set, value in pairs if name and is_set}
    if any("\0" in name + value for name, value in env.items()):
        raise ImageError("its ENV has a NUL character")
    try:
        workdir = tree.make_folder(os.path.normpath("/" + (settings.working_dir or "").lstrip("/")))
    except OSError as error:
        raise ImageError(f"its WORKDIR cannot be made: {error.strerror}") from None
    passwd, group = (_text(tree, f"/etc/{name}") for name in ("passwd", "group"))
    uid, gid, home = _account(settings.user or "0", passwd, group)
    found = tree.find(f"{env.get('HOME') or home}/.") if uid else None
    return Image(
        "",
        env=env,
        workdir=workdir.removeprefix(tree.folder),
        uid=uid,
        gid=gid,
        policy=_policy(tree).removeprefix(tree.folder),
        home=(found or "").removeprefix(tree.folder),
        passwd=passwd,
        group=group,
        closed=_has_closed_entries(tree.folder),
    )


def _has_closed_entries(root: str) -> bool:
    paths = (f"{top}/{name}" for top, folders, files in os.walk(root) for name in folders + files)
    return any((mode := os.lstat(path).st_mode) != opened(mode) for path in paths)


def _text(tree: Tree, path: str) -> str:
    return (tree.read(path) or b"").decode("utf-8-sig", "replace")


def _account(user: str, passwd: str, group: str) -> tuple[int, int, str]:
    """USER is a name or a number, then perhaps a colon and the same for a group."""
    name, _, group_name = user.partition(":")
    uid, row = _look_up(name or "0", passwd, "passwd")
    gid = _look_up(group_name, group, "group")[0] if group_name else _number("".join(row[3:4]))
    return uid, gid or 0, "".join(row[5:6])


def _look_up(name: str, text: str, file: str) -> tuple[int, list[str]]:
    number = _number(name)
    for row in (line.strip().split(":") for line in text.split("\n")):
        found = _number("".join(row[2:3]))
        if found is not None and (row[0] == name if number is None else found == number):
            return found, row
    if number is None and name != "root":
        raise ImageError(f"its USER names {name[:100]!r}, which its /etc/{file} does not have")
    return number or 0, []


def _number(text: str) -> int | None:
    usable = text.isascii() and text.isdigit() and len(text) <= 10 and int(text) <= _MAX_ID
    return int(text) if usable else None


def _policy(tree: Tree) -> str:
    """A policy that cannot be read must not let the default take its place."""
    for path in _POLICY_FILES:
        folder, name = os.path.split(path)
        if (parent := tree.find(folder)) and os.path.lexists(f"{parent}/{name}"):
            if not (found := tree.find(path)) or not os.path.isfile(found):
                raise ImageError(f"its {path} is not a file")
            return found
    return ""
