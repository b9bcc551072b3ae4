"""Read headers, URL parameters and JSON only where every server would read the same."""

import json
import math
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from nacre._policy.bodies.values import MAX_NAME, Malformed
from nacre._policy.target import TargetError, parse_query

MAX_DEPTH = 64

Headers = Iterable[tuple[bytes, bytes]]

_HEADERS = {
    name.lower().encode(): name
    for name in (
        "Content-Type",
        "Content-Encoding",
        "MCP-Protocol-Version",
        "Mcp-Method",
        "Mcp-Name",
    )
}
_JSON_TYPE = re.compile(
    r"application/(?:json|json-rpc|graphql\+json)(?:[ \t]*;[ \t]*charset=(\"?)utf-?8\1)?",
    re.IGNORECASE,
)
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_TOO_DEEP = f"the JSON nests more than {MAX_DEPTH} deep"


def read_headers(headers: Headers) -> dict[str, str]:
    """Those that bear on the body, under their usual spelling."""
    found: dict[str, str] = {}
    for written, value in headers:
        lower = written.lower()
        if name := _HEADERS.get(lower.replace(b"_", b"-")):  # CGI and WSGI take one for the other
            if name in found or lower not in _HEADERS:
                raise Malformed(f"the {name} header is repeated, or spelled with an underscore")
            found[name] = value.strip(b" \t").decode("latin-1")
    return found


def read_parameters(query: str | None, names: Collection[str]) -> dict[str, str]:
    """The URL parameters with these names. Others pass, unless a server may take them for one."""
    if not query:
        return {}
    if ";" in query:
        raise Malformed("the URL's query holds a ;, at which some servers split it", "write %3B")
    try:
        parameters = parse_query(query)
    except TargetError as error:
        raise Malformed(str(error)) from None
    known = {fold(name): name for name in names}
    found = {}
    for key, values in parameters.items():
        stem = re.split(r"[\[\]\0]", fold(key).lstrip("[]"))[0]  # as in query[] or query[x]
        if name := known.get(re.sub("[^a-z0-9]", "", stem)):
            if key != name or len(values) > 1:
                raise Malformed(f"the URL's {name} parameter is repeated, or spelled another way")
            found[name] = values[0]
    return found


def read_body(headers: Mapping[str, str], body: bytes) -> Any:
    """The type matters: one body can be valid both as JSON and as a form, with two meanings."""
    if headers.get("Content-Encoding", "identity").lower() != "identity":
        raise Malformed("the body has a Content-Encoding", "send it uncompressed")
    if not _JSON_TYPE.fullmatch(headers.get("Content-Type", "")):
        fix = "send Content-Type: application/json"
        raise Malformed("the body is not declared as JSON in UTF-8", fix)
    try:
        text = body.decode()
    except UnicodeDecodeError:
        raise Malformed("the body is not UTF-8") from None
    return read_json(text)


def read_json(text: str) -> Any:
    if text.startswith("\ufeff"):
        raise Malformed("the JSON starts with a byte order mark", "send UTF-8 without one")
    try:
        value = _DECODER.decode(text)
        if _SURROGATE.search(text):
            json.dumps(value, ensure_ascii=False).encode()
    except Malformed:
        raise
    except RecursionError:
        raise Malformed(_TOO_DEEP) from None
    except UnicodeEncodeError:
        raise Malformed("the JSON holds half of a surrogate pair") from None
    except json.JSONDecodeError as error:
        raise Malformed(f"the JSON is not valid at character {error.pos}") from None
    except ValueError:  # Python's limit on the digits of an integer
        raise Malformed("the JSON holds a number that is out of range") from None
    if text.count("{") + text.count("[") > MAX_DEPTH:
        _check_depth(value)
    return value


def fold(key: str) -> str:
    """Go and .NET match a key to a field in any case, some through letters such as the long s."""
    return key.upper().casefold()


def member(owner: Mapping[str, Any], key: str, kind: type) -> Any:
    """The value under a key, which must be of that kind. None if it is absent or null."""
    value = owner.get(key)
    if value is None:
        if key not in owner and fold(key) in map(fold, owner):
            raise Malformed(f"the key {key} is written in another letter case")
    elif type(value) is not kind:
        raise Malformed(f"{key} is not {'a string' if kind is str else 'an object'}")
    return value


def read_name(value: object, what: str) -> str:
    if not isinstance(value, str) or not value:
        raise Malformed(f"{what} is missing, or is not a string")
    if len(value) > MAX_NAME:
        raise Malformed(f"{what} is longer than {MAX_NAME} characters")
    if not value.isprintable() or value != value.strip():
        raise Malformed(f"{what} holds a control character, or a space at one end")
    return value


def read_object(value: object, keys: Mapping[str, object], what: str) -> dict[str, Any]:
    """An object with no other keys: a server might give one of them a meaning."""
    if not isinstance(value, dict):
        raise Malformed(f"{what} is not a JSON object")
    if not value.keys() <= keys.keys():
        raise Malformed(f"{what} has a key other than {', '.join(keys)}")
    return value


def read_batch(value: Any, most: int) -> list[Any]:
    if not isinstance(value, list):
        return [value]
    if not value:
        raise Malformed("the batch is empty")
    if len(value) > most:
        raise Malformed(f"the batch has more than {most} entries", "send smaller batches")
    return value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if pairs:
        keys = fold("\0".join(value)).split("\0")
        if len(keys) > len(value):
            raise Malformed("a JSON key holds a NUL character")
        if len(set(keys)) < len(pairs):
            raise Malformed("a JSON object repeats a key, or has two that differ only in case")
    return value


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise Malformed("the JSON holds NaN, Infinity or a number that is out of range")
    return number


def _check_depth(value: object) -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            inner
            for outer in level
            if isinstance(outer, dict | list)
            for inner in (outer.values() if isinstance(outer, dict) else outer)
        ]
    if any(isinstance(item, dict | list) for item in level):
        raise Malformed(_TOO_DEEP)


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite)
