"""One message and its frame: a length, then a JSON array of kind and fields.

It uses the codec under `json`, since that package and its patterns are a quarter of the time that a
launcher takes to load.
"""

from __future__ import annotations

import os
from _json import encode_basestring_ascii, make_encoder, make_scanner

TYPE_CHECKING = False
if TYPE_CHECKING:  # pid 1 starts too often to import `typing`
    from collections.abc import Sequence
    from typing import Any, TypeVar

    T = TypeVar("T")

HEADER_BYTES = 4
MAX_MESSAGE_BYTES = 16 << 20  # holds the largest command line and environment that Linux takes


class ChannelError(Exception):
    """The peer is gone or broke the protocol."""


class Message:
    def __init__(self, kind: str, fields: dict[str, Any], fds: Sequence[int] = ()) -> None:
        self.kind = kind
        self.fields = fields
        self.fds = list(fds)

    def get(self, name: str, expected: type[T]) -> T:
        value = self.fields.get(name)
        if type(value) is not expected:
            raise ChannelError(f"field {name!r} is not of type {expected.__name__}")
        return value

    def strings(self, name: str) -> list[str]:
        values = self.get(name, list)
        if not all(type(value) is str for value in values):
            raise ChannelError(f"field {name!r} is not a list of strings")
        return values

    def take_fd(self) -> int:
        if not self.fds:
            raise ChannelError("a descriptor is missing")
        return self.fds.pop(0)

    def close(self) -> None:
        """Close the descriptors that nobody took."""
        while self.fds:
            os.close(self.fds.pop())


class _Usual:
    """The settings of `json.loads`."""

    strict, parse_int, parse_float, parse_constant = True, int, float, float

    def __getattr__(self, hook: str) -> None:
        return None


def _refuse(value: object) -> object:
    raise TypeError(f"a message cannot hold a {type(value).__name__}")


_write = make_encoder(None, _refuse, encode_basestring_ascii, None, ":", ",", False, False, True)
_scan = make_scanner(_Usual())  # type: ignore[arg-type]


def encode(kind: str, fields: dict[str, Any]) -> bytes:
    body = "".join(_write([kind, fields], 0)).encode()
    return body_length(len(body).to_bytes(HEADER_BYTES)).to_bytes(HEADER_BYTES) + body


def body_length(header: bytes) -> int:
    length = int.from_bytes(header)
    if length > MAX_MESSAGE_BYTES:
        raise ChannelError(f"a message of {length} bytes is over the limit")
    return length


def decode(body: bytes) -> Message:
    try:
        value, end = _scan(text := body.decode(), 0)
    except Exception as error:  # which kind depends on whether `json` is loaded
        raise ChannelError("a message is not JSON") from error
    match value:
        case [str(kind), dict(fields)] if end == len(text):
            return Message(kind, fields)
    raise ChannelError("a message is not a kind and its fields")
