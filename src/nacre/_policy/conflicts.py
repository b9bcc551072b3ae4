"""Endpoints that cannot stand together, whatever their binaries."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations, islice, product

from nacre._hints import NamedTuple
from nacre._policy import hosts
from nacre._policy.automaton import GlobSet, overlap
from nacre._policy.flow import flow
from nacre._policy.globs import host_glob, selector_glob, specificity
from nacre._policy.grammar import Glob
from nacre._policy.model import PROVIDER_PREFIX, Endpoint, McpOptions, Problem, Rule
from nacre._policy.report import child

MAX_REPORTED = 20


class _Entry(NamedTuple):
    rule: Rule
    position: int
    endpoint: Endpoint

    @property
    def from_flag(self) -> bool:
        return self.endpoint.origin.source.startswith("--allow ")

    @property
    def editable(self) -> bool:
        return bool(self.endpoint.origin.line) and not self.rule.key.startswith(PROVIDER_PREFIX)

    def problem(self, message: str, fix: str) -> Problem:
        field = f"endpoints[{self.position}]" if self.endpoint.origin.line else ""
        if self.editable:
            field = child(child("network_policies", self.rule.key), field)
        return Problem(self.endpoint.origin, field, message, fix)


_Settings = tuple[tuple[str, object], ...]


def _connection_settings(endpoint: Endpoint) -> _Settings:
    """What is fixed before any request is seen."""
    return (
        ("tls", endpoint.tls),
        ("allowed_ips", tuple(sorted(set(endpoint.allowed_ips)))),
        ("protocol", "tcp" if endpoint.protocol == "tcp" else "not tcp"),
    )


def _request_settings(endpoint: Endpoint) -> _Settings:
    """What the endpoint chosen for a request supplies."""
    return (
        ("protocol", endpoint.protocol),
        ("enforcement", endpoint.enforcement or "audit"),
        ("allow_encoded_slash", endpoint.allow_encoded_slash),
        ("request_body_credential_rewrite", endpoint.request_body_credential_rewrite),
        ("websocket_credential_rewrite", endpoint.websocket_credential_rewrite),
        ("credential_signing", endpoint.credential_signing),
        ("signing_service", endpoint.signing_service),
        ("signing_region", endpoint.signing_region),
        ("credential_binding.provider", endpoint.credential_binding),
        ("max_body_bytes", endpoint.max_body_bytes),
        ("mcp.strict_tool_names", (endpoint.mcp or McpOptions()).strict_tool_names),
        ("use of GraphQL rules", endpoint.protocol == "websocket" and endpoint.uses_graphql_rules),
    )


def hosts_overlap(first: str, second: str) -> bool:
    """Whether one name can match both. An endpoint with no host overlaps all."""
    if not first or not second:
        return True
    return _overlap(host_glob(hosts.normal(first)), host_glob(hosts.normal(second)))


def _overlap(first: Glob, second: Glob) -> bool:
    a, b = first[-1], second[-1]
    if isinstance(a, str) and isinstance(b, str) and not (a.endswith(b) or b.endswith(a)):
        return False
    return overlap(first, second)


def _entries(rules: Iterable[Rule]) -> Iterator[_Entry]:
    for rule in rules:
        yield from (_Entry(rule, *numbered) for numbered in enumerate(rule.endpoints))


def ambiguities(rules: Iterable[Rule]) -> list[Problem]:
    """Overlapping endpoints that disagree, so that the outcome would depend on their order."""
    by_port: dict[int, dict[str, list[_Entry]]] = {}
    for entry in _entries(rules):
        host = hosts.normal(entry.endpoint.host)
        for port in entry.endpoint.ports:
            by_port.setdefault(port, {}).setdefault(host, []).append(entry)
    problems = (
        problem
        for by_host in by_port.values()
        if sum(map(len, by_host.values())) > 1
        for first, second in _overlapping_hosts(list(by_host))
        for problem in _disagreements(by_host[first], by_host[second])
    )
    return list(dict.fromkeys(islice(problems, MAX_REPORTED)))


def _overlapping_hosts(names: list[str]) -> Iterator[tuple[str, str]]:
    yield from ((name, name) for name in names)
    if "" in names:
        yield from (("", name) for name in names if name)
    if wild := [(name, host_glob(name)) for name in names if "*" in name]:
        matcher = GlobSet(glob for _, glob in wild)
        for name in names:
            if name and "*" not in name:
                yield from ((wild[index][0], name) for index in matcher.matches(name))
        for (first, a), (second, b) in combinations(wild, 2):
            if _overlap(a, b):
                yield first, second


def _disagreements(left: list[_Entry], right: list[_Entry]) -> Iterator[Problem]:
    if left is right and len(left) == 1:
        return
    for firsts, seconds, differences in _differing(left, right, _connection_settings):
        yield _ambiguity(firsts[0], seconds[0], differences[0])
        return
    configured = [entry for entry in left if _configures_requests(entry.endpoint)]
    others = configured if left is right else [e for e in right if _configures_requests(e.endpoint)]
    for firsts, seconds, differences in _differing(configured, others, _request_settings):
        for first, second in product(firsts, seconds):
            # A file written for OpenShell cannot know that a built-in profile takes %2F. The
            # decision function lets the stricter of the two win.
            built_in = not (first.endpoint.origin.line and second.endpoint.origin.line)
            found = [d for d in differences if not (built_in and d[0] == "allow_encoded_slash")]
            if found and _paths_tie(first.endpoint.path, second.endpoint.path):
                yield _ambiguity(first, second, found[0])


def _configures_requests(endpoint: Endpoint) -> bool:
    return bool(
        endpoint.inspected or endpoint.allowed_ips or endpoint.tls or endpoint.credential_binding
    )


def _paths_tie(first: str, second: str) -> bool:
    return specificity(first) == specificity(second) and overlap(
        selector_glob(first), selector_glob(second)
    )


_Difference = tuple[str, object, object]


def _differing(
    left: list[_Entry], right: list[_Entry], settings: Callable[[Endpoint], _Settings]
) -> Iterator[tuple[list[_Entry], list[_Entry], list[_Difference]]]:
    """Pairs of groups that differ. Grouping keeps a thousand agreeing endpoints linear."""

    def grouped(entries: list[_Entry]) -> Iterable[tuple[_Settings, list[_Entry]]]:
        groups: dict[_Settings, list[_Entry]] = {}
        for entry in entries:
            groups.setdefault(settings(entry.endpoint), []).append(entry)
        return groups.items()

    lefts = grouped(left)
    pairs = combinations(lefts, 2) if left is right else product(lefts, grouped(right))
    for (ours, firsts), (theirs, seconds) in pairs:
        if ours != theirs:
            rows = zip(ours, theirs, strict=True)
            yield firsts, seconds, [(name, a, b) for (name, a), (_, b) in rows if a != b]


def _ambiguity(other: _Entry, blamed: _Entry, difference: _Difference) -> Problem:
    name, theirs, ours = difference
    if (other.from_flag, other.editable) > (blamed.from_flag, blamed.editable):
        other, blamed, theirs, ours = blamed, other, ours, theirs
    message = (
        f"ambiguous: this overlaps {_place(other.endpoint)} of rule '{other.rule.key}' "
        f"({other.endpoint.origin}), and they differ in {name}: "
        f"{_shown(ours)} here, {_shown(theirs)} there"
    )
    if blamed.from_flag:
        return blamed.problem(message, "drop this flag, and add the program to that rule instead")
    if not blamed.endpoint.origin.line:
        return blamed.problem(message, "use only one of the two")
    return blamed.problem(message, f"give both endpoints the same {name}, or remove one")


def _shown(value: object) -> str:
    return "unset" if value in ("", ()) else value if isinstance(value, str) else flow(value)


def _place(endpoint: Endpoint) -> str:
    return f"{endpoint.host or 'any host'}:{','.join(map(str, endpoint.ports))}{endpoint.path}"


def exposures(rules: Iterable[Rule], credentialed: Sequence[Endpoint]) -> list[Problem]:
    """Endpoints on which a credential could be used for requests that no rule looks at."""
    problems = []
    for entry in _entries(rules):
        endpoint = entry.endpoint
        if endpoint.allow_uninspected_credentials or (endpoint.inspected and not endpoint.tls):
            continue
        for bound in credentialed:
            if _meet(bound, endpoint):
                message = (
                    f"this opens {_place(bound._replace(path=''))} to uninspected traffic, "
                    f"but a credential is bound to it ({bound.origin})"
                )
                problems.append(entry.problem(message, _exposure_fix(entry)))
                break
    return problems


def idle_flags(rules: Sequence[Rule]) -> list[Problem]:
    """An `--allow` has no request rules, so it adds no request where another endpoint has some."""
    entries = list(_entries(rules))
    inspected = [entry.endpoint for entry in entries if entry.endpoint.inspected]
    return [
        entry.problem(
            f"the request rules of {other.origin} still hold there, for the programs they cover",
            "to allow more of them, add an endpoint with protocol: rest to a policy file",
        )._replace(warning=True)
        for entry in entries
        if entry.from_flag
        for other in islice((e for e in inspected if _meet(e, entry.endpoint)), 1)
    ]


def _meet(first: Endpoint, second: Endpoint) -> bool:
    return bool(set(first.ports) & set(second.ports)) and hosts_overlap(first.host, second.host)


def _exposure_fix(entry: _Entry) -> str:
    inspect = "protocol: rest, enforcement: enforce and an access preset or rules"
    if entry.from_flag:
        return (
            "drop this flag: the provider opens the host for its own programs. For others, "
            f"add a rule to a policy file, with {inspect}"
        )
    change = "remove tls: skip" if entry.endpoint.inspected else f"give the endpoint {inspect}"
    return f"{change}, or accept the risk with allow_uninspected_credentials: true"
