"""Limits, by a new cgroup below our own or in a systemd user scope, and nowhere else.

Only commands join it. pid 1 and the supervisor stay outside, so that a sandbox at its limits is
still watched and can still be ended.
"""

import contextlib
import fcntl
import os
import re
import subprocess
import time
from collections.abc import Iterator, Mapping

from nacre._drivers.cpu import quota
from nacre._drivers.limits import Limits
from nacre._drivers.native.keeper import Keeper, move, read, write
from nacre._workspace.paths import mount_table, names_in, within

_OUR_NAMES = re.compile(r"nacre-[0-9a-f]{16}")
_SCOPE_PATIENCE = 10  # seconds
_UNLIMITED = {"cpu": "CPU time", "memory": "memory", "pids": "processes to that number"}
# A controller, the file and key that count how often its limit was met, and what that meant.
_COUNTERS = (
    ("memory", "memory.events", "oom_kill", "--memory was reached, and ended {} process(es)"),
    ("memory", "memory.oom_control", "oom_kill", "--memory was reached, and ended {} process(es)"),
    ("pids", "pids.events", "max", "--pids was reached, and refused {} process(es) or thread(s)"),
)


class Cgroups:
    """`launcher` is the process that will start the sandbox, and has not yet."""

    def __init__(self, limits: Limits, launcher: int, environ: Mapping[str, str]) -> None:
        self.doors: list[int] = []  # a process joins by writing 0 to each
        self.notes: list[str] = []  # what is not enforced
        self.unenforced: list[str] = []  # those of them that leave no limit at all
        self._limits = limits
        self._launcher = launcher
        self._environ = environ
        self._folders: dict[str, str] = {}
        self._locks: list[int] = []
        self._keeper = Keeper()
        places: dict[tuple[str, bool], list[str]] = {}
        for name, value in limits._asdict().items():
            if value:
                places.setdefault(cgroup_of("self", name), []).append(name)
        for (own, unified), names in places.items():
            try:
                self._limit(own, unified, names)
            except OSError as error:
                self._not_enforced(names, error, unified)

    def reached(self) -> Iterator[str]:
        """The limits that stopped something, which the command may not have said."""
        for name, file, key, text in _COUNTERS:
            with contextlib.suppress(KeyError, OSError):
                words = read(self._folders[name], file)
                if count := int(dict(zip(words[::2], words[1::2], strict=True))[key]):
                    yield text.format(count)

    def hand_over(self) -> tuple[int, list[int]]:
        """In place of `close`: the keeper's process id, and descriptors that keep the cgroups until
        their last copies close. The caller closes its own, and the doors."""
        return self._keeper.pid, [self._keeper.fileno(), *self._locks]

    def close(self) -> None:
        """Remove them. Call it once the sandbox has ended."""
        self._keeper.finish()
        for fd in (*self.doors, *self._locks):
            os.close(fd)

    def _limit(self, own: str, unified: bool, names: list[str]) -> None:
        if not own:
            raise OSError("no cgroup file system with that controller is mounted")
        folder = self._make(self._delegated(own, names) if unified else own)
        self.doors.append(os.open(f"{folder}/cgroup.procs", os.O_WRONLY))
        for name in names:
            try:
                if unified and name not in read(folder, "cgroup.controllers"):
                    raise OSError(
                        f"the {name} controller is not delegated to {os.path.dirname(folder)}\n"
                        f"  under systemd, add {name} to Delegate= in user@.service"
                    )
                self._set(folder, name, unified)
                self._folders[name] = folder
            except OSError as error:
                self._not_enforced([name], error, unified)

    def _set(self, folder: str, name: str, unified: bool) -> None:
        cpu, memory, pids = self._limits
        if name == "pids":
            write(folder, "pids.max", str(pids))
        elif name == "cpu":
            write(folder, "cpu.max" if unified else "cpu.cfs_quota_us", str(quota(cpu)))
        else:
            write(folder, "memory.max" if unified else "memory.limit_in_bytes", str(memory))
            swap = ("memory.swap.max", 0) if unified else ("memory.memsw.limit_in_bytes", memory)
            if os.path.exists(f"{folder}/{swap[0]}"):
                write(folder, swap[0], str(swap[1]))
            elif os.path.exists("/proc/swaps") and "/" in "".join(read("/proc", "swaps")):
                self.notes.append("--memory does not limit swap, which this kernel does not count")

    def _not_enforced(self, names: list[str], error: OSError, unified: bool) -> None:
        lines = [f"--{name} is not enforced: nothing limits {_UNLIMITED[name]}" for name in names]
        lines.append(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        if not unified and isinstance(error, PermissionError):
            lines.append("with cgroup v1, limits need root")
        self.notes.append("\n  ".join(lines))
        self.unenforced.append(self.notes[-1])

    def _make(self, parent: str) -> str:
        """A new cgroup, locked for as long as we live: that tells it from an abandoned one."""
        for name in filter(_OUR_NAMES.fullmatch, names_in(parent)):
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                stack.callback(os.close, fd := os.open(f"{parent}/{name}", os.O_RDONLY))
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.rmdir(f"{parent}/{name}")
        while True:
            folder = f"{parent}/nacre-{os.urandom(8).hex()}"
            self._keeper.later("remove", folder)
            try:
                os.mkdir(folder, 0o755)
            except OSError as error:
                raise OSError(error.errno, error.strerror, f"making a cgroup in {parent}") from None
            with contextlib.suppress(FileNotFoundError):
                self._locks.append(os.open(folder, os.O_RDONLY))
                fcntl.flock(self._locks[-1], fcntl.LOCK_SH)
            if os.path.exists(folder):  # or another nacre took it for abandoned
                return folder

    def _delegated(self, own: str, names: list[str]) -> str:
        """A v2 cgroup whose children get these controllers, as far as it has them itself."""
        writable = os.access(f"{own}/cgroup.subtree_control", os.W_OK)
        if writable and set(names) <= set(read(own, "cgroup.subtree_control")):
            return own
        ours = {str(pid) for pid in (os.getpid(), self._launcher, self._keeper.pid)}
        if not (writable and set(read(own, "cgroup.procs")) <= ours):
            own = self._scope(own)
        # A cgroup that holds processes cannot pass controllers on, so ours step aside.
        aside = self._make(own)
        self._keeper.later("move", aside, own)
        move(own, aside)
        for name in set(names) & set(read(own, "cgroup.controllers")):
            self._keeper.later("write", own, "cgroup.subtree_control", f"-{name}")
            write(own, "cgroup.subtree_control", f"+{name}")
        return own

    def _scope(self, own: str) -> str:
        """Have the user's systemd move the launcher to a scope that is ours to divide."""
        unit = f"nacre-{os.urandom(8).hex()}.scope"
        call = (
            "busctl --user call org.freedesktop.systemd1 /org/freedesktop/systemd1 "
            f"org.freedesktop.systemd1.Manager StartTransientUnit ssa(sv)a(sa(sv)) {unit} fail 3 "
            f"PIDs au 1 {self._launcher} Delegate b true CollectMode s inactive-or-failed 0"
        )
        env = {"PATH": "/usr/bin:/bin:/run/current-system/sw/bin"}  # no folder an agent can write
        for name in ("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"):
            env |= {name: self._environ[name]} if name in self._environ else {}
        deadline = time.monotonic() + _SCOPE_PATIENCE
        try:
            answer = subprocess.run(
                call.split(), input=b"", capture_output=True, env=env, timeout=_SCOPE_PATIENCE
            )
            cause = answer.stderr.decode(errors="replace").strip() or "it did not start"
            while answer.returncode == 0 and time.monotonic() < deadline:
                folder, _ = cgroup_of(str(self._launcher), "")
                if os.path.basename(folder) == unit:
                    return folder
                time.sleep(0.005)
        except (OSError, subprocess.TimeoutExpired) as error:
            cause = f"busctl: {getattr(error, 'strerror', 'no answer')}"
        raise OSError(
            f"{own} is not nacre's alone, and systemd gave no user scope: {cause}\n"
            "  use a login session, or as root: systemd-run --scope -p Delegate=yes nacre run ..."
        )


def cgroup_of(process: str, controller: str) -> tuple[str, bool]:
    """The folder of a process's cgroup, if it is mounted, and whether that is cgroup v2."""
    with open(f"/proc/{process}/cgroup", errors="surrogateescape") as file:
        rows = [line.rstrip("\n").split(":", 2) for line in file]
    paths = {name: path for _, names, path in rows for name in names.split(",")}
    unified = not controller or controller not in paths
    path = paths.get("" if unified else controller, "/..")
    for mount in reversed(mount_table()):
        fits = mount.kind == "cgroup2" if unified else controller in mount.options
        if fits and mount.kind.startswith("cgroup") and within(path, mount.root):
            rest = path.removeprefix(mount.root.rstrip("/"))
            if ".." not in rest.split("/"):  # outside our cgroup namespace
                return (mount.path + rest).rstrip("/"), unified
    return "", unified
