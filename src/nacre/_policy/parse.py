"""The parse stage: from the fields that the tables have read to the model."""

from collections.abc import Mapping
from types import MappingProxyType

from nacre._hints import Any
from nacre._policy.document import parse_document
from nacre._policy.fields import POLICY
from nacre._policy.model import (
    DEFAULT_BODY_BYTES,
    Binary,
    Burst,
    Endpoint,
    Matcher,
    McpOptions,
    Middleware,
    PathGrant,
    PersistedQuery,
    Policy,
    Quarantine,
    Rule,
)
from nacre._policy.report import Report, child
from nacre._policy.shapes import Reader

Fields = Mapping[str, Any]


def read_policy(text: str, report: Report) -> Policy:
    """What can be read of the text. The rest is in the report."""
    fields = Reader(report).document(POLICY, parse_document(text, report.source))
    files = fields.get("filesystem_policy", {"include_workdir": True})
    rules = fields.get("network_policies", {})
    middlewares = fields.get("network_middlewares", {})
    return Policy(
        report.origin("version"),
        include_workdir=files.get("include_workdir", False),
        paths=tuple(
            PathGrant(_normal(path), writable, report.origin(f"filesystem_policy.{name}[{n}]"))
            for name, writable in (("read_only", False), ("read_write", True))
            for n, path in enumerate(files.get(name, ()))
        ),
        hidden=tuple(
            PathGrant(_normal_glob(path), False, report.origin(f"filesystem_policy.deny[{n}]"))
            for n, path in enumerate(files.get("deny", ()))
        ),
        landlock=fields.get("landlock", {}).get("compatibility") or "best_effort",
        rules=tuple(_rule(key, rule, report) for key, rule in rules.items()),
        middlewares=tuple(_middleware(key, entry, report) for key, entry in middlewares.items()),
        quarantine=_quarantine(fields.get("quarantine", {})),
        **fields.get("process", {}),
    )


def _quarantine(fields: Fields) -> Quarantine:
    burst = fields.get("denial_burst", {})
    whole = len(burst) == len(Burst._fields)  # or the report has an error
    return Quarantine(**fields)._replace(denial_burst=Burst(**burst) if whole else None)


def _normal(path: str) -> str:
    """Without `.` and spare slashes. A `..` stays, for validation to refuse."""
    if not path.startswith("/"):
        return path
    return "/" + "/".join(part for part in path.split("/") if part not in ("", "."))


def _normal_glob(path: str) -> str:
    """`./name` is only the one in the work folder, while `name` and `name/` are at any depth."""
    if path.startswith("/"):
        return _normal(path)
    rest = _normal(f"/{path}")[1:]
    return f"./{rest}" if path.startswith("./") and rest and "/" not in rest else rest


def _rule(key: str, fields: Fields, report: Report) -> Rule:
    at = child("network_policies", key)
    return Rule(
        key,
        report.origin(at),
        fields.get("name", ""),
        build_endpoints(fields, at, report),
        build_binaries(fields, at, report),
    )


def build_binaries(owner: Fields, at: str, report: Report) -> tuple[Binary, ...]:
    return tuple(
        Binary(
            item if isinstance(item, str) else item.get("path", ""),
            report.origin(child(at, f"binaries[{n}]")),
        )
        for n, item in enumerate(owner.get("binaries", ()))
    )


def build_endpoints(owner: Fields, at: str, report: Report) -> tuple[Endpoint, ...]:
    return tuple(
        _endpoint(fields, child(at, f"endpoints[{n}]"), report)
        for n, fields in enumerate(owner.get("endpoints", ()))
    )


def _endpoint(fields: Fields, at: str, report: Report) -> Endpoint:
    values = {key: value for key, value in fields.items() if key in Endpoint._fields}
    if fields.get("port") and fields.get("ports") and report.validating:
        report.error(f"{at}.port", "port and ports are both set", "list every port in ports")
    values["ports"] = fields.get("ports") or ((fields["port"],) if fields.get("port") else ())
    values["rules"] = tuple(
        _matcher(item.get("allow", {}), f"{at}.rules[{n}].allow", report)
        for n, item in enumerate(fields.get("rules", ()))
    )
    values["deny_rules"] = tuple(
        _matcher(item, f"{at}.deny_rules[{n}]", report)
        for n, item in enumerate(fields.get("deny_rules", ()))
    )
    values["credential_binding"] = fields.get("credential_binding", {}).get("provider", "")
    values["graphql_persisted_queries"] = tuple(
        (key, PersistedQuery(**query))
        for key, query in fields.get("graphql_persisted_queries", {}).items()
    )
    if "mcp" in fields:
        options = {key: value for key, value in fields["mcp"].items() if key in McpOptions._fields}
        values["mcp"] = McpOptions(**options)
    return Endpoint(report.origin(at), max_body_bytes=_body_limit(fields), **values)


def _body_limit(fields: Fields) -> int:
    graphql = fields.get("graphql_max_body_bytes")
    rpc = (
        fields.get("mcp", {}).get("max_body_bytes")
        or fields.get("json_rpc", {}).get("max_body_bytes")
        or fields.get("json_rpc_max_body_bytes")
    )
    by_protocol = {"graphql": graphql, "websocket": graphql, "mcp": rpc, "json-rpc": rpc}
    return by_protocol.get(fields.get("protocol", ""), graphql or rpc) or DEFAULT_BODY_BYTES


def _matcher(fields: Fields, at: str, report: Report) -> Matcher:
    values = dict(fields)
    for name in ("query", "params", "arguments"):
        values[name] = tuple((key, _globs(value)) for key, value in fields.get(name, {}).items())
    values["tool"] = _globs(fields["tool"]) if fields.get("tool") else ()
    return Matcher(report.origin(at), **values)


def _globs(value: str | Fields) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value.get("any") or (value.get("glob", ""),)


def _middleware(key: str, fields: Fields, report: Report) -> Middleware:
    return Middleware(
        key,
        report.origin(child("network_middlewares", key)),
        fields.get("middleware", ""),
        fields.get("name", ""),
        fields.get("order", 0),
        MappingProxyType(fields.get("config", {})),
        fields.get("on_error") or "fail_closed",
        **fields.get("endpoints", {}),
    )
