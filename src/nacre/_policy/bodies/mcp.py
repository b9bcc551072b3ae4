"""Read a request of MCP's Streamable HTTP transport, in any of its revisions."""

import re
from base64 import b64encode
from collections.abc import Mapping
from typing import Any

from nacre._policy.bodies import jsonrpc, wire
from nacre._policy.bodies.values import Call, Malformed
from nacre._policy.model import McpOptions

MAX_BATCH = 64
OLDEST = "2025-03-26"  # has batches, and is assumed when no header names a revision
STATELESS = "2026-07-28"

_ALWAYS = frozenset(
    {"tools/list", "tools/call", "prompts/list", "prompts/get", "completion/complete"}
    | {"resources/list", "resources/templates/list", "resources/read"}
)
_SESSION = frozenset(
    {"initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"}
    | {"notifications/initialized", "notifications/cancelled", "notifications/progress"}
    | {"notifications/roots/list_changed"}
)
_TASKS = {"tasks/get", "tasks/result", "tasks/list", "tasks/cancel", "notifications/tasks/status"}
CORE_METHODS: Mapping[str, frozenset[str]] = {
    OLDEST: _ALWAYS | _SESSION,
    "2025-06-18": _ALWAYS | _SESSION,
    "2025-11-25": _ALWAYS | _SESSION | _TASKS,
    STATELESS: _ALWAYS | {"server/discover", "subscriptions/listen"},
}

NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
META_VERSION = "io.modelcontextprotocol/protocolVersion"
META_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
_TOOL_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")


class UnlistedRevision(Exception):
    """The request is of a revision that exists, and that the endpoint does not list."""

    def __init__(self, revision: str, assumed: bool) -> None:
        self.revision = revision
        self.assumed = assumed


def read_request(
    options: McpOptions, method: str, query: str | None, headers: wire.Headers, body: bytes
) -> tuple[str, list[Call]]:
    """The revision and the calls. Responses, the GET stream and DELETE hold no call."""
    if method not in ("POST", "GET", "DELETE"):
        raise Malformed("MCP travels by POST and GET", "use one of those", 405)
    jsonrpc.check_url(query)
    found = wire.read_headers(headers)
    if method != "POST":
        revision = _revision(options, found)
        if revision == STATELESS:
            raise Malformed(f"MCP {STATELESS} travels by POST alone", "use POST", 405)
        if body:
            raise Malformed(f"the {method} request has a body", "use POST")
        return revision, []
    value = wire.read_body(found, body)
    messages = [jsonrpc.read_message(item) for item in wire.read_batch(value, MAX_BATCH)]
    batch = isinstance(value, list)
    opening = any(message.get("method") == "initialize" for message in messages)
    if opening and batch:
        raise Malformed("initialize is in a batch", "send it alone")
    # No revision is agreed before `initialize`, which is the same in all that have it.
    agreeable = [listed for listed in options.versions if listed != STATELESS] if opening else []
    revision = agreeable[0] if agreeable else _revision(options, found)
    if batch and revision != OLDEST:
        raise Malformed(f"MCP {revision} has no batches", "send each message alone")
    calls = [_call(options, revision, found, item) for item in messages if "method" in item]
    if not calls and revision == STATELESS:
        raise Malformed(f"MCP {STATELESS} has no responses from the client")
    return revision, calls


def _revision(options: McpOptions, headers: Mapping[str, str]) -> str:
    revision = headers.get("MCP-Protocol-Version", OLDEST)
    if revision not in CORE_METHODS:
        fault = "the MCP-Protocol-Version header names no revision that Nacre knows"
        fix = f"use {' or '.join(options.versions)}"
        raise Malformed(fault, fix, error="unsupported_mcp_protocol_version")
    if revision not in options.versions:
        raise UnlistedRevision(revision, "MCP-Protocol-Version" not in headers)
    return revision


def _call(
    options: McpOptions, revision: str, headers: Mapping[str, str], message: Mapping[str, Any]
) -> Call:
    method, is_request = message["method"], "id" in message
    if is_request and type(message["id"]) not in (str, int):
        raise Malformed("the id is neither a string nor a whole number")
    if method in CORE_METHODS[revision] and is_request == method.startswith("notifications/"):
        raise Malformed(f"{method} {'takes no' if is_request else 'needs an'} id")
    params = wire.member(message, "params", dict) or {}
    name = None
    if key := NAMED_BY.get(method):
        name = wire.member(params, key, str)
        if name is None:
            raise Malformed(f"{method} needs params.{key}")
    required = is_request and revision == STATELESS
    _check_meta(wire.member(params, "_meta", dict) or {}, revision, required)
    # Something on the way may route by these headers, so in any revision they must be true.
    if headers.get("Mcp-Method", None if required else method) != method:
        raise Malformed("the Mcp-Method header is missing, or differs from the method")
    if name is not None and (required or "Mcp-Name" in headers):
        _check_name(headers.get("Mcp-Name"), name)
    if method != "tools/call":
        return Call(method)
    tool = wire.read_name(name, "the tool's name")
    if options.strict_tool_names and not _TOOL_NAME.fullmatch(tool):
        fix = "to allow it, set mcp: {strict_tool_names: false} on that endpoint"
        raise Malformed("the tool's name is not 1 to 128 of A-Z, a-z, 0-9, _, . and -", fix)
    return Call(method, tool, wire.member(params, "arguments", dict) or {})


def _check_meta(meta: Mapping[str, Any], revision: str, required: bool) -> None:
    if meta.get(META_VERSION, None if required else revision) != revision:
        raise Malformed(f"{META_VERSION} in params._meta is missing, or is not {revision}")
    if required and not isinstance(meta.get(META_CAPABILITIES), dict):
        raise Malformed(f"params._meta lacks {META_CAPABILITIES}")


def _check_name(header: str | None, name: str) -> None:
    if header and header.startswith("=?base64?") and header.endswith("?="):
        agrees = header[9:-2] == b64encode(name.encode()).decode()
    else:
        agrees = header == name and name.isascii()
    if not agrees:
        raise Malformed("the Mcp-Name header is missing, or differs from the name in params")
