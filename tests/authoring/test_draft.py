"""Learning and suggesting, from the decision function's verdicts to a policy that loads."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nacre._audit.event import Event, Flow
from nacre._audit.ocsf import Records
from nacre._audit.read import MAX_LINE_BYTES
from nacre._authoring import learn
from nacre._authoring.diff import diff
from nacre._authoring.draft import MAX_ENDPOINTS, draft
from nacre._authoring.draft_file import policy_text
from nacre._authoring.paths import path_pattern
from nacre._authoring.sightings import MAX_SIGHTINGS, Sighting, Sightings
from nacre._authoring.suggest import denials
from nacre._policy.decide import Denial, Engine
from nacre._policy.identity import Caller
from nacre._policy.learning import LearningEngine
from nacre._policy.load import parse_policy
from nacre._policy.target import canonical_target
from nacre._prover.subject import Secret, Subject, subject
from nacre._providers.catalog import find_profile
from tests.policy.build import (
    CURL,
    HOST,
    PYTHON,
    allow,
    connect,
    connects,
    endpoint,
    forwarded,
    judge,
    load,
    only,
    rest,
    text,
    warnings,
)

EMPTY = {"version": 1}
INTERNAL = "db.example.org"


@pytest.fixture(autouse=True)
def names(monkeypatch):
    monkeypatch.setattr(learn, "_not_public", lambda names: {INTERNAL} & set(names))


def events(engine, requests, caller=CURL, host=HOST, port=443):
    """What a supervisor would record."""
    flow, route = Flow(caller.path, 1, host, port), engine.connect(caller, host, port)
    if isinstance(route, Denial):
        return [Event(flow, "denied", error=route.error, reason=route.reason)]
    found = [Event(flow, "allowed", route.rule)]
    for request in requests:
        verdict, (method, target) = judge(route, request), request.split()
        event = Event(flow, "allowed", verdict.rule, method, "https", target.partition("?")[0])
        if denial := verdict.denial:
            outcome = "audited" if verdict.forward else "denied"
            event = event._replace(outcome=outcome, error=denial.error, reason=denial.reason)
        found.append(event)
    return found


def learner(document, credentialed=False):
    policy = load(document)
    bound = [
        Secret("KEY", "key", (e,)) for rule in policy.rules for e in rule.endpoints if credentialed
    ]
    sink = learn.Learner(Subject(policy, secrets=tuple(bound)))
    return sink, LearningEngine(sink.policy, {})


def learned(document, *requests, credentialed=False, **options):
    sink, engine = learner(document, credentialed)
    for event in events(engine, requests, **options):
        sink.record(event)
    return policy_text(text(document), sink.draft(), [])


def suggested(document, found):
    return policy_text(text(document), draft(denials(found), Subject(load(document))), [])


def denied(binary=CURL.path, host=HOST, port=443, method="", path="", **more):
    fields = {"error": "policy_denied", "reason": "not permitted"} | more
    return Event(Flow(binary, 1, host, port), "denied", "", method, "https", path, **fields)


@pytest.mark.parametrize(
    ("path", "pattern"),
    [
        ("/repos/acme/app/issues/7/comments", "/repos/acme/app/issues/[0-9]*/comments"),
        ("/2/tweets/1234.json", "/2/tweets/[0-9]*.json"),
        ("/jobs/123e4567-e89b-12d3-a456-426614174000", "/jobs/*[0-9]*"),
        ("/blobs/sha256:" + "a1" * 32, "/blobs/*[0-9]*"),
        ("/v1/batches/msg_01XFDUDYJgAACzvnptvVoYEL", "/v1/batches/*[0-9]*"),
        ("/v2/oauth2/ed25519/python3/internationalization", None),
        ("/simple/requests-2.32.3-py3-none-any.whl", None),
        ("/a*b/**", "/a[*]b/[*][*]"),
        ("/bot[CREDENTIAL]/send", "/bot?CREDENTIAL?/send"),
    ],
)
def test_ids_are_generalised_and_nothing_else(path, pattern):
    assert path_pattern(path) == (pattern or path)


SEGMENTS = st.sampled_from(
    ["a", "7", "7.gz", "*", "**", "{a,b}", "[a]", "%2F", "0123abcd", "'", ""]
)
REQUESTS = st.builds(
    lambda method, parts: f"{method} {canonical_target(('/' + '/'.join(parts)).encode(), True)[0]}",
    st.sampled_from(["GET", "HEAD", "POST", "PUT"]),
    st.lists(SEGMENTS, max_size=3),
)
BASES = st.sampled_from(
    [
        EMPTY,
        only(endpoint()),
        only(rest(access="read-only", enforcement="audit")),
        only(rest(host="*.example.org", path="/a/**", rules=[allow("GET", "/a/*")])),
        only(rest(rules=[allow("PUT", "/*/7")], deny_rules=[{"method": "*", "path": "/a/**"}])),
        only(rest(access="read-only", allow_encoded_slash=True)),
    ]
)


@settings(max_examples=80, derandomize=True, deadline=None)
@given(BASES, st.lists(REQUESTS, min_size=1, max_size=5), st.lists(REQUESTS), st.booleans())
def test_what_passed_while_learning_passes_again_and_no_more(base, requests, probes, credentialed):
    credentialed &= base not in (EMPTY, only(endpoint()))
    learning = learner(base, credentialed)[1].connect(PYTHON, HOST, 443)
    passed = forwarded(learning, *requests)
    written = learned(base, *requests, credentialed=credentialed, caller=PYTHON)
    assert not warnings(written)
    assert connects(written, caller=PYTHON) == bool(passed)
    assert not connects(written, "other.example.org", caller=PYTHON)
    if passed:
        route = connect(written, caller=PYTHON)
        assert forwarded(route, *passed) == passed
        assert not forwarded(route, "DELETE " + passed[0].split()[1], "GET /never/seen")
        assert set(forwarded(route, *probes)) <= set(forwarded(learning, *probes))


def test_learning_opens_nothing_but_public_addresses():
    engine = learner(EMPTY)[1]
    route = engine.connect(CURL, HOST, 443)
    assert route.address("192.88.99.1") is None and not route.any_address
    for ip in ("10.0.0.1", "169.254.169.254", "127.0.0.1", "::ffff:10.0.0.1", "fd00:ec2::254"):
        assert route.address(ip).error == "ssrf_denied"
        assert isinstance(engine.connect(CURL, ip, 80), Denial)
    assert not isinstance(engine.connect(CURL, "192.88.99.1", 80), Denial)
    for host, port in (("host.nacre.internal", 80), (HOST, 6443)):
        assert isinstance(engine.connect(CURL, host, port), Denial)
    assert isinstance(engine.connect(Caller("/x", doubt="deleted"), HOST, 443), Denial)


def test_the_ordinary_engine_does_not_learn():
    assert isinstance(Engine(learner(EMPTY)[0].policy, {}).connect(CURL, HOST, 443), Denial)


def test_an_internal_host_keeps_its_request_rules_and_its_programs():
    engine = learner(only(rest(host=INTERNAL, access="read-only")))[1]
    listed, other = (engine.connect(caller, INTERNAL, 443) for caller in (CURL, PYTHON))
    assert forwarded(listed, "GET /", "DELETE /") == ["GET /"]
    assert listed.address("10.0.0.1") is None
    assert other.address("10.0.0.1")


def test_a_host_that_turns_out_internal_gets_no_rule():
    assert connects(learned(EMPTY, "GET /"))
    written = learned(EMPTY, "GET /", host=INTERNAL)
    assert not load(written).rules and f"#   {INTERNAL}:443: " in written


def test_with_a_credential_a_new_program_gets_no_more_than_the_rules_gave():
    rules = [
        allow("GET", "/bugs/7"),
        allow("GET", "/notes/*"),
        allow("PUT", "/a", query={"b": "c"}),
    ]
    base = only(rest(rules=rules, deny_rules=[{"method": "GET", "path": "/notes/13"}]))
    requests = "GET /bugs/7", "GET /notes/1", "PUT /a?b=c", "DELETE /bugs/7"
    route = connect(learned(base, *requests, credentialed=True, caller=PYTHON), caller=PYTHON)
    others = "GET /notes/2", "GET /bugs/8", "GET /notes/13", "PUT /a?b=d"
    assert forwarded(route, *requests, *others) == [*requests[:3], "GET /notes/2"]


def test_what_the_policy_allows_already_is_not_drafted():
    base = only(rest(rules=[allow("GET", "/a", query={"b": "c"})]))
    assert learned(base, "GET /a?b=c") == text(base)
    assert forwarded(connect(learned(base, "GET /a?b=d")), "GET /a?b=d")


@pytest.mark.parametrize("other", [endpoint(tls="skip"), endpoint(protocol="tcp")])
def test_a_draft_agrees_with_an_uninspected_neighbour(other):
    assert connects(learned(only(other), "GET /", caller=PYTHON), caller=PYTHON)


COMMENTED = """\
# ours
version: 1
network_policies:   # note

    # why
    curl:
        binaries: [{path: /opt/curl}]
        endpoints: [{host: a.example.org, port: 22}]
landlock: {compatibility: hard_requirement}"""


@pytest.mark.parametrize(
    "base",
    [
        COMMENTED,
        COMMENTED.replace("\n", "\r\n"),
        json.dumps(only(endpoint(port=22))),
        "network_policies: {}\nversion: 1  # ours",
        "version: 1  # ours\nnetwork_policies:",
    ],
)
def test_the_users_own_policy_is_kept(base):
    written, before = learned(base, "GET /"), load(base)
    assert connects(written)
    assert len(load(written).rules) == len(before.rules) + 1
    assert load(written).landlock == before.landlock
    assert all(line in written for line in base.splitlines() if "#" in line)


def test_suggestions_converge_in_rounds():
    document, requests, log = EMPTY, ["GET /a", "POST /a/7"], []
    for passing in (["GET /a"], requests, requests):
        log += events(Engine(load(document), {}), requests)
        document = suggested(document, log)
        assert forwarded(connect(document), *requests, "DELETE /a/7") == passing
    assert len(load(document).rules) == 2
    assert suggested(document, log) == document


def test_a_refused_program_is_offered_only_the_reads_of_the_others():
    base = only(
        rest(rules=[allow("*", "/a"), allow("POST", "/b")]),
        rest(path="/graphql", protocol="graphql", access="full"),
    )
    route = connect(suggested(base, [denied(PYTHON.path)]), caller=PYTHON)
    assert forwarded(route, "GET /a", "PUT /a", "POST /b", "GET /b") == ["GET /a"]
    assert [g.endpoint.access for g in route.grants if g.endpoint.path] == ["read-only"]


def test_a_denied_tool_is_drafted_by_name():
    options = {"allow_all_known_mcp_methods": True}
    rules = {"rules": [{"allow": {"tool": "search"}}], "deny_rules": [{"tool": "drop"}]}
    base = only(rest(protocol="mcp", mcp=options, **rules))
    tools = "push", "*", "drop"
    log = [denied(method="POST", path="/", detail=f"tools/call {tool}") for tool in tools]
    route = connect(suggested(base, log))

    def passes(tool):
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool}}
        headers = [(b"content-type", b"application/json"), (b"mcp-protocol-version", b"2025-11-25")]
        return route.request_with_body(
            "POST", "/", None, headers, json.dumps(call).encode()
        ).forward

    assert list(map(passes, ["search", "push", "drop", "other"])) == [True, True, False, False]


@pytest.mark.parametrize(
    "event",
    [
        denied(host="*.example.org"),
        denied(host="**"),
        denied(host=""),
        denied(host="a.org\n    - host: b.org"),
        denied(host="169.254.169.254"),
        denied(host="10.0.0.1"),
        denied(host="::ffff:10.0.0.1"),
        denied(host="0xa.1"),
        denied(host="167772161"),
        denied(host="metadata.google.internal"),
        denied(host="host.nacre.internal"),
        denied(host="localhost"),
        denied(port=0),
        denied(port=1 << 20),
        denied(port=6443),
        denied(binary="**"),
        denied(binary="/a\nb"),
        denied(method="*", path="/"),
        denied(method="GET", path="**"),
        denied(method="GET", path="/a/../b"),
        denied(method="GET", path="/\u2028"),
        denied(method="GET", path="/" + "*" * 4000),
        denied(error="ssrf_denied"),
        denied(method="GET", path="/a", reason="GET /a blocked by deny rule"),
        denied(error="x", reason="\nnetwork_policies: {all: {}}\x85\u2028\x1b[2J"),
    ],
)
def test_what_a_hostile_log_cannot_get(event):
    written = suggested(EMPTY, [event])
    assert not load(written).rules
    assert "# Left out:" in written and all(map(str.isprintable, written.split("\n")))


def test_globs_and_yaml_in_a_log_stay_literal():
    binary, path = '/**/x": {a, #', "/**/',a:"
    written = suggested(EMPTY, [denied(binary, method="GET", path=path)])
    route = connect(written, caller=Caller(binary))
    assert forwarded(route, f"GET {path}", "GET /a/',a:") == [f"GET {path}"]
    assert not connects(written, caller=Caller('/a/x": {a, #'))


def test_a_place_whose_address_was_refused_is_not_drafted():
    request = denied(method="GET", path="/")
    assert load(suggested(EMPTY, [request])).rules
    assert not load(suggested(EMPTY, [request, denied(error="ssrf_denied")])).rules


def test_a_flood_still_gives_a_policy_that_loads():
    flood = [denied(host=f"h{n}.example.org") for n in range(MAX_ENDPOINTS + 200)]
    written = suggested(EMPTY, flood)
    assert len(load(written).rules[0].endpoints) == MAX_ENDPOINTS
    assert written.endswith("#   and more\n")


def test_many_ids_do_not_crowd_out_a_new_path():
    sightings = Sightings()
    for path in (*(f"/a/{n}" for n in range(MAX_SIGHTINGS + 9)), "/b"):
        sightings.add(Sighting(CURL.path, HOST, 443, "GET", path))
    assert len(sightings.counts) == MAX_SIGHTINGS + 1 and not sightings.left_out


def test_the_command_reads_what_it_can_of_a_damaged_log(policy_cli, tmp_path):
    record = Records("e").next(denied(method="PUT", path="/a/7"), 0).strip()
    junk = [b"[" * 9000, b"\xff\xfe", b"7", b'{"class_uid": 4001, "actor": []}', record[:50]]
    junk.append(b" " * MAX_LINE_BYTES + record.replace(b"PUT", b"POST"))
    (tmp_path / "log").write_bytes(b"\xef\xbb\xbf" + b"\r\n\r\n".join([record, *junk]))

    status, out, err = policy_cli("suggest", "log")

    assert (status, err) == (0, "nacre: lines of the log that could not be read: 6\n")
    assert forwarded(connect(out), "PUT /a/8", "POST /a/8") == ["PUT /a/8"]
    assert parse_policy(out, "draft")[1] == []


@pytest.mark.parametrize(("log", "words"), [("p.yaml", "no line is a record"), (".", "directory")])
def test_a_file_that_is_no_log(policy_cli, log, words):
    status, out, err = policy_cli("suggest", log, p=EMPTY)
    assert (status, out) == (2, "") and words in err


@pytest.mark.parametrize("caller", [CURL, PYTHON])
def test_a_draft_never_drops_a_pin_on_the_query(caller):
    pinned = only(rest(rules=[allow("GET", "/find", query={"repo": "acme"})]))
    written = suggested(pinned, [denied(caller.path, method="GET", path="/find")])
    asked = "GET /find?repo=acme", "GET /find?repo=other"
    assert forwarded(connect(written, caller=caller), *asked) == [asked[0]]


@pytest.mark.parametrize("program", ["/usr/bin/curl", "/usr/bin/gh"])
def test_a_draft_beside_a_provider_takes_nothing_from_it(program):
    profiles = [find_profile("github")[0]]
    old = subject(load(EMPTY), profiles)
    seen = denials([denied(program, "api.github.com", method="POST", path="/repos/a/b/issues")])
    new = subject(load(policy_text(text(EMPTY), draft(seen, old), [])), profiles)
    found = diff(old, new)
    assert found.granted and not found.removed
