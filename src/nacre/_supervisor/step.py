"""What the chain asks of a stage, wherever that runs, and the rules that all results keep to."""

import base64
import contextlib
import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

from nacre._policy.model import Middleware
from nacre._providers.inject import PLACEHOLDER, Headers
from nacre._supervisor.stages import Limit

MAX_FINDINGS = 32
WORD = re.compile(r"[a-z][a-z0-9_]{0,63}")


class Failure(Exception):
    """A stage gave no usable result. The message quotes neither it nor the traffic."""


class Outcome(NamedTuple):
    body: bytes | None = None  # these two replace what was given
    headers: Headers | None = None
    findings: Sequence[str] = ()
    denial: str = ""  # its code


class Step:
    """One policy entry, for one request and what follows from it.

    A call raises `Failure`, or TimeoutError after `seconds`.
    """

    entry: Middleware
    requests: Limit | None = None  # none for what it does not read
    messages: Limit | None = None
    reads_binary = False

    async def request(self, headers: Headers, body: bytes, seconds: float) -> Outcome:
        raise NotImplementedError

    async def message(self, sequence: int, body: bytes, text: bool, seconds: float) -> Outcome:
        raise NotImplementedError

    def end(self, reason: str) -> None:
        """Ends its session, if it has one. `reason` ends a MiddlewareSessionEndReason's name."""


def holds_placeholder(value: bytes) -> bool:
    """Of a header, in any spelling."""
    if value[:6].lower() == b"basic ":
        with contextlib.suppress(ValueError):
            value += base64.b64decode(value[6:])
    return bool(PLACEHOLDER.search(unquote(value.decode("latin-1"))))


def size_text(size: int) -> str:
    return f"{size} bytes" if size % (1 << 20) or not size else f"{size >> 20} MiB"
