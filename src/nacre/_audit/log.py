"""The JSON Lines sink: one OCSF record a line, written in batches."""

import _thread
import os
import time

from nacre._audit.event import Event
from nacre._hints import TYPE_CHECKING

if TYPE_CHECKING:
    from nacre._audit.ocsf import Records


class JsonLog:
    """Events that cannot be written are counted, and the count becomes an event when one can."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._records: Records | None = None
        self._waiting: list[Event] = []
        self._unfinished = b""  # of a line that was written in part
        self._untold = 0
        self._lock = _thread.allocate_lock()
        self._lost = 0
        self.failure = ""

    @property
    def dropped(self) -> int:
        return self._lost + bool(self._unfinished)

    def record(self, event: Event) -> None:
        self._waiting.append(event)

    def flush(self) -> None:
        with self._lock:
            events = self._waiting[:]
            if not (events or self._untold or self._unfinished):
                return
            del self._waiting[: len(events)]
            if not self._records:
                from nacre._audit.ocsf import Records  # slow to import, and a run may have no event

                self._records = Records(os.urandom(8).hex())
            now = time.time_ns() // 1_000_000
            if self._untold:
                count = self._records.dropped(self._untold, now, "while the log took no writes")
                self._untold = self._untold if self._write(count) else 0
            lost = self._write(self._records.lines(events, now))
            self._untold += lost
            self._lost += lost

    def _write(self, lines: bytes) -> int:
        """Returns how many are lost. One that was begun is kept, to be ended before the next."""
        rest = self._unfinished + lines
        try:
            while rest:
                rest = rest[os.write(self._fd, rest) :]
        except OSError as error:
            self.failure = error.strerror or "write failed"
        torn = len(rest) > len(lines) or (len(rest) < len(lines) and lines[-len(rest) - 1] != 10)
        self._unfinished = rest[: rest.find(b"\n") + 1] if torn else b""
        return rest.count(b"\n") - bool(self._unfinished)
