"""An init container in the workload's image. It notes what the gateway must know of that, and
copies each writable path, named in its arguments, into the claim, once."""

import contextlib
import json
import os
import shutil
import stat
import sys

from nacre._drivers.kubernetes import places

_NOT_THE_IMAGES = ("/.nacre", "/dev", "/proc", "/sys")
_POLICY_FILES = [f"/etc/{name}/policy.yaml" for name in ("nacre", "openshell", "navigator")]
_ACCOUNTS_BYTES = 1 << 16


def main() -> None:
    paths = sys.argv[1:]
    for path in (*paths, *places.COVERS, "/tmp"):  # the runtime follows links to a mount's place
        real = os.path.realpath(path)
        if real == "/" or any(f"{real}/".startswith(f"{top}/") for top in _NOT_THE_IMAGES):
            sys.exit(f"the image's {path} leads to {real}, where nothing can be mounted")
    if os.path.islink("/.nacre"):
        sys.exit("the image's /.nacre is in the way of Nacre's own files")
    for path in paths:
        if not os.path.lexists(kept := f"{places.KEPT}/{places.kept_name(path)}"):
            _copy(path, kept)
    with open("/proc/self/environ", "rb") as file:
        pairs = [os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0")]
    facts = {
        "env": {name: value for name, _, value in pairs if name and value},
        "uid": os.getuid(),
        "gid": os.getgid(),
        "passwd": _text("/etc/passwd"),
        "group": _text("/etc/group"),
        "shells": [path for path in ("/bin/bash", "/bin/sh") if os.path.exists(path)],
        "policies": [path for path in _POLICY_FILES if os.path.lexists(path)],
    }
    with open(places.FACTS, "w", encoding="ascii") as out:
        json.dump(facts, out)


def _text(path: str) -> str:
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(_ACCOUNTS_BYTES).decode(errors="replace").removeprefix("\ufeff")
    return ""


def _copy(source: str, target: str) -> None:
    """What the agent could not read is left out. The rest becomes its own."""
    draft = f"{places.KEPT}/%draft-{os.urandom(4).hex()}"
    try:
        if os.path.isfile(source):
            shutil.copy2(source, draft)
        elif os.access(source, os.R_OK | os.X_OK):
            shutil.copytree(source, draft, symlinks=True, ignore=_unreadable)
        else:
            os.mkdir(draft)
        os.chmod(draft, os.stat(draft).st_mode | stat.S_IWUSR)
        os.rename(draft, target)
    except OSError as error:
        shutil.rmtree(draft, ignore_errors=True)
        sys.exit(f"cannot copy the image's {source} to the sandbox's volume: {str(error)[:300]}")


def _unreadable(folder: str, names: list[str]) -> list[str]:
    def can_copy(path: str) -> bool:
        if os.path.isdir(path):
            return os.access(path, os.R_OK | os.X_OK)
        return os.path.isfile(path) and os.access(path, os.R_OK)

    paths = {name: f"{folder}/{name}" for name in names}
    return [name for name, path in paths.items() if not (os.path.islink(path) or can_copy(path))]
