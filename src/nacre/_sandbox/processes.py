"""The sandbox's processes taken together: freezing them, and ending one command's."""

import contextlib
import os
import resource
import signal
import time

# A limit that the kernel has ignored since 2.4.25. Every descendant inherits it, whatever its
# parent or session becomes, so its value says which command a process came from.
_RLIMIT_LOCKS = 10
_HARD = resource.getrlimit(_RLIMIT_LOCKS)[1]
_TOP = _HARD if _HARD > 0 else 1 << 40
_MAX_SWEEPS = 100
_TURN_SECONDS = 0.5  # in all


def mark(number: int) -> None:
    """Make this process, and all that it starts, command `number`'s."""
    resource.setrlimit(_RLIMIT_LOCKS, (_TOP - number, _TOP - number))


def end_marked(number: int) -> None:
    """A killed process cannot fork, so a sweep that finds nobody new is the last."""
    killed: set[int] = set()
    for _ in range(_MAX_SWEEPS):
        count = len(killed)
        for pid in set(_others()) - killed:
            with contextlib.suppress(OSError):
                if resource.prlimit(pid, _RLIMIT_LOCKS)[1] == _TOP - number:
                    os.kill(pid, signal.SIGKILL)
                    killed.add(pid)
        if len(killed) == count:
            return


def signal_all(number: int) -> None:
    if os.getpid() != 1:  # anywhere else, this would reach all of the user's processes
        raise RuntimeError("not the first process of a pid namespace")
    with contextlib.suppress(ProcessLookupError):
        os.kill(-1, number)


class Freezer:
    def __init__(self) -> None:
        self.frozen = False
        self._stopped_before: set[int] = set()

    def set(self, frozen: bool) -> None:
        if frozen and not self.frozen:
            states = {pid: _state(pid) for pid in _others()}
            self._stopped_before = {pid for pid, (state, _) in states.items() if state == b"T"}
            _stop_in_turn(sorted({parent for _, parent in states.values() if parent > 1}))
            signal_all(signal.SIGSTOP)
        elif self.frozen and not frozen:
            # The youngest first, so that no shell wakes to find its job stopped.
            _signal_each(sorted({*_others()} - self._stopped_before, reverse=True), signal.SIGCONT)
            signal_all(signal.SIGCONT)  # for those that /proc does not show
            _signal_each(list(self._stopped_before), signal.SIGSTOP)
        self.frozen = frozen


def _signal_each(pids: list[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def _others() -> list[int]:
    """Without our forks that have not executed anything, which we may not inspect."""
    return [int(name) for name in os.listdir("/proc") if name.isdigit() and name != "1"]


def _stop_in_turn(parents: list[int]) -> None:
    """A shell that saw its job stop would take the terminal back, so it is stopped first."""
    deadline = time.monotonic() + _TURN_SECONDS
    for pid in parents:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGSTOP)
            while _state(pid)[0] in (b"R", b"S") and time.monotonic() < deadline:
                time.sleep(0.0002)


def _state(pid: int) -> tuple[bytes, int]:
    """Its letter and its parent."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            letter, parent = file.read().rpartition(b") ")[2].split()[:2]
        return letter, int(parent)
    except (OSError, ValueError):
        return b"", 0
