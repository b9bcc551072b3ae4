"""Which program may reach which host, with whose credential. The page draws it."""

from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate

from nacre._gateway.console.calls import Json
from nacre._policy import hosts
from nacre._policy.conflicts import hosts_overlap
from nacre._policy.dump import matcher_fields
from nacre._policy.flow import flow
from nacre._policy.model import Endpoint, Matcher, Policy, Rule
from nacre._providers.keys import Key

ANY_PROGRAM = "any program"
MAX_LINES = 500  # from a program to a host
MAX_REFUSED = 12  # the most frequent


def picture(policy: Policy, keys: Sequence[Key], events: Iterable[Json] = ()) -> Json:
    """`events` are rows of `decisions`. The connections that they refused are drawn too."""
    grants = [(r, e, port) for r in policy.rules for e in r.endpoints for port in e.ports]
    lines = list(accumulate(len(programs(rule)) for rule, *_ in grants))
    shown = grants[: bisect(lines, MAX_LINES)]
    refused = Counter(
        (event["program"], place(event["host"], event["port"]))
        for event in events
        if event["outcome"] == "denied" and not event["method"]
    )
    return {
        "grants": [_grant(rule, e, port, keys) for rule, e, port in shown if programs(rule)],
        "more": len(grants) - len(shown),
        "refused": [
            {"program": program, "place": where, "count": count}
            for (program, where), count in refused.most_common(MAX_REFUSED)
        ],
    }


def _grant(rule: Rule, endpoint: Endpoint, port: int, keys: Sequence[Key]) -> Json:
    return {
        "programs": programs(rule),
        "place": place(endpoint.host or "*", port),
        "rule": rule.key,
        "access": access(endpoint),
        "checked": _is_checked(endpoint),
        "credentials": _credentials(endpoint, port, keys),
    }


def programs(rule: Rule) -> list[str]:
    paths = ["/**"] if rule.any_program else [binary.path for binary in rule.binaries]
    return [ANY_PROGRAM if path == "/**" else path for path in paths]


def place(host: str, port: int) -> str:
    return hosts.join(hosts.normal(host), port).removesuffix(":443")


def access(endpoint: Endpoint) -> str:
    if not endpoint.inspected or endpoint.tls == "skip":
        return "any traffic"
    if endpoint.enforcement != "enforce":
        return "any request: its rules are only logged"
    preset = endpoint.access + " with no query" * (endpoint.strict_query and bool(endpoint.access))
    allowed = (_request(matcher, endpoint.strict_query) for matcher in endpoint.rules)
    words = ", ".join(filter(None, (preset, *allowed)))
    words = words if endpoint.protocol == "rest" else f"{endpoint.protocol} {words}"
    words += f" at {endpoint.path}" if endpoint.path else ""
    return words + (", less its deny rules" if endpoint.deny_rules else "")


def _request(m: Matcher, strict_query: bool) -> str:
    words = " ".join(filter(None, (m.method, m.path, m.operation_type, *m.fields, *m.tools)))
    fields, strict = matcher_fields(m), strict_query or m.strict_query
    if m.query:
        words += f" with {'only ' * strict}the query {flow(fields['query'])}"
    elif strict:
        words += " with no query"
    return words + (f" with the arguments {flow(fields['arguments'])}" if m.arguments else "")


def _is_checked(endpoint: Endpoint) -> bool:
    return endpoint.inspected and endpoint.tls != "skip" and endpoint.enforcement == "enforce"


def _credentials(endpoint: Endpoint, port: int, keys: Sequence[Key]) -> list[str]:
    """Those that some request to the endpoint may get, whichever rule allowed it."""
    return sorted(
        {
            key.provider
            for key in keys
            for bound in key.endpoints
            if port in bound.ports and hosts_overlap(bound.host, endpoint.host)
        }
    )
