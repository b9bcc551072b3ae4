"""The canonical form of a request target: what is matched is also what is sent upstream."""

import re

from nacre._hints import NamedTuple

MAX_PATH_BYTES = 4096
MASKED = "[CREDENTIAL]"  # what a policy and the log see in a path in place of a key

_PLAIN = rb"A-Za-z0-9\-._~!$&'()*+,=:@"  # what a canonical path leaves unescaped
_PLAIN_PATH = re.compile(rb"/[/" + _PLAIN + rb"]*")
_PLAIN_QUERY = re.compile(rb'[!"$&-~]*(?:%[0-7][0-9A-Fa-f][!"$&-~]*)*')
_DOTS = (b".", b"..")


class TargetError(ValueError):
    """The target is refused. The message never quotes it, since it may hold a secret."""


class Target(NamedTuple):
    path: str
    query: str | None  # without the `?`, as the client sent it
    authority: str | None  # of an absolute-form target


def canonical_target(raw: bytes, allow_encoded_slash: bool) -> Target:
    path, mark, query = raw.partition(b"?")
    if len(raw) <= MAX_PATH_BYTES and _PLAIN_PATH.fullmatch(path):
        text = path.decode()
        if "//" not in text and "/." not in text and (not query or _PLAIN_QUERY.fullmatch(query)):
            return Target(text, query.decode() if mark else None, None)  # nothing is to be changed
    if re.search(rb'[^!"$-~]', raw):
        raise TargetError("the request target holds a space, a #, a control or a non-ASCII byte")
    authority = None
    if absolute := re.fullmatch(rb"(?i:https?)://([^/@]+)(/.*)?", path):
        authority, path = absolute[1].decode(), absolute[2] or b"/"
    if not path.startswith(b"/"):
        raise TargetError("the request target is neither a path nor an http(s) URL with no user")
    _query_text(query)
    if len(path) <= MAX_PATH_BYTES:
        path = _canonical_path(path, allow_encoded_slash)
    if len(path) > MAX_PATH_BYTES:
        raise TargetError(f"the path is longer than {MAX_PATH_BYTES} bytes")
    return Target(path.decode(), query.decode() if mark else None, authority)


def parse_query(query: str | None) -> dict[str, list[str]]:
    """Each key with all its values, decoded."""
    values: dict[str, list[str]] = {}
    for pair in (query or "").encode().split(b"&"):
        if pair:
            key, _, value = pair.partition(b"=")
            values.setdefault(_query_text(key), []).append(_query_text(value))
    return values


def fits_canonical_path(text: str) -> bool:
    """Whether the text could be a part of a canonical path. It may end within an escape."""
    part = text.encode()
    if re.search(rb"[^/%" + _PLAIN + rb"]|/\.{0,2}/|%[0-9A-F]?[^0-9A-F]|%[01]|%7F", part):
        return False
    escaped = b"".join(map(_unescape, re.findall(rb"%..", part)))
    return not re.search(b"[;" + _PLAIN + b"]", escaped)


def _canonical_path(path: bytes, allow_encoded_slash: bool) -> bytes:
    kept: list[bytes] = []
    for written in path[1:].split(b"/"):
        segment = _unescape(written)
        if re.search(rb"[\x00-\x1f\x7f]", segment):
            raise TargetError("the path holds an encoded control byte")
        if b"/" in segment and not allow_encoded_slash:
            raise TargetError("the path holds %2F, and the endpoint lacks allow_encoded_slash")
        segment = segment.partition(b";")[0]
        if segment == b"..":
            if not kept:
                raise TargetError("the path climbs above the root")
            kept.pop()
        elif segment not in (b"", b"."):
            if any(part in _DOTS for part in segment.split(b"/")):
                raise TargetError("the path holds a dot segment next to %2F")
            kept.append(re.sub(b"[^" + _PLAIN + b"]", lambda m: b"%%%02X" % m[0][0], segment))
    if segment in (b"", *_DOTS):
        kept.append(b"")
    return b"/" + b"/".join(kept)


def _unescape(text: bytes) -> bytes:
    if b"%" not in text:
        return text
    if re.search(rb"%(?![0-9A-Fa-f]{2})", text):
        raise TargetError("the request target holds a malformed percent escape")
    return re.sub(rb"%(..)", lambda m: bytes([int(m[1], 16)]), text)


def _query_text(text: bytes) -> str:
    try:
        return _unescape(text.replace(b"+", b" ")).decode()
    except UnicodeDecodeError:
        raise TargetError("the query is not UTF-8") from None
