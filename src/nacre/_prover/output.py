"""A comparison as text and as JSON, in the shapes of OpenShell's prover and with more after."""

from collections.abc import Iterator, Sequence
from typing import Any

from nacre._policy import hosts
from nacre._policy.bodies.values import Call, Operation, Stored
from nacre._policy.flow import visible
from nacre._policy.target import parse_query
from nacre._prover.coverage import DOMAINS
from nacre._prover.findings import Action, Comparison, FileAccess, Finding

_LAYER_4 = ("connect", "tls", "bytes")


def one_per_rule(findings: Sequence[Finding]) -> list[Finding]:
    """The first finding of each path, endpoint and request rule."""
    firsts: dict[object, Finding] = {}
    for finding in findings:
        endpoint = finding.endpoint
        rule = (id(endpoint), None if endpoint.access else finding.matcher) if endpoint else None
        firsts.setdefault(rule or finding, finding)
    return list(firsts.values())


def counterexample(finding: Finding) -> dict[str, Any]:
    """OpenShell's keys."""
    witness = finding.witness
    if isinstance(witness, FileAccess):
        return {"domain": "filesystem", "access": witness.access, "path": witness.path}
    if not isinstance(witness, Action):
        field = {"field": witness.field} if finding.kind != "landlock" else {}
        values = {"boundary": witness.boundary or None, "candidate": witness.candidate or None}
        return {"domain": finding.kind, **field, **values}
    programs, query = witness.programs or (), parse_query(witness.query)
    return {
        "domain": "network",
        "binary": next(iter(programs), None),
        "ancestor_binary": next(iter(programs[1:]), None),
        "binary_identity_required": witness.programs is not None,
        "host": witness.host,
        "destination_ip": witness.address,
        "trusted_gateway": witness.host in hosts.HOST_ALIASES,
        "port": witness.port,
        "protocol": _protocol(witness),
        "method": witness.method or None,
        "path": witness.path or None,
    } | ({"query_params": query} if query else {})


def _protocol(action: Action) -> str:
    if action.form != "request":
        return "l4" if action.form in _LAYER_4 else "websocket"
    if isinstance(action.asks, Operation | Stored):
        return "graphql"
    if "MCP-Protocol-Version" in dict(action.headers):
        return "mcp"
    return "json-rpc" if isinstance(action.asks, Call) else "rest"


def _sent(finding: Finding) -> dict[str, Any]:
    """What else it takes to repeat the witness."""
    if not isinstance(action := finding.witness, Action):
        return {}
    sent = {
        "form": action.form != "request" and action.form,
        "further_ancestors": list((action.programs or ())[2:]),
        "headers": dict(action.headers),
        "body": action.body,
        "padded_to_bytes": action.padded_to,
        "providers": list(finding.providers),
    }
    return {key: value for key, value in sent.items() if value}


def detailed(finding: Finding) -> dict[str, Any]:
    return {
        "kind": finding.kind,
        "source": finding.origin.source,
        "line": finding.origin.line or None,
        "rule": finding.rule and finding.rule.key,
        "audit": finding.audit,
        "reason": why(finding),
        "counterexample": counterexample(finding) | _sent(finding),
    }


def lines(comparison: Comparison) -> Iterator[str]:
    yield f"result: {comparison.result}"
    yield f"coverage: domains={','.join(DOMAINS)}"
    for finding in one_per_rule(comparison.findings):
        yield f"counterexample: {example(finding)}"
        rule = f"rule '{finding.rule.key}': " if finding.rule else ""
        yield visible(f"  {finding.origin}: {rule}{why(finding)}")
    yield from (visible(f"reason: {undecided.reason}") for undecided in comparison.undecided)
    if comparison.result == "within_boundary":
        yield from (f"assumption: {assumption}" for assumption in comparison.assumptions)


def why(finding: Finding) -> str:
    if not finding.denial:
        return finding.reason
    audit = "its rules are only audited, and " if finding.audit else ""
    return f"{audit}the boundary refuses this: {finding.denial.explanation or finding.reason}"


def example(finding: Finding) -> str:
    """The witness on one line."""
    values, witness = counterexample(finding), finding.witness
    domain = values.pop("domain")
    words = [values.pop(key) for key in ("access", "field") if key in values]
    if isinstance(witness, FileAccess):
        words.append(values.pop("path"))
    elif isinstance(witness, Action):
        values["host"] = hosts.join(witness.host, values.pop("port"))
        values |= {"query": witness.query} if values.pop("query_params", None) else {}
        values |= _sent(finding)
    words += [f"{key}={_word(value)}" for key, value in values.items()]
    return visible(" ".join([domain, *words]))


def _word(value: object) -> str:
    if isinstance(value, dict):
        return ",".join(f"{name}:{text}" for name, text in value.items())
    if isinstance(value, list):
        return ",".join(value)
    return "-" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
