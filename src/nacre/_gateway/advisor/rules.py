"""What a proposal may say, and how its rule is fitted beside the policy's own. No I/O."""

import json
import re
import textwrap
from collections.abc import Iterator
from typing import Any

import msgspec

from nacre._gateway.errors import Invalid
from nacre._policy import hosts
from nacre._policy.automaton import overlap
from nacre._policy.compose import check_effective, extend
from nacre._policy.conflicts import hosts_overlap
from nacre._policy.globs import selector_glob, specificity
from nacre._policy.grammar import PATH
from nacre._policy.live import plain_text
from nacre._policy.load import parse_unvalidated
from nacre._policy.model import Endpoint, Policy, PolicyError, Rule
from nacre._policy.parse import read_policy
from nacre._policy.report import Report, child, quoted
from nacre._policy.tripwires import is_metadata
from nacre._policy.validate_endpoint import check_endpoint
from nacre._policy.validate_matcher import glob_fault
from nacre._prover.subject import Subject

SOURCE = "proposal"
MAX_OPERATIONS = 16
MAX_INTENT_CHARS = 2000
MAX_RULE_CHARS = 8192
MAX_PLACES = 32  # programs times hosts times ports

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
# They decide what is done with a key, or how much memory a request takes. Endpoints that overlap
# must agree on them, so a proposal gets them from there, and can only repeat them.
_COPIED_ONLY = (
    "credential_binding",
    "credential_signing",
    "signing_service",
    "signing_region",
    "request_body_credential_rewrite",
    "websocket_credential_rewrite",
    "max_body_bytes",
)


class _AddRule(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    rule: dict[str, Any]
    rule_name: str = ""


class _Operation(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    add_rule: _AddRule


class _Submission(msgspec.Struct, forbid_unknown_fields=True):
    operations: list[_Operation]
    intent_summary: str = ""


def decoded(body: str, kind: Any) -> Any:
    """JSON in which nothing is dropped, not even a key that is given twice."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError("an object has the same key twice")
        return found

    try:
        value = json.loads(body.removeprefix("\ufeff"), object_pairs_hook=unique)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
        return msgspec.convert(value, kind)
    except RecursionError:
        raise Invalid("the JSON is nested too deeply") from None
    except (ValueError, msgspec.ValidationError) as error:
        raise Invalid(f"the body is not the JSON that this route takes: {error}") from None


def submitted(body: str) -> tuple[str, list[Rule]]:
    """The intent and the rules of `POST /v1/proposals`."""
    submission = decoded(body, _Submission)
    if not 0 < len(submission.operations) <= MAX_OPERATIONS:
        raise Invalid(f"give from 1 to {MAX_OPERATIONS} operations")
    if len(submission.intent_summary) > MAX_INTENT_CHARS:
        raise Invalid(f"intent_summary is over {MAX_INTENT_CHARS} characters long")
    return submission.intent_summary, [_rule(item.add_rule) for item in submission.operations]


def _rule(added: _AddRule) -> Rule:
    key = added.rule_name or added.rule.get("name")
    if not (isinstance(key, str) and _NAME.fullmatch(key)):
        raise Invalid("give a ruleName: a letter or digit, then up to 99 of those, '.', '_' or '-'")
    if len(json.dumps(added.rule)) > MAX_RULE_CHARS:
        raise Invalid(f"the rule {key} is over {MAX_RULE_CHARS} characters long")
    report = Report(SOURCE, numbered=False)
    try:
        text = json.dumps({"version": 1, "network_policies": {key: added.rule}})
        rules = read_policy(text, report).rules
        report.finish()
        endpoints = tuple(
            e._replace(enforcement=e.enforcement or "enforce") if e.inspected else e
            for e in rules[0].endpoints
        )
        for n, endpoint in enumerate(endpoints):
            check_endpoint(endpoint, f"{child('network_policies', key)}.endpoints[{n}]", report)
        # A file's traps are kept for the sake of old files. A proposal gets none.
        if traps := [w for w in report.finish() if "very wide range" not in w.message]:
            raise PolicyError(*(trap._replace(warning=False) for trap in traps))
    except PolicyError as error:
        raise Invalid(str(error)) from None
    rule = rules[0]._replace(name="", endpoints=endpoints)  # logs could show another rule's name
    if fault := next(faults(rule), ""):
        raise Invalid(f"the rule {key}: {fault}")
    return rule


def faults(rule: Rule) -> Iterator[str]:
    """Why nobody may propose it, whatever the policy."""
    if not (rule.endpoints and rule.binaries):
        yield "it needs at least one endpoint and one binary"
    if len(rule.binaries) * sum(len(e.ports) for e in rule.endpoints) > MAX_PLACES:
        yield f"it has over {MAX_PLACES} combinations of binary, host and port"
    # `check_binaries` would tell the agent which files the gateway's machine has.
    for path, _ in rule.binaries:
        if not (path.startswith("/") and path.isprintable()):
            yield f"{quoted(path)} is not the absolute path of a program"
        elif "*" in path and (fault := glob_fault(path, PATH)):
            yield f"{quoted(path)} is malformed: {fault}"
    for endpoint in rule.endpoints:
        host = hosts.normal(endpoint.host)
        if not host:
            yield "each endpoint needs a host"
        if is_metadata(host) or f".{host}".endswith(".localhost"):
            yield f"{quoted(host)} is always blocked"
        if endpoint.tls or endpoint.protocol == "tcp" or endpoint.allow_uninspected_credentials:
            yield "tls: skip, protocol: tcp and allow_uninspected_credentials cannot be proposed"
        if any("?" in matcher.path for matcher in endpoint.rules) and rule.origin.source == SOURCE:
            yield "a path cannot hold '?': match a query with the key `query`"


def place(host: str, port: int, binary: str) -> str:
    return f"{hosts.join(hosts.normal(host), port)} via {binary}"


def places(rule: Rule) -> list[str]:
    """Each host and port, with each program."""
    return sorted(
        {
            place(endpoint.host, port, binary.path)
            for endpoint in rule.endpoints
            for port in endpoint.ports
            for binary in rule.binaries
        }
    )


def rule_text(rule: Rule) -> str:
    """As it would stand under `network_policies`."""
    text = plain_text(Policy(rule.origin, rules=(rule,)))
    return textwrap.dedent(text.partition("\nnetwork_policies:\n")[2])


def rule_of(text: str) -> Rule:
    document = f"version: 1\nnetwork_policies:\n{textwrap.indent(text, '  ')}"
    return parse_unvalidated(document, SOURCE).rules[0]


def neighbours(policy: Policy, endpoint: Endpoint) -> list[Endpoint]:
    return [
        other
        for rule in policy.rules
        for other in rule.endpoints
        if set(other.ports) & set(endpoint.ports) and hosts_overlap(other.host, endpoint.host)
    ]


def fitted(rule: Rule, effective: Subject) -> Rule:
    """The rule as it would be added: with its own key, others' options and public addresses."""
    policy, endpoints = effective.policy, []
    for endpoint in rule.endpoints:
        near = neighbours(policy, endpoint)
        around = [other for other in near if _contains(other, endpoint)]
        for name in _COPIED_ONLY:
            allowed = (Endpoint._field_defaults[name], *(getattr(other, name) for other in around))
            if getattr(endpoint, name) not in allowed:
                raise Invalid(f"{name} can only repeat what the policy has for that host")
        endpoint = _inheriting(endpoint, near)
        if not endpoint.allowed_ips:
            endpoint = _confined(endpoint, near)
        endpoints.append(endpoint)
    wider = extend(policy, [rule._replace(endpoints=tuple(endpoints))])
    try:
        check_effective(wider, [e for secret in effective.secrets for e in secret.endpoints])
    except PolicyError as error:
        raise Invalid(str(error)) from None
    return wider.rules[-1]


def _contains(outer: Endpoint, inner: Endpoint) -> bool:
    """For endpoints that overlap."""
    same_hosts = "*" not in inner.host or hosts.normal(inner.host) == hosts.normal(outer.host)
    return same_hosts and set(inner.ports) <= set(outer.ports) and outer.path in ("", inner.path)


def _inheriting(endpoint: Endpoint, near: list[Endpoint]) -> Endpoint:
    """With the options of those in whose place it may be chosen, where they all have the same."""
    ours = selector_glob(endpoint.path)
    rivals = [
        other
        for other in near
        if other.protocol == endpoint.protocol
        and specificity(other.path) <= specificity(endpoint.path)
        and overlap(selector_glob(other.path), ours)
    ]
    if not (rivals and endpoint.inspected):
        return endpoint
    closest = max(specificity(other.path) for other in rivals)
    rivals = [other for other in rivals if specificity(other.path) == closest]
    keyed = _COPIED_ONLY if any(_contains(other, endpoint) for other in rivals) else ()
    for name in ("allow_encoded_slash", *keyed):
        values = {getattr(other, name) for other in rivals}
        if len(values) == 1 and getattr(endpoint, name) == Endpoint._field_defaults[name]:
            endpoint = endpoint._replace(**{name: values.pop()})
    return endpoint


def _confined(endpoint: Endpoint, near: list[Endpoint]) -> Endpoint:
    """An exact name alone may lead to an internal address, and the agent chose this one."""
    host = hosts.normal(endpoint.host)
    vouched = any(hosts.normal(other.host) == host and not other.public_only for other in near)
    is_name = not ("*" in host or hosts.literal(host) or host in hosts.HOST_ALIASES)
    listed = near[0].allowed_ips if near else ()  # endpoints that overlap must agree
    return endpoint._replace(allowed_ips=listed, advisor_proposed=is_name and not vouched)
