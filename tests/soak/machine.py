"""The soak's processes, which are all that its /proc shows, and its disk."""

import contextlib
import fcntl
import os
import resource
import select
import signal
from pathlib import Path
from typing import NamedTuple

from nacre._drivers.native.cgroups import cgroup_of

_FILE_SIZE = resource.getrlimit(resource.RLIMIT_FSIZE)


class Process(NamedTuple):
    parent: int
    command: str
    nested: bool  # it is in a sandbox


def processes():
    """Without the soak itself and its shell. A zombie counts."""
    found = {}
    for pid in {int(name) for name in os.listdir("/proc") if name.isdigit()} - {1, os.getpid()}:
        with contextlib.suppress(OSError):
            fields = status(pid)
            command = Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ")
            found[pid] = Process(int(fields["PPid"][0]), command, len(fields["NSpid"]) > 1)
    return found


def status(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name.rstrip(":"): values for name, *values in map(str.split, lines)}


def below(root, table):
    children = [pid for pid, process in table.items() if process.parent == root]
    return [*children, *(pid for child in children for pid in below(child, table))]


def kill(pid):
    """Whether it was alive. Returns when it is not."""
    try:
        process = os.pidfd_open(pid)
    except OSError:
        return False
    alive = not select.select([process], [], [], 0)[0]
    with contextlib.suppress(ProcessLookupError):
        signal.pidfd_send_signal(process, signal.SIGKILL)
    select.select([process], [], [], 60)
    os.close(process)
    return alive


def usage(pid):
    """Its descriptors, and its MiB of memory that no file backs."""
    descriptors = os.stat(f"/proc/{pid}/fd").st_size or len(os.listdir(f"/proc/{pid}/fd"))
    return descriptors, int(status(pid)["RssAnon"][0]) >> 10


def abandoned_cgroups():
    """Whoever uses one of Nacre's holds a lock on it."""
    found = set()
    for parent in filter(None, {cgroup_of("self", name)[0] for name in ("cpu", "pids")}):
        for path in Path(parent).glob("nacre-" + "[0-9a-f]" * 16):
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                stack.callback(os.close, fd := os.open(path, os.O_RDONLY))
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                found.add(path)
    return found


def fill(ballast):
    """To the last block."""
    assert os.path.ismount(ballast.parent)
    with open(ballast, "ab", buffering=0) as file:
        for size in (1 << 22, 1 << 12):
            with contextlib.suppress(OSError):
                while True:
                    os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, size)


def fail_writes(pid):
    with contextlib.suppress(ProcessLookupError):
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, _FILE_SIZE[1]))


def allow_writes():
    """Also to whatever has inherited the limit."""
    for pid in processes():
        with contextlib.suppress(OSError):
            resource.prlimit(pid, resource.RLIMIT_FSIZE, _FILE_SIZE)
