"""Finding the system's programs, without regard to the developer's own PATH."""

import os
import shutil
import sysconfig
from pathlib import Path
from typing import NoReturn

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
SCRIPTS = Path(sysconfig.get_path("scripts"))  # the venv's programs


def find(tool: str) -> str | None:
    """The real path of `tool`, which is what a policy's `binaries` are compared with."""
    path = shutil.which(tool, path=f"{SYSTEM_PATH}:/usr/sbin")
    return path and os.path.realpath(path)


def need(tool: str) -> str:
    """Like `find`, but a missing tool skips the test, or fails it under CI."""
    return find(tool) or missing(tool)


def missing(what: str, installer: str = "make setup") -> NoReturn:
    import pytest  # the demo and the benchmark use the lab without it

    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    give_up(f"{what} is not installed: run `{installer}`")
