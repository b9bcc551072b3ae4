"""Records refused calls in the gateway's log, but so few that a flood cannot push the rest out."""

import time
from collections import Counter
from typing import TYPE_CHECKING

from nacre._audit.gateway import denial_record

if TYPE_CHECKING:
    from nacre._gateway.state import Gateway

_PERIOD_SECONDS = 3600
_EACH = 50  # of one subject's, in a period
_ALL = 1000


class Denials:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        self._until = 0.0
        self._each: Counter[str] = Counter()
        self._all = 0

    async def record(self, subject: str, method: str, workspace: str, reason: str) -> None:
        if (now := time.monotonic()) > self._until:
            self._until, self._each, self._all = now + _PERIOD_SECONDS, Counter(), 0
        self._each[subject] += 1
        if not _sampled(count := self._each[subject], _EACH):
            return
        self._all += 1
        if _sampled(self._all, _ALL):
            change = self._gateway.store.change()
            record = denial_record(subject, method, workspace, reason, count)
            self._gateway.events.add(change, "", record)
            await change.commit()


def _sampled(count: int, free: int) -> bool:
    """Past the free ones, only each time that the count has doubled."""
    return count <= free or count.bit_count() == 1
