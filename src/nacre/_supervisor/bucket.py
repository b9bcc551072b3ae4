"""A limit on a rate, with room for a burst."""

import time


class Bucket:
    def __init__(self, burst: int, per_second: float) -> None:
        self._burst, self._per_second = burst, per_second
        self._tokens, self._counted = float(burst), time.monotonic()

    def take(self, count: int = 1) -> float:
        """Gives 0; or takes none, and gives the seconds until there will be enough."""
        now = time.monotonic()
        self._tokens = min(self._tokens + (now - self._counted) * self._per_second, self._burst)
        self._counted = now
        if count > self._tokens:
            return (count - self._tokens) / self._per_second
        self._tokens -= count
        return 0
