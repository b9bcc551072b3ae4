"""Which headers a service is shown, and which it may change."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from nacre._extensions import middleware_pb as pb
from nacre._providers.inject import Headers
from nacre._supervisor.message import HOP_HEADERS, values, without
from nacre._supervisor.step import Failure, holds_placeholder

MAX_HEADERS, MAX_HEADER_BYTES = 128, 64 << 10
MAX_MUTATIONS, MAX_MUTATION_BYTES = 64, 32 << 10
# They vouch for the body as it came, so they can be removed and not written.
INTEGRITY = (
    *(b"accept-ranges", b"etag", b"content-md5", b"digest", b"content-digest", b"repr-digest"),
    *(b"signature", b"signature-input"),
)

_NAME = re.compile(rb"[!#$%&'*+.^_`|~0-9a-z-]+")
_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")
_NEVER = b"|".join(HOP_HEADERS - {b"content-length"}) + (
    rb"|host|trailer|authorization|cookie|proxy-.*|x-openshell-credential.*"
)
_ACTIONS = _APPEND, _OVERWRITE, _SKIP = (
    pb.EXISTING_HEADER_ACTION_APPEND,
    pb.EXISTING_HEADER_ACTION_OVERWRITE,
    pb.EXISTING_HEADER_ACTION_SKIP,
)


class Rules(NamedTuple):
    hidden: re.Pattern[bytes]  # and fixed
    fixed: re.Pattern[bytes]
    unwritable: Sequence[bytes] = ()
    new_names: bool = True


REQUEST = Rules(
    re.compile(_NEVER + rb"|content-length|content-encoding|expect|x-api-key|x-amz-.*"),
    re.compile(rb"x-(http-)?method(-override)?|sec-websocket-.*"),  # judged, or agreed on
)
REPLY = Rules(
    re.compile(_NEVER + rb"|set-cookie|www-authenticate|authentication-info"),
    re.compile(rb"content-(length|encoding|range)"),
    INTEGRITY,
)
TRAILERS = REPLY._replace(unwritable=(), new_names=False)


def shown(headers: Headers, rules: Rules) -> list[pb.HttpHeader]:
    visible = [
        pb.HttpHeader(name=name.lower().decode(), value=value.strip().decode(errors="replace"))
        for name, value in headers
        if not (rules.hidden.fullmatch(name.lower()) or _is_credential(value, rules))
    ]
    if len(visible) > MAX_HEADERS or sum(one.ByteSize() for one in visible) > MAX_HEADER_BYTES:
        raise Failure(f"there are over {MAX_HEADERS} headers, or {MAX_HEADER_BYTES >> 10} KiB")
    return visible


def mutated(headers: Headers, mutations: Sequence[pb.HeaderMutation], rules: Rules) -> Headers:
    """All of them apply, or it is a failure."""
    if len(mutations) > MAX_MUTATIONS:
        raise Failure(f"it made over {MAX_MUTATIONS} changes to headers")
    original, size = headers, 0
    for mutation in mutations:
        write = mutation.write if mutation.HasField("write") else None
        name = (write or mutation.remove).name.encode().lower()
        value = write.value.encode().strip(b" \t") if write else b""
        if (size := size + len(name) + len(value)) > MAX_MUTATION_BYTES:
            raise Failure(f"its changes to headers are over {MAX_MUTATION_BYTES >> 10} KiB")
        if not _NAME.fullmatch(name) or _CONTROL.search(value):
            raise Failure("it named or wrote a malformed header")
        before = values(original, name)
        if (
            rules.hidden.fullmatch(name)
            or rules.fixed.fullmatch(name)
            or any(_is_credential(one, rules) for one in before)
            or (write and (name in rules.unwritable or not (before or rules.new_names)))
        ):
            raise Failure("it changed a header that is protected")
        if holds_placeholder(value):
            raise Failure("it wrote a placeholder into a header")
        if write and write.on_existing not in _ACTIONS:
            raise Failure("it wrote a header with no on_existing")
        if not write or write.on_existing == _OVERWRITE:
            headers = without(headers, name)
        if write and not (write.on_existing == _SKIP and values(headers, name)):
            headers = [*headers, (name, value)]
    return headers


def _is_credential(value: bytes, rules: Rules) -> bool:
    return rules is REQUEST and holds_placeholder(value.strip())
