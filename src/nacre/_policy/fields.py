"""Every field of a policy file. These tables drive both the parser and the JSON Schema."""

from nacre._policy.shapes import (
    Either,
    Field,
    Flag,
    FreeMap,
    ListOf,
    MapOf,
    Number,
    OneOf,
    Record,
    Schema,
    Text,
)

PROTOCOLS = ("", "rest", "websocket", "graphql", "mcp", "json-rpc", "tcp", "sql")
MCP_VERSIONS = ("2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28")

TEXT = Text()
TEXTS = ListOf(TEXT)
FLAG = Flag()
PORT = Number(1, 65535, unset=True)
SIZE = Number(0, 2**32 - 1)
HARNESS = {"harness": "harness was removed in OpenShell 0.1"}


def _matcher(profile: bool) -> Record:
    globs = ListOf(TEXT, filled=True)
    if profile:
        value = Either(TEXT, Record({"any": Field(globs), "glob": Field(TEXT)}, lenient=True))
    else:
        value = Either(TEXT, Record({"any": Field(globs, "Globs; one must match.", required=True)}))
    params = MapOf(value, {"arguments": "arguments belongs beside params, not inside it"})
    fields = {
        "method": Field(TEXT, "An HTTP method or *; for MCP and JSON-RPC, the method called."),
        "path": Field(TEXT, "A glob on the canonical path. * stays in one segment; ** does not."),
        "query": Field(
            MapOf(value), "Query keys that must be present, and globs for their values."
        ),
        "operation_type": Field(TEXT, "GraphQL: query, mutation or subscription."),
        "operation_name": Field(TEXT, "GraphQL: a glob on the operation's name."),
        "fields": Field(TEXTS, "GraphQL: globs on the root fields."),
        "tool": Field(value, "MCP: a glob on the tool's name.", nullable=False),
        "params": Field(params, "MCP: {name: ...} is another way to write tool."),
        "command": Field(TEXT, "SQL: the command."),
        "arguments": Field(
            MapOf(value),
            "MCP: a tool's arguments, a.b for a nested one, and globs for their values.",
        ),
        "strict_query": Field(FLAG, "Refuse query keys that this allow rule does not list."),
    }
    return Record(fields, lenient=profile)


def endpoint_record(*, profile: bool) -> Record:
    """A provider profile spells its endpoints a little differently, and ignores unknown keys."""
    matcher = _matcher(profile)
    allow = Record({"allow": Field(matcher, "What to allow.", required=True)}, lenient=profile)
    query = {key: matcher.fields[key] for key in ("operation_type", "operation_name", "fields")}
    limit = Field(SIZE, "The largest request body, in bytes. 65536 if unset.")
    versions = ListOf(OneOf(*MCP_VERSIONS, early=True), filled=True, unique=True)
    mcp = {
        "versions": Field(versions, "Accepted revisions. 2025-11-25 if unset.", nullable=False),
        "strict_tool_names": Field(FLAG, "Refuse odd tool names. On if unset.", nullable=False),
        "allow_all_known_mcp_methods": Field(FLAG, "Allow every core method.", nullable=False),
    } | ({} if profile else {"max_body_bytes": limit})
    tls = OneOf("", "skip", fix="remove this line, and TLS is inspected; the only value is skip")
    signing = OneOf("", "sigv4", "sigv4:body", "sigv4:no_body")
    fields = {
        "host": Field(TEXT, "A name, an IP address, or a wildcard like *.example.org.", profile),
        "port": Field(PORT, "The TCP port."),
        "ports": Field(ListOf(Number(1, 65535)), "Several ports, instead of port."),
        "path": Field(TEXT, "Chooses among inspected endpoints on one host and port."),
        "allowed_ips": Field(TEXTS, "The only addresses or CIDR ranges the host may resolve to."),
        "protocol": Field(OneOf(*PROTOCOLS), "How to inspect requests. If unset, all are allowed."),
        "tls": Field(tls, "skip relays bytes untouched: no inspection and no credentials."),
        "enforcement": Field(OneOf("", "enforce", "audit"), "audit, the default, blocks nothing."),
        "access": Field(OneOf("", "read-only", "read-write", "full"), "A preset instead of rules."),
        "rules": Field(ListOf(allow, filled=profile), "The requests to allow."),
        "deny_rules": Field(
            ListOf(matcher, filled=profile), "Requests to refuse, even if allowed."
        ),
        "strict_query": Field(FLAG, "Set strict_query on every allow rule, or on the preset."),
        "allow_encoded_slash": Field(FLAG, "Accept %2F in paths."),
        "request_body_credential_rewrite": Field(FLAG, "Swap placeholders in request bodies."),
        "websocket_credential_rewrite": Field(FLAG, "Swap placeholders in WebSocket text."),
        "allow_uninspected_credentials": Field(FLAG, "Go uninspected to a host with a credential."),
        "credential_signing": Field(signing, "Sign requests for AWS."),
        "signing_service": Field(TEXT, "The AWS service to sign for."),
        "signing_region": Field(TEXT, "The AWS region. Taken from the host if unset."),
        "persisted_queries": Field(
            OneOf("", "deny", "allow_registered"), "GraphQL: requests with only a hash or an id."
        ),
        "graphql_persisted_queries": Field(
            MapOf(Record(query, lenient=profile)), "GraphQL: the operation behind each hash or id."
        ),
        "graphql_max_body_bytes": limit,
        "mcp": Field(Record(mcp), "Options for protocol: mcp.", nullable=False),
    }
    if profile:
        fields["json_rpc_max_body_bytes"] = limit
    else:
        json_rpc = Record({"max_body_bytes": limit})
        binding = Record({"provider": Field(TEXT, "The provider's name.", required=True)})
        fields["advisor_proposed"] = Field(FLAG, "The name may lead only to public addresses.")
        fields["json_rpc"] = Field(json_rpc, "Options for protocol: json-rpc.", nullable=False)
        fields["credential_binding"] = Field(
            binding, "Use here the credential of a provider that has no endpoints.", nullable=False
        )
    return Record(fields, lenient=profile)


_BINARY = Record({"path": Field(TEXT, "An executable's real path, or a glob.", True)}, HARNESS)
_RULE = {
    "name": Field(TEXT, "A name for display."),
    "endpoints": Field(ListOf(endpoint_record(profile=False)), "Where the binaries may connect."),
    "binaries": Field(ListOf(_BINARY), "The programs that may connect, with all that they start."),
}
_SELECTION = {
    "include": Field(TEXTS, "Host globs to select."),
    "exclude": Field(TEXTS, "Host globs to leave out, even if included."),
}
_MIDDLEWARE = {
    "middleware": Field(TEXT, "openshell/regex, or a registered service.", required=True),
    "name": Field(TEXT, "A name for display."),
    "order": Field(Number(-(2**31), 2**31 - 1), "Lower runs first. Unique in the policy."),
    "config": Field(FreeMap(), "Passed to the middleware."),
    "on_error": Field(OneOf("", "fail_closed", "fail_open"), "fail_closed if unset."),
    "endpoints": Field(Record(_SELECTION), "The hosts whose requests it sees.", nullable=False),
}
_FILESYSTEM = {
    "include_workdir": Field(FLAG, "Make the work folder writable. Off if unset in this section."),
    "read_only": Field(TEXTS, "Absolute paths to read, with everything below them."),
    "read_write": Field(TEXTS, "Absolute paths to read and write, with everything below them."),
    "deny": Field(TEXTS, "Path globs to hide. One with no slash matches that name at any depth."),
}
_LANDLOCK = {
    "compatibility": Field(
        OneOf("", "best_effort", "hard_requirement", early=True),
        "hard_requirement refuses to start without Landlock.",
    )
}
_PROCESS = {
    "run_as_user": Field(TEXT, "sandbox, or a user id other than 0, as a string."),
    "run_as_group": Field(TEXT, "sandbox, or a group id other than 0, as a string."),
}
_BURST = {
    "denials": Field(Number(1, 10_000), "This many denials trip it.", required=True),
    "seconds": Field(Number(1, 86_400), "If they come within this time.", required=True),
}
_QUARANTINE = {
    "misdirected_placeholder": Field(
        FLAG, "Trip on a placeholder sent to a host that it is not for.", nullable=False
    ),
    "metadata_address": Field(
        FLAG, "Trip on a connection to a cloud's metadata service.", nullable=False
    ),
    "denial_burst": Field(Record(_BURST), "Trip on many denials in a short time.", nullable=False),
}
POLICY = Record(
    {
        "version": Field(Number(1, 1), "The format's version is always 1.", required=True),
        "filesystem_policy": Field(Record(_FILESYSTEM), "The files in reach.", nullable=False),
        "landlock": Field(Record(_LANDLOCK), "What to do without Landlock.", nullable=False),
        "process": Field(Record(_PROCESS), "The identity inside.", nullable=False),
        "network_policies": Field(MapOf(Record(_RULE)), "Named rules. All else is denied."),
        "network_middlewares": Field(MapOf(Record(_MIDDLEWARE)), "Named request filters."),
        "quarantine": Field(
            Record(_QUARANTINE), "Tripwires that freeze and cut off the sandbox.", nullable=False
        ),
    }
)


def json_schema() -> Schema:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Nacre sandbox policy",
        **POLICY.schema(),
    }
