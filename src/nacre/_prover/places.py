"""Destinations: one host, port and address for each way in which two policies can treat them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache, partial
from ipaddress import IPv4Network, IPv6Address, ip_address, ip_network
from typing import NamedTuple

from nacre._policy import addresses, hosts
from nacre._policy.addresses import Address, Network
from nacre._policy.automaton import GlobSet, overlap
from nacre._policy.decide import middlewares_at
from nacre._policy.globs import host_glob, host_matches
from nacre._policy.grammar import EVERYTHING, Choice, Glob
from nacre._policy.model import Middleware
from nacre._policy.verdicts import Grant
from nacre._prover import languages
from nacre._prover.budget import Budget
from nacre._prover.findings import GiveUp, Undecided
from nacre._prover.logic import Logic
from nacre._prover.subject import Secret, Subject

_FIXED = (*addresses.ALWAYS_BLOCKED, *addresses.INTERNAL)
_NAT64 = int(IPv6Address("64:ff9b::"))
_LANDMARKS = (
    *_FIXED,
    ip_network("::ffff:0:0/96"),
    *(
        ip_network((_NAT64 + int(network.network_address), 96 + network.prefixlen))
        for network in _FIXED
        if network.version == 4
    ),
)
_READABLE = ("192.88.99.1", "10.0.0.1")  # public but unused, and internal
_OCTET = Choice(tuple((str(number),) for number in range(256)))
_QUAD: Glob = (_OCTET, ".", _OCTET, ".", _OCTET, ".", _OCTET)


class Local(NamedTuple):
    """The parts of one side that bear on a host and port."""

    grants: tuple[Grant, ...]  # in the decision function's order
    middlewares: tuple[Middleware, ...]
    secrets: tuple[tuple[Secret, str], ...]  # each with a path that it is bound to


class Place(NamedTuple):
    host: str
    port: int
    addresses: Sequence[Address]
    candidate: Local
    boundary: Local


class _Directory:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        rules = sorted(subject.policy.rules, key=lambda rule: rule.key)
        self.grants = [Grant(rule, endpoint) for rule in rules for endpoint in rule.endpoints]
        self.by_host: dict[str, list[int]] = {}
        for at, grant in enumerate(self.grants):
            self.by_host.setdefault(hosts.normal(grant.endpoint.host), []).append(at)
        self.wildcards = [host for host in self.by_host if "*" in host]
        self._wild = GlobSet(map(host_glob, self.wildcards))

    def patterns(self) -> Iterator[str]:
        yield from self.by_host
        for entry in self._subject.policy.middlewares:
            yield from (pattern.lower() for pattern in (*entry.include, *entry.exclude))
        yield from (e.host.lower() for secret in self._subject.secrets for e in secret.endpoints)

    def by_port(self, host: str) -> dict[int, list[int]]:
        names = {host}
        if host not in hosts.HOST_ALIASES:
            names |= {"", *(self.wildcards[at] for at in self._wild.matches(host))}
        ports: dict[int, list[int]] = {}
        for at in sorted(at for name in names for at in self.by_host.get(name, ())):
            for port in dict.fromkeys(self.grants[at].endpoint.ports):
                ports.setdefault(port, []).append(at)
        return ports

    def local(self, host: str, port: int, positions: Iterable[int]) -> Local:
        return Local(
            tuple(self.grants[at] for at in positions),
            middlewares_at(self._subject.policy, host),
            secrets_at(self._subject, host, port),
        )


def secrets_at(subject: Subject, host: str, port: int) -> tuple[tuple[Secret, str], ...]:
    return tuple(
        (secret, endpoint.path)
        for secret in subject.secrets
        for endpoint in secret.endpoints
        if port in endpoint.ports and (not endpoint.host or host_matches(endpoint.host, host))
    )


def places(candidate: Subject, boundary: Subject, logic: Logic) -> Iterator[Place]:
    """Only those that the candidate names."""
    ours, theirs = _Directory(candidate), _Directory(boundary)
    distinct = cache(partial(_distinct, logic.budget))
    for host in _hosts(ours, theirs, logic):
        their_ports, seen = theirs.by_port(host), set()
        for port, positions in ours.by_port(host).items():
            logic.budget.left()
            others = their_ports.get(port, [])
            sides = ours.local(host, port, positions), theirs.local(host, port, others)
            bound = tuple(tuple((id(s), path) for s, path in side.secrets) for side in sides)
            alike = tuple(positions), tuple(others), bound, port in addresses.CONTROL_PLANE_PORTS
            if alike not in seen:
                seen.add(alike)
                found = _only_address(host)
                if found is None:
                    found = distinct(_lists(sides[0].grants + sides[1].grants))
                if found:
                    yield Place(host, port, found, *sides)


def _hosts(ours: _Directory, theirs: _Directory, logic: Logic) -> list[str]:
    patterns = sorted({*ours.patterns(), *theirs.patterns(), *hosts.HOST_ALIASES} - {""})
    globs = list(map(host_glob, patterns))
    networks = {n for listed in _lists(ours.grants + theirs.grants) for n in networks_of(listed)}
    unnamed = [EVERYTHING] * ("" in ours.by_host) + list(map(host_glob, ours.wildcards))
    # A wildcard matches an address that is given as the host, too, and that reaches only itself.
    if any(overlap(glob, _QUAD) for glob in unnamed if not _ends_in_a_letter(glob)):
        ranges = [n for n in (*_FIXED, *networks) if isinstance(n, IPv4Network)]
        globs += [_QUAD, *map(_range_glob, sorted(ranges))]
    literals = [pattern for pattern in patterns if ":" in pattern and hosts.literal(pattern)]
    if any(logic.classes([glob], languages.IPV6) != {":": frozenset()} for glob in unnamed):
        wild = [host_glob(pattern) for pattern in patterns if "*" in pattern]
        if len(logic.classes(wild, languages.IPV6)) > 1:
            reason = "a host wildcard matches some IPv6 addresses and not others"
            raise GiveUp(Undecided("unsupported", "unsupported_policy_shape", reason))
        exact = [ip_network(hosts.normal(text)) for text in literals]
        literals += [str(a) for a in _points([*networks, *exact]) if a.version == 6]
    names = sorted(logic.classes(globs, languages.HOST), key=lambda h: bool(hosts.literal(h)))
    return list(dict.fromkeys([*names, *map(hosts.normal, literals)]))


def _ends_in_a_letter(glob: Glob) -> bool:
    return isinstance(glob[-1], str) and glob[-1][-1].isalpha()


def _range_glob(network: IPv4Network) -> Glob:
    spans = zip(network.network_address.packed, network.broadcast_address.packed, strict=True)
    octets = [Choice(tuple((str(n),) for n in range(low, high + 1))) for low, high in spans]
    return tuple(token for octet in octets for token in (".", octet))[1:]


def _lists(grants: Iterable[Grant]) -> frozenset[tuple[str, ...]]:
    return frozenset(grant.endpoint.allowed_ips for grant in grants) - {()}


@lru_cache(maxsize=1024)
def networks_of(allowed_ips: tuple[str, ...]) -> list[Network]:
    return list(map(addresses.allowed_network, allowed_ips))


def _only_address(host: str) -> Sequence[Address] | None:
    """None for a name, which may resolve to anything."""
    if host in hosts.HOST_ALIASES:
        return addresses.HOST_LOOPBACK[:1]
    if literal := hosts.literal(host):
        return [] if addresses.always_blocked(ip_address(literal)) else [ip_address(literal)]
    return None


def _distinct(budget: Budget, lists: frozenset[tuple[str, ...]]) -> list[Address]:
    listed = list(map(networks_of, sorted(lists)))
    found: dict[tuple[bool, ...], Address] = {}
    for address in _points([network for networks in listed for network in networks]):
        budget.keep(1 + len(listed) // 16)
        if not addresses.always_blocked(address):
            inside = (any(address in network for network in networks) for networks in listed)
            found.setdefault((addresses.is_internal(address), *inside), address)
    return list(found.values())


def _points(networks: Sequence[Network]) -> list[Address]:
    """The first address of each stretch that no range begins or ends in."""
    points = list(map(ip_address, _READABLE))
    for network in (*sorted(networks, key=str), *_LANDMARKS):
        last = network.broadcast_address
        points.append(network.network_address)
        if int(last) < (1 << network.max_prefixlen) - 1:
            points.append(last + 1)
    return [a for a in points if not (isinstance(a, IPv6Address) and a.ipv4_mapped)]
