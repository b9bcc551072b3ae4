"""Validation of request rules, which mean something different in each protocol."""

import re
from collections.abc import Callable

from nacre._policy.automaton import GlobSet, overlap
from nacre._policy.globs import path_glob, value_glob
from nacre._policy.grammar import DOTTED, EVERYTHING, PATH, Dialect, GlobError, parse
from nacre._policy.model import Endpoint, Matcher, McpOptions
from nacre._policy.report import Report, child, quoted, suggest
from nacre._policy.target import fits_canonical_path

_HTTP_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "*")
_WEBSOCKET_METHODS = ("GET", "WEBSOCKET_TEXT", "*")
_OPERATIONS = ("query", "mutation", "subscription", "*")
_HTTP_KEYS = ("method", "path", "query")
_GRAPHQL_KEYS = ("operation_type", "operation_name", "fields")
# Nacre's own keys and their protocols. No older file has them, so elsewhere they are errors.
_ADDITIONS = {"arguments": ("mcp",), "strict_query": ("rest", "websocket")}


def glob_fault(pattern: str, dialect: Dialect) -> str:
    try:
        parse(pattern, dialect)
    except GlobError as error:
        return str(error)
    return ""


def check_glob(pattern: str, dialect: Dialect, at: str, report: Report) -> bool:
    """Warn of a doubtful glob. False if it is malformed."""
    if fault := glob_fault(pattern, dialect):
        effect = "everything" if ".deny_rules[" in at else "nothing"
        message = f"{quoted(pattern)} is malformed, so it matches {effect}: {fault}"
        report.warn(at, message, "write a literal [, { or } as [[], [{] or [}]")
    elif "{" not in pattern and any(
        "**" in part and part != "**" for part in pattern.split(dialect.separator)
    ):
        message = f"in {quoted(pattern)}, ** acts as *: it does not cross '{dialect.separator}'"
        report.warn(at, message, "make ** a whole segment, or write *")
    return not fault


def check_request_rules(endpoint: Endpoint, at: str, report: Report) -> None:
    check, keys = _PROTOCOLS[endpoint.protocol]
    allows = [(f"{at}.rules[{n}].allow", rule) for n, rule in enumerate(endpoint.rules)]
    denies = [(f"{at}.deny_rules[{n}]", rule) for n, rule in enumerate(endpoint.deny_rules)]
    for field, matcher in allows + denies:
        check(matcher, endpoint, field, report)
        _check_addition(matcher, endpoint, field, report)
        for key in Matcher._fields[1:]:
            if key not in (*keys, *_ADDITIONS) and getattr(matcher, key):
                message = (
                    f"protocol {endpoint.protocol or 'rest'} ignores this, so it limits nothing"
                )
                report.warn(f"{field}.{key}", message, "remove it")
    if endpoint.strict_query and endpoint.protocol not in _ADDITIONS["strict_query"]:
        _misplaced("strict_query", at, report)
    for key, query in endpoint.graphql_persisted_queries:
        field = child(f"{at}.graphql_persisted_queries", key)
        _check_operation(query.operation_type, field, report)
    if endpoint.protocol == "websocket" and endpoint.uses_graphql_rules:
        for field, matcher in allows:
            if matcher.method.upper() == "WEBSOCKET_TEXT":
                message = "allowing all text would bypass this endpoint's GraphQL rules"
                report.error(f"{field}.method", message, "remove this rule")
    if endpoint.protocol == "mcp" and any(matcher.is_about_tools for _, matcher in allows):
        for field, matcher in allows + denies:
            if not matcher.is_about_tools and _covers_tool_calls(matcher.method):
                message = "this covers every tools/call, which voids the rules that name tools"
                report.error(field, message, "name the tools here too, or remove one of the two")


def _check_addition(matcher: Matcher, endpoint: Endpoint, at: str, report: Report) -> None:
    for key, protocols in _ADDITIONS.items():
        if getattr(matcher, key) and endpoint.protocol not in protocols:
            _misplaced(key, at, report)
            return
    if matcher.strict_query and (".deny_rules[" in at or matcher.is_graphql):
        message = "this belongs on an allow rule with a method and a path"
        report.error(f"{at}.strict_query", message, "move it there, or to the endpoint")
    for name, patterns in matcher.arguments:
        field = child(f"{at}.arguments", name)
        if "" in name.split(".") or _is_glob(name):
            fix = "write one exact name, with a dot before a nested one; lists need no index"
            report.error(field, f"{quoted(name)} is not an argument's name", fix)
        for pattern in patterns:
            if ".deny_rules[" not in at or glob_fault(pattern, DOTTED):  # there, * takes dots
                check_glob(pattern, DOTTED, field, report)


def _misplaced(key: str, at: str, report: Report) -> None:
    message = f"this applies only to protocol {' or '.join(_ADDITIONS[key])}"
    report.error(f"{at}.{key}", message, "set that protocol, or remove this")


def _check_http(matcher: Matcher, endpoint: Endpoint, at: str, report: Report) -> None:
    known = _WEBSOCKET_METHODS if endpoint.protocol == "websocket" else _HTTP_METHODS
    if not matcher.method:
        report.warn(at, "with no method, this rule matches nothing", 'add one, or method: "*"')
    elif matcher.method.upper() not in known:
        fix = f"a rule takes one of {', '.join(known)}; write a rule for each method"
        report.warn(f"{at}.method", f"{quoted(matcher.method)} is an unusual method", fix)
    if not matcher.path:
        report.warn(at, "with no path, this rule matches nothing", 'add one, or path: "/**"')
    elif check_glob(matcher.path, PATH, f"{at}.path", report):
        _check_path(matcher.path, endpoint.path, f"{at}.path", report)
    for key, patterns in matcher.query:
        for pattern in patterns:
            check_glob(pattern, DOTTED, child(f"{at}.query", key), report)
            if pattern == "*" and ".deny_rules[" in at:
                message = "* does not match a value that holds a dot, so such values get through"
                report.warn(child(f"{at}.query", key), message, 'write "**" for any value')


def _check_path(path: str, scope: str, at: str, report: Report) -> None:
    nothing, glob = f"{quoted(path)} matches nothing", path_glob(path)
    if not path.startswith("/") and not overlap(glob, ("/", *EVERYTHING)):
        report.warn(
            at, f"{nothing}: every path starts with /", 'start it with /; "/**" is any path'
        )
    elif "=" in path.partition("?")[2]:
        fix = "move what follows the ? to query: {KEY: VALUE}"
        report.warn(at, "the query is not part of the path, and ? stands for one character", fix)
    elif blank := re.search(r"(?<=/)(\{\w+\}|:\w+|<\w+>)(?=/|$)", path):
        message = f"{blank[1]} is not a wildcard: it matches only that text"
        report.warn(at, message, "write * for any one segment")
    elif not all(fits_canonical_path(token) for token in glob if isinstance(token, str)):
        fix = "write %20 for a space, upper-case hex, no needless escape, and no //, /../ or ;"
        report.warn(at, f"{nothing}: requests are matched in canonical form", fix)
    elif scope and not overlap(glob, path_glob(scope)):
        fix = "write the whole path; it is not relative to the endpoint's"
        report.warn(at, f"{nothing}: it lies outside the endpoint's path {quoted(scope)}", fix)


def _check_operation(operation_type: str, at: str, report: Report) -> None:
    if operation_type.lower() not in _OPERATIONS:
        found = f"unknown value {quoted(operation_type)}" if operation_type else "it is required"
        report.error(f"{at}.operation_type", found, suggest(operation_type, _OPERATIONS))


def _check_graphql(matcher: Matcher, endpoint: Endpoint, at: str, report: Report) -> None:
    _check_operation(matcher.operation_type, at, report)
    check_glob(matcher.operation_name, DOTTED, f"{at}.operation_name", report)
    for n, pattern in enumerate(matcher.fields):
        check_glob(pattern, DOTTED, f"{at}.fields[{n}]", report)


def _check_websocket(matcher: Matcher, endpoint: Endpoint, at: str, report: Report) -> None:
    if not matcher.is_graphql:
        _check_http(matcher, endpoint, at, report)
    elif matcher.method or matcher.path or matcher.query:
        fix = "write one rule for the GET upgrade and another for the operations"
        report.error(at, "one rule cannot mix method, path or query with GraphQL keys", fix)
    else:
        _check_graphql(matcher, endpoint, at, report)


def _check_json_rpc(matcher: Matcher, endpoint: Endpoint, at: str, report: Report) -> None:
    if not matcher.method or (matcher.method != "*" and _is_glob(matcher.method)):
        message = 'a JSON-RPC rule needs an exact method name, or "*"'
        report.error(f"{at}.method", message, "write a rule for each method")


def _check_mcp(matcher: Matcher, endpoint: Endpoint, at: str, report: Report) -> None:
    options, method, tools = endpoint.mcp or McpOptions(), matcher.method, matcher.tools
    if not method and not options.allow_all_known_mcp_methods:
        fix = "add one, or set mcp.allow_all_known_mcp_methods"
        report.error(f"{at}.method", "an MCP rule needs a method", fix)
    elif _is_glob(method) and not method.startswith("tools/"):
        fix = "name the method, or set mcp.allow_all_known_mcp_methods"
        report.error(f"{at}.method", "an MCP method may be a glob only within tools/", fix)
    elif matcher.is_about_tools and method not in ("", "tools/call"):
        report.error(f"{at}.method", "only tools/call takes a tool", "write method: tools/call")
    if matcher.path or matcher.query:
        report.error(at, "an MCP rule takes no path or query", "put path on the endpoint")
    for key, _ in matcher.params:
        if key != "name":
            message = "matching parameters other than name is not supported"
            fix = "remove it; for a tool's arguments, write arguments: {NAME: GLOB}"
            report.error(child(f"{at}.params", key), message, fix)
        elif matcher.tool:
            report.error(f"{at}.tool", "tool and params.name are both set", "keep one of the two")
    field = report.spelled(at, "tool", "params.name")
    for pattern in tools:
        check_glob(pattern, DOTTED, field, report)
        if _is_glob(pattern) and not options.strict_tool_names:
            fix = "name each tool, or remove strict_tool_names: false"
            report.error(field, "a wildcard tool needs mcp.strict_tool_names", fix)


def _check_sql(matcher: Matcher, endpoint: Endpoint, at: str, report: Report) -> None:
    if not matcher.command:
        report.warn(at, "with no command, this rule matches nothing", "add one")


def _is_glob(text: str) -> bool:
    return any(char in text for char in "*?[{")


def _covers_tool_calls(method: str) -> bool:
    return not method or bool(GlobSet([value_glob(method)]).matches("tools/call"))


# For each protocol, the check of one rule and the keys that are not silently ignored.
_PROTOCOLS: dict[str, tuple[Callable[[Matcher, Endpoint, str, Report], None], tuple[str, ...]]] = {
    "": (_check_http, _HTTP_KEYS),
    "rest": (_check_http, _HTTP_KEYS),
    "websocket": (_check_websocket, _HTTP_KEYS + _GRAPHQL_KEYS),
    "graphql": (_check_graphql, _GRAPHQL_KEYS),
    "json-rpc": (_check_json_rpc, ("method",)),
    "mcp": (_check_mcp, (*_HTTP_KEYS, "tool", "params")),
    "sql": (_check_sql, ("command",)),
}
