"""The time and the memory that one comparison may take."""

import time
from typing import NoReturn

from nacre._prover.findings import GiveUp, Undecided

TIMEOUT = 10.0
GRACE = 2.0  # seconds for a search that is out of time to hand over what it has found
MEMORY_MIB = 256  # for our own tables, and as much again for Z3
_BYTES_PER_ENTRY = 160  # measured on the largest kind, an automaton's state with its transitions


def timed_out(seconds: float) -> Undecided:
    return Undecided("inconclusive", "solver_timeout", f"no answer within {seconds:.3g} s")


class Budget:
    def __init__(self, seconds: float, memory_mib: int = MEMORY_MIB) -> None:
        self.memory_mib = memory_mib
        self._seconds = seconds
        self._deadline = time.monotonic() + seconds
        self._entries = (memory_mib << 20) // _BYTES_PER_ENTRY

    def left(self) -> float:
        """Seconds. Raises GiveUp if there are none."""
        left = self._deadline - time.monotonic()
        if left <= 0:
            self.out_of_time()
        return left

    def keep(self, entries: int) -> None:
        """Count entries of tables that stay in memory, or with a negative number are freed."""
        self._entries -= entries
        if self._entries < 0:
            self.out_of_memory()
        self.left()

    def out_of_time(self) -> NoReturn:
        raise GiveUp(timed_out(self._seconds))

    def out_of_memory(self) -> NoReturn:
        reason = (
            f"the patterns overlap in too many ways for {self.memory_mib} MiB; "
            "use fewer that have a wildcard both before and after a word"
        )
        raise GiveUp(Undecided("inconclusive", "resource_limit", reason))
