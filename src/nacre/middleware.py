"""The public interface for middleware written in Python. `docs/middleware.md` is its manual.

A package names a factory in the entry point group `nacre.middleware`. The factory is called once
with the policy entry's `config`, and raises `ValueError` if that is wrong. It returns a function
that takes a `Message`, and returns None or a `Result`, or raises `Deny`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

__all__ = ["Deny", "Message", "Result"]


@dataclass(frozen=True, kw_only=True)
class Message:
    """Something that the policy has allowed out. It holds placeholders, never a credential."""

    kind: str  # "request", or "text" or "binary" for a WebSocket message
    program: str
    host: str
    port: int
    method: str  # with path and query: for a WebSocket message, those of the upgrade
    path: str
    query: str
    headers: tuple[tuple[str, str], ...]  # lower-case names, no credentials; none for a WebSocket
    body: bytes  # whole, and not compressed


@dataclass(frozen=True, kw_only=True)
class Result:
    body: bytes | None = None  # to send in its place
    headers: Sequence[tuple[str, str]] = ()  # to add to a request
    findings: Sequence[str] = ()  # short words for the log, such as "card_number"


class Deny(Exception):
    """Refuses the message. `code` is a short word that the agent and the log are shown."""

    code: str

    def __init__(self, code: str = "denied") -> None:
        super().__init__(code)
        self.code = code
