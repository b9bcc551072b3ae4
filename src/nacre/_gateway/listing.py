"""Pages of a list, and label selectors."""

import base64
import hashlib
from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

import msgspec

from nacre._gateway.errors import Invalid
from nacre._gateway.store.records import R, age
from nacre._policy.report import quoted

T = TypeVar("T")
Position = tuple[float, str]

_DEFAULT_SIZE = 100
_MAX_SIZE = 1000
_MAX_PAIRS = 64


class Paged(Protocol):
    @property
    def page_size(self) -> int: ...
    @property
    def page_token(self) -> str: ...


def page(records: Iterable[R], request: Paged, *filters: object) -> tuple[list[R], str]:
    """The page that the request asks for, oldest first, and the token of the next if any."""
    return page_by(age, records, request, *filters)


def page_by(
    position: Callable[[T], Position], items: Iterable[T], request: Paged, *filters: object
) -> tuple[list[T], str]:
    """A token names a position, so a list may change between pages. It serves only the same
    kind of request, with the same `filters`."""
    if request.page_size < 0:
        raise Invalid("page_size cannot be negative")
    size = min(request.page_size or _DEFAULT_SIZE, _MAX_SIZE)
    scope = hashlib.sha256(repr((type(request).__name__, filters)).encode()).hexdigest()[:12]
    rest = sorted(items, key=position)
    if request.page_token:
        last = _read_token(request.page_token, scope)
        rest = [item for item in rest if position(item) > last]
    if len(rest) <= size:
        return rest, ""
    token = msgspec.json.encode((scope, position(rest[size - 1])))
    return rest[:size], base64.urlsafe_b64encode(token).decode()


def _read_token(token: str, scope: str) -> Position:
    try:
        raw = base64.urlsafe_b64decode(token)
        issued_for, last = msgspec.json.decode(raw, type=tuple[str, tuple[float, str]])
    except (ValueError, msgspec.DecodeError):
        raise Invalid("the page token is not one that this gateway gave") from None
    if issued_for != scope:
        raise Invalid("the page token belongs to another list, or to other filters")
    return last


def selected(records: Iterable[R], selector: str) -> list[R]:
    """Those that have every label of `key=value,key=value`."""
    pairs = [pair for pair in selector.split(",") if pair.strip()]
    if len(pairs) > _MAX_PAIRS:
        raise Invalid(f"a selector has at most {_MAX_PAIRS} pairs")
    wanted = set()
    for pair in pairs:
        key, equals, value = map(str.strip, pair.partition("="))
        if not key or not equals or key.endswith("!") or "=" in value:
            raise Invalid(f"the selector {quoted(pair)} is not of the form key=value")
        wanted.add((key, value))
    return [record for record in records if wanted <= record.labels.items()]
