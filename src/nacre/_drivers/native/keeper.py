"""A process that undoes what was done to the cgroup tree, even if Nacre is killed.

It is told each step's undoing before the step is taken, as a line of JSON. When its input ends it
carries them out, last first. It runs as a script, and imports nothing of Nacre's.
"""

import contextlib
import errno
import json
import os
import signal
import sys
import time

_PATIENCE = 30  # seconds, for the last processes of a killed sandbox to end


class Keeper:
    def __init__(self) -> None:
        reader, self._writer = os.pipe()
        self.pid = os.posix_spawn(
            sys.executable,
            [sys.executable, "-I", "-S", __file__],
            {},
            file_actions=[
                (os.POSIX_SPAWN_DUP2, reader, 0),
                *((os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)),
            ],
            setsid=True,
            setsigmask=[signal.SIGHUP, signal.SIGINT, signal.SIGTERM],
        )
        os.close(reader)

    def later(self, step: str, *arguments: str) -> None:
        os.write(self._writer, json.dumps([step, *arguments]).encode() + b"\n")

    def fileno(self) -> int:
        """Nothing is undone while any copy of this is open."""
        return self._writer

    def finish(self) -> None:
        os.close(self._writer)
        os.waitpid(self.pid, 0)


def read(folder: str, name: str) -> list[str]:
    with open(f"{folder}/{name}", encoding="ascii") as file:
        return file.read().split()


def write(folder: str, name: str, text: str) -> None:
    fd = os.open(f"{folder}/{name}", os.O_WRONLY)
    try:
        os.write(fd, text.encode())
    except OSError as error:
        raise OSError(error.errno, error.strerror, f"{folder}/{name}") from None
    finally:
        os.close(fd)


def move(source: str, target: str) -> None:
    for process in read(source, "cgroup.procs"):
        with contextlib.suppress(ProcessLookupError):
            write(target, "cgroup.procs", process)


def _remove(folder: str) -> None:
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            return os.rmdir(folder)
        except OSError as error:
            if error.errno != errno.EBUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.01)


def _main() -> None:
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    os.chdir("/")
    for line in reversed(sys.stdin.readlines()):
        with contextlib.suppress(OSError):  # the step was never taken, or systemd has undone it
            match json.loads(line):
                case ["remove", folder]:
                    _remove(folder)
                case ["write", folder, name, text]:
                    write(folder, name, text)
                case ["move", source, target]:
                    move(source, target)


if __name__ == "__main__":
    _main()
