"""What commands print. Text may come from a sandbox or a gateway, so all of it is escaped."""

import io
import json
import os
import re
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from nacre._audit.text import one_line, printable

_GREEN, _RED, _YELLOW = 32, 31, 33
_color = "auto"


class Failure(Exception):
    """Ends the command with this message."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class Paragraph(str):
    """A field's value whose line breaks are kept. No line of it can pass for another field."""


def prepare(color: str | None) -> None:
    global _color
    _color = color or os.environ.get("NACRE_COLOR") or os.environ.get("OPENSHELL_COLOR") or "auto"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)


def allow_ascii() -> None:
    """For a command that does not `prepare`: a terminal may know only ASCII."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def explain(error: Exception) -> str | None:
    """The message for the user, or None for a fault in Nacre."""
    from nacre._policy.model import PolicyError
    from nacre._sdk.errors import NacreError

    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, UnicodeEncodeError):
        return "an argument, a variable or a file's name is not valid UTF-8"
    return str(error) if isinstance(error, Failure | NacreError | PolicyError | OSError) else None


def say(text: str = "") -> None:
    print(printable(text))


def document(text: str, indent: str = "") -> None:
    """A file's text, with whichever line ends it was saved."""
    lines(indent + line for line in re.split(r"\r\n?|\n", text.rstrip("\r\n")))


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def done(text: str, file: TextIO | None = None) -> None:
    _mark("✓", _GREEN, text, file or sys.stdout)


def failed(text: str) -> None:
    _mark("✗", _RED, text, sys.stderr)


def warn(text: str) -> None:
    _mark("warning:", _YELLOW, text, sys.stderr)


def error(text: str) -> None:
    _mark("Error:   ×", _RED, text.replace("\n", "\n  │ "), sys.stderr)


def _mark(sign: str, color: int, text: str, file: TextIO) -> None:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb" or not file.isatty()
    if _color == "always" or (_color != "never" and not plain):
        sign = f"\x1b[{color}m{sign}\x1b[0m"
    print(sign, printable(text), file=file)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> None:
    grid = [list(header), *([one_line(str(cell)) for cell in row] for row in rows)]
    if len(grid) == 1 and empty:
        return say(empty)
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    for line in grid:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def lines(texts: Iterable[str]) -> None:
    for text in texts:
        print(one_line(text))


def fields(pairs: Iterable[tuple[str, object]], indent: str = "") -> None:
    """A `Label: value` line for each value that is neither None nor empty."""
    for label, value in pairs:
        if isinstance(value, Paragraph):
            first, *rest = value.split("\n")
            lines([f"{indent}{label}: {first}", *(f"{indent}  │ {line}" for line in rest)])
        elif value is not None and value != "":
            print(one_line(f"{indent}{label}: {value}"))


def structured(form: str, value: Any) -> bool:
    """Print `value` if `form` is json or yaml. Both escape all that is not printable ASCII."""
    if form == "json":
        print(json.dumps(value, indent=2))
    elif form == "yaml":
        import yaml

        print(yaml.safe_dump(value, sort_keys=False), end="")
    return form in ("json", "yaml")


def more(token: str) -> None:
    if token:
        note(f"There are more: add --page-token {one_line(token)}")


def when(stamp: Any) -> str:
    """A Timestamp message in UTC, or nothing if it is not set."""
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(stamp.seconds)) if stamp.seconds else ""


def confirm(question: str, flag: str = "--yes") -> None:
    """Go on only if the user says yes. With no terminal, `flag` is the way to say it."""
    if not sys.stdin.isatty():
        raise Failure(f"{question}\nthere is no terminal to answer on: add {flag}")
    print(printable(question), "[y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise Failure("cancelled")
