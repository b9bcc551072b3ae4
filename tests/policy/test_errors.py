"""Each error, with the nearest policy that is valid."""

import pytest

from nacre._policy.load import parse_unvalidated
from tests.policy.build import (
    HOST,
    PYTHON,
    allow,
    endpoint,
    errors,
    line_of,
    load,
    network,
    only,
    present,
    rest,
    rule,
    text,
)

ENDPOINT = "network_policies.api.endpoints[0]"
REST = {"protocol": "rest", "access": "full"}
TCP = {"protocol": "tcp"}
ALL_MCP = {"allow_all_known_mcp_methods": True}
MCP = {"protocol": "mcp", "mcp": ALL_MCP}
SIGNED = {"credential_signing": "sigv4", "signing_service": "s3"}
BOUND = {"credential_binding": {"provider": "aws"}}
UNINSPECTED = {"allow_uninspected_credentials": True}
GET = [allow("GET", "/")]
DENY = [{"method": "GET", "path": "/"}]
CALL = {"method": "tools/call"}


def check(bad, good, field, words):
    """One error names the file, the line and the field, and has a fix."""
    (error,) = errors(bad)
    assert error.field == field
    assert error.origin == ("policy.yaml", line_of(field, bad))
    assert error.fix
    assert words in f"{error.message} | {error.fix}"
    assert load(good)


def files(**fields):
    return {"filesystem_policy": fields}


def middleware(**fields):
    return present({"middleware": "openshell/regex", "endpoints": {"include": [HOST]}} | fields)


def allowing(*matchers, **fields):
    return {"rules": [{"allow": matcher} for matcher in matchers], **fields}


# fmt: off
@pytest.mark.parametrize(("bad", "good", "field", "words"), [
    ({"version": ...}, {}, "version", "required"),
    ({"version": 2}, {}, "version", "write 1"),
    ({"version": "1"}, {}, "version", "bare digits"),
    ({"version": True}, {}, "version", "whole number"),
    ({"version": 1.0}, {}, "version", "whole number"),
    ({"network_policy": {}}, {"network_policies": {}}, "network_policy", "'network_policies'?"),
    ({"network_policies": []}, {"network_policies": None}, "network_policies", "expected a map"),
    *(({name: None}, {name: {}}, name, "null")
      for name in ("filesystem_policy", "landlock", "process")),
    ({"landlock": {"compatibility": "hard"}}, {"landlock": {"compatibility": "hard_requirement"}},
     "landlock.compatibility", "hard_requirement"),
    (files(include_workdir="true"), files(include_workdir=True),
     "filesystem_policy.include_workdir", "without quotes"),
    (files(read_only="/a"), files(read_only=["/a"]), "filesystem_policy.read_only", "write a list"),
    (files(deny=["../a"]), files(deny=["a"]), "filesystem_policy.deny[0]", ".. component"),
    (files(read_only=[f"/{n}" for n in range(256)], read_write=["/a"]),
     files(read_only=[f"/{n}" for n in range(256)]), "filesystem_policy", "more than 256"),
    ({"process": {"run_as_user": 1000}}, {"process": {"run_as_user": "1000"}},
     "process.run_as_user", "in quotes"),
    (network(_provider_a=rule()), network(provider_a=rule()),
     "network_policies._provider_a", "reserved"),
    (network(a=None), network(a={}), "network_policies.a", "null"),
    (network(a={"binaries": ["/bin/sh"]}), network(a={"binaries": [{"path": "/bin/sh"}]}),
     "network_policies.a.binaries[0]", "write {path: /bin/sh}"),
    (network(a={"binaries": [{"path": "/a", "harness": True}]}),
     network(a={"binaries": [{"path": "/a"}]}), "network_policies.a.binaries[0].harness", "remove"),
    ({"network_middlewares": {f"m{n}": middleware(order=n) for n in range(11)}},
     {"network_middlewares": {f"m{n}": middleware(order=n) for n in range(10)}},
     "network_middlewares", "more than 10"),
    ({"network_middlewares": {"a": middleware(), "b": middleware(order=0)}},
     {"network_middlewares": {"a": middleware(), "b": middleware(order=-1)}},
     "network_middlewares.b.order", "also that of 'a'"),
])
def test_sections(bad, good, field, words):
    check(present({"version": 1} | bad), {"version": 1} | good, field, words)


@pytest.mark.parametrize(("name", "bad", "good", "words"), [
    ("read_only", "data", "/data", "not an absolute path"),
    ("read_only", "~/data", "/~/data", "not expanded"),
    ("read_only", "", "/", "not an absolute path"),
    ("read_write", "/a/../b", "/a/..b", ".. component"),
    ("read_write", "/a\0", "/a", "NUL"),
    ("read_write", "/", "/a", "cannot be writable"),
    ("read_write", "//./", "//./a", "cannot be writable"),
    pytest.param("read_only", "/" + "é" * 2048, "/" + "e" * 4095, "4096 bytes", id="long"),
])
def test_paths(name, bad, good, words):
    bad, good = ({"version": 1} | files(**{name: ["/first", path]}) for path in (bad, good))
    check(bad, good, f"filesystem_policy.{name}[1]", words)


@pytest.mark.parametrize("name", ["run_as_user", "run_as_group"])
@pytest.mark.parametrize(("bad", "good"), [
    ("root", "sandbox"), ("nobody", ""), ("0", "1"), ("00", "10"), ("-1", "1"), ("²", "2"),
    ("4294967295", "4294967294"),
])
def test_identities(name, bad, good):
    bad, good = ({"version": 1, "process": {name: value}} for value in (bad, good))
    check(bad, good, f"process.{name}", "write sandbox")


@pytest.mark.parametrize(("bad", "mend", "field", "words"), [
    ({"host": ..., "hots": HOST}, {"host": HOST, "hots": ...}, ".hots", "did you mean 'host'?"),
    ({"host": ...}, {"allowed_ips": ["10.0.0.1"]}, ".host", "no host"),
    ({"host": [HOST]}, {"host": HOST}, ".host", "a single value"),
    *(({"host": bad}, {"host": good}, ".host", "*.example.org") for bad, good in [
        ("*", "*.a.org"), ("**", "**.a.org"), ("*.org", "*.co.uk"), ("a**.a.org", "a*.a.org"),
        ("a.eu-*.a.org", "a.*.a.org"), ("a.**.a.org", "*.s3.*.a.org"),
    ]),
    ({"port": ...}, {"ports": [80]}, ".port", "no port"),
    ({"port": 0}, {"port": 1}, ".port", "no port"),
    ({"port": 65536}, {"port": 65535}, ".port", "1 to 65535"),
    ({"port": "80-90"}, {"port": 80}, ".port", "whole number"),
    ({"port": ..., "ports": [80, 0]}, {"ports": [80, 1]}, ".ports[1]", "1 to 65535"),
    ({"ports": [80]}, {"port": 0}, ".port", "both set"),
    *(({"allowed_ips": [bad]}, {"allowed_ips": [good]}, ".allowed_ips[0]", words)
      for bad, good, words in [
        ("10.0.0/24", "10.0.0.9/24", "not an IP address"),
        ("10.0.0.0/33", "10.0.0.0/32", "not an IP address"),
        ("0.0.0.0/0", "192.0.0.0/2", "always blocked"),
        ("169.254.169.254", "169.255.0.1", "link-local"),
        ("::ffff:127.0.0.1", "::ffff:10.0.0.1", "loopback"),
        ("::/0", "2000::/3", "always blocked"),
    ]),
    (REST | {"protocol": "REST"}, REST, ".protocol", "did you mean 'rest'?"),
    (REST | {"protocol": "grpc"}, REST, ".protocol", "use one of: rest"),
    ({"tls": "terminate"}, {"tls": "skip"}, ".tls", "remove this line"),
    ({"tls": "passthrough"}, {"tls": ""}, ".tls", "remove this line"),
    (REST | {"enforcement": "enforced"}, {"enforcement": "enforce"}, ".enforcement", "'enforce'?"),
    (REST | {"access": "readonly"}, {"access": "read-only"}, ".access", "'read-only'?"),
    ({"persisted_queries": "x"}, {"persisted_queries": "deny"}, ".persisted_queries", "unknown"),
    (SIGNED | {"credential_signing": "v4"}, SIGNED, ".credential_signing", "sigv4:body"),
    ({"strict_query": True}, REST, ".strict_query", "only to protocol rest"),
    (REST | {"path": "v1/**"}, {"path": "**"}, ".path", "does not start with /"),
    (REST | {"rules": GET}, {"rules": []}, ".access", "both set"),
    *(({"protocol": name}, {"access": "full"}, "", "needs access or rules")
      for name in ("rest", "websocket", "graphql")),
    ({"protocol": "json-rpc"}, allowing({"method": "a"}), "", "needs rules"),
    ({"protocol": "mcp"}, MCP, "", "needs rules"),
    (MCP | {"access": "full"}, {"access": ...}, ".access", "no presets"),
    ({"protocol": "json-rpc", "access": "full"}, REST, ".access", "no presets"),
    (allowing({}, protocol="rest"), {"rules": GET}, ".rules", "every allow rule is empty"),
    ({"access": "full", "deny_rules": DENY}, REST, ".deny_rules", "need a protocol"),
    ({"protocol": "sql", "deny_rules": DENY}, REST, ".deny_rules", "need access or rules"),
    (REST | {"deny_rules": [{"deny": {}}]}, {"deny_rules": DENY}, ".deny_rules[0].deny", "unknown"),
    ({"protocol": "sql", "enforcement": "enforce"}, {"enforcement": "audit"},
     ".enforcement", "sql"),
    (TCP | {"host": "10.0.0.1"}, {"protocol": ...}, ".host", "needs a DNS name"),
    *((fields | {"host": ..., "allowed_ips": ["10.0.0.1"]}, {"host": HOST}, ".host", "needs a host")
      for fields in (TCP, MCP)),
    *((TCP | {name: value}, {name: ...}, f".{name}", "sees no requests") for name, value in [
        ("path", "/a"), ("enforcement", "audit"), ("access", "full"), ("rules", GET),
        ("deny_rules", DENY), ("credential_signing", "sigv4"), ("signing_region", "eu"),
        ("request_body_credential_rewrite", True), ("websocket_credential_rewrite", True),
        ("persisted_queries", "deny"), ("graphql_max_body_bytes", 9),
    ]),
    (TCP | {"json_rpc": {"max_body_bytes": 9}}, {"json_rpc": {}},
     ".json_rpc.max_body_bytes", "sees no requests"),
    (REST | SIGNED | {"signing_service": ...}, SIGNED, ".credential_signing", "needs a service"),
    (REST | SIGNED | {"request_body_credential_rewrite": True},
     {"request_body_credential_rewrite": False}, ".credential_signing", "cannot be combined"),
    *((BOUND | fields, UNINSPECTED, "", "not inspected")
      for fields in ({}, TCP, REST | {"tls": "skip"})),
    *((fields | {"credential_binding": {"provider": " "}}, BOUND | UNINSPECTED,
       ".credential_binding.provider", "no provider") for fields in (REST, TCP)),
    *(({name: None}, {name: ...}, f".{name}", "null")
      for name in ("credential_binding", "json_rpc", "mcp")),
    (REST | {"mcp": {}}, {"mcp": ...}, ".mcp", "needs protocol: mcp"),
    *((MCP | {"mcp": ALL_MCP | {"versions": bad}}, {"mcp": ALL_MCP | {"versions": ["2025-03-26"]}},
       f".mcp.versions{at}", words) for bad, at, words in [
        ([], "", "empty"), (None, "", "null"), (["2025-03-26"] * 2, "", "repeated"),
        (["2024-11-05"], "[0]", "unknown value"),
    ]),
    (MCP | {"mcp": ALL_MCP | {"strict_tool_names": None}}, MCP, ".mcp.strict_tool_names", "null"),
    ({"protocol": "graphql", "access": "full", "graphql_persisted_queries": {"id": {}}},
     {"graphql_persisted_queries": {"id": {"operation_type": "query"}}},
     ".graphql_persisted_queries.id.operation_type", "required"),
    (allowing({"operation_type": "query"}, {"method": "WEBSOCKET_TEXT", "path": "/"},
              protocol="websocket"),
     allowing({"operation_type": "query"}, {"method": "GET", "path": "/"}),
     ".rules[1].allow.method", "bypass"),
    *((allowing(CALL | {"tool": "a"}, {"method": method}, protocol="mcp"),
       allowing(CALL | {"tool": "a"}, {"method": "tools/list"}), ".rules[1].allow", "every tools/")
      for method in ("tools/call", "tools/*")),
    (allowing(CALL | {"tool": "a"}, protocol="mcp", deny_rules=[CALL]),
     {"deny_rules": [CALL | {"tool": "b"}]}, ".deny_rules[0]", "every tools/call"),
    *((allowing(CALL | tool, protocol="mcp", mcp={"strict_tool_names": False}), {"mcp": {}},
       f".rules[0].allow.{field}", "strict_tool_names")
      for field, tool in [("tool", {"tool": "a*"}), ("params.name", {"params": {"name": "a*"}})]),
])
def test_endpoints(bad, mend, field, words):
    check(only(endpoint(**bad)), only(endpoint(**bad | mend)), ENDPOINT + field, words)


@pytest.mark.parametrize(("protocol", "bad", "mend", "field", "words"), [
    ("rest", {"method": ["GET"]}, {"method": "GET"}, ".method", "a single value"),
    ("rest", {"query": {"v": 1.5}}, {"query": {"v": "1.5"}}, ".query.v", "in quotes"),
    ("rest", {"query": {"v": {"any": []}}}, {"query": {"v": {"any": ["a"]}}},
     ".query.v.any", "empty"),
    ("rest", {"query": {"v": {"any": ["a"], "glob": "a"}}}, {"query": {"v": "a"}},
     ".query.v.glob", "unknown field"),
    ("graphql", {"fields": ["a"]}, {"operation_type": "QUERY"}, ".operation_type", "required"),
    ("graphql", {"operation_type": "mutate"}, {"operation_type": "*"},
     ".operation_type", "mutation"),
    ("websocket", {"operation_type": "query", "path": "/"}, {"path": ...}, "", "cannot mix"),
    ("json-rpc", {"method": "eth_*"}, {"method": "*"}, ".method", "exact method"),
    ("mcp", {"method": "*"}, {"method": "tools/*"}, ".method", "only within tools/"),
    ("mcp", {"tool": "a"}, CALL, ".method", "needs a method"),
    ("mcp", {"method": "ping", "tool": "a"}, CALL, ".method", "only tools/call"),
    ("mcp", CALL | {"tool": None}, {"tool": {"any": ["a", "b"]}}, ".tool", "null"),
    ("mcp", CALL | {"path": "/mcp"}, {"path": ...}, "", "no path or query"),
    ("mcp", CALL | {"params": {"uri": "a"}}, {"params": {"name": "a"}}, ".params.uri", "other"),
    ("mcp", CALL | {"params": {"name": "a"}, "tool": "a"}, {"tool": ...}, ".tool", "both set"),
    ("mcp", CALL | {"params": {"arguments": {}}}, {"params": {}},
     ".params.arguments", "beside params"),
])
def test_request_rules(protocol, bad, mend, field, words):
    matchers = bad, present(bad | mend)
    bad, good = (only(endpoint(**allowing(matcher, protocol=protocol))) for matcher in matchers)
    check(bad, good, f"{ENDPOINT}.rules[0].allow{field}", words)


@pytest.mark.parametrize(("bad", "good", "field", "words"), [
    ({"middleware": ...}, {}, "middleware", "required"),
    ({"middleware": ""}, {"middleware": "guard"}, "middleware", "no middleware"),
    ({"config": {"mode": "log"}}, {"config": {"mode": "redact"}}, "config", "only mode: redact"),
    ({"order": 2**31}, {"order": 2**31 - 1}, "order", "out of range"),
    ({"on_error": "open"}, {"on_error": "fail_open"}, "on_error", "fail_open"),
    ({"endpoints": None}, {}, "endpoints", "null"),
    ({"endpoints": {"exclude": [HOST]}}, {}, "endpoints.include", "no host"),
    *(({"endpoints": {"include": [bad]}}, {}, "endpoints.include[0]", "not a host pattern")
      for bad in ("", "{a,b}.org", "[a.org")),
    ({"endpoints": {"include": [HOST] * 33}}, {"endpoints": {"include": [HOST] * 32}},
     "endpoints", "more than 32"),
    *(({"endpoints": {"include": ["*.b.org"]}}, good, "endpoints", "tls: skip") for good in [
        {"endpoints": {"include": ["*.b.org"], "exclude": ["db.b.org"]}},
        {"endpoints": {"include": ["*.b.org"]}, "on_error": "fail_open"},
    ]),
])
def test_middleware(bad, good, field, words):
    base = only(endpoint(host="db.b.org", tls="skip"))
    bad, good = (base | {"network_middlewares": {"m": middleware(**part)}} for part in (bad, good))
    check(bad, good, f"network_middlewares.m.{field}", words)


@pytest.mark.parametrize(("first", "second", "mend", "words"), [
    ({}, {"tls": "skip"}, {"port": 80}, "differ in tls: skip here, unset there"),
    ({}, TCP, {"host": "b.org"}, "differ in protocol"),
    ({}, {"host": HOST.upper(), "tls": "skip"}, {"tls": ...}, "differ in tls"),
    ({"tls": "skip"}, {"port": ..., "ports": [80, 443]}, {"ports": [80]}, "differ in tls"),
    ({"host": "*.example.org"}, {"tls": "skip"}, {"host": "a.b.example.org"}, "differ in tls"),
    ({"host": "a*.b.org"}, {"host": "*z.b.org", "tls": "skip"}, {"host": "z*.b.org"}, "tls"),
    ({"host": ..., "allowed_ips": ["10.0.0.1", "10.0.0.2"]}, {},
     {"allowed_ips": ["10.0.0.2", "10.0.0.1"]}, "differ in allowed_ips"),
    (REST, REST | {"enforcement": "enforce"}, {"enforcement": "audit"}, "enforce here, audit"),
    (REST, REST | {"protocol": "graphql"}, {"path": "/graphql"}, "differ in protocol"),
    (REST | {"path": "/a/*"}, REST | {"path": "/*/b", "allow_encoded_slash": True},
     {"path": "/b/*"}, "allow_encoded_slash"),
    *((REST, REST | fields, {"path": "/a"}, name) for name, fields in [
        ("credential_signing", SIGNED), ("credential_binding.provider", BOUND),
        ("request_body_credential_rewrite", {"request_body_credential_rewrite": True}),
        ("websocket_credential_rewrite", {"websocket_credential_rewrite": True}),
    ]),
    (MCP, MCP | {"mcp": ALL_MCP | {"max_body_bytes": 9}}, MCP, "max_body_bytes"),
    (MCP, MCP | {"mcp": ALL_MCP | {"strict_tool_names": False}}, MCP, "strict_tool_names"),
    ({"protocol": "websocket", "access": "full"},
     allowing({"operation_type": "query"}, protocol="websocket"), {"rules": GET}, "GraphQL rules"),
    (REST | BOUND, {}, UNINSPECTED, "a credential is bound to it (policy.yaml:5)"),
])
def test_endpoints_that_cannot_stand_together_whatever_their_binaries(first, second, mend, words):
    bad, good = (
        network(one=rule(endpoint(**first)), two=rule(endpoint(**fields), binaries=[PYTHON.path]))
        for fields in (second, second | mend)
    )
    check(bad, good, "network_policies.two.endpoints[0]", words)
# fmt: on


@pytest.mark.parametrize("written", ["1.10", "0x1F", "True", "1e3"])
def test_the_fix_for_a_type_does_not_respell_the_value(written):
    policy = text(only(rest(rules=[allow("GET", "/", query={"v": "VALUE"})])))
    (error,) = errors(policy.replace("VALUE", written))
    assert error.fix == "put it in quotes"
    (matcher,) = load(policy.replace("VALUE", f'"{written}"')).rules[0].endpoints[0].rules
    assert matcher.query == (("v", (written,)),)


def test_errors_come_together_in_file_order():
    policy = only(endpoint(port=...), endpoint(hots="a")) | {"process": {"run_as_user": "root"}}
    assert [error.field.rpartition(".")[2] for error in errors(policy)] == [
        "port",
        "hots",
        "run_as_user",
    ]


def test_a_flood_of_errors_is_cut_short():
    assert len(errors({"version": 1} | {f"k{n}": 1 for n in range(99)})) == 99
    *found, last = errors({"version": 1} | {f"k{n}": 1 for n in range(500)})
    assert (len(found), last.message) == (100, "stopped after 100 errors")


def test_the_parse_stage_alone_checks_form_and_not_sense():
    senseless = only(endpoint(port=..., tls="terminate")) | {"process": {"run_as_user": "root"}}
    assert parse_unvalidated(text(senseless), "p").run_as_user == "root"
    assert len(errors(senseless)) == 3
    for malformed in (
        only(endpoint(port=65536)),
        {"version": 1, "landlock": {"compatibility": "x"}},
    ):
        assert len(errors(malformed, parse_unvalidated)) == 1
