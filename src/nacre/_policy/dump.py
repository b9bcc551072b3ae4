"""Print a policy in the file's own field names, each grant followed by where it came from."""

from collections.abc import Iterator, Mapping

from nacre._policy.flow import flow, visible
from nacre._policy.model import (
    DEFAULT_BODY_BYTES,
    Endpoint,
    Matcher,
    Middleware,
    Origin,
    Policy,
    Quarantine,
    Rule,
)


def dump_policy(policy: Policy) -> str:
    return "".join(f"{line}\n" for line in _policy(policy))


def endpoint_fields(endpoint: Endpoint) -> dict[str, object]:
    """The endpoint as a file would spell it, apart from its request rules."""
    fields: dict[str, object] = {"host": endpoint.host}
    fields |= {"port": endpoint.ports[0]} if len(endpoint.ports) == 1 else {"ports": endpoint.ports}
    fields |= endpoint._asdict()
    for name in ("origin", "rules", "deny_rules", "max_body_bytes", "mcp"):
        del fields[name]
    if "port" in fields:
        del fields["ports"]
    fields["credential_binding"] = _set({"provider": endpoint.credential_binding})
    fields["graphql_persisted_queries"] = {
        key: _set(query._asdict()) for key, query in endpoint.graphql_persisted_queries
    }
    limit = 0 if endpoint.max_body_bytes == DEFAULT_BODY_BYTES else endpoint.max_body_bytes
    if endpoint.mcp:
        fields["mcp"] = endpoint.mcp._asdict() | _set({"max_body_bytes": limit})
    elif endpoint.protocol in ("json-rpc", "mcp"):
        fields["json_rpc"] = _set({"max_body_bytes": limit})
    else:
        fields["graphql_max_body_bytes"] = limit
    return _set(fields)


def _set(fields: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value}


def _noted(line: str, origin: Origin) -> str:
    return f"{line}  # {visible(str(origin))}"


def _policy(policy: Policy) -> Iterator[str]:
    yield _noted("version: 1", policy.origin)
    yield "filesystem_policy:"
    yield f"  include_workdir: {flow(policy.include_workdir)}"
    for name, writable in (("read_only", False), ("read_write", True)):
        if grants := [grant for grant in policy.paths if grant.writable == writable]:
            yield f"  {name}:"
            yield from (_noted(f"    - {flow(grant.path)}", grant.origin) for grant in grants)
    if policy.hidden:
        yield "  deny:"
        yield from (_noted(f"    - {flow(grant.path)}", grant.origin) for grant in policy.hidden)
    yield "landlock:"
    yield f"  compatibility: {flow(policy.landlock)}"
    if process := _set({"run_as_user": policy.run_as_user, "run_as_group": policy.run_as_group}):
        yield "process:"
        yield from (f"  {name}: {flow(value)}" for name, value in process.items())
    if policy.rules:
        yield "network_policies:"
        for rule in sorted(policy.rules, key=lambda rule: rule.key):
            yield from _rule(rule)
    if policy.middlewares:
        yield "network_middlewares:"
        for middleware in sorted(policy.middlewares, key=lambda middleware: middleware.key):
            yield from _middleware(middleware)
    if wires := quarantine_fields(policy.quarantine):
        yield "quarantine:"
        yield from (f"  {name}: {flow(value)}" for name, value in wires.items())


def quarantine_fields(wires: Quarantine) -> dict[str, object]:
    burst = wires.denial_burst
    return _set(wires._asdict() | {"denial_burst": burst and burst._asdict()})


def _rule(rule: Rule) -> Iterator[str]:
    yield _noted(f"  {flow(rule.key)}:", rule.origin)
    if rule.name:
        yield f"    name: {flow(rule.name)}"
    yield "    endpoints:" if rule.endpoints else "    endpoints: []"
    for endpoint in rule.endpoints:
        first, *rest = list(_endpoint(endpoint)) or ["{}"]
        yield _noted(f"      - {first}", endpoint.origin)
        yield from (f"        {line}" for line in rest)
    binaries = [("/**", rule.any_program)] if rule.any_program else []
    binaries += rule.binaries
    yield "    binaries:" if binaries else "    binaries: []"
    yield from (_noted(f"      - path: {flow(path)}", origin) for path, origin in binaries)


def _endpoint(endpoint: Endpoint) -> Iterator[str]:
    yield from (f"{name}: {flow(value)}" for name, value in endpoint_fields(endpoint).items())
    if endpoint.rules:
        yield "rules:"
        yield from (f"  - allow: {_matcher(matcher)}" for matcher in endpoint.rules)
    if endpoint.deny_rules:
        yield "deny_rules:"
        yield from (f"  - {_matcher(matcher)}" for matcher in endpoint.deny_rules)


def _matcher(matcher: Matcher) -> str:
    return _noted(flow(matcher_fields(matcher)), matcher.origin)


def matcher_fields(matcher: Matcher) -> dict[str, object]:
    fields = matcher._asdict()
    del fields["origin"]
    fields["tool"] = _value(matcher.tool) if matcher.tool else None
    for name in ("query", "params", "arguments"):
        fields[name] = {key: _value(globs) for key, globs in fields[name]}
    return _set(fields)


def _value(globs: tuple[str, ...]) -> object:
    return globs[0] if len(globs) == 1 and globs[0] else {"any": globs}


def _middleware(entry: Middleware) -> Iterator[str]:
    yield _noted(f"  {flow(entry.key)}:", entry.origin)
    fields = entry._asdict()
    fields["endpoints"] = _set({name: fields.pop(name) for name in ("include", "exclude")})
    del fields["key"], fields["origin"]
    yield from (f"    {name}: {flow(value)}" for name, value in _set(fields).items())
