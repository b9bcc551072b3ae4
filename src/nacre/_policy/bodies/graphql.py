"""Read a GraphQL request, or a message of either of GraphQL's WebSocket protocols."""

from functools import lru_cache
from hashlib import sha256
from typing import Any

from nacre._policy.bodies import wire
from nacre._policy.bodies.graphql_document import read_operation
from nacre._policy.bodies.values import Malformed, Operation, Stored

MAX_BATCH = 256
CACHED_DOCUMENTS = 128
CACHED_LENGTH = 16384

_IDS = ("id", "documentId", "queryId")
_REQUEST = dict.fromkeys(("query", "operationName", "variables", "extensions", *_IDS))
_IN_URL = (*_REQUEST, "docId", "operationId")  # some servers read these two; they are refused
_MESSAGE = dict.fromkeys(("type", "id", "payload"))
_STARTS = ("subscribe", "start")
_CONTROLS = ("connection_init", "connection_terminate", "ping", "pong", "complete", "stop")

_remembered = lru_cache(CACHED_DOCUMENTS)(read_operation)


def read_request(
    method: str, query: str | None, headers: wire.Headers, body: bytes
) -> list[Operation | Stored]:
    if method not in ("GET", "POST"):
        raise Malformed("GraphQL travels by GET or POST", "use one of those", 405)
    in_url: dict[str, Any] = wire.read_parameters(query, _IN_URL)
    if method == "GET":
        if body:
            raise Malformed("the GET request has a body", "use POST")
        if in_url.get("extensions"):
            in_url["extensions"] = wire.read_json(in_url["extensions"])
        return _operations({key: value for key, value in in_url.items() if value != ""})
    if in_url:
        fault = f"the POST request has {next(iter(in_url))} in its URL"
        raise Malformed(fault, "send it in the body alone")
    batch = wire.read_batch(wire.read_body(wire.read_headers(headers), body), MAX_BATCH)
    return [operation for request in batch for operation in _operations(request)]


def check_upgrade(query: str | None) -> None:
    """A server that declines the upgrade would take the request for a GraphQL GET."""
    if in_url := wire.read_parameters(query, _IN_URL):
        fault = f"the upgrade has {next(iter(in_url))} in its URL"
        raise Malformed(fault, "send operations as messages")


def read_message(text: str) -> list[Operation | Stored]:
    """Nothing, for a message that only manages the connection."""
    message = wire.read_object(wire.read_json(text), _MESSAGE, "the message")
    if message.get("type") in _STARTS:
        return _operations(message.get("payload"))
    if message.get("type") in _CONTROLS:
        return []
    raise Malformed(f"the message's type is none of {', '.join(_STARTS + _CONTROLS)}")


def _operations(value: object) -> list[Operation | Stored]:
    """All that a server might run for one request: given a text and an id, it may take either."""
    request = wire.read_object(value, _REQUEST, "the request")
    text = wire.member(request, "query", str)
    name = wire.member(request, "operationName", str) or ""
    name = name and wire.read_name(name, "operationName")
    extensions = wire.member(request, "extensions", dict) or {}
    persisted = wire.member(extensions, "persistedQuery", dict) or {}
    keys = [wire.member(persisted, "sha256Hash", str)]
    keys += [wire.member(request, key, str) for key in _IDS]
    found: list[Operation | Stored] = []
    if text:
        found.append((_remembered if len(text) <= CACHED_LENGTH else read_operation)(text, name))
        digest = sha256(text.encode()).hexdigest()
        keys = [key for key in keys if key not in (digest, f"sha256:{digest}")]
    found += [Stored(key, name) for key in keys if key]
    if not found:
        raise Malformed("the request has no query, hash or id")
    return found
