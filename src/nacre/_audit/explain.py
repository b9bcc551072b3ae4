"""The sink for people: each distinct refusal once, with the change that would allow it."""

from collections.abc import Callable

from nacre._audit.event import Event
from nacre._audit.text import one_line, printable

MAX_DISTINCT = 50
_MAX_PATH_SHOWN = 200
_VERBS = {
    "denied": "denied ",
    "audited": "audit  ",
    "failed": "failed ",
    "finding": "found  ",
    "quarantined": "tripped",
}


class Explainer:
    def __init__(self, write: Callable[[str], None], live: bool) -> None:
        """Unless `live`, nothing is written before `summary`, so as not to spoil a screen."""
        self._write = write
        self._live = live
        self._seen: dict[str, tuple[str, int]] = {}  # headline: details, count
        self._unlisted = 0

    def record(self, event: Event) -> None:
        if event.outcome == "allowed":
            return
        request = f"{event.method} " if event.method else ""
        target = f"{request}{event.flow.authority}{event.path[:_MAX_PATH_SHOWN]}"
        target += f" {event.detail}" if event.detail else ""
        headline = one_line(f"nacre: {_VERBS[event.outcome]} {event.flow.binary} → {target}")
        if headline in self._seen:
            details, count = self._seen[headline]
            self._seen[headline] = details, count + 1
        elif len(self._seen) < MAX_DISTINCT or event.outcome == "quarantined":
            lines = f"{event.explanation or event.reason}\n{event.fix}".strip().split("\n")
            details = "".join(f"  {printable(line)}\n" for line in lines)
            self._seen[headline] = details, 1
            if self._live:
                self._write(f"{headline}\n{details}")
        else:
            self._unlisted += 1

    def flush(self) -> None:
        """Nothing waits but the summary."""

    def summary(self) -> None:
        for headline, (details, count) in list(self._seen.items()):
            times = f" ({count} times)" if count > 1 else ""
            if not self._live:
                self._write(f"{headline}{times}\n{details}")
            elif times:
                self._write(f"{headline}{times}\n")
        if self._unlisted:
            self._write(f"nacre: {self._unlisted} more not shown; --log FILE keeps them all\n")
