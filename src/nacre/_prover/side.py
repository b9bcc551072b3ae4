"""The decision function of one side at one place, as formulas.

It follows `policy.decide` step by step, and then the supervisor's checks on upgrades and messages.
The host, path, method and kind of content are given; who asks, and with what values, is not.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nacre._policy import addresses, hosts
from nacre._policy.addresses import Address
from nacre._policy.globs import path_glob, selector_glob
from nacre._policy.grammar import EVERYTHING, Glob
from nacre._policy.model import BODY_PROTOCOLS, Endpoint, Matcher
from nacre._policy.requests import TEXT, RequestRule, rank, request_rules
from nacre._policy.verdicts import Grant
from nacre._prover.contents import Bodies, Content, Query, revision_at
from nacre._prover.logic import FALSE, TRUE, Formula, Logic
from nacre._prover.places import Local, Place, networks_of

Members = Sequence[tuple[Grant, Formula]]  # grants, each with when it is the one meant


class Cause(NamedTuple):
    """One way to be allowed."""

    members: Members
    matcher: Matcher | None
    when: Formula
    audit: bool = False


class Judged(NamedTuple):
    causes: list[Cause]  # it is allowed if and only if one holds
    denies: list[tuple[Matcher, Formula]]


class Supplier(NamedTuple):
    """Endpoints with the same options, of which one may supply them for a path."""

    endpoint: Endpoint
    members: Members
    when: Formula
    inspected: bool
    selected: bool  # its `path` matches


class View(NamedTuple):
    """What bears on one class of paths."""

    matched: frozenset[int]
    suppliers: list[Supplier]
    rules: list[RequestRule]
    encoded_slash: bool


class Side:
    def __init__(
        self,
        logic: Logic,
        place: Place,
        local: Local,
        admitted: dict[str, Formula],
        paths: dict[Glob, int],
    ) -> None:
        """`admitted` is by rule key. The side adds its globs to `paths`, which numbers them."""
        self._logic, self._admitted = logic, admitted
        self._alias = place.host in hosts.HOST_ALIASES
        self._credentialed = bool(place.candidate.secrets)  # the boundary's are only permissions
        self._watched = self._credentialed or bool(local.middlewares)
        self.members = members = [(grant, admitted[grant.rule.key]) for grant in local.grants]
        self._listing = list(logic.first(m for m in members if m[0].endpoint.allowed_ips))
        exact = (f for (_, e), f in members if e.allowed_ips or not e.public_only)
        self._public_only = FALSE if hosts.literal(place.host) else -logic.any(exact)
        port_open = self._public_only if place.port in addresses.CONTROL_PLANE_PORTS else TRUE
        self.connected = logic.all(logic.any(f for _, f in members), port_open)
        self.skips_tls = -logic.any(f for (_, e), f in members if e.tls != "skip")
        self._inspecting = [member for member in members if member[0].endpoint.inspected]
        self._inspected = logic.all(-self.skips_tls, logic.any(f for _, f in self._inspecting))
        strict = any(entry.on_error != "fail_open" for entry in local.middlewares)
        self.relays = FALSE if strict else logic.all(self.connected, -self._inspected)
        self._takes_slash = logic.any(f for (_, e), f in members if e.allow_encoded_slash)

        def number(glob: Glob) -> int:
            return paths.setdefault(glob, len(paths))

        self._selectors: list[int] = []
        self._readers: list[tuple[Grant, str, int]] = []
        self._rules: dict[int, list[RequestRule]] = {}
        for grant in local.grants:
            endpoint = grant.endpoint
            scope = number(path_glob(endpoint.path) if endpoint.path else EVERYTHING)
            if endpoint.inspected:
                self._selectors.append(number(selector_glob(endpoint.path)))
            if endpoint.body_protocol:
                self._readers.append((grant, endpoint.body_protocol, scope))
            for rule in request_rules(grant, scope):
                at = number(path_glob(rule.matcher.path, rule.malformed))
                self._rules.setdefault(at, []).append(rule)
        self.secrets = [(secret, number(selector_glob(path))) for secret, path in local.secrets]
        self._selecting = frozenset(self._selectors)
        self._suppliers: dict[frozenset[int], list[Supplier]] = {}

    def reaches(self, address: Address) -> Formula:
        self._logic.budget.left()
        if self._alias:
            return self.connected
        refusals = [self._public_only] if addresses.is_internal(address) else []
        for grant, first in self._listing:
            if not any(address in network for network in networks_of(grant.endpoint.allowed_ips)):
                refusals.append(first)
        return self._logic.all(self.connected, -self._logic.any(refusals))

    def view(self, path: str, matched: frozenset[int]) -> View:
        selecting = matched & self._selecting
        if selecting not in self._suppliers:
            self._suppliers[selecting] = list(self._supply(selecting))
        rules = [r for at in sorted(matched) for r in self._rules.get(at, ()) if r.scope in matched]
        return View(matched, self._suppliers[selecting], rules, "%2F" in path)

    def _supply(self, selecting: frozenset[int]) -> Iterator[Supplier]:
        logic = self._logic
        pairs = zip(self._inspecting, self._selectors, strict=True)
        ranked = [member for member, selector in pairs if selector in selecting]
        ranked.sort(key=lambda member: rank(member[0]), reverse=True)  # ties keep their order
        one = several = FALSE
        for _, admitted in self._inspecting:
            several = logic.any((several, logic.all(one, admitted)))
            one = logic.any((one, admitted))
        alone = logic.all(self._inspected, -several, -logic.any(f for _, f in ranked))
        for inspected, selected, gate, members in (
            (True, True, self._inspected, ranked),
            (True, False, alone, self._inspecting),
            (False, False, logic.all(-self._inspected, -self.skips_tls), self.members),
        ):
            alike: dict[object, list[tuple[Grant, Formula]]] = {}
            for grant, first in logic.first(members if gate != FALSE else ()):
                alike.setdefault(_options(grant.endpoint), []).append((grant, first))
            for group in alike.values():
                when = logic.all(self.connected, gate, logic.any(f for _, f in group))
                if logic.solve(when) is not None:
                    yield Supplier(group[0][0].endpoint, group, when, inspected, selected)

    def judge(
        self, view: View, method: str, content: Content, query: Query, bodies: Bodies
    ) -> Judged:
        logic, judged = self._logic, Judged([], [])
        upgrade = content.form != "request"
        for supplier in view.suppliers:
            endpoint, gate = supplier.endpoint, supplier.when
            websocket = supplier.inspected and endpoint.protocol == "websocket"
            if view.encoded_slash:
                if supplier.inspected and not endpoint.allow_encoded_slash:
                    continue
                gate = logic.all(gate, self._takes_slash)
            if content.form == "binary" and self._refuses_binary(endpoint):
                continue
            if not supplier.inspected:
                judged.causes.append(Cause(supplier.members, None, gate))
                continue
            reads = supplier.selected and endpoint.protocol in BODY_PROTOCOLS
            if endpoint.unsupported or (websocket and not upgrade) or (reads and upgrade):
                continue
            if reads:
                gate = logic.all(gate, bodies.readable(endpoint, method, content))
                if gate == FALSE:
                    continue
                rules = self._by_content(supplier, view, method, content, query, bodies)
            elif not supplier.selected or (websocket and method != "GET"):
                rules = Judged([], [])
            else:
                gate = logic.all(gate, -query.disputed if endpoint.body_protocol else TRUE)
                rules = self._by_rules(view, method, query)
            if content.form == "text" and websocket and supplier.selected:
                opened = Judged([], judged.denies)
                self._enforce(supplier, gate, rules, opened)
                gate = logic.any(cause.when for cause in opened.causes)
                if not endpoint.body_protocol:
                    rules = self._by_rules(view, TEXT, query)
                elif (gate := logic.all(gate, bodies.readable(endpoint, TEXT, content))) != FALSE:
                    rules = self._by_content(supplier, view, TEXT, content, query, bodies)
            self._enforce(supplier, gate, rules, judged)
        return judged

    def _refuses_binary(self, endpoint: Endpoint) -> bool:
        read = self._watched or endpoint.protocol == "websocket"
        exposed = self._credentialed and not endpoint.allow_uninspected_credentials
        return exposed or (read and endpoint.uses_graphql_rules)

    def _enforce(self, supplier: Supplier, gate: Formula, rules: Judged, into: Judged) -> None:
        logic = self._logic
        clear = logic.all(gate, *(-when for _, when in rules.denies))
        allowed = [cause._replace(when=logic.all(clear, cause.when)) for cause in rules.causes]
        into.causes.extend(allowed)
        if supplier.endpoint.enforcement in ("", "audit"):
            logged = logic.all(gate, *(-cause.when for cause in allowed))
            into.causes.append(Cause(supplier.members, None, logged, audit=True))
        else:
            into.denies.extend((deny, logic.all(gate, when)) for deny, when in rules.denies)

    def _by_rules(self, view: View, method: str, query: Query) -> Judged:
        judged = Judged([], [])
        for rule in view.rules:
            if rule.takes_method(method):
                when = self._logic.all(self._admitted[rule.grant.rule.key], query.taken_by(rule))
                if rule.deny:
                    judged.denies.append((rule.matcher, when))
                else:
                    judged.causes.append(Cause([(rule.grant, TRUE)], rule.matcher, when))
        return judged

    def _by_content(
        self,
        supplier: Supplier,
        view: View,
        method: str,
        content: Content,
        query: Query,
        bodies: Bodies,
    ) -> Judged:
        logic, protocol = self._logic, supplier.endpoint.body_protocol
        revision = revision_at(supplier.endpoint, content) if protocol == "mcp" else ""
        causes, denies, agreed = [], self._by_rules(view, method, query).denies, []
        for grant, spoken, scope in self._readers:
            if spoken != protocol or scope not in view.matched or method == "DELETE":
                continue
            admitted, members = self._admitted[grant.rule.key], [(grant, TRUE)]
            own = [Cause(members, None, admitted)] if content.asks is None else []
            for matcher, deny, taken in bodies.matches(grant.endpoint, content, revision):
                if deny:
                    denies.append((matcher, logic.all(admitted, taken)))
                else:
                    own.append(Cause(members, matcher, logic.all(admitted, taken)))
            causes += own
            if protocol == "graphql":  # each endpoint must allow it
                agreed.append(logic.any((-admitted, *(cause.when for cause in own))))
        every = logic.all(*agreed)
        return Judged([c._replace(when=logic.all(every, c.when)) for c in causes], denies)


def _options(endpoint: Endpoint) -> object:
    """All but where an endpoint is and what its rules say."""
    bare = endpoint._replace(host="", ports=(), path="", access="", rules=(), deny_rules=())
    return bare[1:], endpoint.uses_graphql_rules
