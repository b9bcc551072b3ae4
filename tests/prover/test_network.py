"""What is found, and who is blamed for it."""

import pytest

from nacre._policy.compose import allow_rule, extend
from nacre._prover import replay
from nacre._prover.compare import compare
from nacre._prover.output import one_per_rule
from nacre._prover.subject import subject
from tests.policy.build import CURL, PYTHON, allow, endpoint, line_of, network, only, rest, rule
from tests.prover.sides import EXCEEDS, WITHIN, check, side

FULL = rest(access="full")
GET = {"method": "GET", "path": "/**"}


def body(protocol, *allows, **fields):
    rules = [{"allow": matcher} for matcher in allows]
    return endpoint(protocol=protocol, enforcement="enforce", rules=rules, **fields)


def tool(name, **arguments):
    return {"method": "tools/call", "tool": name, "arguments": arguments}


def gets(*paths, **fields):
    return rest(rules=[allow("GET", path) for path in paths], **fields)


def query(*fields):
    return {"operation_type": "query", "fields": list(fields)}


# The narrower endpoint, the wider one, and the kind of finding that the wider gets.
PAIRS = {
    "path": (gets("/a/*"), gets("/a/**"), "request"),
    "a path's stem": (gets("/a/**"), gets("/a{,/**}"), "request"),
    "a class": (gets("/[a-c]"), gets("/?"), "request"),
    "a placeholder in a path": (gets("/bot[!A[]*"), gets("/bot[!A]*"), "request"),
    "HEAD": (rest(rules=[allow("HEAD", "/a")]), gets("/a"), "request"),
    "preset": (rest(access="read-only"), rest(access="read-write"), "request"),
    "deny": (rest(access="full", deny_rules=[GET]), FULL, "request"),
    "audit": (gets("/a"), gets("/a", enforcement="audit"), "request"),
    "encoded slash": (FULL, rest(access="full", allow_encoded_slash=True), "request"),
    "strict_query": (gets("/a", strict_query=True), gets("/a"), "request"),
    "a dot in a query": (
        rest(rules=[allow("GET", "/a", query={"v": "*"})]),
        rest(rules=[allow("GET", "/a", query={"v": "**"})]),
        "request",
    ),
    "no protocol": (FULL, endpoint(), "uninspected"),
    "tls: skip": (endpoint(), endpoint(tls="skip"), "uninspected"),
    "wildcard": (endpoint(host="*.example.org"), endpoint(host="**.example.org"), "connection"),
    "port": (endpoint(), endpoint(port=..., ports=[443, 80]), "connection"),
    "addresses": (endpoint(allowed_ips=["10.0.0.0/9"]), endpoint(), "address"),
    "NAT64": (
        endpoint(allowed_ips=["8.0.0.0/8"]),
        endpoint(allowed_ips=["8.0.0.0/8", "64:ff9b::808:808"]),
        "address",
    ),
    "fields together": (
        body("graphql", query("a"), query("b")),
        body("graphql", query("a", "b")),
        "operation",
    ),
    "body size": (
        body("graphql", query("a")),
        body("graphql", query("a"), graphql_max_body_bytes=70_000),
        "operation",
    ),
    "JSON-RPC": (body("json-rpc", {"method": "a"}), body("json-rpc", {"method": "*"}), "operation"),
    "tool": (body("mcp", tool("get_*")), body("mcp", tool("g*")), "operation"),
    "argument": (body("mcp", tool("t", r="a/*")), body("mcp", tool("t", r="**")), "operation"),
    "a long tool name": (
        body("mcp", tool("t" * 129)),
        body("mcp", tool("t" * 129), mcp={"strict_tool_names": False}),
        "operation",
    ),
    "text messages": (
        body("websocket", GET),
        body("websocket", GET, GET | {"method": "WEBSOCKET_TEXT"}),
        "request",
    ),
    "GraphQL under REST": (body("graphql", query("a")), FULL, "request"),
}


@pytest.mark.parametrize("name", PAIRS)
def test_the_narrower_is_within_and_the_wider_exceeds(name):
    narrow, wide, kind = PAIRS[name]
    assert check(only(narrow), only(wide)).result == WITHIN
    assert {finding.kind for finding in check(only(wide), only(narrow)).findings} == {kind}


def test_several_rules_of_the_boundary_cover_one_together():
    halves = [endpoint(allowed_ips=["10.0.0.0/9", "10.128.0.0/9"])]
    assert check(only(endpoint(allowed_ips=["10.0.0.0/8"])), only(*halves)).result == WITHIN
    assert check(only(gets("/{a,b}")), only(gets("/a"), gets("/b"))).result == WITHIN
    assert check(only(gets("/{a,b,c}")), only(gets("/a"), gets("/b"))).result == EXCEEDS


def test_an_exact_name_exceeds_a_wildcard_by_its_internal_addresses():
    wild = only(endpoint(host="*.example.org"))
    (finding,) = check(only(endpoint()), wild).findings
    assert (finding.kind, finding.witness.address) == ("address", "10.0.0.1")
    assert check(only(endpoint(allowed_ips=["8.0.0.0/8"])), wild).result == WITHIN


def test_each_offending_rule_is_named_with_its_line_and_the_others_are_not():
    candidate = only(gets("/ok/a", "/no/a", "/ok/b", "/{ok,no}/c"))
    findings = one_per_rule(check(candidate, only(gets("/ok/*"))).findings)
    at = "network_policies.api.endpoints[0].rules[{}].allow"
    assert {(f.origin.line, f.witness.path) for f in findings} == {
        (line_of(at.format(1), candidate), "/no/a"),
        (line_of(at.format(3), candidate), "/no/c"),
    }


def test_there_is_a_finding_for_each_new_method_and_binary_and_dropped_deny():
    both = [CURL.path, PYTHON.path]
    answer = check(only(rest(access="read-write"), binaries=both), only(rest(access="read-only")))
    assert {(f.kind, f.binary.path, f.matcher.method) for f in answer.findings} == {
        *(("request", CURL.path, method) for method in ("POST", "PUT", "PATCH")),
        *(
            ("connection", PYTHON.path, m)
            for m in ("GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH")
        ),
    }
    denies = [GET | {"path": "/a"}, GET | {"path": "/b"}]
    answer = check(only(gets("/**")), only(gets("/**", deny_rules=denies)))
    assert [f.deny_rule.path for f in answer.findings] == ["/a", "/b"]


def test_a_deny_that_comes_with_an_ancestor_counts():
    guard = rule(gets("/a", deny_rules=[GET | {"path": "/b"}]), binaries=[PYTHON.path])
    boundary = network(api=rule(gets("/**")), guard=guard)
    (finding,) = check(only(gets("/**")), boundary).findings
    assert set(finding.witness.programs) == {CURL.path, PYTHON.path}
    assert check(only(gets("/a")), boundary).result == WITHIN


def test_a_rule_with_no_binaries_counts_for_any_identity():
    (finding,) = check(only(endpoint(), binaries=[]), {"version": 1}).findings
    assert finding.witness.programs is None
    assert check(only(endpoint(), binaries=[]), only(endpoint())).result == WITHIN


def test_a_rule_for_any_program_needs_a_boundary_that_takes_all():
    candidate = subject(extend(side({"version": 1}).policy, [allow_rule("api.example.org")]))
    assert check(candidate, only(endpoint(), binaries=["/usr/**"])).result == EXCEEDS
    answer = check(candidate, only(endpoint(), binaries=["/**"]))
    assert answer.result == WITHIN
    assert any("cannot be identified" in assumption for assumption in answer.assumptions)


def test_a_program_in_doubt_escapes_the_candidates_own_deny():
    guarded = only(rest(access="full", deny_rules=[GET]), binaries=["/**"])
    candidate = subject(extend(side(guarded).policy, [allow_rule("api.example.org")]))
    assert {f.witness.programs for f in check(candidate, guarded).findings} == {()}


def test_middleware_must_be_kept_as_strict_and_in_order():
    def filtered(*entries):
        everywhere = {"endpoints": {"include": ["*.example.org"]}}
        listed = {f"m{n}": {"order": n} | everywhere | entry for n, entry in enumerate(entries)}
        return only(FULL) | {"network_middlewares": listed}

    regex, cards = {"middleware": "openshell/regex"}, {"middleware": "example/cards"}
    boundary = filtered(regex, cards)
    assert check(filtered(regex | {"config": {"mode": "redact"}}, cards), boundary).result == WITHIN
    elsewhere = {"endpoints": {"include": ["*.example.org"], "exclude": ["api.*.org"]}}
    for changed in ({"on_error": "fail_open"}, {"config": {"a": 1}}, {"order": -1}, elsewhere):
        (finding,) = check(filtered(regex, cards | changed), boundary).findings
        assert (finding.kind, finding.middleware.key) == ("middleware", "m1")


def test_equal_rules_differ_if_another_one_supplies_the_options():
    logged, enforced = rule(gets("/a", enforcement="audit")), rule(gets("/a"))
    candidate = network(_a=logged, b=enforced)
    assert check(candidate, network(a=logged, b=enforced)).result == WITHIN
    assert check(candidate, network(_provider_a=logged, b=enforced)).result == EXCEEDS


def test_a_witness_that_fails_its_replay_is_not_shown_and_not_passed(monkeypatch):
    monkeypatch.setattr(replay.Replay, "excess", lambda *_: None)
    answer = compare(side(only(gets("/a"))), side(only(gets("/b"))))
    assert (answer.result, answer.undecided[0].code) == ("inconclusive", "invalid_witness")


@pytest.mark.parametrize(
    "fields",
    [
        *({"protocol": "grpc"}, {"tls": "terminate"}, {"allowed_ips": ["127.0.0.0/8"]}),
        *({"host": host} for host in ("*a*", "example.org.", "é.org", "[a-z]*.example.org")),
    ],
)
def test_what_has_no_known_meaning_is_unsupported(fields):
    assert check(only(endpoint(**fields)), only(endpoint(host="**"))).undecided[0].result == (
        "unsupported"
    )
