"""The texts that each field can really hold.

A language may be larger than the truth, which at worst gives a witness that fails its replay. It
must never be smaller. So no limit on length is modelled.
"""

import string
from collections.abc import Mapping

from nacre._policy.grammar import Chars
from nacre._policy.target import MASKED
from nacre._prover.classes import Language, ascii_mask

_WORD = string.ascii_letters + string.digits + "_"
_PLAIN = _WORD + "-~!$&'()*+,=:@"  # with the dot, what a canonical path leaves unescaped
_HEX = "0123456789ABCDEF"


def one_of(chars: str) -> Chars:
    return Chars(tuple((char, char) for char in chars), negated=False)


def _language(states: Mapping[str, Mapping[str, str]], accepting: str) -> Language:
    """The first state starts. Characters that begin with ^ stand for all the others."""

    def mask(chars: str) -> int:
        return ~mask(chars[1:]) if chars.startswith("^") else ascii_mask(one_of(chars))

    names = list(states)
    return [
        (name in accepting.split(), [(mask(chars), names.index(to)) for chars, to in moves.items()])
        for name, moves in states.items()
    ]


def _canonical_path() -> Language:
    """No part between slashes, encoded or not, is `.` or `..`, and only `%2F` may repeat."""
    states: dict[str, dict[str, str]] = {"start": {"/": "slash"}}
    inside = {_PLAIN: "word", "%": "%", "[": "["}
    states["slash"] = {**inside, ".": "dot"}
    states["encoded"] = {**inside, ".": "dot", "/": "slash"}
    states["dot"] = {**inside, ".": "dots", "%": "dot%"}
    states["dots"] = {**inside, ".": "word", "%": "dot%"}
    states["word"] = {**inside, ".": "word", "/": "slash"}
    for first in _HEX[2:]:
        bare = _PLAIN + "./;\x7f"
        states[f"%{first}"] = {
            "".join(low for low in _HEX if chr(int(first + low, 16)) not in bare): "word"
        }
    states["dot%2"] = dict(states["%2"])
    states["%2"]["F"] = "encoded"
    states["%"] = {first: f"%{first}" for first in "234567"} | {_HEX[8:]: "%8"}
    states["dot%"] = states["%"] | {"2": "dot%2"}
    for end in range(1, len(MASKED)):
        states[MASKED[:end]] = {MASKED[end]: "word" if MASKED[end] == "]" else MASKED[: end + 1]}
    return _language(states, "slash encoded word")


ANY_TEXT = _language({"any": {"^": "any"}}, "any")
SOME_TEXT = _language({"start": {"^": "some"}, "some": {"^": "some"}}, "some")
REQUEST_PATH = _canonical_path()
FILE_PATH = _language(
    {
        "start": {"/": "slash"},
        "slash": {"^/.\0": "name", ".": "dot"},
        "dot": {"^/.\0": "name", ".": "dots"},
        "dots": {"^/\0": "name"},
        "name": {"^/\0": "name", "/": "slash"},
    },
    "name",
)
_LABEL = string.ascii_lowercase + string.digits + "-_"
HOST = _language({"dot": {_LABEL: "label"}, "label": {_LABEL: "label", ".": "dot"}}, "label")
_GROUP = "0123456789abcdef"
IPV6 = _language({"start": {_GROUP: "start", ":": "on"}, "on": {_GROUP + ":": "on"}}, "on")
_NAME = {"start": {string.ascii_letters + "_": "name"}, "name": {_WORD: "name"}}
GRAPHQL_FIELD = _language(_NAME, "name")
GRAPHQL_NAME = _language(_NAME, "start name")
TOOL_CHARS = one_of(_WORD + ".-")
