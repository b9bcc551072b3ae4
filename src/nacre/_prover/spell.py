"""Write out, as a client would send it, the query and the body that a model describes."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

from nacre._policy.bodies.mcp import META_CAPABILITIES, META_VERSION, NAMED_BY, STATELESS
from nacre._policy.bodies.values import Call, Operation, Stored
from nacre._policy.bodies.wire import fold
from nacre._prover.contents import Bodies, Content, Query, unused
from nacre._prover.findings import Action
from nacre._prover.logic import Model

_JSON = ("Content-Type", "application/json")
_META = {META_VERSION: STATELESS, META_CAPABILITIES: {}}


def spell(action: Action, content: Content, query: Query, bodies: Bodies, model: Model) -> Action:
    pairs = [(key, text) for key, bag in query.values.items() for text in bag.texts(model)]
    if query.other_key in model:
        disputed = query.disputing in model
        pairs.append((unused("query" if disputed else "other", query.values), "1"))
    asks, headers, body = content.asks, list[tuple[str, str]](), None
    if isinstance(asks, Operation):
        asks = asks._replace(fields=tuple(sorted(bodies.fields.texts(model))))
    elif isinstance(asks, Call) and asks.tool:
        asks = asks._replace(arguments=_arguments(bodies, model))
    if content.revision:
        headers.append(("MCP-Protocol-Version", content.revision))
    if isinstance(asks, Call):
        body = _call(asks, content, headers)
    elif asks and content.form == "text":
        body = {"type": "subscribe", "id": "1", "payload": _graphql(asks)}
    elif asks and action.method == "GET":
        pairs += _graphql(asks).items()
    elif asks:
        body = _graphql(asks)
    elif content.syntax == "control" and content.form == "text":
        body = {"type": "ping"}
    elif content.syntax == "control" and action.method == "POST":
        body = {"jsonrpc": "2.0", "id": 1, "result": {}}
    if body and content.form == "request":
        headers.append(_JSON)
    over = [limit + 1 for limit, size in bodies.sizes.items() if size in model]
    return action._replace(
        form=content.form,
        query=urlencode(pairs, quote_via=quote, errors="replace") or None,
        headers=tuple(headers),
        body=json.dumps(body, separators=(",", ":")) if body else "",
        padded_to=max(over, default=0),
        asks=asks,
    )


def _graphql(asks: Operation | Stored) -> dict[str, str]:
    if isinstance(asks, Stored):
        return {"id": asks.key} | ({"operationName": asks.name} if asks.name else {})
    return {"query": f"{asks} {{ {' '.join(asks.fields)} }}"}


def _call(call: Call, content: Content, headers: list[tuple[str, str]]) -> dict[str, Any]:
    message: dict[str, Any] = {"jsonrpc": "2.0", "id": 1, "method": call.method}
    if content.syntax == "json-rpc":
        return message | {"params": []}
    if call.method.startswith("notifications/"):
        del message["id"]
    key = NAMED_BY.get(call.method)
    params: dict[str, Any] = {key: call.tool or "a"} if key else {}
    if call.arguments:
        params["arguments"] = call.arguments
    if content.revision == STATELESS:
        params["_meta"] = _META
        headers.append(("Mcp-Method", call.method))
        if key:
            headers.append(("Mcp-Name", params[key]))
    return message | ({"params": params} if params else {})


def _arguments(bodies: Bodies, model: Model) -> dict[str, Any]:
    wanted: dict[tuple[str, ...], list[Any]] = {}
    for name, (texts, missing, doubtful) in bodies.arguments.items():
        items: list[Any] = [*texts.texts(model)]
        items += [value for value, flag in ((None, missing), ({}, doubtful)) if flag in model]
        wanted[tuple(name.split("."))] = items
    return _nest(wanted)


def _nest(wanted: Mapping[tuple[str, ...], list[Any]]) -> dict[str, Any]:
    """An empty object stands for doubt, and is left out where a relative's value causes that."""

    def has_text(values: Mapping[tuple[str, ...], list[Any]]) -> bool:
        return any(isinstance(item, str) for items in values.values() for item in items)

    groups: dict[str, dict[tuple[str, ...], list[Any]]] = {}
    for name, items in wanted.items():
        groups.setdefault(name[0], {})[name[1:]] = items
    nested: dict[str, Any] = {}
    for key in sorted(groups, key=lambda key: not has_text(groups[key])):
        below = groups[key]
        if not any(below.values()):
            continue
        if below.get(()) == [] and not has_text(below):  # doubt for `a.b`, and none for `a`
            nested[f"{key}.doubt"] = {}
            continue
        items = below.pop((), [])
        if has_text(below) or (any(below.values()) and not has_text({(): items})):
            items = [*(item for item in items if item != {}), _nest(below)]
        if fold(key) not in map(fold, nested):
            nested[key] = items[0] if len(items) == 1 else items
    return nested
