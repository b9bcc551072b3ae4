"""What no server may be left to read in its own way, in all three protocols and under audit."""

import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nacre._policy.bodies.values import Malformed
from nacre._policy.bodies.wire import read_json
from tests.policy.bodies.asking import JSON, endpoint, outcome, route, send, words

AUDIT = {"enforcement": "audit"}
OLD_MCP = {"versions": ["2025-03-26"]}
# The endpoint, a body with a hole for free JSON, the key that picks what runs, and the error code.
PROTOCOLS = {
    "graphql": (
        {"protocol": "graphql", "access": "full"} | AUDIT,
        '{"query": "{a}", "variables": {"v": %s}}',
        "query",
        "invalid_graphql_request",
    ),
    "json-rpc": (
        endpoint("json-rpc", {"method": "*"}) | AUDIT,
        '{"jsonrpc": "2.0", "id": 1, "method": "m", "params": {"v": %s}}',
        "method",
        "invalid_jsonrpc_request",
    ),
    "mcp": (
        endpoint("mcp", {"method": "ping"}, mcp=OLD_MCP) | AUDIT,
        '{"jsonrpc": "2.0", "id": 1, "method": "ping", "params": {"v": %s}}',
        "method",
        "invalid_mcp_request",
    ),
}


@pytest.fixture(params=PROTOCOLS, scope="module")
def protocol(request):
    fields, template, key, error = PROTOCOLS[request.param]
    return route(fields), template, key, error


def refused(protocol, verdict, cause):
    assert (outcome(verdict), verdict.denial.error) == (400, protocol[3])
    assert cause in verdict.denial.reason
    assert "SECRET" not in words(verdict)


@pytest.mark.parametrize(
    ("good", "bad", "cause"),
    [
        ('{"a": 1, "b": 2}', '{"SECRET": 1, "SECRET": 2}', "repeats a key"),
        ('{"\\u0062": 1, "a": 2}', '{"\\u0061": 1, "a": 2}', "repeats a key"),
        ('[{"a": 1}, {"A": 2}]', '{"a": 1, "A": 2}', "only in case"),
        ('{"s": 1, "é": 2}', '{"s": 1, "ſ": 2}', "only in case"),
        ('{"i": 1, "": 2}', '{"i": 1, "ı": 2}', "only in case"),
        ('{"a": "\\u0000"}', '{"a\\u0000": 1}', "NUL"),
        ('"NaN"', "NaN", "NaN"),
        ("-1e308", "-Infinity", "Infinity"),
        ("1e308", "1e309", "out of range"),
        ("9" * 400, "9" * 5000, "out of range"),
        ('"\\ud83d\\ude00"', '"\\ud83d"', "surrogate"),
        ('"\\\\ud83d"', '{"\\uDE00": 1}', "surrogate"),
        ("[1]", "[1,]", "not valid"),
        ("1", "1 /* SECRET */", "not valid"),
        ("1", "01", "not valid"),
        ('"\\n"', '"SECRET\n"', "not valid"),
        ("[" * 62 + "]" * 62, "[" * 63 + "]" * 63, "deep"),
        ("[" + "[]," * 500 + "[]]", "[" * 30000 + "]" * 30000, "deep"),
    ],
    ids=lambda text: ascii(text[:16]),
)
def test_json_with_two_readings_is_refused(protocol, good, bad, cause):
    to, template, *_ = protocol
    assert outcome(send(to, template % good)) == "allowed"
    refused(protocol, send(to, template % bad), cause)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text.encode("utf-8-sig"), "byte order mark"),
        (lambda text: text.encode("utf-16"), "not UTF-8"),
        (lambda text: text.replace("é", "e").encode("utf-16-le"), "not valid"),
        (lambda text: text.encode("latin-1"), "not UTF-8"),
        (lambda text: text + "\n" + text, "not valid"),
        (lambda text: "", "not valid"),
        (lambda text: "[]", "empty"),
        (lambda text: f"[[{text}]]", "not a JSON object"),
        (lambda text: json.dumps(text), "not a JSON object"),
        (lambda text: text[:-1] + ', "SECRET": 1}', "a key other than"),
        (lambda text: text.replace("query", "Query").replace("method", "Method"), "other than"),
    ],
)
def test_the_body_is_one_json_text_in_utf_8(protocol, change, cause):
    to, template, *_ = protocol
    assert outcome(send(to, "\r\n" + template % '"é"' + "\r\n")) == "allowed"
    refused(protocol, send(to, change(template % '"é"')), cause)


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        ([("content-type", "Application/JSON; Charset=UTF-8")], ""),
        ([("CONTENT-TYPE", 'application/json;charset="utf-8"')], ""),
        ([*JSON.items(), ("Content-Encoding", "identity")], ""),
        ([], "not declared as JSON"),
        ([("Content-Type", "application/x-www-form-urlencoded")], "not declared as JSON"),
        ([("Content-Type", "multipart/form-data; boundary=application/json")], "not declared"),
        ([("Content-Type", "application/graphql")], "not declared"),
        ([("Content-Type", "application/json; charset=utf-7")], "not declared"),
        ([("Content-Type", "application/json; charset=utf-8; charset=cp037")], "not declared"),
        ([("Content-Type", "application/json, text/plain")], "not declared"),
        ([*JSON.items(), ("content-type", "text/plain")], "repeated"),
        ([("Content_Type", "application/json")], "underscore"),
        ([*JSON.items(), ("content-encoding", "gzip")], "Content-Encoding"),
    ],
)
def test_headers_must_say_plain_json(protocol, headers, cause):
    verdict = send(protocol[0], protocol[1] % 1, headers)
    if cause:
        refused(protocol, verdict, cause)
    else:
        assert outcome(verdict) == "allowed"


@pytest.mark.parametrize("query", ["{}=SECRET", "{}[]=SECRET", "a=1;{}=SECRET", "+{}=", "_{}"])
def test_the_url_cannot_say_something_else_than_the_body(protocol, query):
    to, template, key, _ = protocol
    assert outcome(send(to, template % 1, query=f"token=SECRET&my{key}=1")) == "allowed"
    for spelled in (key, key.upper(), f"%{ord(key[0]):x}{key[1:]}"):
        refused(protocol, send(to, template % 1, query=query.format(spelled)), "URL")


def test_a_body_may_be_as_large_as_the_limit(protocol):
    to, template, *_ = protocol
    body = (template % 1).ljust(65536)
    assert outcome(send(to, body)) == "allowed"
    verdict = send(to, body + " ")
    assert outcome(verdict) == 413
    assert "max_body_bytes" in verdict.denial.fix


@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "DELETE"])
def test_nothing_is_forwarded_before_the_body_is_seen(protocol, method):
    verdict = protocol[0].request(method, "/x", None)
    assert (verdict.needs_body, verdict.forward, verdict.denial) == (True, False, None)
    assert verdict.endpoint.max_body_bytes == 65536


def test_other_http_methods_are_refused(protocol):
    assert outcome(send(protocol[0], protocol[1] % 1, method="PUT")) == 405


WORDS = st.sampled_from(
    [
        *("jsonrpc", "2.0", "id", "method", "params", "result", "error", "name", "arguments"),
        *("_meta", "tools/call", "initialize", "query", "{a}", "operationName", "extensions"),
        *("persistedQuery", "sha256Hash"),
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=8,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(changes=st.dictionaries(WORDS, VALUES, max_size=2))
def test_any_change_to_a_body_gets_a_verdict(protocol, changes):
    verdict = send(protocol[0], json.loads(protocol[1] % 1) | changes)
    assert outcome(verdict) in ("allowed", "audited", 400)
    assert verdict.denial is None or verdict.denial.fix


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(value=VALUES, escaped=st.booleans())
def test_what_is_read_is_what_was_written(value, escaped):
    try:
        text = json.dumps(value, ensure_ascii=escaped, allow_nan=False)
    except ValueError:
        with pytest.raises(Malformed):
            read_json(json.dumps(value))
    else:
        assert read_json(text) == value


def test_parsers_are_loaded_only_for_the_protocol_in_use():
    code = (
        "import sys, nacre._policy.decide, nacre._policy.load\n"
        "print('nacre._policy.bodies' in sys.modules)\n"
        "import nacre._policy.bodies.judge\n"
        "print('graphql' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"False", b"False"]
