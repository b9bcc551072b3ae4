"""The decision function. It does no I/O, and nothing else decides.

There are three questions, asked in this order:

1. `Engine.connect`: may this program open a connection to this host and port?
2. `Route.address`: may that connection go to this address, which the name resolved to?
3. `Route.request`: may this request be sent on it? Where that depends on the body, the verdict
   says so, and `Route.request_with_body` decides. `Route.websocket_text` judges each message.

The order of rules never matters; where a name is reported, it is the first in the alphabet.
"""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from nacre._policy import addresses, hosts
from nacre._policy.automaton import GlobSet
from nacre._policy.denials import Denials
from nacre._policy.globs import binary_glob, host_glob, host_matches
from nacre._policy.identity import Caller
from nacre._policy.model import BODY_PROTOCOLS, Middleware, Policy, Rule
from nacre._policy.requests import TEXT, Relevant, RequestIndex, RequestRule
from nacre._policy.target import TargetError, parse_query
from nacre._policy.verdicts import Denial, Grant, Verdict

if TYPE_CHECKING:
    from nacre._policy.bodies.judge import BodyJudge

__all__ = ["Denial", "Engine", "Route", "Verdict", "middlewares_at"]

CACHED_ROUTES = 1024
CACHED_INDEXES = 256
CACHED_JUDGES = 64  # for each route


class Route:
    """An allowed connection: how to carry it, and the judge of its address and requests."""

    def __init__(
        self,
        policy: Policy,
        caller: Caller,
        host: str,
        port: int,
        grants: list[Grant],
        index: Callable[[], RequestIndex],
    ) -> None:
        self.caller = caller
        self.host = host
        self.port = port
        self.rule = grants[0].rule.key
        self.host_alias = host in hosts.HOST_ALIASES
        self.off_host = policy.host_ports is not None and port not in policy.host_ports
        self.gateways_port = False
        self.grants = grants
        self._make_index = index
        self._made_index: RequestIndex | None = None
        self._parsed_networks: list[addresses.Network] | None = None
        self._judges: Callable[[int, tuple[int, ...]], BodyJudge] | None = None
        self._denials = Denials(policy, caller, host, port)
        self.middlewares = middlewares_at(policy, host)
        endpoints = [grant.endpoint for grant in grants]
        self.skip_tls = all(endpoint.tls == "skip" for endpoint in endpoints)
        self.inspected = not self.skip_tls and any(endpoint.inspected for endpoint in endpoints)
        self.allow_encoded_slash = any(endpoint.allow_encoded_slash for endpoint in endpoints)
        self._literal = hosts.literal(host)
        self._listing = next((grant for grant in grants if grant.endpoint.allowed_ips), None)
        self._public_only = not (self._listing or self._literal) and all(
            endpoint.public_only for endpoint in endpoints
        )
        # No rule limits where the name may lead, so a company's proxy may resolve it.
        self.any_address = not (self._listing or self._literal or self._public_only)
        listed = self._listing.endpoint.allowed_ips if self._listing else ()
        self.address_limits = listed, self._public_only  # equal ones allow the same addresses

    @property
    def strict(self) -> bool:
        """Middleware that fails closed must see all that leaves, as request rules must."""
        return self.inspected or any(entry.on_error != "fail_open" for entry in self.middlewares)

    def port_denial(self) -> Denial | None:
        """A control plane is on an internal address, so public-only routes need no such check."""
        service = addresses.CONTROL_PLANE_PORTS.get(self.port)
        if service and not self._public_only:
            return self._denials.control_plane(self.grants[0], service)
        return None

    def address(self, ip: str) -> Denial | None:
        first, denials = self.grants[0], self._denials
        address = addresses.parse_address(ip)
        if address is None:
            return denials.wrong_address(first, ip, "an IP address")
        if self.host_alias:
            if address in addresses.HOST_LOOPBACK:
                return None
            return denials.wrong_address(first, ip, "the host's loopback")
        if kind := addresses.always_blocked(address):
            return denials.blocked_address(ip, kind, self.rule)
        if self._listing and not any(address in network for network in self._networks):
            return denials.unlisted_address(self._listing, ip)
        if self._literal and self._literal != str(address):
            return denials.wrong_address(first, ip, self._literal)
        if self._public_only and addresses.is_internal(address):
            return denials.internal_address(first, ip)
        return None

    def own_address(self, ip: str) -> Denial:
        """For one of this machine's, on a route that is `off_host`."""
        if self.gateways_port:
            return self._denials.control_plane(self.grants[0], "Nacre's gateway")
        return self._denials.own_address(self.grants[0], ip)

    @property
    def _networks(self) -> list[addresses.Network]:
        if self._parsed_networks is None:
            self._parsed_networks = []
            with contextlib.suppress(ValueError):  # in a policy that was parsed and not validated
                self._parsed_networks = [*map(addresses.allowed_network, self.address_limits[0])]
        return self._parsed_networks

    @property
    def _index(self) -> RequestIndex:
        if self._made_index is None:
            self._made_index = self._make_index()
        return self._made_index

    def _judge(self, at: int, covering: tuple[int, ...]) -> "BodyJudge":
        if self._judges is None:
            self._judges = self._make_judges()
        return self._judges(at, covering)

    def _make_judges(self) -> Callable[[int, tuple[int, ...]], "BodyJudge"]:
        from nacre._policy.bodies.judge import BodyJudge

        denials, grants = self._denials, self._index.inspected
        return lru_cache(CACHED_JUDGES)(
            lambda at, covering: BodyJudge(denials, grants[at], [grants[n] for n in covering])
        )

    def request(self, method: str, path: str, query: str | None) -> Verdict:
        """Judge a request whose path is canonical."""
        if not self.inspected:
            return Verdict(None, True, self.rule, self.grants[0].endpoint)
        relevant, denials = self._index.look_up(method, path), self._denials
        grant = relevant.selected or self._index.inspected[0]
        endpoint = grant.endpoint
        if relevant.selected is None and len(self._index.inspected) > 1:  # no one `enforcement`
            return grant.refuses(denials.not_allowed(grant, method, path, False, None))
        if endpoint.unsupported:
            return grant.refuses(denials.unsupported(grant))
        if "%2F" in path and not endpoint.allow_encoded_slash:
            return grant.refuses(denials.encoded_slash(grant, method, path))
        if relevant.selected and endpoint.protocol in BODY_PROTOCOLS:
            return Verdict(None, False, grant.rule.key, endpoint, needs_body=True)
        if relevant.selected and endpoint.protocol == "websocket" and method != "GET":
            return grant.violated(denials.not_an_upgrade(grant, method, path))
        if (
            query
            and relevant.readers
            and (refusal := self._judge(*relevant.readers).upgrade(query))
        ):
            return refusal
        return self._by_rules(grant, relevant, method, path, query)

    def request_with_body(
        self,
        method: str,
        path: str,
        query: str | None,
        headers: list[tuple[bytes, bytes]],
        body: bytes,
    ) -> Verdict:
        """Judge a whole request. This is `request`, wherever that needs no body."""
        verdict = self.request(method, path, query)
        if not verdict.needs_body:
            return verdict
        relevant = self._index.look_up(method, path)
        return self._by_content(
            relevant, method, path, query, lambda j: j.request(method, path, query, headers, body)
        )

    def websocket_text(self, path: str, query: str | None, text: str) -> Verdict:
        """Judge a whole text message from the client. Path and query are those of the upgrade."""
        relevant = self._index.look_up(TEXT, path) if self.inspected else None
        grant = relevant.selected if relevant else None
        if not relevant or not grant or grant.endpoint.protocol != "websocket":
            grant = grant or self.grants[0]
            return Verdict(None, True, grant.rule.key, grant.endpoint)
        if relevant.readers:
            return self._by_content(relevant, TEXT, path, query, lambda j: j.message(text))
        return self._by_rules(grant, relevant, TEXT, path, query)

    def _by_rules(
        self, grant: Grant, relevant: Relevant, method: str, path: str, query: str | None
    ) -> Verdict:
        denials, allows = self._denials, relevant.allows if relevant.selected else ()
        try:
            deny = _first(relevant.denies, query) if relevant.denies else None
            allow = _first(allows, query) if relevant.selected else None
        except TargetError as error:
            return grant.refuses(denials.bad_query(grant, method, path, str(error)))
        if deny:
            denial = denials.deny_rule(deny.grant, deny.matcher, method, path)
        elif allow:
            return Verdict(None, True, allow.grant.rule.key, grant.endpoint)
        elif allows:
            denial = denials.not_allowed(allows[0].grant, method, path, True, allows[0].matcher)
        else:
            denial = denials.not_allowed(grant, method, path, relevant.covered, None)
        return grant.violated(denial)

    def _by_content(
        self,
        relevant: Relevant,
        method: str,
        path: str,
        query: str | None,
        ask: Callable[["BodyJudge"], Verdict],
    ) -> Verdict:
        """Only rules on the content can allow. One on method and path can still deny."""
        assert relevant.selected and relevant.readers
        grant, denials = relevant.selected, self._denials
        at, covering = relevant.readers
        verdict = ask(self._judge(at, covering or (at,)))
        if not verdict.forward:
            if verdict.denial and verdict.denial.lacks_rule and _may_deny(relevant, query):
                return verdict._replace(denial=verdict.denial._replace(lacks_rule=False))
            return verdict
        try:
            deny = _first(relevant.denies, query) if relevant.denies else None
        except TargetError as error:
            return grant.refuses(denials.bad_query(grant, method, path, str(error)))
        if deny:
            denial = denials.deny_rule(deny.grant, deny.matcher, method, path)
        elif covering:
            return verdict
        else:
            denial = denials.not_allowed(grant, method, path, False, None)
        return grant.violated(denial, verdict.detail)


def middlewares_at(policy: Policy, host: str) -> tuple[Middleware, ...]:
    selecting = (entry for entry in policy.middlewares if _selects_host(entry, host))
    return tuple(sorted(selecting, key=lambda entry: entry.order))


def _selects_host(entry: Middleware, host: str) -> bool:
    included = any(host_matches(pattern, host) for pattern in entry.include)
    return included and not any(host_matches(pattern, host) for pattern in entry.exclude)


def _first(rules: tuple[RequestRule, ...], query: str | None) -> RequestRule | None:
    if rules and not rules[0].reads_query:
        return rules[0]
    values = parse_query(query)
    return next((rule for rule in rules if rule.takes_query(values)), None)


def _may_deny(relevant: Relevant, query: str | None) -> bool:
    try:
        return bool(relevant.denies and _first(relevant.denies, query))
    except TargetError:
        return True


class Engine:
    """Decides for one effective policy. `links` maps its binaries to their real paths inside.
    `own_ports` are the gateway's, on the machine outside."""

    def __init__(
        self, policy: Policy, links: Mapping[str, str], own_ports: Sequence[int] = ()
    ) -> None:
        self._own_ports = own_ports
        self._policy = policy
        self._links = links
        rules = sorted(policy.rules, key=lambda rule: rule.key)
        self._grants = [Grant(rule, endpoint) for rule in rules for endpoint in rule.endpoints]
        self._by_host: dict[str, list[int]] = {}  # positions in `_grants`
        for position, grant in enumerate(self._grants):
            self._by_host.setdefault(hosts.normal(grant.endpoint.host), []).append(position)
        self._wildcards = [host for host in self._by_host if "*" in host]
        self._wildcard_globs: GlobSet | None = None
        self._binaries: dict[str, GlobSet] = {}
        self._route = lru_cache(CACHED_ROUTES)(self._connect)
        self._index = lru_cache(CACHED_INDEXES)(self._build_index)

    def connect(self, caller: Caller, host: str, port: int) -> Route | Denial:
        """`host` is a lower-case name or an IP literal."""
        return self._route(caller, host, port)

    def _connect(self, caller: Caller, host: str, port: int) -> Route | Denial:
        grants, denials = self._grants, Denials(self._policy, caller, host, port)
        address = addresses.parse_address(hosts.literal(host) or "")
        if address is not None and (kind := addresses.always_blocked(address)):
            return denials.blocked_address(host, kind)
        named = self._naming(hosts.normal(host))
        on_port = [at for at in named if port in grants[at].endpoint.ports]
        if not on_port:
            return denials.no_endpoint([grants[at] for at in named if grants[at].endpoint.host])
        admitted = tuple(at for at in on_port if self._admits(grants[at].rule, caller))
        if not admitted:
            return denials.wrong_binary([grants[at] for at in on_port])
        matched = [grants[at] for at in admitted]
        route = Route(self._policy, caller, host, port, matched, lambda: self._index(admitted))
        if port in self._own_ports:
            route.off_host = route.gateways_port = True
            if route.host_alias:
                return route.own_address(host)
        return route.port_denial() or route

    def _naming(self, host: str) -> list[int]:
        """The endpoints that match a host. The machine outside must be named outright."""
        patterns = {host}
        if host not in hosts.HOST_ALIASES:
            patterns |= {"", *(self._wildcards[at] for at in self._wildcard_set.matches(host))}
        return sorted(at for pattern in patterns for at in self._by_host.get(pattern, ()))

    @property
    def _wildcard_set(self) -> GlobSet:
        if self._wildcard_globs is None:
            self._wildcard_globs = GlobSet(map(host_glob, self._wildcards))
        return self._wildcard_globs

    def _admits(self, rule: Rule, caller: Caller) -> bool:
        if rule.any_program:
            return True
        if caller.doubt:
            return False
        if rule.key not in self._binaries:
            paths = [binary.path for binary in rule.binaries]
            real = [(self._links[path],) for path in paths if path in self._links]
            self._binaries[rule.key] = GlobSet([*map(binary_glob, paths), *real])
        return any(map(self._binaries[rule.key].matches, (caller.path, *caller.ancestors)))

    def _build_index(self, positions: tuple[int, ...]) -> RequestIndex:
        return RequestIndex([self._grants[at] for at in positions])
