import json

import pytest

from nacre._authoring.effective import links
from nacre._authoring.explain import Explainer
from nacre._authoring.question import QuestionError, read_question
from nacre._prover.subject import Subject
from tests.policy.build import HOST, allow, endpoint, line_of, load, only, rest, text

CURL, URL = "/usr/bin/curl", f"https://{HOST}"
RULES = "network_policies.api.endpoints[0].rules"
REST = only(
    rest(
        rules=[allow("GET", "/v2/**"), allow("POST", "/v2/notes/*", query={"notify": "no"})],
        deny_rules=[{"method": "*", "path": "/v2/billing"}],
    )
)
MCP = only(
    rest(
        protocol="mcp",
        mcp={"allow_all_known_mcp_methods": True},
        rules=[{"allow": {"tool": "search"}}, {"allow": {"tool": "push", "arguments": {"a": "1"}}}],
    )
)
GRAPHQL = only(
    rest(
        protocol="graphql",
        rules=[
            {"allow": {"operation_type": "query"}},
            {"allow": {"operation_type": "mutation", "fields": ["close"]}},
        ],
    )
)
RPC = only(rest(protocol="json-rpc", rules=[{"allow": {"method": m}} for m in ("a", "b")]))
SOCKET = only(rest(protocol="websocket", rules=[allow("GET", "/*"), allow("WEBSOCKET_TEXT", "/a")]))


def ask(document, request, programs=(CURL,), body=None, **options):
    body = body if body is None else json.dumps(body).encode()
    question = read_question(programs, *request.split(), body=body, **options)
    return Explainer(Subject(policy := load(document), links=links(policy))).answer(question)


def call(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


@pytest.mark.parametrize(
    ("document", "request_", "body", "rule"),
    [
        (REST, f"GET {URL}/x/../v2/a?b=c#d", None, 0),
        (REST, f"post {URL.upper()}.:443/v2/notes/7?notify=no", None, 1),
        (GRAPHQL, f"POST {URL}", {"query": "{a}"}, 0),
        (GRAPHQL, f"POST {URL}", {"query": "mutation {close}"}, 1),
        (RPC, f"POST {URL}", call("b"), 1),
        (MCP, f"POST {URL}", call("tools/call", name="search"), 0),
        (MCP, f"POST {URL}", call("tools/call", name="push", arguments={"a": 1}), 1),
        (SOCKET, f"GET wss://{HOST}/b", None, 0),
        (SOCKET, f"WEBSOCKET_TEXT wss://{HOST}/a", "hello", 1),
    ],
)
def test_an_allowed_request_cites_the_line_that_decides(document, request_, body, rule):
    answer = ask(document, request_, body=body)
    assert (answer.verdict, answer.rule) == ("allow", "api")
    assert f"(policy.yaml:{line_of(f'{RULES}[{rule}].allow', document)})" in answer.explanation


@pytest.mark.parametrize(
    ("document", "request_", "body", "words"),
    [
        (REST, f"GET {URL}/v2/billing", None, "denies * /v2/billing"),
        (REST, f"POST {URL}/v2/notes/7", None, "only with another query"),
        (REST, f"GET {URL}:8443/v2/a", None, "only on port 443"),
        (REST, f"GET {URL}/v2/a%2Fb", None, "allow_encoded_slash"),
        (REST, "GET http://169.254.169.254/", None, "always blocked"),
        (GRAPHQL, f"POST {URL}", {"query": "mutation {drop}"}, "mutation {drop}"),
        (RPC, f"POST {URL}", [call("a"), call("c")], "no rule for this method"),
        (MCP, f"POST {URL}", call("tools/call", name="push"), "another value of a"),
        (MCP, f"GET wss://{HOST}", None, "takes no WebSocket"),
        (SOCKET, f"GET {URL}/b", None, "takes only WebSocket"),
        (SOCKET, f"WEBSOCKET_TEXT wss://{HOST}/b", "hello", "no request rule"),
    ],
)
def test_a_denial_says_what_stands_in_the_way(document, request_, body, words):
    answer = ask(document, request_, body=body)
    assert answer.verdict == "deny"
    assert words in answer.explanation


def test_what_no_single_line_allows_is_not_pinned_on_one():
    assert "together" in ask(RPC, f"POST {URL}", body=[call("a"), call("b")]).explanation
    assert ask(MCP, f"POST {URL}", body=call("tools/list")).explanation.endswith("allows it")


def test_the_nearest_miss():
    assert 'path: "/v2/notes/*"' in ask(REST, f"POST {URL}/v1/notes/7").nearest
    assert "method: GET" in ask(REST, f"PUT {URL}/v2/a").nearest
    assert ask(REST, "GET https://api.exmaple.org/").nearest.endswith(f"names {HOST}")
    assert ask(REST, "GET https://unrelated.test/").nearest == ""


def test_audit_is_neither_allow_nor_deny():
    document = only(rest(access="read-only", enforcement="audit"))
    assert [ask(document, f"{m} {URL}").verdict for m in ("GET", "PUT")] == ["allow", "audit"]


def test_the_address_counts():
    document = only(endpoint(host="*.example.org"))
    assert ask(document, f"CONNECT {HOST}:443").notes == (
        "the name must resolve to a public address",
    )
    assert ask(document, f"GET {URL}", address="192.88.99.1").verdict == "allow"
    assert ask(document, f"GET {URL}", address="10.0.0.1").error == "ssrf_denied"


def test_ancestors_and_links_count_as_in_a_run(tmp_path):
    (tmp_path / "real").touch()
    (tmp_path / "link").symlink_to("real")
    link, real = str(tmp_path / "link"), str(tmp_path / "real")
    for listed, asked in ((link, real), (real, link)):
        assert ask(only(endpoint(), binaries=[listed]), f"GET {URL}", [asked]).verdict == "allow"
    assert ask(REST, f"GET {URL}/v2/a", ["/opt/helper"]).verdict == "deny"
    assert ask(REST, f"GET {URL}/v2/a", ["/opt/helper", CURL]).verdict == "allow"


@pytest.mark.parametrize(
    "request_",
    [
        f"GET {HOST}/v2",
        "GET https://",
        "GET https://a:0/",
        "GET https://*.example.org/",
        f"GET https://me:hunter2@{HOST}/",
        f"CONNECT {HOST}",
        f"POST wss://{HOST}/",
        f"WEBSOCKET_TEXT {URL}",
        f"* {URL}",
    ],
)
def test_words_that_name_no_request(request_):
    with pytest.raises(QuestionError) as caught:
        ask(REST, request_)
    assert "hunter2" not in str(caught.value)


def test_the_command_with_a_provider_and_a_body(policy_cli, tmp_path):
    args = "explain", "p.yaml", "--provider", "github", "--binary", "/usr/bin/gh"
    args += "POST", "https://api.github.com/graphql"
    (tmp_path / "body").write_text('{"query": "{viewer {login}}"}')

    status, out, _ = policy_cli(*args, "--body", "@body", p={"version": 1})
    assert status == 0 and out.endswith("it gets the github credential\n")

    status, out, _ = policy_cli(*args, "--body", '{"query": "mutation {a}"}', "-o", "json")
    answer = json.loads(out)
    assert (status, answer["verdict"], answer["credentials"]) == (1, "deny", [])

    status, out, err = policy_cli(*args)
    assert (status, out) == (2, "") and "depends on the body" in err


def test_a_registry_is_named_by_its_config(policy_cli):
    flags = "--provider", "npm", "--provider-config", "npm.url=https://npm.example.org/"
    args = "explain", "p.yaml", *flags, "--binary", "/opt/node"
    assert policy_cli(*args, "GET", "https://npm.example.org/a", p={"version": 1})[0] == 0
    assert policy_cli(*args, "PUT", "https://npm.example.org/a")[0] == 1


def expectations(*tests):
    return {"version": 1, "binary": CURL, "tests": list(tests)}


def test_expected_verdicts_that_hold(policy_cli):
    tests = expectations(
        {"request": f"POST {URL}", "body": call("a"), "expect": "allow", "rule": "api"},
        {"request": f"POST {URL}", "body": json.dumps(call("c")), "expect": "deny"},
        {"request": f"CONNECT {HOST}:443", "binary": "/opt/x", "expect": "deny"},
        {"request": f"CONNECT {HOST}:443", "binary": "/x", "parents": [CURL], "expect": "allow"},
        {"request": f"GET {URL}/..", "expect": "deny", "error": "invalid_request_target"},
    )
    saved_on_windows = "\ufeff" + text(tests).replace("\n", "\r\n")
    result = policy_cli("test", "p.yaml", "t.yaml", p=RPC, t=saved_on_windows)
    assert result == (0, "5 passed, 0 failed\n", "")


def test_each_failure_has_its_line_and_reason(policy_cli):
    tests = expectations(
        {"request": f"GET {URL}/v2/a", "expect": "allow"},
        {"name": "no\x1b[2J reads", "request": f"GET {URL}/v2/a", "expect": "deny"},
        {"request": f"GET {URL}/v2/a", "expect": "allow", "rule": "other"},
        {"request": f"GET {URL}/v2/100%", "expect": "deny"},
    )
    status, out, _ = policy_cli("test", "p.yaml", "t.yaml", p=REST, t=tests)
    assert status == 1 and out.endswith("1 passed, 3 failed\n")
    assert f"t.yaml:{line_of('tests[1]', tests)}: no\\x1b[2J reads: expected deny, got allow" in out
    assert "expected rule 'other'" in out and "malformed, so it tests no rule" in out


@pytest.mark.parametrize(
    ("tests", "words"),
    [
        (expectations(), "the list is empty"),
        ({"tests": [{"request": f"GET {URL}", "expect": "deny"}]}, "version"),
        (expectations({"request": f"GET {URL}", "expect": "denied"}), "allow, audit, deny"),
        (expectations({"request": f"GET {URL}", "expect": "deny", "bdy": ""}), "'body'?"),
        (expectations({"request": URL, "expect": "deny"}), "not METHOD URL"),
        (expectations({"request": f"GET {URL}", "binary": "curl", "expect": "deny"}), "absolute"),
        (expectations({"request": f"POST {URL}", "expect": "deny"}), "depends on the body"),
    ],
)
def test_a_faulty_test_is_not_a_verdict(policy_cli, tests, words):
    status, out, err = policy_cli("test", "p.yaml", "t.yaml", p=RPC, t=tests)
    assert (status, out) == (2, "")
    assert err.startswith("t.yaml:") and words in err
