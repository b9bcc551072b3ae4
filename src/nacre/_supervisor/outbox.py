"""Events that wait until the gateway has stored them."""

import itertools
import os
import time
from collections import deque
from collections.abc import Callable, Collection

from nacre._audit.event import Event
from nacre._audit.ocsf import Records
from nacre._supervisor.tally import Tally

MAX_WAITING_BYTES = 16 << 20
_BATCH = 500
_BATCH_BYTES = 1 << 20
SPOOL_SUFFIX = ".events"


def spool(folder: str, epoch: str, lines: Collection[bytes]) -> None:
    """Leave them for the gateway to find, in a file named for the epoch."""
    if lines:
        draft = f"{folder}/{epoch}.draft"
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.writelines(lines)
        os.rename(draft, f"{folder}/{epoch}{SPOOL_SUFFIX}")


class Outbox:
    """A sink. When it is full, new events are counted, and the count becomes an event."""

    def __init__(self, epoch: str, on_news: Callable[[], None], tally: Tally | None = None) -> None:
        self._epoch = epoch
        self._records = Records(epoch)
        self._on_news = on_news
        self._lines: deque[bytes] = deque()
        self._size = 0
        self._dropped = 0
        self._tally = tally
        self._recorded = self._stored = 0  # events, with those that were dropped
        self._marks: deque[int] = deque()  # `_recorded` as it was at each line

    def caught_up(self) -> Callable[[], bool]:
        """Will tell whether the events so far have been stored, whatever has come since."""
        recorded = self._recorded
        return lambda: self._stored >= recorded

    def record(self, event: Event) -> None:
        self._recorded += 1
        if self._size >= MAX_WAITING_BYTES:
            self._dropped += 1
        else:
            self._keep(self._records.next(event, time.time_ns() // 1_000_000))

    def flush(self) -> None:
        self._count()
        self._on_news()

    def oldest(self) -> list[bytes]:
        """They stay until they are `stored`."""
        batch, size = [], 0
        for line in itertools.islice(self._lines, _BATCH):
            batch.append(line)
            if (size := size + len(line)) > _BATCH_BYTES:
                break
        return batch

    def stored(self, count: int) -> None:
        for _ in range(count):
            self._size -= len(self._lines.popleft())
            self._stored = self._marks.popleft()
        self._admit_losses()
        self._count()

    def spool(self, folder: str) -> None:
        self._admit_losses()
        spool(folder, self._epoch, self._lines)
        self._stored = self._recorded
        self._count()

    def _count(self) -> None:
        if self._tally:
            self._tally.note(self._records.sequence, self._recorded - self._stored)

    def _keep(self, line: bytes) -> None:
        self._lines.append(line)
        self._marks.append(self._recorded)
        self._size += len(line)

    def _admit_losses(self) -> None:
        if self._dropped:
            self._keep(self._records.dropped(self._dropped, time.time_ns() // 1_000_000))
            self._dropped = 0
