"""A policy as an `openshell.sandbox.v1` message, and back. Each function raises PolicyError.

A message becomes text, so that it meets the same parser and checks as a file.
"""

from typing import Any

from nacre._api import pb
from nacre._api.fields import fill, plain, present
from nacre._policy import dump
from nacre._policy.flow import flow
from nacre._policy.model import (
    DEFAULT_BODY_BYTES,
    Endpoint,
    Matcher,
    Middleware,
    Policy,
    PolicyError,
    Problem,
    Rule,
)


def policy_text(message: pb.SandboxPolicy) -> str:
    fields = {"version": 1} | plain(message)
    if "filesystem" in fields:
        fields["filesystem_policy"] = fields.pop("filesystem")
    for rule in fields.get("network_policies", {}).values():
        _respell(rule)
    return "".join(f"{name}: {flow(value)}\n" for name, value in fields.items())


def rule_fields(message: pb.NetworkPolicyRule) -> dict[str, Any]:
    return _respell(plain(message))


def matcher_fields(message: pb.L7Allow | pb.L7DenyRule) -> dict[str, Any]:
    return dict(plain(message))


def _respell(rule: dict[str, Any]) -> dict[str, Any]:
    for endpoint in rule.get("endpoints", ()):
        if limit := endpoint.pop("json_rpc_max_body_bytes", 0):
            block = "mcp" if endpoint.get("protocol") == "mcp" else "json_rpc"
            endpoint.setdefault(block, {})["max_body_bytes"] = limit
    return rule


def policy_message(policy: Policy) -> pb.SandboxPolicy:
    """Refuses a policy that uses Nacre's additions: without them it would allow more."""
    files = {
        "read_only": [grant.path for grant in policy.paths if not grant.writable],
        "read_write": [grant.path for grant in policy.paths if grant.writable],
        "deny": policy.hidden,
    }
    process = {"run_as_user": policy.run_as_user, "run_as_group": policy.run_as_group}
    fields = {
        "version": 1,
        "filesystem": {"include_workdir": policy.include_workdir, **present(files)},
        "landlock": {"compatibility": policy.landlock},
        "process": present(process),
        "network_policies": {rule.key: _rule(rule) for rule in policy.rules},
        "network_middlewares": {entry.key: _middleware(entry) for entry in policy.middlewares},
        "quarantine": dump.quarantine_fields(policy.quarantine),
    }
    message = pb.SandboxPolicy()
    if lost := list(fill(message, present(fields))):
        why, fix = "openshell.v1 cannot carry this", "get the policy as text: `nacre policy get`"
        raise PolicyError(*(Problem(policy.origin, field, why, fix) for field in lost))
    return message


def _rule(rule: Rule) -> dict[str, Any]:
    paths = ["/**"] * bool(rule.any_program) + [binary.path for binary in rule.binaries]
    return {
        "name": rule.name,
        "endpoints": [wire_endpoint(endpoint) for endpoint in rule.endpoints],
        "binaries": [{"path": path} for path in paths],
    }


def wire_endpoint(endpoint: Endpoint) -> dict[str, Any]:
    fields = dump.endpoint_fields(endpoint)
    if endpoint.mcp:
        fields["mcp"] = endpoint.mcp._asdict()
    limited = endpoint.max_body_bytes != DEFAULT_BODY_BYTES
    if fields.pop("json_rpc", None) or (endpoint.mcp and limited):
        fields["json_rpc_max_body_bytes"] = endpoint.max_body_bytes
    fields["rules"] = [{"allow": _matcher(matcher)} for matcher in endpoint.rules]
    fields["deny_rules"] = [_matcher(matcher) for matcher in endpoint.deny_rules]
    return fields


def _matcher(matcher: Matcher) -> dict[str, Any]:
    if matcher.tool:
        matcher = matcher._replace(tool=(), params=(*matcher.params, ("name", matcher.tool)))
    return dump.matcher_fields(matcher)


def _middleware(entry: Middleware) -> dict[str, Any]:
    fields = entry._asdict() | {"config": dict(entry.config)}
    fields["endpoints"] = present({name: fields.pop(name) for name in ("include", "exclude")})
    del fields["key"], fields["origin"]
    return present(fields)
