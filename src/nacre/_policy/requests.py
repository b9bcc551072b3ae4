"""An index over the request rules of the endpoints that admit one connection.

All their path patterns run as one automaton. What the set of matching patterns means for a method
is worked out once, so the cost of a request hardly depends on the number of rules.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from nacre._policy.automaton import GlobSet
from nacre._policy.globs import path_glob, selector_glob, specificity, value_glob
from nacre._policy.grammar import EVERYTHING, NOTHING, Glob
from nacre._policy.model import Endpoint, Matcher
from nacre._policy.verdicts import Grant

TEXT = "WEBSOCKET_TEXT"  # the method that stands for each text message from the client

_REST_PRESETS = {
    "read-only": ("GET", "HEAD", "OPTIONS"),
    "read-write": ("GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH"),
    "full": ("*",),
}
# The protocols whose rules speak of HTTP methods and paths, and the methods of their presets.
PRESETS: Mapping[str, Mapping[str, tuple[str, ...]]] = {
    "rest": _REST_PRESETS,
    "": _REST_PRESETS,  # these count only where an inspected endpoint overlaps
    "sql": _REST_PRESETS,
    "websocket": {"read-only": ("GET",), "read-write": ("GET", TEXT), "full": ("*",)},
}


def allows(endpoint: Endpoint) -> tuple[Matcher, ...]:
    """The endpoint's allow rules, its preset spelled out."""
    methods = PRESETS.get(endpoint.protocol, {}).get(endpoint.access, ())
    rules = endpoint.rules + tuple(Matcher(endpoint.origin, method, "**") for method in methods)
    if endpoint.strict_query:
        return tuple(matcher._replace(strict_query=True) for matcher in rules)
    return rules


class RequestRule:
    def __init__(self, grant: Grant, scope: int, matcher: Matcher, deny: bool) -> None:
        self.grant = grant
        self.scope = scope  # the pattern of the endpoint's own `path`, which must match too
        self.matcher = matcher
        self.deny = deny
        self.malformed = EVERYTHING if deny else NOTHING
        self.strict = matcher.strict_query and not deny
        self.reads_query = bool(matcher.query) or self.strict
        self._query_globs: list[tuple[str, GlobSet]] | None = None

    def takes_method(self, method: str) -> bool:
        wanted = self.matcher.method.upper()
        if method == TEXT and not self.deny and self.grant.endpoint.protocol != "websocket":
            return False
        return wanted in ("*", method) or (wanted, method) == ("GET", "HEAD")

    def takes_query(self, query: Mapping[str, Sequence[str]]) -> bool:
        """An allow needs every value of a repeated key to match; for a deny, one is enough."""
        if self.strict and len(query) > len(self._query):
            return False
        enough = any if self.deny else all
        return all(
            key in query and enough(map(globs.matches, query[key])) for key, globs in self._query
        )

    @property
    def _query(self) -> list[tuple[str, GlobSet]]:
        if self._query_globs is None:
            self._query_globs = [
                (key, GlobSet(value_glob(pattern, self.malformed) for pattern in patterns))
                for key, patterns in self.matcher.query
            ]
        return self._query_globs


class Relevant(NamedTuple):
    """What bears on one method and path."""

    selected: Grant | None  # the inspected endpoint that supplies the options
    covered: bool  # whether that endpoint's own rules count for the path
    allows: tuple[RequestRule, ...]  # those that ask nothing of the query come first
    denies: tuple[RequestRule, ...]
    # If the selected endpoint reads bodies or messages: its position in `inspected`, and those of
    # the endpoints that read the same protocol and whose rules count for the path.
    readers: tuple[int, tuple[int, ...]] | None


class RequestIndex:
    def __init__(self, grants: Sequence[Grant]) -> None:
        self.inspected = [grant for grant in grants if grant.endpoint.inspected]
        self._body_protocols = [grant.endpoint.body_protocol for grant in self.inspected]
        self._selectors: dict[int, tuple[Grant, int, int]] = {}  # with scope and position
        self._rules: dict[int, RequestRule] = {}
        globs: list[Glob] = []
        for grant in grants:
            path, scope = grant.endpoint.path, len(globs)
            globs.append(path_glob(path) if path else EVERYTHING)
            if grant.endpoint.inspected:
                self._selectors[len(globs)] = grant, scope, len(self._selectors)
                globs.append(selector_glob(path))
            for rule in request_rules(grant, scope):
                self._rules[len(globs)] = rule
                globs.append(path_glob(rule.matcher.path, rule.malformed))
        self._paths = GlobSet(globs)
        self._relevant = lru_cache(maxsize=4096)(self._gather)

    def look_up(self, method: str, path: str) -> Relevant:
        return self._relevant(method, self._paths.matches(path))

    def _gather(self, method: str, matched: frozenset[int]) -> Relevant:
        order = sorted(matched)
        selectors = [self._selectors[index] for index in order if index in self._selectors]
        selected, scope, at = max(selectors, key=lambda row: rank(row[0]), default=(None, -1, -1))
        readers = None
        if selected and (protocol := self._body_protocols[at]):
            covering = (n for _, scope, n in self._selectors.values() if scope in matched)
            readers = at, tuple(n for n in covering if self._body_protocols[n] == protocol)
        rules = [
            rule
            for rule in map(self._rules.get, order)
            if rule and rule.scope in matched and rule.takes_method(method.upper())
        ]
        rules.sort(key=lambda rule: rule.reads_query)
        return Relevant(
            selected,
            scope in matched,
            tuple(rule for rule in rules if not rule.deny),
            tuple(rule for rule in rules if rule.deny),
            readers,
        )


def rank(grant: Grant) -> tuple[int, bool, bool]:
    """The most specific path wins; then the stricter endpoint; then one that the user can edit."""
    endpoint = grant.endpoint
    return specificity(endpoint.path), not endpoint.allow_encoded_slash, grant.editable


def request_rules(grant: Grant, scope: int) -> Iterator[RequestRule]:
    if grant.endpoint.protocol in PRESETS:
        for deny, matchers in ((False, allows(grant.endpoint)), (True, grant.endpoint.deny_rules)):
            yield from (RequestRule(grant, scope, matcher, deny) for matcher in matchers)
