"""The diff's sentences and the risk check, for each kind of change."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nacre._authoring.diff import diff
from nacre._authoring.diff_report import as_markdown, as_text
from nacre._policy.decide import Route
from nacre._policy.load import parse_unvalidated
from nacre._prover.risk import CATEGORIES, assess
from nacre._prover.subject import subject
from nacre._providers.catalog import find_profile
from tests.policy.build import (
    CURL,
    HOST,
    PYTHON,
    allow,
    connect,
    endpoint,
    forwarded,
    load,
    network,
    only,
    rest,
    rule,
    text,
)

EMPTY = {"version": 1}
READ = only(rest(access="read-only"))
GITHUB = "api.github.com"
NO_ADMIN = [{"method": "*", "path": "/admin/**"}]
FILTER = {"f": {"middleware": "openshell/regex", "endpoints": {"include": [HOST]}}}


def compared(old, new, providers=(), **options):
    profiles = [find_profile(name)[0] for name in providers]
    return diff(subject(load(old), profiles), subject(load(new), profiles), **options)


def rules(*matchers, **fields):
    return only(rest(rules=[{"allow": matcher} for matcher in matchers], **fields))


def tools(*names, **options):
    calls = ({"method": "tools/call", "tool": name} for name in names)
    return rules(*calls, protocol="mcp", mcp=options)


def files(**fields):
    return EMPTY | {"filesystem_policy": {"include_workdir": True} | fields}


CHANGES = {
    "a new host": (EMPTY, READ, f"curl can now GET and OPTIONS {HOST}/**", "new_host"),
    "any body": (
        EMPTY,
        only(rest(rules=[allow("POST", "/graphql")])),
        f"curl can now POST to {HOST}/graphql, with any body",
        "new_host",
    ),
    "slashes and addresses": (
        EMPTY,
        only(
            rest(
                rules=[allow("PUT", "/*")],
                allow_encoded_slash=True,
                allowed_ips=["10.0.0.0/16"],
            )
        ),
        f"curl can now PUT to {HOST}/*, also with %2F in the path, at addresses in 10.0.0.0/16",
        "internal_reach new_host",
    ),
    "a new method": (
        READ,
        only(rest(access="read-only"), rest(rules=[allow("POST", "/a", query={"b": "c"})])),
        f"curl can now POST to {HOST}/a with the query {{b: c}}",
        "capability_expansion",
    ),
    "a wider path": (
        only(rest(rules=[allow("PUT", "/a/*")])),
        only(rest(rules=[allow("PUT", "/a/**")])),
        f"curl can now PUT to {HOST}/a/**",
        "path_expansion",
    ),
    "a mutation": (
        only(rest(protocol="graphql", access="read-only")),
        rules(
            {"operation_type": "query"},
            {"operation_type": "mutation", "fields": ["a", "b"]},
            protocol="graphql",
        ),
        f"curl can now run any GraphQL mutation on a or b at {HOST}:443",
        "operation_expansion",
    ),
    "a tool": (
        tools("a"),
        tools("a", "b"),
        f"curl can now call the MCP tool b at {HOST}:443",
        "operation_expansion",
    ),
    "a JSON-RPC method": (
        rules({"method": "a"}, protocol="json-rpc"),
        rules({"method": "*"}, protocol="json-rpc"),
        f"curl can now call any JSON-RPC method at {HOST}:443",
        "operation_expansion",
    ),
    "WebSocket text": (
        only(rest(protocol="websocket", access="read-only")),
        only(rest(protocol="websocket", access="read-write")),
        f"curl can now send WebSocket text to {HOST}/**",
        "capability_expansion",
    ),
    "no inspection": (
        READ,
        only(endpoint(tls="skip")),
        f"curl can now send anything to {HOST}:443, uninspected",
        "uninspected_traffic",
    ),
    "audit": (
        READ,
        only(rest(access="read-only", enforcement="audit")),
        f"curl can now send any request to {HOST}:443, whose rules are only logged",
        "enforcement_dropped",
    ),
    "a deny rule": (
        only(rest(access="full", deny_rules=NO_ADMIN)),
        only(rest(access="full")),
        f'curl can now use any method on {HOST}/**, even where {{method: "*", path: "/admin/**"}}'
        " was denied",
        "deny_dropped",
    ),
    "a wildcard host": (
        EMPTY,
        only(rest(host="*.example.org", rules=[allow("GET", "/")])),
        "curl can now GET *.example.org/",
        "wildcard new_host",
    ),
    "any program": (
        READ,
        only(rest(access="read-only"), binaries=["/**"]),
        f"any program can now GET and OPTIONS {HOST}/**",
        "wildcard",
    ),
    "a program, to what others have": (
        READ,
        only(rest(access="read-only"), binaries=[CURL.path, "/tmp/curl"]),
        f"/tmp/curl can now GET and OPTIONS {HOST}/**",
        "",
    ),
    "a program, to more": (
        READ,
        network(
            api=rule(rest(access="read-only")),
            more=rule(rest(rules=[allow("DELETE", "/a")]), binaries=[PYTHON.path]),
        ),
        f"python3.11 (and every program that it starts) can now DELETE {HOST}/a",
        "capability_expansion",
    ),
    "a program, past a deny rule": (
        only(rest(access="full", deny_rules=NO_ADMIN)),
        network(
            api=rule(rest(access="full", deny_rules=NO_ADMIN)),
            more=rule(rest(rules=[allow("PUT", "/admin/a")]), binaries=[PYTHON.path]),
        ),
        f"python3.11 (and every program that it starts) can now PUT to {HOST}/admin/a",
        "deny_dropped",
    ),
    "an internal address": (
        EMPTY,
        only(endpoint(host="10.0.0.1", port=5432)),
        "curl can now send anything to 10.0.0.1:5432, uninspected",
        "uninspected_traffic internal_reach new_host",
    ),
    "the machine outside": (
        EMPTY,
        only(rest(host="host.nacre.internal", port=80, rules=[allow("GET", "/")])),
        "curl can now GET host.nacre.internal:80/",
        "internal_reach new_host",
    ),
    "a metadata service": (
        EMPTY,
        only(rest(host="100.100.100.200", port=80, rules=[allow("GET", "/")])),
        "curl can now GET 100.100.100.200:80/",
        "link_local_reach internal_reach new_host",
    ),
    "more addresses": (
        only(endpoint(allowed_ips=["192.88.99.1"])),
        only(endpoint(allowed_ips=["192.88.99.0/24"])),
        f"curl can now reach {HOST}:443 at addresses in 192.88.99.0/24",
        "address_expansion",
    ),
    "middleware": (
        READ | {"network_middlewares": FILTER},
        READ,
        f"curl can now reach {HOST}:443 without the middleware f",
        "middleware_dropped",
    ),
    "a path": (files(), files(read_write=["/srv"]), "programs can now write /srv", "file_access"),
    "the work folder": (
        files(include_workdir=False, read_write=["/srv"]),
        files(read_write=["/srv"]),
        "programs can now write the work folder",
        "file_access",
    ),
    "a hidden file": (
        files(deny=[".env"]),
        files(),
        "programs can now see files matching .env",
        "deny_dropped",
    ),
    "Landlock": (
        EMPTY | {"landlock": {"compatibility": "hard_requirement"}},
        EMPTY,
        "the sandbox can now start without Landlock",
        "isolation_changed",
    ),
}


@pytest.mark.parametrize(("old", "new", "sentence", "risks"), CHANGES.values(), ids=CHANGES)
def test_a_change_and_its_reverse(old, new, sentence, risks):
    found = compared(old, new)
    assert [change.sentence for change in found.granted] == [sentence]
    assert list(dict.fromkeys(risk.category for risk in found.risks)) == risks.split()
    assert (found.result, found.undecided) == ("wider", ())
    back = compared(new, old)
    assert any(" no longer " in change.sentence for change in back.removed)
    assert bool(back.granted) == bool(found.removed)


def test_a_credential_is_named():
    new = only(rest(host=GITHUB, rules=[allow("POST", "/repos/acme/**")]))
    found = compared(EMPTY, new, ["github"])
    sentence = f"curl can now POST to {GITHUB}/repos/acme/** with the github credential"
    assert [change.sentence for change in found.granted] == [sentence]
    assert str(found.risks[0]) == f"credential_reach_expansion: {GITHUB}:443 via /usr/bin/curl"
    assert found.risks[0].providers == ("github",)

    relayed = only(endpoint(host=GITHUB, allow_uninspected_credentials=True))
    assert compared(EMPTY, relayed, ["github"]).risks[0].category == "l7_bypass_credentialed"


def test_asking_for_a_blocked_address_is_a_risk_once():
    asking = only(endpoint(host="169.254.169.254", port=80))
    found = compared(EMPTY, asking)
    assert (found.result, [risk.category for risk in found.risks]) == ("same", ["link_local_reach"])
    assert not compared(asking, asking).risks


def test_another_wording_is_no_change():
    spelled = [allow(method, "/**") for method in ("OPTIONS", "GET")] + [allow("HEAD", "/a")]
    new = network(other=rule(rest(rules=spelled)), unused=rule(endpoint(), binaries=[]))
    assert compared(READ, new) == ((), (), (), (), "same")


def test_a_part_that_is_taken_away_is_not_called_the_whole():
    found = compared(only(rest(access="read-write")), only(rest(rules=[allow("GET", "/a")])))
    assert (found.result, found.risks) == ("narrower", ())
    some, whole = (change.sentence for change in found.removed)
    assert some.startswith(f"curl can no longer GET {HOST}/** in all cases (not ")
    assert whole == f"curl can no longer OPTIONS, POST, PUT and PATCH {HOST}/**"


def test_a_rule_that_admits_no_program_does_not_hide_a_gain():
    def for_any_program(**rules):
        policy = parse_unvalidated(text(network(**rules)), "policy.yaml")
        opened = (r._replace(any_program=r.origin) if r.binaries else r for r in policy.rules)
        return subject(policy._replace(rules=tuple(opened)))

    wide = rule(endpoint(host="*.example.org"))
    idle = rule(rest(host="a.example.org", access="full"), binaries=[])
    read = rule(rest(host="bb.example.org", access="full"))
    new = for_any_program(wide=wide)
    assert not assess(for_any_program(wide=wide, idle=idle), new).risks
    (risk,) = assess(for_any_program(wide=wide, idle=idle, read=read), new).risks
    assert risk.category == "uninspected_traffic"


def test_what_is_undecided_is_a_risk():
    late = assess(subject(load(READ)), subject(load(only(rest(access="full")))), timeout=0)
    assert late.risks
    odd = parse_unvalidated(text(only(rest(access="most"))), "new")
    found = diff(subject(load(READ)), subject(odd))
    assert (found.result, [risk.category for risk in found.risks]) == ("undecided", ["undecided"])


PATHS, METHODS = ["/a", "/a/*", "/**"], ["GET", "POST", "*"]
MATCHERS = st.fixed_dictionaries(
    {"method": st.sampled_from(METHODS), "path": st.sampled_from(PATHS)}
)
RULES = st.builds(
    lambda allows, denies, caller: rule(
        rest(rules=[{"allow": matcher} for matcher in allows], deny_rules=denies),
        binaries=[caller.path],
    ),
    st.lists(MATCHERS, min_size=1, max_size=2),
    st.lists(MATCHERS, max_size=1),
    st.sampled_from([CURL, PYTHON]),
)
POLICIES = st.builds(network, a=RULES, b=RULES)


def passing(document, caller):
    route = connect(document, caller=caller)
    requests = [f"{m} {path}" for m in ("GET", "POST", "PUT") for path in ("/a", "/a/b", "/c")]
    return set(forwarded(route, *requests)) if isinstance(route, Route) else set()


@settings(max_examples=40, derandomize=True, deadline=None)
@given(POLICIES, POLICIES)
def test_no_gain_goes_unsaid_and_none_that_is_new_to_all_is_free_of_risk(old, new):
    found = compared(old, new)
    assert {risk.category for risk in found.risks} <= set(CATEGORIES) - {"undecided"}
    for caller in (CURL, PYTHON):
        name = caller.path.rpartition("/")[2]
        for before, after, said in ((old, new, found.granted), (new, old, found.removed)):
            if passing(after, caller) - passing(before, caller):
                assert any(name in change.sentence.partition(" can ")[0] for change in said)
        if passing(new, caller) - passing(old, CURL) - passing(old, PYTHON):
            assert found.risks


def test_a_policys_text_stays_text():
    hostile = "\n```\n# @all <img src=x> \x1b[2J\u202e"
    new = network(**{hostile: rule(rest(rules=[allow("GET", "/**")]), binaries=[f"/{hostile}"])})
    found = compared(EMPTY, json.dumps(new | files(read_only=[f"/{hostile}"])))
    assert len(found.granted) == 2
    assert all(map(str.isprintable, as_text(found).split("\n")))
    outside_code = as_markdown(found).split("\n```")[::2]
    assert "@all" in as_markdown(found) and "@all" not in "".join(outside_code)


def test_the_commands_formats_and_statuses(policy_cli):
    odd = only(rest(access="most"))
    status, out, _ = policy_cli("diff", "a.yaml", "b.yaml", "-o", "json", a=EMPTY, b=READ, c=odd)
    report = json.loads(out)
    assert (status, report["schema_version"], report["result"]) == (1, 1, "wider")
    assert report["granted"][0] | {"sentence": ""} == {
        "sentence": "",
        "rule": "api",
        "source": "b.yaml",
        "line": 5,
    }
    assert report["risks"][0]["category"] == "new_host"

    status, out, _ = policy_cli("diff", "b.yaml", "a.yaml", "-o", "markdown")
    assert status == 0 and "```diff\n- curl can no longer GET" in out
    assert policy_cli("diff", "b.yaml", "c.yaml")[0] == 3
    assert policy_cli("diff", "b.yaml", "missing.yaml")[:2] == (2, "")


def test_listing_addresses_is_not_said_to_take_them_all_away():
    found = compared(only(endpoint()), only(endpoint(allowed_ips=["10.0.0.0/16"])))
    assert any("at whichever internal address" in change.sentence for change in found.removed)
    (risk, _) = compared(EMPTY, only(rest(access="full", allowed_ips=["10.0.0.0/16"]))).risks
    assert str(risk) == f"internal_reach: {HOST}:443 at 10.0.0.0/16 via /usr/bin/curl"
