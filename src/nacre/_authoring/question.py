"""One request that someone asks about, read from the words that they wrote."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from nacre._authoring.effective import resolved
from nacre._policy import hosts
from nacre._policy.addresses import parse_address
from nacre._policy.identity import Caller
from nacre._policy.report import quoted
from nacre._policy.requests import TEXT

CONNECT = "CONNECT"  # as a method: the connection alone, whatever travels on it

_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}
_URL = re.compile(r"(?is)(https?|wss?)://([^/?#]*)([^#]*)(?:#.*)?")
_AUTHORITY = re.compile(r"(\[[^\]]*\]|[^:]*)(?::([0-9]{1,5}))?")


class QuestionError(ValueError):
    """The words name no request. The arguments are the fault and its fix."""


class Question(NamedTuple):
    caller: Caller
    method: str
    host: str
    port: int
    target: bytes = b""  # path and query, as a client would send them
    upgrade: bool = False  # to WebSocket
    headers: tuple[tuple[bytes, bytes], ...] = ()
    body: bytes | None = None
    address: str = ""  # what the host resolves to


def read_question(
    programs: Sequence[str],
    method: str,
    url: str,
    headers: Sequence[str] = (),
    body: bytes | None = None,
    address: str = "",
) -> Question:
    """`programs` are the one that connects and then its ancestors. Their links are followed."""
    for program in programs:
        if not program.startswith("/"):
            fix = 'write the path that "command -v PROGRAM" prints'
            raise QuestionError(f"the program {quoted(program)} is not an absolute path", fix)
    caller = Caller(resolved(programs[0]), tuple(map(resolved, programs[1:])))
    if not re.fullmatch(r"[A-Za-z][A-Za-z_-]{0,19}", method):
        raise QuestionError(f"{quoted(method)} is not a method", "write one such as GET or POST")
    if address and parse_address(address) is None:
        raise QuestionError(f"{quoted(address)} is not an IP address", "write one such as 10.0.0.7")
    method = method.upper()
    if method == CONNECT:
        return Question(caller, method, *_place(url, 0), address=address)
    found = _URL.fullmatch(url)
    if not found:
        fix = "start it with https://, http://, wss:// or ws://, or write CONNECT HOST:PORT"
        raise QuestionError(f"{quoted(url)} is not a URL", fix)
    scheme, rest = found[1].lower(), found[3]
    upgrade = scheme.startswith("ws")
    if method not in (("GET", TEXT) if upgrade else (method,)) or (method == TEXT and not upgrade):
        fix = f"a ws:// or wss:// URL takes GET for the upgrade, and {TEXT} for a message"
        raise QuestionError(f"{method} does not go with {scheme}://", fix)
    target = (rest if rest.startswith("/") else f"/{rest}").encode(errors="replace")
    host, port = _place(found[2], _PORTS[scheme])
    fields = tuple(map(_header, headers))
    return Question(caller, method, host, port, target, upgrade, fields, body, address)


def _place(authority: str, default_port: int) -> tuple[str, int]:
    found = _AUTHORITY.fullmatch(authority)
    host = hosts.normal(found[1].removesuffix(".")) if found else ""
    port = int(found[2] or default_port) if found else 0
    if not (hosts.is_name(host) or hosts.literal(host)) or not 0 < port < 65536:
        shown = quoted(authority.rpartition("@")[2])  # what comes before may be a password
        fix = "write an ASCII name or an address, then :PORT, with no user and no wildcard"
        raise QuestionError(f"{shown} is not a host with a port", fix)
    return host, port


def _header(line: str) -> tuple[bytes, bytes]:
    name, colon, value = line.encode(errors="replace").partition(b":")
    if not (colon and name.strip()):
        raise QuestionError("a header has no name and colon", "write it as in 'Name: value'")
    return name.strip(), value.strip()
