"""The risk check: what a change to a policy newly puts at stake.

    assessment = assess(subject(current, profiles), subject(proposed, profiles))
    assessment.risks  # empty only if that is proved: whatever is undecided is a risk too

The one widening that is no risk is a program gaining, with no credential, what others have.
"""

import time
from collections.abc import Iterator, Mapping

from nacre._policy import addresses, hosts
from nacre._policy.decide import Engine, Route
from nacre._policy.globs import host_matches
from nacre._policy.identity import Caller
from nacre._policy.model import Endpoint, Origin, Policy
from nacre._policy.requests import TEXT, allows
from nacre._policy.tripwires import METADATA_NAMES, METADATA_NETWORKS
from nacre._prover.budget import MEMORY_MIB, TIMEOUT
from nacre._prover.compare import compare
from nacre._prover.findings import (
    Action,
    Assessment,
    Comparison,
    FileAccess,
    Finding,
    Risk,
    Setting,
)
from nacre._prover.subject import Subject

# The first four names are OpenShell's.
CATEGORIES: Mapping[str, str] = {
    "link_local_reach": "a rule names a link-local address or a metadata service",
    "l7_bypass_credentialed": "uninspected traffic to a host that has a credential",
    "credential_reach_expansion": "a program newly reaches a host with a credential",
    "capability_expansion": "a new method",
    "path_expansion": "a method with more paths, queries or forms",
    "operation_expansion": "a new GraphQL operation, or JSON-RPC or MCP call",
    "uninspected_traffic": "traffic that no request rule reads",
    "internal_reach": "an internal address, or the machine outside",
    "address_expansion": "more public addresses for a host",
    "wildcard": "a wildcard for the host or the program",
    "new_host": "a host and port that no program could reach",
    "deny_dropped": "a deny rule no longer applies",
    "enforcement_dropped": "request rules that are only logged",
    "middleware_dropped": "middleware no longer runs as it did",
    "tripwire_dropped": "a tripwire is gone, or slower to trip",
    "file_access": "more files",
    "isolation_changed": "another user or group, or Landlock no longer required",
    "undecided": "the prover could not settle the change",
}
_OF_ADDRESSES = ("internal_reach", "address_expansion", "new_host")
_LEAST_SECONDS = 0.001


def changes(
    before: Subject, after: Subject, timeout: float, memory_mib: int = MEMORY_MIB
) -> Comparison:
    """What `after` allows beyond `before`, as a sandbox would have it.

    A boundary is also checked with every program taken for every other. That is left out here.
    """
    timeout = max(timeout, _LEAST_SECONDS)
    found = compare(after, before, timeout=timeout, memory_mib=memory_mib, any_identity=False)
    findings = list(found.findings)
    undecided = [item for item in found.undecided if item.code != "unresolved_workdir"]
    if len(undecided) < len(found.undecided):
        findings.append(Finding("files", after.policy.origin, FileAccess("write", "."), ""))
    return found._replace(findings=tuple(findings), undecided=tuple(undecided))


def assess(
    old: Subject, new: Subject, *, timeout: float = TIMEOUT, memory_mib: int = MEMORY_MIB
) -> Assessment:
    """Does no I/O, and raises nothing for any parsed policy."""
    deadline = time.monotonic() + timeout
    gained = changes(old, new, timeout, memory_mib)
    shared = old._replace(policy=_for_any_program(old.policy))
    before, anyone = Engine(old.policy, old.links or {}), Engine(shared.policy, {})
    risks, undecided = list(_link_local(old.policy, new.policy)), list(gained.undecided)
    newcomers = set[object]()
    for finding in gained.findings:
        if not isinstance(action := finding.witness, Action):
            risks.append(_local(finding))
        elif finding.kind != "connection":
            risks += _further(finding, action, before)
        else:
            known = route_of(anyone, action) is not None
            risks += _reach(finding, action, known)
            newcomers |= {(id(finding.endpoint), finding.binary)} if known else set()
    if newcomers:  # what do they get that no program had?
        beyond = changes(shared, new, deadline - time.monotonic(), memory_mib)
        undecided += beyond.undecided
        for finding in beyond.findings:
            action = finding.witness
            if isinstance(action, Action) and (id(finding.endpoint), finding.binary) in newcomers:
                is_new = finding.kind == "connection"
                risks += (
                    _reach(finding, action, False) if is_new else _further(finding, action, anyone)
                )
    risks += [Risk("undecided", item.reason, new.policy.origin) for item in undecided]
    order = list(CATEGORIES)
    distinct = {risk[:2]: risk for risk in reversed(risks)}.values()
    ranked = sorted(distinct, key=lambda risk: (order.index(risk.category), risk.subject))
    return Assessment(tuple(ranked), gained)


def _for_any_program(policy: Policy) -> Policy:
    rules = (rule for rule in policy.rules if rule.binaries or rule.any_program)
    return policy._replace(rules=tuple(rule._replace(any_program=rule.origin) for rule in rules))


def route_of(engine: Engine, action: Action) -> Route | None:
    programs = action.programs or ()
    caller = Caller(programs[0], programs[1:]) if programs else Caller("", doubt="it is unknown")
    route = engine.connect(caller, action.host, action.port)
    return route if isinstance(route, Route) else None


def has_method(engine: Engine, action: Action) -> bool:
    """Whether the action's program may use its method there, on any path."""
    route = route_of(engine, action)
    method = _method(action)
    taking = ("*", method, "GET" if method == "HEAD" else method)
    matchers = (m for grant in (route.grants if route else ()) for m in allows(grant.endpoint))
    return any(matcher.method.upper() in taking for matcher in matchers)


def _method(action: Action) -> str:
    return TEXT if action.form == "text" else action.method


def _risk(category: str, finding: Finding, action: Action, what: str = "") -> Risk:
    assert finding.endpoint
    place = hosts.join(finding.endpoint.host or "any host", action.port)
    if category in _OF_ADDRESSES and finding.endpoint.allowed_ips:
        place += f" at {', '.join(finding.endpoint.allowed_ips)}"
    program = finding.binary.path if finding.binary else "any program"
    subject = f"{what}{' on ' * bool(what)}{place} via {program}"
    return Risk(category, subject, finding.origin, finding.providers)


def _reach(finding: Finding, action: Action, known: bool) -> Iterator[Risk]:
    """The program could not connect before. `known`: some other could."""
    endpoint = finding.endpoint
    assert endpoint
    program = finding.binary.path if finding.binary else "*"
    categories = {
        "credential_reach_expansion": bool(finding.providers),
        "new_host": not known,
        "wildcard": "*" in (endpoint.host or "*") or "*" in program,
        "internal_reach": _names_internal(endpoint),
        "enforcement_dropped": finding.audit,
        _uninspected(finding): not endpoint.inspected or endpoint.tls == "skip",
    }
    yield from (_risk(name, finding, action) for name, holds in categories.items() if holds)


def _further(finding: Finding, action: Action, before: Engine) -> Iterator[Risk]:
    """The program could connect before, and now does more."""
    if finding.kind == "address":
        address = addresses.parse_address(action.address)
        internal = address is not None and addresses.is_internal(address)
        yield _risk("internal_reach" if internal else "address_expansion", finding, action)
    elif finding.kind == "middleware" and finding.middleware:
        yield _risk("middleware_dropped", finding, action, finding.middleware.key)
    elif finding.kind == "credential":
        yield _risk("credential_reach_expansion", finding, action)
    elif finding.kind == "uninspected" or (finding.endpoint and not finding.endpoint.inspected):
        yield _risk(_uninspected(finding), finding, action)
    elif finding.audit:
        yield _risk("enforcement_dropped", finding, action)
    elif finding.deny_rule:
        yield _risk("deny_dropped", finding, action, f"the deny at {finding.deny_rule.origin}")
    elif action.form == "binary":
        yield _risk(_uninspected(finding), finding, action, "binary messages")
    elif finding.kind == "operation" or (finding.endpoint and finding.endpoint.protocol == "mcp"):
        yield _risk("operation_expansion", finding, action, _operation(finding, action))
    else:
        method = method_name(finding, _method(action))
        if has_method(before, action):
            path = finding.matcher.path if finding.matcher else action.path
            yield _risk("path_expansion", finding, action, f"{method} {path}")
        else:
            yield _risk("capability_expansion", finding, action, method)


def method_name(finding: Finding, method: str) -> str:
    """The prover makes up one method to stand for all that no rule names."""
    usual = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", TEXT)
    named = finding.matcher and finding.matcher.method.upper() == method
    return method if named or method in usual else "any other method"


def _operation(finding: Finding, action: Action) -> str:
    matcher = finding.matcher
    if matcher and matcher.is_graphql:
        return " ".join((matcher.operation_type, *matcher.fields))
    words = (matcher.method, *matcher.tools) if matcher else ()
    return " ".join(words).strip() or str(action.asks or "MCP's own messages")


def _uninspected(finding: Finding) -> str:
    return "l7_bypass_credentialed" if finding.providers else "uninspected_traffic"


def _local(finding: Finding) -> Risk:
    witness = finding.witness
    if isinstance(witness, Setting):
        change = f"{witness.boundary or 'unset'} to {witness.candidate or 'unset'}"
        category = "tripwire_dropped" if finding.kind == "quarantine" else "isolation_changed"
        return Risk(category, f"{witness.field} from {change}", finding.origin)
    assert isinstance(witness, FileAccess)
    if witness.hidden_by:
        return Risk("deny_dropped", f"files matching {witness.hidden_by}", finding.origin)
    path = "the work folder" if witness.path == "." else witness.path
    return Risk("file_access", f"{witness.access} {path}", finding.origin)


def _networks(endpoint: Endpoint) -> Iterator[addresses.Network]:
    for entry in (*endpoint.allowed_ips, *filter(None, [hosts.literal(endpoint.host)])):
        try:
            yield addresses.allowed_network(entry)
        except ValueError:
            continue


def _names_internal(endpoint: Endpoint) -> bool:
    """Any exact name may resolve to an internal address. These are meant to."""
    host = hosts.normal(endpoint.host)
    if host and "*" not in host and hosts.is_private_name(host):
        return True
    return any(
        addresses.is_internal(ours.network_address)
        or any(other.network_address in ours for other in addresses.INTERNAL)
        for ours in _networks(endpoint)
    )


def _is_link_local(endpoint: Endpoint) -> bool:
    host = hosts.normal(endpoint.host)
    address = addresses.parse_address(host)
    if address is not None and addresses.always_blocked(address) == "link-local":
        return True
    single = (str(each[0]) for each in METADATA_NETWORKS if each.num_addresses == 1)
    return any(host_matches(host, name) for name in (*METADATA_NAMES, *single)) or any(
        ours.overlaps(service) for service in METADATA_NETWORKS for ours in _networks(endpoint)
    )


def _link_local(old: Policy, new: Policy) -> Iterator[Risk]:
    """Most of these are always blocked, so they grant nothing. That one was asked for is news."""

    def named(policy: Policy) -> dict[str, Origin]:
        return {
            f"{hosts.join(hosts.normal(e.host) or 'any host', port)} via {program}": e.origin
            for rule in policy.rules
            for e in filter(_is_link_local, rule.endpoints)
            for port in e.ports
            for program in (
                ["any program"] if rule.any_program else [b.path for b in rule.binaries]
            )
        }

    known = named(old)
    for subject, origin in named(new).items():
        if subject not in known:
            yield Risk("link_local_reach", subject, origin)
