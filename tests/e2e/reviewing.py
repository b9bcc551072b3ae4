"""Helpers for the tests of `--review`."""

import os
import stat
from pathlib import Path

from nacre._workspace.places import find_places
from tests.e2e.inside import sh, write


def agent(nacre, script, *flags, **options):
    return sh(nacre, script, "--review", *flags, **options)


def changes(nacre, *arguments, **options):
    """The output of a `nacre changes` that must succeed."""
    result = nacre.cli("changes", *arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def refused(nacre, *arguments, **options):
    """The message of a `nacre changes` that must fail, and leave the work folder as it is."""
    before = contents(nacre.work)
    result = nacre.cli("changes", *arguments, **options)
    assert result.returncode == 1 and "Traceback" not in result.stderr, result.stderr
    assert contents(nacre.work) == before
    return result.stderr


def listed(nacre, *arguments):
    return [" ".join(line.split()) for line in changes(nacre, "list", *arguments).splitlines()]


def places(nacre):
    return find_places(str(nacre.work), nacre.env, allow_broad=False)


def layer(nacre):
    return Path(places(nacre).layer)


def plant(top, *paths):
    """Files that hold their own name."""
    for path in paths:
        write(top / path, f"{path}\n")


def contents(top):
    """Each path's mode, and its bytes or its link's text."""
    found = {}
    for path in top.rglob("*"):
        mode = path.lstat().st_mode
        content = path.read_bytes() if stat.S_ISREG(mode) else None
        content = os.readlink(path) if stat.S_ISLNK(mode) else content
        found[str(path.relative_to(top))] = (stat.filemode(mode), content)
    return found
