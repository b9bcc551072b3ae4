"""Every field of the model, and what the prover makes of it.

A field that is not in `FIELDS` makes a policy that sets it `unsupported`. Unless it is in
`REFUSED`, it also fails a test.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from nacre._policy import hosts, model
from nacre._policy.addresses import allowed_network
from nacre._policy.fields import PROTOCOLS
from nacre._policy.model import Endpoint
from nacre._prover.findings import Undecided
from nacre._prover.subject import Subject
from nacre._providers import profile

DOMAINS = (
    *("filesystem", "network_l4", "network_rest", "process", "landlock"),
    *("network_graphql", "network_json_rpc", "network_mcp", "network_websocket"),
    *("credentials", "middleware", "quarantine"),
)
# For each record: the fields that are modelled, then those that grant and limit nothing.
FIELDS: Mapping[type, tuple[str, str]] = {
    model.Policy: (
        "include_workdir paths hidden landlock run_as_user run_as_group rules middlewares "
        "quarantine",
        "origin sandbox host_ports",  # a gateway sets the last, which only narrows
    ),
    model.Quarantine: ("misdirected_placeholder metadata_address denial_burst", ""),
    model.Burst: ("denials seconds", ""),
    model.PathGrant: ("path writable", "origin"),
    model.Rule: ("key endpoints binaries any_program", "origin name advice"),
    model.Binary: ("path", "origin"),
    model.Endpoint: (
        "host ports path allowed_ips protocol tls enforcement access rules deny_rules "
        "allow_encoded_slash credential_binding request_body_credential_rewrite "
        "websocket_credential_rewrite allow_uninspected_credentials credential_signing "
        "signing_service signing_region persisted_queries graphql_persisted_queries "
        "max_body_bytes mcp strict_query advisor_proposed",
        "origin",
    ),
    model.Matcher: (
        "method path query operation_type operation_name fields tool params arguments strict_query",
        "origin command",  # `protocol: sql` allows nothing
    ),
    model.PersistedQuery: ("operation_type operation_name fields", ""),
    model.McpOptions: ("versions strict_tool_names allow_all_known_mcp_methods", ""),
    model.Middleware: ("middleware order config on_error include exclude", "key origin name"),
    profile.Profile: (
        "id category credentials endpoints binaries builtin setup config",
        "display_name origin unsupported description inference_capable discovery files annotations "
        "resource_version",
    ),
    # A command's install tree is granted read-only, as that of any command that is run.
    profile.Setup: ("registry config home", "sign_in environment commands"),
    # Where a secret goes in a request is no limit: the agent may put its placeholder anywhere.
    profile.Credential: (
        "name env_vars hosts stored endpoints",
        "required auth_style header_name query_param path_template description "
        "stable_placeholder refresh token_grant read",
    ),
}
REFUSED = {(model.Policy, "learning")}  # a run that learns enforces no policy
_WORDS = {
    "protocol": PROTOCOLS,
    "tls": ("", "skip"),
    "enforcement": ("", "enforce", "audit"),
    "access": ("", "read-only", "read-write", "full"),
    "persisted_queries": ("", "deny", "allow_registered"),
    "credential_signing": ("", "sigv4", "sigv4:body", "sigv4:no_body"),
    "landlock": ("best_effort", "hard_requirement"),
    "on_error": ("fail_closed", "fail_open"),
}
_UNKNOWN = {
    record: set(record._fields) - set(" ".join(listed).split())  # type: ignore[attr-defined]
    for record, listed in FIELDS.items()
}


def unsupported(subject: Subject, side: str) -> Iterator[Undecided]:
    """What has no meaning that the prover knows. Validation would refuse most of it."""
    faults = [*_faults(subject.policy)]
    for attached in subject.profiles:
        faults += _faults(attached)
        if attached.setup.registry and not attached.endpoints:
            faults.append(f"{attached.origin}: its registry is not known until it is attached")
    for grant in subject.policy.paths:
        if not grant.path.startswith("/") or ".." in grant.path.split("/"):
            faults.append(f"{grant.origin}: a path must be absolute, and have no ..")
    for grant in subject.policy.hidden:
        if grant.path.startswith("~") or ".." in grant.path.split("/"):
            faults.append(f"{grant.origin}: a deny pattern must not start with ~, or have ..")
    for fault in dict.fromkeys(faults):
        yield Undecided("unsupported", "unsupported_policy_shape", f"{side} policy: {fault}")


def _faults(value: Any) -> Iterator[str]:
    if type(value) in FIELDS:
        at = getattr(value, "origin", "a record")
        for name in _UNKNOWN[type(value)]:
            if getattr(value, name) != value._field_defaults.get(name):
                yield f"{at}: the prover does not support {name}"
        for name, words in _WORDS.items():
            if getattr(value, name, words[0]) not in words:
                yield f"{at}: {name} has the unknown value '{getattr(value, name)}'"
    if isinstance(value, Endpoint) and not _is_host(value.host):
        yield f"{value.origin}: '{value.host}' is not a host name, a wildcard or an IP address"
    for entry in value.allowed_ips if isinstance(value, Endpoint) else ():
        try:
            allowed_network(entry)
        except ValueError as error:
            yield f"{value.origin}: '{entry}' {error}"
    for item in value:
        if item and (type(item) is tuple or type(item) in FIELDS):
            yield from _faults(item)


def _is_host(host: str) -> bool:
    return not host or bool(hosts.literal(host)) or hosts.is_name(host.lower().replace("*", "x"))
