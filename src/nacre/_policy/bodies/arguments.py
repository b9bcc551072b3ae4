"""What a rule sees of a tool's arguments, and what its patterns mean there.

A server converts what it is sent, in ways that cannot be known here. So doubt always counts
against the call: an allow takes only what is surely meant, and a deny all that might be.
"""

import json
from collections.abc import Iterator, Sequence
from enum import Enum

from nacre._policy.bodies.wire import fold
from nacre._policy.globs import value_glob
from nacre._policy.grammar import (
    ANY_CHAR,
    EVERYTHING,
    Chars,
    Choice,
    Dialect,
    Glob,
    GlobError,
    parse,
)

EXACT_NUMBERS = 2**53  # beyond it, JavaScript rounds

_WIDE = Dialect(".", ANY_CHAR, extended=True)
_NO_DIGIT = Chars((("0", "9"),), negated=True)
_NO_PLAIN_NUMBER: tuple[Glob, ...] = (
    (),
    (*EVERYTHING, _NO_DIGIT, *EVERYTHING),
    ("0", ANY_CHAR, *EVERYTHING),
)


class NoText(Enum):
    MISSING = "missing"  # matches neither an allow nor a deny
    DOUBTFUL = "doubtful"  # matches every deny and no allow


def texts(value: object, name: Sequence[str]) -> Iterator[str | NoText]:
    """At least one text or stand-in for each value under a name, which is split at its dots."""
    if value is None or value == []:
        yield NoText.MISSING
    elif isinstance(value, list):
        for item in value:
            yield from texts(item, name)
    elif not name:
        yield _text(value)
    elif isinstance(value, dict) and not any(_resembles(key, name) for key in value):
        yield from texts(value.get(name[0]), name[1:])
    else:
        yield NoText.DOUBTFUL


def _resembles(key: str, name: Sequence[str]) -> bool:
    """Whether the key is the name in another case, or with its dots taken literally."""
    head = key.partition(".")[0] if len(name) > 1 else key
    return key != name[0] and fold(head) == fold(name[0])


def _text(value: object) -> str | NoText:
    if isinstance(value, str):
        return NoText.DOUBTFUL if _holds_json(value) else value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float) and abs(value) < EXACT_NUMBERS:
        return str(int(value) if value == int(value) else value)
    return NoText.DOUBTFUL


def _holds_json(text: str) -> bool:
    """The official Python SDK unpacks such a string where a tool takes a list or an object."""
    if not text.lstrip().startswith(("[", "{")):
        return False
    try:
        json.loads(text)
    except (ValueError, RecursionError) as error:
        return not isinstance(error, json.JSONDecodeError)
    return True


def argument_glob(patterns: Sequence[str], deny: bool) -> Glob:
    """The texts that one value matcher takes."""
    if not deny:
        return (Choice(tuple(map(value_glob, patterns))),)
    branches = tuple(map(_denied, patterns))
    if all(pattern.isascii() and pattern.isdigit() for pattern in patterns):
        branches += _NO_PLAIN_NUMBER  # a server may read "022", "+22" or "22.0" as 22
    return (Choice(branches),)


def _denied(pattern: str) -> Glob:
    if pattern in ("true", "false"):  # a server may read 1, "yes" or "True" as true
        return _all_but("false" if pattern == "true" else "true")
    try:
        return parse(pattern, _WIDE)  # or adding a dot to a value would get it past `*`
    except GlobError:
        return EVERYTHING


def _all_but(word: str) -> Glob:
    branches: list[Glob] = [(word, ANY_CHAR, *EVERYTHING)]
    for at, char in enumerate(word):
        branches += [(word[:at],), (word[:at], Chars(((char, char),), negated=True), *EVERYTHING)]
    return (Choice(tuple(branches)),)
