"""Validation of one endpoint, in a policy or in a provider profile."""

from nacre._policy import hosts
from nacre._policy.fields import PROTOCOLS
from nacre._policy.grammar import DOTTED, PATH
from nacre._policy.model import Endpoint
from nacre._policy.report import Report, quoted
from nacre._policy.validate_matcher import check_glob, check_request_rules

_GRAPHQL = ("graphql", "websocket")
# Options that only some protocols read. On `tcp` they are errors, elsewhere they are ignored.
_READ_BY = {
    "request_body_credential_rewrite": ("rest",),
    "websocket_credential_rewrite": ("rest", "websocket"),
    "persisted_queries": _GRAPHQL,
    "graphql_persisted_queries": _GRAPHQL,
    "max_body_bytes": (*_GRAPHQL, "mcp", "json-rpc"),
}
_NOT_FOR_TCP = (
    *("path", "enforcement", "access", "rules", "deny_rules", "strict_query"),
    *("credential_signing", "signing_service", "signing_region"),
    *_READ_BY,
)
_BODY_LIMITS = ("graphql_max_body_bytes", "json_rpc.max_body_bytes", "json_rpc_max_body_bytes")


def check_endpoint(endpoint: Endpoint, at: str, report: Report) -> None:
    _check_destination(endpoint, at, report)
    if endpoint.allowed_ips:
        _check_allowed_ips(endpoint, at, report)
    if endpoint.protocol not in PROTOCOLS:  # reported when it was read
        return
    if endpoint.mcp and endpoint.protocol != "mcp":
        report.error(f"{at}.mcp", "this block needs protocol: mcp", "set that, or remove the block")
    _check_binding(endpoint, at, report)
    if endpoint.protocol == "tcp":
        for name in _NOT_FOR_TCP:
            if _is_set(endpoint, name):
                message = "protocol: tcp sees no requests to apply this to"
                fix = "remove it, or choose an inspected protocol such as rest"
                report.error(_field(name, at, report), message, fix)
        return
    if not report.lost_below(at):
        _check_allow_set(endpoint, at, report)
    _check_options(endpoint, at, report)
    _check_effect(endpoint, at, report)
    check_request_rules(endpoint, at, report)


def _is_set(endpoint: Endpoint, name: str) -> bool:
    return bool(getattr(endpoint, name) != Endpoint._field_defaults[name])


def _field(name: str, at: str, report: Report) -> str:
    return report.spelled(at, name, *(_BODY_LIMITS if name == "max_body_bytes" else ()))


def _check_destination(endpoint: Endpoint, at: str, report: Report) -> None:
    host, field = endpoint.host.lower(), f"{at}.host"
    address = hosts.literal(host)
    if not endpoint.ports:
        report.error(f"{at}.port", "the endpoint has no port", "add port: 443, or the one you need")
    if not host:
        if endpoint.protocol in ("mcp", "tcp"):
            report.error(field, f"protocol: {endpoint.protocol} needs a host", "add host: NAME")
        elif not endpoint.allowed_ips:
            report.error(field, "the endpoint has no host", "add host: NAME, or allowed_ips")
    elif fault := hosts.wildcard_fault(host):
        fix = 'write it as in "*.example.org", "**.example.org" or "db-*.example.org"'
        report.error(field, f"{quoted(host)}: {fault}", fix)
    elif address and endpoint.protocol == "tcp":
        fix = "name the host, or remove the protocol line"
        report.error(field, "protocol: tcp needs a DNS name, not an IP address", fix)
    elif host == "localhost" or (address and _is_blocked(address)):
        fix = f"to reach a server on this machine, name {hosts.HOST_ALIAS} and connect to that"
        report.warn(field, f"{quoted(host)} is always blocked, so this matches nothing", fix)
    elif "*" in host and ("[" in host or "{" in host or "?" in host):
        check_glob(host, DOTTED, field, report)
    elif not address and not hosts.is_name(host.replace("*", "x")):
        fix = "write the bare ASCII name, with no scheme, port, path or final dot"
        report.warn(field, f"{quoted(host)} is not a host name, so this matches nothing", fix)
    if endpoint.ports and max(endpoint.ports) > 1024:  # spares most policies an import
        _check_ports(endpoint, at, report)


def _is_blocked(literal: str) -> bool:
    from nacre._policy.addresses import always_blocked, parse_address

    address = parse_address(literal)
    return address is not None and bool(always_blocked(address))


def _check_ports(endpoint: Endpoint, at: str, report: Report) -> None:
    from nacre._policy.addresses import CONTROL_PLANE_PORTS

    if endpoint.allowed_ips or not endpoint.public_only:
        for port in CONTROL_PLANE_PORTS.keys() & endpoint.ports:
            message = f"port {port} belongs to {CONTROL_PLANE_PORTS[port]}, and is always blocked"
            report.warn(report.spelled(at, "ports", "port"), message, "use another port")


def _check_allowed_ips(endpoint: Endpoint, at: str, report: Report) -> None:
    from nacre._policy.addresses import allowed_network

    for n, entry in enumerate(endpoint.allowed_ips):
        field = f"{at}.allowed_ips[{n}]"
        try:
            network = allowed_network(entry)
        except ValueError as error:
            fix = "list only the ranges that you need, as in 10.0.5.0/24"
            report.error(field, f"{quoted(entry)} {error}", fix)
        else:
            if network.prefixlen < 16:
                report.warn(field, f"{entry} is a very wide range", "narrow it if you can")


def _check_allow_set(endpoint: Endpoint, at: str, report: Report) -> None:
    protocol, access, rules = endpoint.protocol, endpoint.access, endpoint.rules
    all_methods = bool(endpoint.mcp and endpoint.mcp.allow_all_known_mcp_methods)
    if access and rules:
        report.error(f"{at}.access", "access and rules are both set", "keep one of the two")
    elif access and protocol in ("mcp", "json-rpc"):
        report.error(f"{at}.access", f"protocol: {protocol} has no presets", "write rules instead")
    elif protocol in ("rest", "websocket", "graphql") and not access and not rules:
        report.error(at, f"protocol: {protocol} needs access or rules", "add access: read-only")
    elif protocol == "json-rpc" and not rules:
        report.error(at, "protocol: json-rpc needs rules", "add rules: [{allow: {method: NAME}}]")
    elif protocol == "mcp" and not rules and not all_methods:
        fix = "add rules, or mcp: {allow_all_known_mcp_methods: true}"
        report.error(at, "protocol: mcp needs rules", fix)
    elif rules and not all_methods and not any(any(matcher[1:]) for matcher in rules):
        report.error(f"{at}.rules", "every allow rule is empty", "say what each one allows")
    if endpoint.deny_rules and not endpoint.inspected:
        report.error(f"{at}.deny_rules", "deny_rules need a protocol", "add protocol: rest")
    elif endpoint.deny_rules and protocol != "mcp" and not access and not rules:
        fix = "add access: full to allow all the rest"
        report.error(f"{at}.deny_rules", "deny_rules need access or rules to take from", fix)


def _check_options(endpoint: Endpoint, at: str, report: Report) -> None:
    path = endpoint.path
    if path and path != "**" and not path.startswith("/"):
        report.error(f"{at}.path", f"{quoted(path)} does not start with /", "add the slash")
    elif path:
        check_glob(path, PATH, f"{at}.path", report)
    if endpoint.protocol == "sql" and endpoint.enforcement == "enforce":
        report.error(f"{at}.enforcement", "protocol: sql cannot be enforced", "write audit")
    if endpoint.credential_signing and not endpoint.signing_service:
        fix = "add signing_service, as in signing_service: s3"
        report.error(f"{at}.credential_signing", "signing needs a service", fix)
    if endpoint.credential_signing and endpoint.request_body_credential_rewrite:
        message = "signing cannot be combined with request_body_credential_rewrite"
        report.error(f"{at}.credential_signing", message, "keep one of the two")
    for name, protocols in _READ_BY.items():
        if _is_set(endpoint, name) and endpoint.protocol not in protocols:
            message = f"this applies only to protocol {' or '.join(protocols)}"
            report.warn(_field(name, at, report), message, "remove it")


def _check_binding(endpoint: Endpoint, at: str, report: Report) -> None:
    field = f"{at}.credential_binding.provider"
    if endpoint.credential_binding.strip():
        check_inspected_credential(endpoint, at, report)
    elif field in report.lines:
        report.error(field, "no provider is named", "name one, or remove credential_binding")


def check_inspected_credential(endpoint: Endpoint, at: str, report: Report) -> None:
    uninspected = not endpoint.inspected or endpoint.tls == "skip"
    if uninspected and not endpoint.allow_uninspected_credentials:
        report.error(
            at,
            "a credential is bound to this endpoint, but its requests are not inspected",
            "use protocol: rest without tls: skip, or set allow_uninspected_credentials: true",
        )


def _check_effect(endpoint: Endpoint, at: str, report: Report) -> None:
    """Warn where the endpoint restricts less, or more, than it seems to."""
    if endpoint.inspected and endpoint.tls == "skip":
        message = "tls: skip turns inspection off, so every request is allowed"
        report.warn(f"{at}.tls", message, "remove this line to have the request rules applied")
    elif endpoint.unsupported:
        report.warn(
            f"{at}.{endpoint.unsupported.split()[0]}",
            f"{endpoint.unsupported} is not supported: its requests will be denied",
            "use protocol: tcp, which checks only host and port",
        )
    elif endpoint.inspected and not endpoint.enforcement:
        report.warn(
            at,
            "enforcement is left at audit, so requests that break the rules are only logged",
            "add enforcement: enforce, or enforcement: audit if that is what you mean",
        )
    if not endpoint.inspected:
        for name in ("access", "rules", "path", "enforcement"):
            if _is_set(endpoint, name):
                message = f"without a protocol, {name} restricts nothing: every request is allowed"
                report.warn(f"{at}.{name}", message, "add protocol: rest and enforcement: enforce")
                break
