"""Read JSON-RPC 2.0, for itself and as the envelope of MCP."""

from typing import Any

from nacre._policy.bodies import wire
from nacre._policy.bodies.values import Call, Malformed

MAX_BATCH = 1024

_CALL = dict.fromkeys(("jsonrpc", "id", "method", "params"))
_RESPONSE = dict.fromkeys(("jsonrpc", "id", "result", "error"))


def read_request(method: str, query: str | None, headers: wire.Headers, body: bytes) -> list[Call]:
    if method != "POST":
        raise Malformed("JSON-RPC travels by POST", "use POST", 405)
    check_url(query)
    batch = wire.read_batch(wire.read_body(wire.read_headers(headers), body), MAX_BATCH)
    messages = [read_message(item) for item in batch]
    if not all("method" in message for message in messages):
        raise Malformed("the client sent a response, where only calls are taken")
    return [Call(message["method"]) for message in messages]


def check_url(query: str | None) -> None:
    if in_url := wire.read_parameters(query, ("method", "params")):
        fault = f"the request has {next(iter(in_url))} in its URL"
        raise Malformed(fault, "send it in the body alone")


def read_message(value: object) -> dict[str, Any]:
    """A call, which has a `method`, or a response."""
    if isinstance(value, dict) and ("result" in value or "error" in value):
        message = wire.read_object(value, _RESPONSE, "the response")
        if "result" in message and ("error" in message or "id" not in message):
            raise Malformed("the response has a result with an error, or without an id")
    else:
        message = wire.read_object(value, _CALL, "the call")
        wire.read_name(message.get("method"), "the method")
        if not isinstance(message.get("params"), dict | list | None):
            raise Malformed("params is neither an object nor a list")
    if message.get("jsonrpc") != "2.0":
        raise Malformed('jsonrpc is not "2.0"')
    if isinstance(message.get("id"), dict | list | bool):
        raise Malformed("the id is neither a string nor a number")
    return message
