"""The words of the denials that concern a body. They hold names, and never a value or an id."""

from collections.abc import Sequence

from nacre._policy.bodies.call_rules import Match
from nacre._policy.bodies.mcp import UnlistedRevision
from nacre._policy.bodies.operation_rules import PRESETS
from nacre._policy.bodies.values import Call, Malformed, Operation, Stored
from nacre._policy.denials import POLICY_DENIED, Denials, some
from nacre._policy.flow import flow
from nacre._policy.globs import escape
from nacre._policy.model import Matcher, McpOptions
from nacre._policy.verdicts import Denial, Grant

MAX_FIELDS_SHOWN = 16

_INVALID = {
    "graphql": ("invalid_graphql_request", "GraphQL request"),
    "websocket": ("invalid_graphql_request", "GraphQL request"),
    "json-rpc": ("invalid_jsonrpc_request", "JSON-RPC request"),
    "mcp": ("invalid_mcp_request", "MCP request"),
}
_BLOCKED = "GraphQL operation blocked by endpoint policy"


def detail(items: Sequence[Call | Operation | Stored]) -> str:
    return some([str(item) for item in items], 3)


def malformed(grant: Grant, error: Malformed) -> Denial:
    code, what = _INVALID[grant.endpoint.protocol]
    explanation = f"{_cite(grant)} passes each {what} only if it can be read in exactly one way"
    reason = f"invalid {what}: {error}"
    return Denial(error.error or code, reason, grant.rule.key, explanation, error.fix, error.status)


def unlisted_revision(grant: Grant, error: UnlistedRevision) -> Denial:
    listed = (grant.endpoint.mcp or McpOptions()).versions
    explanation = f"{_cite(grant)} takes only {some(listed)}"
    if error.assumed:
        explanation += f", and a request with no MCP-Protocol-Version header is {error.revision}"
    fix = grant.change(f"set mcp: {flow({'versions': [*listed, error.revision]})} on that endpoint")
    reason = f"MCP revision {error.revision} not permitted by policy"
    return Denial("mcp_protocol_version_not_allowed", reason, grant.rule.key, explanation, fix)


def session_delete(grant: Grant, path: str) -> Denial:
    """405 is how MCP tells a client that it may not end its session, so clients carry on."""
    explanation = f"{_cite(grant)} is for MCP, where no rule admits DELETE"
    fix = "nothing needs to change: the server ends an idle session itself"
    reason = f"DELETE {path} not permitted by policy"
    return Denial(POLICY_DENIED, reason, grant.rule.key, explanation, fix, 405)


def call_denied(grant: Grant, matcher: Matcher, call: Call) -> Denial:
    explanation = f"{grant.cite(matcher.origin)} denies {call}"
    if matcher.arguments:
        names = some([name for name, _ in matcher.arguments])
        explanation += f" when {names} has, or might be taken for, such a value"
    fix = grant.change("remove or narrow that deny rule")
    return Denial(POLICY_DENIED, f"{call} blocked by deny rule", grant.rule.key, explanation, fix)


def call_not_allowed(denials: Denials, grant: Grant, call: Call, near: Match | None) -> Denial:
    allow = {"method": call.method}
    if grant.endpoint.protocol == "mcp" and call.tool:
        allow["tool"] = escape(call.tool)
    explanation = f"{_cite(grant)} has no rule for this {'tool' if call.tool else 'method'}"
    fix = denials.add_allow(grant, allow)
    if near:
        cited = grant.cite(near.rule.matcher.origin)
        explanation = f"{cited} allows this tool only with another value of {near.missed}"
        if grant.editable:
            fix = f"to allow it, widen or remove arguments.{near.missed} in that rule"
    reason = f"{call} not permitted by policy"
    return Denial(POLICY_DENIED, reason, grant.rule.key, explanation, fix, lacks_rule=True)


def operation_denied(grant: Grant, matcher: Matcher, operation: Operation) -> Denial:
    explanation = f"{grant.cite(matcher.origin)} denies {_described(operation)}"
    fix = grant.change("remove or narrow that deny rule")
    return Denial(POLICY_DENIED, _BLOCKED, grant.rule.key, explanation, fix)


def operation_not_allowed(grant: Grant, operation: Operation) -> Denial:
    """Another endpoint cannot widen this one, so the change is always to this one."""
    endpoint = grant.endpoint
    allow: dict[str, object] = {"operation_type": operation.type}
    if operation.fields:
        allow["fields"] = operation.fields
    explanation = f"{_cite(grant)} has no one rule that takes {_described(operation)}"
    change = f"add {flow({'allow': allow})} to that endpoint's rules"
    if endpoint.access:
        explanation = f"{_cite(grant)} gives only {endpoint.access} access"
        explanation += f", and this is {_described(operation)}"
        kinds = PRESETS.get((endpoint.protocol, endpoint.access), ())
        kept = [{"operation_type": kind} for kind in kinds] or [{"method": "GET", "path": "**"}]
        rules = [{"allow": matcher} for matcher in (*kept, allow)]
        change = f"replace that endpoint's access with rules: {flow(rules)}"
    if len(operation.fields) > MAX_FIELDS_SHOWN:
        change = f"give that endpoint a {operation.type} rule whose fields take every root field"
    fix = grant.change(change, grant.rule.advice)
    return Denial(POLICY_DENIED, _BLOCKED, grant.rule.key, explanation, fix, lacks_rule=True)


def not_registered(grant: Grant) -> Denial:
    explanation = f"{_cite(grant)} does not know which operation this hash or id stands for"
    change = "list the hash or id and its operation in that endpoint's graphql_persisted_queries"
    if grant.endpoint.persisted_queries != "allow_registered":
        change += ", and set persisted_queries: allow_registered"
    fix = f"send the query's text and no id; otherwise, {grant.change(change)}"
    reason = "GraphQL persisted query is not registered"
    return Denial(POLICY_DENIED, reason, grant.rule.key, explanation, fix)


def _cite(grant: Grant) -> str:
    return grant.cite(grant.endpoint.origin)


def _described(operation: Operation) -> str:
    return f"{operation} {{{some(operation.fields)}}}"
