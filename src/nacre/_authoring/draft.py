"""From sightings to the least rules that allow them, and that can stand beside the policy's own.

A drafted rule only adds. Where other rules are about the same host, it takes their options, which
must agree, and their deny rules. The `source` of each origin in a draft is a comment for its line.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nacre._authoring.effective import credentialed, providers_at
from nacre._authoring.paths import exact_pattern, path_pattern, takes_any_ids
from nacre._authoring.sightings import Sighting, Sightings
from nacre._policy.automaton import GlobSet, overlap
from nacre._policy.conflicts import ambiguities, exposures
from nacre._policy.decide import Engine, Route
from nacre._policy.globs import escape, path_glob, selector_glob, selects_path
from nacre._policy.identity import Caller
from nacre._policy.learning import covers
from nacre._policy.model import Binary, Endpoint, Matcher, Origin, Rule
from nacre._policy.report import Report
from nacre._policy.requests import PRESETS, Relevant, RequestIndex, allows
from nacre._policy.validate_endpoint import check_endpoint
from nacre._policy.verdicts import Grant
from nacre._prover.subject import Subject

MAX_ENDPOINTS = 500  # one for each program, host and port
MAX_REQUEST_RULES = 5000
MAX_PATTERN_CHARS = 1 << 20  # these three keep a draft well inside the limits of a policy file

_WEB_PORTS = (80, 443, 8080, 8443)
_BLANK = Origin("", 1)
_CALL = re.compile(r"([\w./:$-]{1,256})(?: ([\w.-]{1,128}))?", re.ASCII)


class Draft(NamedTuple):
    rules: tuple[Rule, ...]  # one for each program
    left_out: tuple[str, ...]  # what got no rule, each with the reason


class _LeftOut(Exception):
    """With the reason."""


def draft(sightings: Sightings, effective: Subject) -> Draft:
    """Sightings are of what passed if the policy is a learning one, and otherwise of denials."""
    groups: dict[Sighting, dict[Sighting, int]] = {}
    for seen, count in sorted(sightings.counts.items()):
        groups.setdefault(Sighting(*seen[:3]), {})[seen] = count
    slashed = {seen[1:3] for group in groups.values() for seen in group if "%2F" in seen.path}
    engine = Engine(effective.policy, effective.links or {})
    by_program: dict[str, list[Endpoint]] = {}
    by_place: dict[tuple[str, int], list[Endpoint]] = {}
    places = rules = chars = 0
    for who, group in groups.items():
        beside = by_place.setdefault((who.host, who.port), [])
        try:
            if places >= MAX_ENDPOINTS:
                raise _LeftOut(f"a draft has at most {MAX_ENDPOINTS} endpoints")
            place = _Place(effective, engine, who, who[1:3] in slashed, sightings)
            endpoints = place.endpoints(group)
            matchers = [m for endpoint in endpoints for m in endpoint.rules + endpoint.deny_rules]
            size = sum(len(matcher.path) for matcher in matchers)
            if rules + len(matchers) > MAX_REQUEST_RULES or chars + size > MAX_PATTERN_CHARS:
                raise _LeftOut(f"a draft has at most {MAX_REQUEST_RULES} request rules, in 1 MiB")
            place.check([*beside, *endpoints])
        except _LeftOut as why:
            sightings.leave_out(who, str(why))
            continue
        if endpoints:
            places, rules, chars = places + len(endpoints), rules + len(matchers), chars + size
            beside += endpoints
            by_program.setdefault(who.binary, []).extend(endpoints)
    taken = {rule.key for rule in effective.policy.rules}
    drafted = tuple(_rule(binary, found, taken) for binary, found in by_program.items())
    return Draft(drafted, tuple(sightings.left_out))


def _rule(binary: str, endpoints: list[Endpoint], taken: set[str]) -> Rule:
    name = re.sub("[^a-z0-9]+", "_", binary.rpartition("/")[2].lower()).strip("_")[:40]
    key, count = name or "program", 1
    while key in taken:
        count += 1
        key = f"{name or 'program'}_{count}"
    taken.add(key)
    path = escape(binary) if "*" in binary else binary
    return Rule(key, _BLANK, "", tuple(endpoints), (Binary(path, _BLANK),))


class _Place:
    """Drafts for one program at one host and port."""

    def __init__(
        self, effective: Subject, engine: Engine, who: Sighting, slashed: bool, notes: Sightings
    ) -> None:
        policy, (binary, host, port) = effective.policy, who[:3]
        self._effective, self._who, self._slashed, self._notes = effective, who, slashed, notes
        self._learning = policy.learning is not None
        # Here the program passed under the others' request rules, and must not get more.
        self._bounded = any(covers(endpoint, host, port) for endpoint in policy.learning or ())
        self._all = [
            Grant(rule, endpoint)
            for rule in policy.rules
            for endpoint in rule.endpoints
            if covers(endpoint, host, port)
        ]
        route = engine.connect(Caller(binary), host, port)
        self._route = route if isinstance(route, Route) else None
        self._grants = self._route.grants if self._route else self._all
        self._index = RequestIndex(self._grants)
        first = self._grants[0].endpoint if self._grants else Endpoint(_BLANK)
        self._plain = Endpoint(_BLANK, host, (port,), "", first.allowed_ips, tls=first.tls)
        self._opaque = first.tls == "skip" or first.protocol == "tcp"

    def endpoints(self, group: Mapping[Sighting, int]) -> list[Endpoint]:
        requests = {seen: count for seen, count in group.items() if seen.method}
        found = self._requests(requests) if requests and not self._opaque else self._connection()
        names = providers_at(self._effective, self._who.host, self._who.port)
        carried = f"gets the {' and '.join(names)} credential" if names else ""
        return [
            e._replace(origin=Origin("; ".join(filter(None, (e.origin.source, carried))), 1))
            for e in found
        ]

    def check(self, endpoints: list[Endpoint]) -> None:
        """Refuse what `nacre run` would."""
        report = Report("")
        for endpoint in endpoints:
            check_endpoint(endpoint, "endpoint", report)
        new = Rule("new", _BLANK, endpoints=tuple(endpoints))
        others = [grant.rule._replace(endpoints=(grant.endpoint,)) for grant in self._all]
        bound = credentialed(self._effective)
        if problems := report.errors or exposures([new], bound) or ambiguities([*others, new]):
            raise _LeftOut(f"its rule would not be valid: {problems[0].message}")

    def _connection(self) -> list[Endpoint]:
        """No request is known."""
        if self._route:
            return []
        if self._opaque or not self._index.inspected:
            if self._opaque or self._learning or self._who.port not in _WEB_PORTS:
                others = [grant.endpoint for grant in self._grants]
                return [
                    self._plain._replace(
                        origin=Origin("no HTTP request was seen, so this allows any traffic", 1),
                        protocol="tcp" if others and others[0].protocol == "tcp" else "",
                        allow_uninspected_credentials=any(
                            other.allow_uninspected_credentials for other in others
                        ),
                    )
                ]
            guess = Origin("a guess: the connection was refused before any request", 1)
            return [self._fresh()._replace(origin=guess, access="read-only")]
        if self._learning:
            return []
        return list(dict.fromkeys(_reading(self._copy(g)) for g in self._index.inspected))

    def _requests(self, requests: Mapping[Sighting, int]) -> list[Endpoint]:
        counts: dict[Endpoint, dict[Matcher, int]] = {}
        for seen, count in requests.items():
            try:
                for endpoint, matchers in self._allowing(seen):
                    rules = counts.setdefault(endpoint, {})
                    for matcher in matchers:
                        rules[matcher] = rules.get(matcher, 0) + count
            except _LeftOut as why:
                self._notes.leave_out(seen, str(why))
        return [
            endpoint._replace(rules=endpoint.rules + tuple(self._commented(rules)))
            for endpoint, rules in counts.items()
        ]

    def _commented(self, counts: Mapping[Matcher, int]) -> Iterator[Matcher]:
        verb = "seen" if self._learning else "refused"
        for matcher, count in sorted(counts.items(), key=lambda row: (row[0].path, row[0])):
            if matcher.method != "HEAD" or matcher._replace(method="GET") not in counts:
                times = "once" if count == 1 else f"{count} times"
                yield matcher._replace(origin=Origin(f"{verb} {times}", 1))

    def _allowing(self, seen: Sighting) -> Iterator[tuple[Endpoint, list[Matcher]]]:
        """Each endpoint that the request needs, and the rules to add to it."""
        relevant = self._index.look_up(seen.method, seen.path)
        if any(not rule.reads_query for rule in relevant.denies):
            raise _LeftOut(f"a deny rule refuses it ({relevant.denies[0].matcher.origin})")
        selected = relevant.selected
        protocol = selected.endpoint.body_protocol if selected else ""
        if selected and protocol and self._learning:
            for grant in self._index.inspected:
                same = grant.endpoint.body_protocol == protocol
                if same and selects_path(grant.endpoint.path, seen.path):
                    yield self._copy(grant), []
        elif selected and protocol:
            yield self._beside(selected), [_call(seen, selected.endpoint)]
        else:
            route = None if self._learning else self._route
            if route and route.request(seen.method, seen.path, None).denial is None:
                raise _LeftOut("the policy allows it, unless for its query, which no log has")
            if route and _is_pinned(relevant):
                pin = relevant.allows[0].matcher.origin
                raise _LeftOut(f"a rule allows it only with another query ({pin})")
            endpoint = self._beside(selected) if selected and relevant.covered else self._fresh()
            yield endpoint, self._matchers(seen, relevant)

    def _matchers(self, seen: Sighting, relevant: Relevant) -> list[Matcher]:
        pattern, exact = path_pattern(seen.path), exact_pattern(seen.path)
        if not GlobSet([path_glob(exact)]).matches(seen.path):
            raise _LeftOut("the path is too long for a pattern")
        others = (grant.endpoint for grant in self._index.inspected if grant != relevant.selected)
        if any(e.path and overlap(path_glob(pattern), selector_glob(e.path)) for e in others):
            pattern = exact  # other ids could lead to an endpoint with other rules
        inherits = self._bounded or (_is_pinned(relevant) and not self._learning)
        if not inherits or not relevant.allows:
            return [Matcher(_BLANK, seen.method, pattern)]
        found = []
        for rule in relevant.allows[: None if relevant.allows[0].reads_query else 1]:
            allowed = rule.matcher
            free = takes_any_ids(allowed.path, seen.path)
            path = pattern if free else exact
            found.append(
                Matcher(_BLANK, seen.method, path, allowed.query, strict_query=allowed.strict_query)
            )
        return found

    def _fresh(self) -> Endpoint:
        return self._plain._replace(
            protocol="rest",
            enforcement="enforce",
            allow_encoded_slash=self._slashed,
            deny_rules=self._denies(),
        )

    def _copy(self, grant: Grant) -> Endpoint:
        def uncommented(matchers: tuple[Matcher, ...]) -> tuple[Matcher, ...]:
            return tuple(matcher._replace(origin=_BLANK) for matcher in matchers)

        endpoint = grant.endpoint
        return endpoint._replace(
            origin=Origin(f"after {grant.cite()}", 1),
            host=self._who.host,
            ports=(self._who.port,),
            rules=uncommented(endpoint.rules),
            deny_rules=uncommented(endpoint.deny_rules),
        )

    def _beside(self, grant: Grant) -> Endpoint:
        """The grant's options and deny rules, with no allow rule."""
        old = self._copy(grant)
        slash = old.allow_encoded_slash or self._slashed
        new = old._replace(enforcement="enforce", allow_encoded_slash=slash)
        if new != old and not old.path:
            new = new._replace(path="/**")  # more specific, so its options need not agree
        denies = old.deny_rules if old.body_protocol else self._denies()
        if new.mcp:  # with that option it would open every tool, and without it rules need a method
            new = new._replace(mcp=new.mcp._replace(allow_all_known_mcp_methods=False))
            denies = tuple(deny._replace(method=deny.method or "tools/call") for deny in denies)
        return new._replace(
            origin=_BLANK, access="", rules=(), strict_query=False, deny_rules=denies
        )

    def _denies(self) -> tuple[Matcher, ...]:
        found = (
            matcher._replace(origin=Origin(f"as in rule '{grant.rule.key}'", 1))
            for grant in self._grants
            if grant.endpoint.protocol in PRESETS
            for matcher in grant.endpoint.deny_rules
            if not matcher.is_graphql
        )
        return tuple({matcher[1:]: matcher for matcher in found}.values())


def _is_pinned(relevant: Relevant) -> bool:
    """Whether the method and path are allowed, but only with certain queries."""
    return bool(relevant.allows) and relevant.allows[0].reads_query


def _reading(endpoint: Endpoint) -> Endpoint:
    """The part of a REST or GraphQL endpoint that only reads, if it has one."""
    rules: list[Matcher] = []
    if endpoint.protocol in ("rest", "graphql") and endpoint.access:
        return endpoint._replace(access="read-only")
    if endpoint.protocol == "rest":
        reads = (m for m in allows(endpoint) if m.method.upper() in ("GET", "*"))
        rules = [matcher._replace(method="GET") for matcher in reads]
    elif endpoint.protocol == "graphql":
        reads = (m for m in endpoint.rules if m.operation_type.lower() in ("query", "*"))
        rules = [matcher._replace(operation_type="query") for matcher in reads]
    return endpoint._replace(rules=tuple(rules) or endpoint.rules)


def _call(seen: Sighting, endpoint: Endpoint) -> Matcher:
    if endpoint.body_protocol == "graphql":
        raise _LeftOut("GraphQL endpoints intersect, so the change belongs in the one there is")
    found = _CALL.fullmatch(seen.detail)
    is_tool = endpoint.protocol == "mcp" and bool(found) and seen.detail.startswith("tools/call")
    if not found or bool(found[2]) != is_tool:
        raise _LeftOut("no rule can name this call")
    call = Matcher(_BLANK, found[1], tool=(found[2],) if found[2] else ())
    if any((m.method or call.method, m.tools) == (call.method, call.tool) for m in endpoint.rules):
        raise _LeftOut("the policy allows it, unless for its arguments, which no log has")
    return call
