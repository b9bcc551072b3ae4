"""The host's side of one container: a private folder, named as the container is.

    runtime/     what is shown at /.nacre
    own/         folders that end with the sandbox
    mapped/      root's only, and only until the start: mounts that make a folder the agent's

Its lock is held while the container may exist, so one that is not locked was left behind.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterator

from nacre._drivers.container.engine import Engine, EngineError
from nacre._drivers.native import mounts
from nacre._drivers.native.identity import new_namespace
from nacre._drivers.spec import DriverError
from nacre._sandbox.linux import syscall

_REMOVAL_SECONDS = 60.0
_MNT_DETACH_NOFOLLOW = 2 | 8


class Stage:
    def __init__(self, engine: Engine, folder: str) -> None:
        self.engine = engine
        self.folder = folder
        self.name = os.path.basename(folder)
        self._count = 0

    @classmethod
    def make(cls, engine: Engine, state: str) -> "Stage":
        """This process and its forks hold the lock until they end."""
        os.makedirs(state, 0o700, exist_ok=True)
        os.makedirs(parent := f"{state}/containers", 0o700, exist_ok=True)
        where = hashlib.sha256(os.fsencode(engine.path)).hexdigest()[:8]
        kind = where if engine.distant else engine.name  # `sweep` asks only this engine
        with _locked(parent, fcntl.LOCK_SH):
            os.mkdir(folder := f"{parent}/nacre-{kind}-{os.urandom(8).hex()}", 0o700)
            fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
        for name in ("runtime", "own", "mapped"):
            os.mkdir(f"{folder}/{name}")
        return cls(engine, folder)

    def new_place(self, part: str) -> str:
        self._count += 1
        return f"{self.folder}/{part}/{self._count}"

    def map_owner(self, source: str, uid: int, gid: int) -> str:
        """Where `source` can be seen with its owner's files as those of `uid`."""
        place = self.new_place("mapped")
        with contextlib.ExitStack() as opened:

            def held(fd: int) -> int:
                opened.callback(os.close, fd)
                return fd

            info = os.fstat(fd := held(mounts.open_path(source)))
            tree = held(mounts.clone_tree(fd, mounts.NOSUID | mounts.NODEV, source))
            mapping = held(new_namespace((info.st_uid, uid), (info.st_gid, gid)))
            mounts.map_ids(tree, mapping, source)
            (os.mkdir if os.path.isdir(source) else os.mknod)(place)
            mounts.move_mount(tree, held(mounts.open_path(place)), source)
        return place

    def unmap(self) -> None:
        """Never recursive: below these are the user's own files."""
        for name in os.listdir(folder := f"{self.folder}/mapped"):
            place = f"{folder}/{name}"
            with contextlib.suppress(OSError):
                syscall("umount2", os.fsencode(place), _MNT_DETACH_NOFOLLOW)
            (os.rmdir if os.path.isdir(place) else os.unlink)(place)

    def remove(self) -> None:
        """The container, then the folder. What cannot be removed is left for `sweep`."""
        with contextlib.suppress(OSError, DriverError):
            if os.path.exists(mapped := f"{self.folder}/mapped"):
                self.unmap()
                os.rmdir(mapped)
        with contextlib.suppress(OSError, DriverError):
            if os.path.exists(self.folder):
                self._remove_containers()
                if not os.path.exists(mapped):
                    _remove_tree(self.folder)

    def sweep(self) -> None:
        """Remove what was left when a launcher and its keeper were killed together."""
        parent, prefix = os.path.split(self.folder.rpartition("-")[0])
        with contextlib.ExitStack() as locks:
            left = []
            with _locked(parent, fcntl.LOCK_EX):
                for folder in (f"{parent}/{n}" for n in os.listdir(parent) if n.startswith(prefix)):
                    with contextlib.suppress(OSError):
                        locks.enter_context(_locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB))
                        left.append(Stage(self.engine, folder))
            for stage in left:
                stage.remove()

    def _remove_containers(self) -> None:
        names = [self.name]
        if self.engine.distant:
            filters = json.dumps({"name": [self.name]})
            found = self.engine.call("GET", "/containers/json", all="1", filters=filters)
            names = [container["Id"] for container in found]
        for name in names:
            remove(self.engine, f"/containers/{name}")


def remove(engine: Engine, path: str) -> None:
    """The engine may be removing it, or what uses it, already, and says so until it has."""
    deadline = time.monotonic() + _REMOVAL_SECONDS
    while True:
        try:
            engine.call("DELETE", path, force="1", v="1")
            return
        except EngineError as error:
            if error.status == 404:
                return
            if not error.status or time.monotonic() > deadline:
                raise
        time.sleep(0.05 if engine.distant else 0.005)


@contextlib.contextmanager
def _locked(folder: str, how: int) -> Iterator[None]:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(fd, how)
        yield
    finally:
        os.close(fd)


def _remove_tree(folder: str) -> None:
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):  # the agent closed a folder, or nested them very deep
        for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
            subprocess.run([*command, folder], env={"PATH": os.defpath}, check=False)
