from hashlib import sha256
from urllib.parse import urlencode

import graphql
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nacre._policy.bodies.graphql_document import read_operation
from nacre._policy.compose import default_policy, extend
from nacre._policy.decide import Engine
from nacre._policy.identity import Caller
from nacre._providers.catalog import find_profile
from nacre._providers.profile import provider_rule
from tests.policy.bodies.asking import allowed_as, endpoint, outcome, route, send, suggested, words

READ_ONLY = {"protocol": "graphql", "access": "read-only"}
FULL = {"protocol": "graphql", "access": "full"}
RULES = endpoint(
    "graphql",
    {"operation_type": "query"},
    {"operation_type": "MUTATION", "fields": ["add*", "close"]},
    {"operation_type": "mutation", "fields": ["star"]},
    {"operation_type": "subscription", "operation_name": "Watch*"},
    deny=[{"operation_type": "*", "fields": ["secret*", "addAdmin"]}],
)


def ask(to, text, **more):
    return send(to, {"query": text, **more})


@pytest.mark.parametrize(
    ("access", "expected"),
    [
        ("read-only", ["allowed", 403, 403]),
        ("read-write", ["allowed", "allowed", 403]),
        ("full", ["allowed"] * 3),
    ],
)
def test_presets(access, expected):
    to = route(READ_ONLY | {"access": access})
    kinds = ("query", "mutation", "subscription")
    assert [outcome(ask(to, f"{kind} {{a}}")) for kind in kinds] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{ viewer { secretKey } }", "allowed"),  # only root fields are matched
        ("{ viewer secrets }", 403),
        ("mutation { addNote close }", "allowed"),
        ("mutation { star }", "allowed"),
        ("mutation { addNote star }", 403),  # each is allowed, and by no one rule
        ("mutation { addAdmin }", 403),
        ("mutation { Close }", 403),
        ("mutation { drop: close }", "allowed"),
        ("mutation { close: drop }", 403),
        ("mutation { close __typename }", 403),
        ("mutation { close drop @skip(if: true) }", 403),
        ("mutation { ... on M { ... { close } } }", "allowed"),
        ("mutation { close ... on M { ... { drop } } }", 403),
        ("mutation { ...A } fragment A on M { ...B ...B } fragment B on M { close }", "allowed"),
        ("mutation { ...A } fragment A on M { close ...B } fragment B on M { drop }", 403),
        ("mutation { close { ...A } } fragment A on T { drop }", "allowed"),
        ('# mutation { drop }\r\n{ a(b: "} mutation { drop }") }', "allowed"),
        ('mutation { close(a: """ \\""" ) drop( """) }', "allowed"),
        ("# query\n,mutation,query,{,drop,}", 403),
        ("subscription WatchAll { a }", "allowed"),
        ("subscription Other { a }", 403),
        ("subscription { a }", 403),
    ],
)
def test_rules_mean_the_same_by_post_and_by_get(text, expected):
    to = route(RULES)
    assert outcome(ask(to, text)) == expected
    assert outcome(send(to, "", {}, "GET", query=urlencode({"query": text}))) == expected


def test_the_operation_named_is_the_one_judged():
    to, text = route(READ_ONLY), "query Viewer { a } mutation Drop { b }"
    assert allowed_as(ask(to, text, operationName="Viewer")) == "query Viewer"
    assert outcome(ask(to, text, operationName="Drop")) == 403


def test_every_operation_of_a_batch_must_be_allowed():
    to, good = route(READ_ONLY), {"query": "query A {a}", "operationName": None, "variables": None}
    assert send(to, [good] * 256).detail == "query A, query A, query A and 253 more"
    assert outcome(send(to, [good] * 257)) == 400
    assert outcome(send(to, [good, {"query": "mutation {a}"}, good])) == 403


def doubling(levels):
    parts = (f"fragment F{n} on Q {{ ...F{n + 1} ...F{n + 1} }}" for n in range(levels))
    return f"{{ ...F0 }} {' '.join(parts)} fragment F{levels} on Q {{ a }}"


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"query": "query A {a} query B {b}"}, "several operations"),
        ({"query": "query A {a} {b}", "operationName": "A"}, "several operations"),
        ({"query": "query A {a} mutation A {b}", "operationName": "A"}, "one name"),
        ({"query": "{a} {b}"}, "one name"),
        ({"query": "{...F} fragment F on Q {a} fragment F on Q {b}"}, "one name"),
        ({"query": "query A {a}", "operationName": "SECRET"}, "lacks the operation"),
        ({"query": "fragment F on Q {a}"}, "lacks the operation"),
        ({"query": "{a} type Q {a: Int}"}, "other than operations"),
        ({"query": "{...F}"}, "does not define"),
        ({"query": "{...F} fragment F on Q {a ...F}"}, "cycle"),
        ({"query": "{a} fragment F on Q {a {...G}} fragment G on Q {b {...F}}"}, "cycle"),
        ({"query": doubling(60)}, "spread out"),
        ({"query": "mutation {}"}, ""),
        ({"query": '{a(b: "c") "SECRET"}'}, "column 12"),
        ({"query": "{a" * 65 + "}" * 65}, "deep"),
        ({"query": "{a" * 9000 + "}" * 9000}, "64 levels"),
        ({"query": "{a(b: " + "[" * 9000 + "]" * 9000 + ")}"}, "64 levels"),
        ({"query": "{" + "a " * 15000 + "}"}, "15000 tokens"),
        ({"query": "{" + "a" * 257 + "}"}, "longer than"),
        ({"query": "{a #\rb\n}"}, "line break"),
        ({"query": "{a #\u2028b\n}"}, "line break"),
        ({"query": "{a #\0\n}"}, "control character"),
        ({"query": "\ufeff{a}"}, "byte order mark"),
        ({"query": ["{a}"]}, "not a string"),
        ({"query": "{a}", "operationName": 1}, "not a string"),
        ({"query": "{a}", "extensions": '{"persistedQuery": {}}'}, "not an object"),
        ({"query": "{a}", "extensions": {"PersistedQuery": {}}}, "letter case"),
        ({"query": "{a}", "doc_id": "1"}, "a key other than"),
        ({"query": "{a}", "id": 7}, "not a string"),
        ({"query": ""}, "no query"),
    ],
    ids=lambda value: ascii(value)[:50],
)
def test_a_doubtful_document_is_refused_under_audit_too(request_, cause):
    verdict = send(route(FULL | {"enforcement": "audit"}), request_)
    assert (outcome(verdict), verdict.denial.error) == (400, "invalid_graphql_request")
    assert cause in verdict.denial.reason
    assert "SECRET" not in words(verdict)


@pytest.mark.parametrize(
    "text",
    [
        doubling(14),
        "{a" * 64 + "}" * 64,
        "{" + "a " * 14000 + "}",
        "{...F0} fragment F1200 on Q {a}"
        + "".join(f" fragment F{n} on Q {{...F{n + 1}}}" for n in range(1200)),
        graphql.get_introspection_query(),
    ],
    ids=len,
)
def test_large_documents_within_the_limits_pass(text):
    assert outcome(ask(route(READ_ONLY), text)) == "allowed"


@pytest.mark.parametrize(
    ("query", "body", "expected"),
    [
        ("query={a}&operationName=&variables={}&extensions=&key=1", "", "allowed"),
        ("query={a}&query=mutation{a}", "", 400),
        ("query={a}&Query=mutation{a}", "", 400),
        ("query={a}&operation_name=B", "", 400),
        ("query={a}&doc_id=1", "", 400),
        ("query={a}&operationId=1", "", 400),
        ("query={a}&x=%ff", "", 400),
        ("query={a}", '{"query": "mutation {a}"}', 400),
        ("query={a}&documentId=1", "", 403),
        ('extensions={"persistedQuery":{"sha256Hash":"1"}}', "", 403),
        (None, "", 400),
    ],
)
def test_get(query, body, expected):
    assert outcome(send(route(READ_ONLY), body, method="GET", query=query)) == expected


REGISTRY = {
    "graphql_persisted_queries": {
        "read": {"operation_type": "query", "operation_name": "Read", "fields": ["a"]},
        "close": {"operation_type": "Mutation", "fields": ["close"]},
        "drop": {"operation_type": "mutation", "fields": ["drop"]},
        "vague": {"operation_type": "mutation"},
    }
}


def hashed(key):
    return {"extensions": {"persistedQuery": {"version": 1, "sha256Hash": key}}}


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        (hashed("read"), "allowed"),
        *(({key: "close"}, "allowed") for key in ("id", "documentId", "queryId")),
        (hashed("read") | {"operationName": "Read"}, "allowed"),
        (hashed("read") | {"operationName": "Other"}, 403),
        (hashed("drop"), 403),
        (hashed("vague"), 403),
        (hashed("SECRET"), 403),
        (hashed("read") | {"id": "drop"}, 403),
        (hashed("read") | {"query": "mutation {drop}"}, 403),
        ({"id": "drop", "query": "{a}"}, 403),
        ({"id": "read", "query": "{a}"}, "allowed"),
    ],
)
def test_a_persisted_query_is_judged_as_registered(request_, expected):
    verdict = send(route(RULES | REGISTRY | {"persisted_queries": "allow_registered"}), request_)
    assert outcome(verdict) == expected
    assert expected == "allowed" or "SECRET" not in words(verdict)
    assert outcome(send(route(RULES | REGISTRY), request_)) == 403


def test_a_text_may_come_with_its_own_hash():
    to, digest = route(READ_ONLY), sha256(b"{a}").hexdigest()
    assert outcome(ask(to, "{a}", **hashed(digest))) == "allowed"
    assert outcome(ask(to, "{a}", documentId=f"sha256:{digest}")) == "allowed"
    verdict = ask(to, "{b}", **hashed(digest))
    assert verdict.denial.reason == "GraphQL persisted query is not registered"
    assert "persisted_queries: allow_registered" in verdict.denial.fix


@pytest.mark.parametrize("other", [FULL, FULL | {"path": "/x"}, FULL | {"path": "/**"}])
def test_overlapping_endpoints_intersect(other):
    assert outcome(ask(route(other), "mutation {a}")) == "allowed"
    for to, blamed in ((route(READ_ONLY, other), "r0"), (route(other, READ_ONLY), "r1")):
        assert outcome(ask(to, "{a}")) == "allowed"
        assert ask(to, "mutation {a}").denial.rule == blamed


def test_an_endpoint_on_another_path_has_no_say():
    to = route(READ_ONLY | {"path": "/y"}, FULL | {"path": "/x"})
    assert outcome(ask(to, "mutation {a}")) == "allowed"
    assert outcome(send(to, {"query": "mutation {a}"}, path="/y")) == 403
    assert outcome(send(to, {"query": "{a}"}, path="/z")) == 403


def test_a_rest_rule_can_narrow_and_cannot_widen():
    rest = {"protocol": "rest", "access": "full", "deny_rules": [{"method": "GET", "path": "/x"}]}
    to = route(READ_ONLY | {"path": "/x"}, rest)
    assert outcome(ask(to, "{a}")) == "allowed"
    assert outcome(ask(to, "mutation {a}")) == 403
    assert outcome(send(to, "", method="GET", query="query={a}")) == 403
    assert outcome(send(to, "not JSON", path="/other")) == "allowed"


def test_a_prefix_selects_its_endpoint_and_is_outside_its_rules():
    to = route(FULL | {"path": "/x/**"})
    assert outcome(send(to, {"query": "{a}"}, path="/x/y")) == "allowed"
    assert "covers only /x/**" in ask(to, "{a}").denial.explanation
    assert outcome(ask(route(FULL | {"path": "/y"}), "{a}")) == 403


def test_audit_forwards_a_violation():
    to = route(RULES | {"enforcement": "audit"})
    assert outcome(ask(to, "{secrets}")) == outcome(send(to, hashed("1"))) == "audited"


def test_each_fix_works_and_quotes_no_value():
    text = 'mutation Drop { drop(id: "SECRET") star }'
    verdict = ask(route(RULES), text, variables={"v": "SECRET"})
    assert verdict.detail == "mutation Drop"
    assert "SECRET" not in words(verdict)
    rule = suggested(verdict, "add ", " to that")
    assert outcome(ask(route(RULES | {"rules": [*RULES["rules"], rule]}), text)) == "allowed"

    rules = suggested(ask(route(READ_ONLY), text), "with rules: ")
    to = route({"protocol": "graphql", "rules": rules})
    texts = (text, "{a}", "mutation {other}")
    assert [outcome(ask(to, text)) for text in texts] == ["allowed", "allowed", 403]


@pytest.mark.parametrize(
    ("provider", "comment", "fix"),
    [("github", 403, "--provider github-write"), ("github-write", "allowed", "a profile file")],
)
def test_the_github_providers(provider, comment, fix):
    policy = extend(default_policy(), [provider_rule(find_profile(provider)[0], provider)])
    to = Engine(policy, {}).connect(Caller("/usr/bin/gh"), "api.github.com", 443)
    texts = ("{viewer {login}}", "mutation {addComment}", "mutation {deleteRepository}")
    verdicts = [send(to, {"query": text}, path="/graphql") for text in texts]
    assert list(map(outcome, verdicts)) == ["allowed", comment, 403]
    assert fix in verdicts[2].denial.fix


SCHEMA = graphql.build_schema("type Query {q: Int} type Mutation {a: Int b: Int c: Int d: Int}")
FIELDS = st.builds("{}{}".format, st.sampled_from(["", "x{}: "]), st.sampled_from("abcd")).map(
    lambda field: field.format(field[-1])
)


def selections(spreads):
    return st.recursive(
        FIELDS | st.sampled_from(["d", *spreads]),
        lambda inner: st.builds(
            lambda form, parts: form % " ".join(parts),
            st.sampled_from(["%s", "... {%s}", "... on Mutation {%s}", "# } a\n%s,"]),
            st.lists(inner, min_size=1, max_size=3),
        ),
        max_leaves=5,
    )


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(selections(["...F", "...G"]), selections(["...G"]), selections([]))
def test_the_fields_read_are_those_that_a_server_runs(root, f, g):
    text = f"mutation {{{root}}} fragment F on Mutation {{{f}}} fragment G on Mutation {{{g}}}"
    ran = set()
    graphql.execute_sync(
        SCHEMA, graphql.parse(text), field_resolver=lambda _, info: ran.add(info.field_name)
    )
    assert set(read_operation(text, "").fields) == ran
