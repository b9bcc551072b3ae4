"""A unified diff whose cost is bounded, whatever the files hold."""

import itertools
from collections.abc import Iterator
from difflib import Match, SequenceMatcher

MAX_COMPARISONS = 10_000_000


class _Matcher(SequenceMatcher[str]):
    """Past its budget it finds no more common lines: the diff is then longer, but still right."""

    b2j: dict[str, list[int]]

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__(None, old, new)
        costs = (1 + len(self.b2j.get(line, ())) for line in old)
        self._cost_up_to = [0, *itertools.accumulate(costs)]
        self._left = MAX_COMPARISONS

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        self._left -= self._cost_up_to[-1 if ahi is None else ahi] - self._cost_up_to[alo]
        if self._left < 0:
            return Match(alo, blo, 0)
        return super().find_longest_match(alo, ahi, blo, bhi)


def hunks(before: bytes, after: bytes) -> Iterator[str]:
    """The lines of the diff, without their line feeds and not yet safe to show."""
    old, new = _lines(before), _lines(after)
    for group in _Matcher(old, new).get_grouped_opcodes():
        first, last = group[0], group[-1]
        yield f"@@ -{_range(first[1], last[2])} +{_range(first[3], last[4])} @@"
        for kind, old_from, old_to, new_from, new_to in group:
            yield from _marked(" " if kind == "equal" else "-", old[old_from:old_to])
            if kind != "equal":
                yield from _marked("+", new[new_from:new_to])


def _range(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"


def _marked(mark: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield mark + line.removesuffix("\n")
        if not line.endswith("\n"):
            yield "\\ No newline at end of file"


def _lines(content: bytes) -> list[str]:
    """Only a line feed ends a line: any other break is shown, not obeyed."""
    *whole, last = content.decode("utf-8", "surrogateescape").split("\n")
    return [line + "\n" for line in whole] + ([last] if last else [])
