"""The rules of one JSON-RPC or MCP endpoint.

Each becomes globs on the three parts of a `Call`, with every special case spelled out. A call is
allowed if an allow of some endpoint takes it, and no deny of any does.
"""

from collections.abc import Iterator
from typing import NamedTuple

from nacre._policy.automaton import GlobSet
from nacre._policy.bodies.arguments import NoText, argument_glob, texts
from nacre._policy.bodies.mcp import CORE_METHODS
from nacre._policy.bodies.values import Call
from nacre._policy.globs import value_glob
from nacre._policy.grammar import EVERYTHING, NOTHING, Choice, Glob
from nacre._policy.model import Endpoint, Matcher

_TOOL_CALL = "tools/call"


class CallRule(NamedTuple):
    matcher: Matcher
    deny: bool
    method: Glob
    tool: Glob = EVERYTHING
    arguments: tuple[tuple[str, Glob], ...] = ()


def call_rules(endpoint: Endpoint, revision: str) -> Iterator[CallRule]:
    """`revision` is that of an MCP request."""
    sides = ((False, endpoint.rules), (True, endpoint.deny_rules))
    rules = [(matcher, deny) for deny, matchers in sides for matcher in matchers]
    if endpoint.protocol == "json-rpc":
        for matcher, deny in rules:
            yield CallRule(
                matcher, deny, EVERYTHING if matcher.method == "*" else (matcher.method,)
            )
        return
    core = CORE_METHODS[revision]
    for matcher, deny in rules:
        if matcher.method or matcher.is_about_tools or deny:
            yield _mcp_rule(matcher, deny, core)
    if endpoint.mcp and endpoint.mcp.allow_all_known_mcp_methods:
        if any(matcher.is_about_tools for matcher in endpoint.rules):
            core -= {_TOOL_CALL}
        yield CallRule(Matcher(endpoint.origin), False, _one_of(core))


def _mcp_rule(matcher: Matcher, deny: bool, core: frozenset[str]) -> CallRule:
    malformed = EVERYTHING if deny else NOTHING
    method = value_glob(matcher.method, malformed) if matcher.method else EVERYTHING
    if matcher.is_about_tools:
        method = _among(method, frozenset({_TOOL_CALL}))
    elif not deny and method != (matcher.method,):  # an extension needs its exact name
        method = _among(method, core)
    tools = tuple(value_glob(pattern, malformed) for pattern in matcher.tools) or (EVERYTHING,)
    arguments = tuple((name, argument_glob(globs, deny)) for name, globs in matcher.arguments)
    return CallRule(matcher, deny, method, (Choice(tools),), arguments)


def _among(glob: Glob, methods: frozenset[str]) -> Glob:
    return _one_of(frozenset(filter(GlobSet([glob]).matches, methods)))


def _one_of(methods: frozenset[str]) -> Glob:
    return (Choice(tuple((method,) for method in sorted(methods))),)


class Match(NamedTuple):
    """A rule that takes a call's method and tool."""

    rule: CallRule
    missed: str  # the first of its arguments that it does not take, if any


class CallRules:
    def __init__(self, endpoint: Endpoint, revision: str) -> None:
        self._rules = rules = list(call_rules(endpoint, revision))
        self._methods = GlobSet(rule.method for rule in rules)
        self._tools = GlobSet(rule.tool for rule in rules)
        self._arguments = [
            [(name, GlobSet([glob])) for name, glob in rule.arguments] for rule in rules
        ]

    def matches(self, call: Call) -> Iterator[Match]:
        for at in sorted(self._methods.matches(call.method) & self._tools.matches(call.tool)):
            yield Match(self._rules[at], self._missed(at, call))

    def _missed(self, at: int, call: Call) -> str:
        """An allow needs every value of an argument to match; for a deny, one is enough."""
        deny = self._rules[at].deny
        for name, globs in self._arguments[at]:
            taken = (
                globs.matches(text) if isinstance(text, str) else deny and text is NoText.DOUBTFUL
                for text in texts(dict(call.arguments), name.split("."))
            )
            if not (any(taken) if deny else all(taken)):
                return name
        return ""
