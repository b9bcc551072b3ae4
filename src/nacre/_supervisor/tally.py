"""How many events a supervisor holds, in a small file that outlasts it.

The file has its room from the start, so it is kept true on a full disk, and a lock on it shows
that its supervisor lives.
"""

import contextlib
import fcntl
import os
import struct
import time

from nacre._audit.ocsf import Records

SUFFIX = ".tally"
_COUNTS = struct.Struct("<QQ")  # the last event's number, and how many have not been stored


class Tally:
    """If the file cannot be made or written, events are still sent."""

    def __init__(self, folder: str, epoch: str) -> None:
        self._fd = -1
        with contextlib.suppress(OSError):
            self._fd = os.open(f"{folder}/{epoch}{SUFFIX}", os.O_WRONLY | os.O_CREAT, 0o600)
            fcntl.flock(self._fd, fcntl.LOCK_EX)
        self.note(0, 0)

    def note(self, sequence: int, held: int) -> None:
        with contextlib.suppress(OSError):
            os.pwrite(self._fd, _COUNTS.pack(sequence, held), 0)


def losses(path: str) -> list[bytes] | None:
    """The record of what was lost, if anything was, or None while the supervisor may be alive. It
    may count one batch too many: one that was stored just as the supervisor ended."""
    with open(path, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            sequence, held = _COUNTS.unpack(file.read())
        except (BlockingIOError, struct.error):
            return None
    records = Records(os.path.basename(path).removesuffix(SUFFIX), sequence)
    now = time.time_ns() // 1_000_000
    return [records.dropped(held, now, "when their supervisor ended")] if held else []
