"""The GraphQL rules of one endpoint.

An operation is allowed if, in every endpoint that covers the request, an allow takes it and no
deny does. So a second endpoint can only narrow the first.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nacre._policy.automaton import GlobSet
from nacre._policy.bodies.values import Operation, Stored
from nacre._policy.globs import value_glob
from nacre._policy.grammar import EVERYTHING, NOTHING, Choice, Glob
from nacre._policy.model import Endpoint, Matcher

PRESETS: Mapping[tuple[str, str], tuple[str, ...]] = {
    ("graphql", "read-only"): ("query",),
    ("graphql", "read-write"): ("query", "mutation"),
    ("graphql", "full"): ("*",),
    ("websocket", "full"): ("*",),
}


class OperationRule(NamedTuple):
    matcher: Matcher
    deny: bool
    type: Glob
    name: Glob
    field: Glob | None  # an allow must take every root field; for a deny, one is enough


def operation_rules(endpoint: Endpoint) -> Iterator[OperationRule]:
    kinds = PRESETS.get((endpoint.protocol, endpoint.access), ())
    allows = endpoint.rules + tuple(Matcher(endpoint.origin, operation_type=kind) for kind in kinds)
    for deny, matchers in ((False, allows), (True, endpoint.deny_rules)):
        malformed = EVERYTHING if deny else NOTHING
        for matcher in matchers:
            if kind := matcher.operation_type.lower():
                fields = tuple(value_glob(pattern, malformed) for pattern in matcher.fields)
                yield OperationRule(
                    matcher,
                    deny,
                    EVERYTHING if kind == "*" else (kind,),
                    value_glob(matcher.operation_name or "**", malformed),
                    (Choice(fields),) if fields else None,
                )


class OperationRules:
    def __init__(self, endpoint: Endpoint) -> None:
        self._rules = rules = list(operation_rules(endpoint))
        self._types = GlobSet(rule.type for rule in rules)
        self._names = GlobSet(rule.name for rule in rules)
        self._fields = GlobSet(rule.field or NOTHING for rule in rules)
        registry = endpoint.graphql_persisted_queries
        self._registry = dict(registry if endpoint.persisted_queries == "allow_registered" else ())

    def registered(self, stored: Stored) -> Operation | None:
        entry = self._registry.get(stored.key)
        if entry is None:
            return None
        name = entry.operation_name or stored.name
        if stored.name not in ("", name):  # another operation of the stored document
            return None
        return Operation(entry.operation_type.lower(), name, entry.fields)

    def matches(self, operation: Operation) -> Iterator[OperationRule]:
        takers = set(map(self._fields.matches, operation.fields))
        for at in sorted(self._types.matches(operation.type) & self._names.matches(operation.name)):
            rule = self._rules[at]
            enough = any if rule.deny else all
            if rule.field is None or (takers and enough(at in taken for taken in takers)):
                yield rule
