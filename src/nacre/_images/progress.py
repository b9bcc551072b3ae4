"""Says what takes the time: a line for each step, with a running count on a terminal."""

import time
from collections.abc import Callable

_SECONDS_BETWEEN_COUNTS = 0.1


class Progress:
    def __init__(self, write: Callable[[str], None], live: bool = False) -> None:
        self._write, self._live = write, live
        self._step = ""
        self._due = 0.0

    def step(self, text: str) -> None:
        self.end()
        self._step = f"nacre: {text}"
        self._write(self._step if self._live else f"{self._step}\n")

    def count(self, done: int, total: int) -> None:
        if self._live and (now := time.monotonic()) >= self._due:
            self._due = now + _SECONDS_BETWEEN_COUNTS
            self._write(f"\r{self._step}: {100 * done // max(total, 1):3}%")

    def end(self) -> None:
        if self._live and self._step:
            self._write(f"\r{self._step}{' ' * len(': 100%')}\n")
        self._step = ""
