"""Collect the problems of one file, each placed by the path of its field."""

from collections.abc import Iterable

from nacre._policy.flow import visible
from nacre._policy.model import Origin, PolicyError, Problem

MAX_PROBLEMS = 100  # of each kind


class Report:
    def __init__(self, source: str, *, validating: bool = True, numbered: bool = True) -> None:
        self.source = source
        self.validating = validating  # False for the parse stage alone
        self._numbered = numbered
        self.lines: dict[str, int] = {}
        self.errors: list[Problem] = []
        self.warnings: list[Problem] = []
        self._unreadable: tuple[str, ...] = ()

    def origin(self, field: str) -> Origin:
        """The field's line or, if it is absent, that of the nearest thing around it."""
        while field and field not in self.lines:
            field = field[: max(field.rfind("."), field.rfind("["), 0)]
        return Origin(self.source, self.lines.get(field, 1) if self._numbered else 0)

    def spelled(self, at: str, *names: str) -> str:
        """The field for a value that has several spellings: the first that the file uses."""
        fields = [f"{at}.{name}" for name in names]
        return next((field for field in fields if field in self.lines), fields[0])

    def error(self, field: str, message: str, fix: str = "") -> None:
        if not self._follows(field):
            self.errors.append(Problem(self.origin(field), field, message, fix))
        if len(self.errors) == MAX_PROBLEMS:
            stop = Problem(Origin(self.source), "", f"stopped after {MAX_PROBLEMS} errors")
            raise PolicyError(*self.errors, stop)

    def warn(self, field: str, message: str, fix: str = "") -> None:
        if len(self.warnings) < MAX_PROBLEMS and not self._follows(field):
            self.warnings.append(Problem(self.origin(field), field, message, fix, warning=True))

    def distrust(self, records: Iterable[str]) -> None:
        """Say no more about these records: a misspelt `host` is not also a missing one."""
        self._unreadable = tuple(f"{record}." if record else "" for record in records)

    def lost_below(self, field: str) -> bool:
        """Whether something inside this field could not be read, so that it may seem empty."""
        return any(record.startswith((f"{field}.", f"{field}[")) for record in self._unreadable)

    def _follows(self, field: str) -> bool:
        return f"{field}.".startswith(self._unreadable)

    def finish(self) -> list[Problem]:
        """The warnings, in file order. If there is an error, raises it with all the rest."""
        problems = sorted(self.errors + self.warnings, key=lambda problem: problem.origin.line)
        if self.errors:
            raise PolicyError(*problems)
        return problems


def child(field: str, key: str) -> str:
    return f"{field}.{shorten(key)}" if field else shorten(key)


def shorten(text: str) -> str:
    return visible(text if len(text) <= 120 else f"{text[:120]}...")


def quoted(text: str) -> str:
    return f"'{shorten(text)}'"


def suggest(word: str, known: Iterable[str]) -> str:
    """A fix for an unknown word: the nearest known one, or else all of them."""
    names = list(known)
    if close := nearest(word, names, 0.7):
        return f"did you mean '{close}'?"
    return f"use one of: {', '.join(names)}"


def nearest(word: str, known: Iterable[str], likeness: float) -> str:
    from difflib import get_close_matches

    return "".join(get_close_matches(word[:120].lower(), known, n=1, cutoff=likeness))
