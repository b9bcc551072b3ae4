import pytest
import yaml
from mcp_types.methods import CLIENT_NOTIFICATIONS, CLIENT_REQUESTS

from nacre._policy.bodies.mcp import CORE_METHODS
from nacre._policy.decide import Engine
from nacre._policy.fields import MCP_VERSIONS
from nacre._policy.identity import Caller
from nacre._policy.model import Origin
from tests.policy.bodies.asking import (
    JSON,
    allowed_as,
    document,
    endpoint,
    outcome,
    route,
    send,
    suggested,
)
from tests.policy.build import CURL, HOST, load

OLD, MIDDLE, DEFAULT, NEW = MCP_VERSIONS
EVERY = {"versions": list(MCP_VERSIONS)}
KNOWN = {"allow_all_known_mcp_methods": True}
VERSION = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
RESPONSE = {"jsonrpc": "2.0", "id": 1, "result": {}}


def message(what, revision=DEFAULT):
    """A well-formed body and its headers, for `METHOD` or `METHOD NAME`."""
    method, _, name = what.partition(" ")
    key = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}.get(method)
    body = {"jsonrpc": "2.0", "method": method, "params": {key: name or "x"} if key else {}}
    headers = JSON | {"mcp-protocol-version": revision}
    if not method.startswith("notifications/"):
        body["id"] = 1
        if revision == NEW:
            body["params"]["_meta"] = {VERSION: NEW, CAPABILITIES: {}}
            headers |= {"mcp-method": method} | ({"mcp-name": name or "x"} if key else {})
    return body, headers


def ask(to, what, revision=DEFAULT):
    return send(to, *message(what, revision))


def tool(pattern, **more):
    return {"method": "tools/call", "tool": pattern, **more}


@pytest.mark.parametrize(
    ("fields", "allowed", "denied"),
    [
        (
            endpoint("mcp", {"method": "tools/list"}, tool({"any": ["get_*", "gh.**"]})),
            ["tools/list", "tools/call get_a", "tools/call gh.a.b"],
            ["initialize", "notifications/initialized", "tools/call get_a.b", "prompts/get get_a"],
        ),
        (
            endpoint("mcp", {"method": "tools/call", "params": {"name": "a"}}),
            ["tools/call a"],
            ["tools/call A", "tools/list"],
        ),
        (
            endpoint("mcp", {"method": "tools/*"}, deny=[tool("drop*")]),
            ["tools/list", "tools/call a"],
            ["tools/call drop_all", "tools/extension", "ping"],
        ),
        (
            endpoint("mcp", {"method": "x/a.b"}, {"method": "tools/x"}),
            ["x/a.b", "tools/x"],
            ["x/other"],
        ),
        (
            endpoint("mcp", {"method": "tools/x"}, mcp=KNOWN, deny=[{"method": "tools/*"}]),
            ["ping"],
            ["tools/x", "tools/list", "tools/call a"],
        ),
        (
            endpoint("mcp", mcp=KNOWN, deny=[{"tool": "drop"}, {"method": "resources/read"}]),
            ["initialize", "tools/call a", "prompts/get drop", "tasks/get"],
            ["tools/call drop", "resources/read", "x/extension", "server/discover"],
        ),
        (endpoint("mcp", {}, mcp=KNOWN), ["tools/call a", "ping"], ["x/extension"]),
        (
            endpoint("mcp", {"tool": "a"}, mcp=KNOWN),
            ["tools/call a", "tools/list", "ping"],
            ["tools/call b"],
        ),
        (endpoint("mcp", {"tool": "**"}, mcp=KNOWN), ["tools/call a.b"], ["x/extension"]),
        (endpoint("mcp", mcp=KNOWN, deny=[{}]), [], ["ping", "tools/call a"]),
    ],
)
def test_rules(fields, allowed, denied):
    for enforcement, violation in (("enforce", 403), ("audit", "audited")):
        to = route(fields | {"enforcement": enforcement})
        expected = dict.fromkeys(allowed, "allowed") | dict.fromkeys(denied, violation)
        assert {what: outcome(ask(to, what)) for what in expected} == expected


@pytest.mark.parametrize("revision", MCP_VERSIONS)
def test_the_known_methods_are_those_of_the_revision(revision):
    to = route(endpoint("mcp", mcp=KNOWN | {"versions": [revision]}))
    methods = frozenset().union(*CORE_METHODS.values())
    allowed = {method for method in methods if outcome(ask(to, method, revision)) == "allowed"}
    official = {
        method for method, of in (*CLIENT_REQUESTS, *CLIENT_NOTIFICATIONS) if of == revision
    }
    # The SDK leaves tasks out, and has a notification that 2026-07-28 does not send over HTTP.
    tasks = {method for method in methods if "tasks/" in method and revision == DEFAULT}
    assert allowed == (official | tasks) - (
        {"notifications/cancelled"} if revision == NEW else set()
    )


@pytest.mark.parametrize(
    ("versions", "what", "header", "expected"),
    [
        ([DEFAULT], "ping", DEFAULT, None),
        ([DEFAULT], "ping", MIDDLE, (403, "mcp_protocol_version_not_allowed")),
        ([DEFAULT], "ping", None, (403, "mcp_protocol_version_not_allowed")),
        ([OLD], "ping", None, None),
        ([DEFAULT], "ping", "2024-11-05", (400, "unsupported_mcp_protocol_version")),
        ([DEFAULT], "ping", f"{DEFAULT}, {NEW}", (400, "unsupported_mcp_protocol_version")),
        ([DEFAULT], "initialize", None, None),
        ([NEW, MIDDLE], "initialize", "next", None),
        ([NEW], "initialize", None, (403, "mcp_protocol_version_not_allowed")),
    ],
)
def test_the_revision_is_checked_under_audit_too(versions, what, header, expected):
    to = route(endpoint("mcp", mcp=KNOWN | {"versions": versions}, enforcement="audit"))
    verdict = send(
        to, message(what)[0], JSON | ({"MCP-Protocol-Version": header} if header else {})
    )
    assert verdict.forward == (expected is None)
    assert (verdict.denial and (verdict.denial.status, verdict.denial.error)) == expected


def test_only_the_oldest_revision_has_batches():
    to = route(endpoint("mcp", {"method": "ping"}, {"method": "initialize"}, mcp=EVERY))
    ping, headers = message("ping", OLD)
    assert outcome(send(to, [ping] * 63 + [RESPONSE], headers)) == "allowed"
    assert outcome(send(to, [ping] * 65, headers)) == 400
    assert outcome(send(to, [ping, message("tools/list")[0]], headers)) == 403
    assert outcome(send(to, [message("initialize")[0]], headers)) == 400
    for revision in (MIDDLE, DEFAULT, NEW):
        ping, headers = message("ping", revision)
        assert outcome(send(to, [ping], headers)) == 400


@pytest.mark.parametrize(
    ("method", "body", "in_2025", "in_2026"),
    [
        ("GET", "", "allowed", 405),
        ("GET", RESPONSE, 400, 405),
        ("DELETE", "", "audited", 405),
        ("POST", RESPONSE, "allowed", 400),
        ("POST", {"jsonrpc": "2.0", "id": None, "error": {}}, "allowed", 400),
        ("POST", RESPONSE | {"method": "tools/list"}, 400, 400),
        ("POST", RESPONSE | {"error": {}}, 400, 400),
    ],
)
def test_what_holds_no_call(method, body, in_2025, in_2026):
    to = route(endpoint("mcp", {"method": "ping"}, mcp=EVERY, enforcement="audit"))
    assert outcome(send(to, body, message("ping", DEFAULT)[1], method)) == in_2025
    assert outcome(send(to, body, JSON | {"mcp-protocol-version": NEW}, method)) == in_2026


def test_no_rule_admits_delete_and_the_stream_needs_a_listed_revision():
    to = route(endpoint("mcp", mcp=KNOWN, path="/x"), {"protocol": "rest", "access": "full"})
    assert outcome(send(to, "", message("ping")[1], "DELETE")) == 405
    assert outcome(send(to, "", message("ping")[1], "GET")) == "allowed"
    assert outcome(send(to, "", {}, "GET")) == 403


def changed(base, changes):
    return {key: value for key, value in (base | changes).items() if value is not ...}


@pytest.mark.parametrize(
    ("revision", "body", "params", "headers"),
    [
        (DEFAULT, {"id": ...}, {}, {}),
        (DEFAULT, {"id": None}, {}, {}),
        (DEFAULT, {"id": 1.5}, {}, {}),
        (DEFAULT, {"method": "notifications/initialized"}, {}, {}),
        (DEFAULT, {"params": ["a"]}, {}, {}),
        (DEFAULT, {}, {"name": ...}, {}),
        (DEFAULT, {}, {"name": ["a"]}, {}),
        (DEFAULT, {}, {"name": ..., "Name": "a"}, {}),
        (DEFAULT, {}, {"name": "a b"}, {}),
        (DEFAULT, {}, {"name": "a\n"}, {}),
        (DEFAULT, {}, {"name": "a" * 129}, {}),
        (DEFAULT, {}, {"arguments": "{}"}, {}),
        (DEFAULT, {}, {"Arguments": {}}, {}),
        (DEFAULT, {}, {"_meta": {VERSION: NEW}}, {}),
        (DEFAULT, {}, {}, {"Mcp-Method": "tools/list"}),
        (DEFAULT, {}, {}, {"Mcp-Name": "b"}),
        (DEFAULT, {}, {}, {"MCP-Protocol-Version": DEFAULT}),  # a second one
        (NEW, {}, {"_meta": ...}, {}),
        (NEW, {}, {"_meta": {VERSION: NEW}}, {}),
        (NEW, {}, {"_meta": {CAPABILITIES: {}}}, {}),
        (NEW, {}, {"_meta": {VERSION: DEFAULT, CAPABILITIES: {}}}, {}),
        (NEW, {}, {}, {"mcp-method": ...}),
        (NEW, {}, {}, {"mcp-method": "tools/list"}),
        (NEW, {}, {}, {"mcp-name": ...}),
        (NEW, {}, {}, {"mcp-name": "b"}),
        (NEW, {}, {}, {"mcp-name": "=?base64?Yg==?="}),
        (NEW, {}, {}, {"mcp-name": "=?base64?YR==?="}),
        (NEW, {}, {}, {"Mcp-Name": "a"}),
    ],
)
def test_a_malformed_call_is_refused_under_audit_too(revision, body, params, headers):
    to = route(endpoint("mcp", mcp=KNOWN | EVERY, enforcement="audit"))
    good, good_headers = message("tools/call a", revision)
    assert allowed_as(send(to, good, good_headers)) == "tools/call a"
    bad = changed(good | {"params": changed(good["params"], params)}, body)
    verdict = send(to, bad, changed(good_headers, headers))
    assert (outcome(verdict), verdict.denial.error) == (400, "invalid_mcp_request")


def test_headers_of_the_stateless_revision():
    to = route(endpoint("mcp", {"method": "notifications/x"}, mcp=KNOWN | EVERY))
    body, headers = message("resources/read é", NEW)
    assert outcome(send(to, body, headers)) == 400
    headers |= {"mcp-name": "=?base64?w6k=?=", "Mcp-Param-Any": "thing"}
    assert allowed_as(send(to, body, headers)) == "resources/read"
    assert outcome(ask(to, "notifications/x", NEW)) == "allowed"


def test_odd_tool_names_can_be_allowed():
    fields = endpoint("mcp", tool("a b"))
    assert "strict_tool_names: false" in ask(route(fields), "tools/call a b").denial.fix
    to = route(fields | {"mcp": {"strict_tool_names": False}})
    assert outcome(ask(to, "tools/call a b")) == "allowed"
    assert outcome(ask(to, "tools/call a c")) == 403


def test_allows_add_up_across_endpoints_and_any_deny_wins():
    to = route(endpoint("mcp", tool("a"), deny=[tool("c")]), endpoint("mcp", tool("[bc]")))
    assert [ask(to, f"tools/call {name}").rule for name in "ab"] == ["r0", "r1"]
    assert ask(to, "tools/call c").denial.reason == "tools/call c blocked by deny rule"


@pytest.mark.parametrize("what", ["tools/call b", "tools/list", "x/extension"])
def test_the_fix_for_a_call_works(what):
    fields = endpoint("mcp", tool("a"))
    rules = [*fields["rules"], suggested(ask(route(fields), what), "add ", " to that")]
    to = route(fields | {"rules": rules})
    assert (outcome(ask(to, what)), outcome(ask(to, "tools/call c"))) == ("allowed", 403)


def test_the_fix_for_a_revision_works():
    verdict = ask(route(endpoint("mcp", tool("a"))), "tools/call a", NEW)
    to = route(endpoint("mcp", tool("a"), mcp=suggested(verdict, "set mcp: ", " on that")))
    assert [outcome(ask(to, "tools/call a", of)) for of in (DEFAULT, NEW)] == ["allowed"] * 2


def test_a_new_rule_beside_a_providers_opens_no_more_than_it_must():
    policy = load(document(endpoint("mcp", {"tool": "a"}, mcp=KNOWN)))
    theirs = policy.rules[0]._replace(origin=Origin("provider"))
    engine = Engine(policy._replace(rules=(theirs,)), {})
    other = Caller("/usr/bin/wget", ())
    fixes = {
        CURL: (ask(engine.connect(CURL, HOST, 443), "x/y").denial.fix, "x/y"),
        other: (engine.connect(other, HOST, 443).fix, "tools/call a"),
    }
    for caller, (fix, what) in fixes.items():
        added = load_rule(fix.partition("in policy.yaml: ")[2])
        to = Engine(policy._replace(rules=(theirs, added)), {}).connect(caller, HOST, 443)
        assert (outcome(ask(to, what)), outcome(ask(to, "tools/call b"))) == ("allowed", 403)


def load_rule(text):
    return load({"version": 1, "network_policies": yaml.safe_load(text)}).rules[0]
