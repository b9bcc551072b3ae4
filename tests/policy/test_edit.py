import itertools
import random

import pytest

from nacre._policy.decide import Engine, Route
from nacre._policy.dump import dump_policy
from nacre._policy.edit import ORIGIN, Editor, Target
from nacre._policy.identity import Caller
from nacre._policy.live import fingerprint, fixed_differences, parse_revision
from nacre._policy.load import parse_policy, parse_unvalidated
from nacre._policy.model import Matcher, PolicyError
from tests.policy.build import (
    EVERY_FIELD,
    HOST,
    allow,
    endpoint,
    load,
    network,
    only,
    present,
    rest,
    rule,
    text,
)

CURL, GIT = "/usr/bin/curl", "/usr/bin/git"
DEFAULT_KEY = "allow_api_example_org_443"
READ = rest(access="read-only")
POST = [Matcher(ORIGIN, "POST", "/x")]


def added(document, key, *endpoints, binaries=(CURL,)):
    editor = Editor(load(document))
    new = network(**{key: rule(*endpoints, binaries=binaries)})
    editor.add_rule(parse_unvalidated(text(new), "edit").rules[0])
    return editor


def same(editor, document):
    return fingerprint(editor.policy) == fingerprint(load(document))


def test_a_new_host_gets_a_rule_of_its_own_or_joins_the_named_one():
    other = endpoint(host="other.example.org")
    assert same(added(only(READ), "new", other), network(api=rule(READ), new=rule(other)))
    assert same(added(only(READ), "api", other), only(READ, other))


def test_what_is_set_wins_with_a_note_and_what_is_unset_is_filled():
    editor = added(only(READ), DEFAULT_KEY, rest(access="full", enforcement="audit"))
    assert same(editor, only(READ))
    assert "keeps its enforcement enforce" in editor.notes[0] and "read-only" in editor.notes[1]
    assert same(added(only(endpoint()), DEFAULT_KEY, READ), only(READ))
    with_rules = only(rest(rules=[allow("GET", "/a")]))
    assert same(added(with_rules, "api", rest(access="full")), with_rules)


def test_lists_are_united_and_flags_are_ored():
    old = rest(rules=[allow("GET", "/a")], allowed_ips=["10.0.0.0/8"])
    new = rest(rules=[allow("GET", "/b")], allowed_ips=["10.1.1.1"], allow_encoded_slash=True)
    both = new | {name: old[name] + new[name] for name in ("rules", "allowed_ips")}
    assert same(added(only(old), "api", new), only(both))
    two_ports = present(READ | {"port": ..., "ports": [443, 8443]})
    assert same(added(only(READ), "api", two_ports), only(two_ports))


def test_a_program_joins_a_rule_that_gives_it_just_what_is_named():
    assert same(added(only(READ), "api", READ, binaries=[GIT]), only(READ, binaries=[CURL, GIT]))


@pytest.mark.parametrize(
    ("old", "new", "binaries"),
    [
        (rule(READ, endpoint(host="other.example.org")), READ, [GIT]),
        (rule(rest(access="full")), READ, [GIT]),
        (rule(endpoint()), READ, [GIT]),
        (rule(rest(port=..., ports=[443, 8443], access="read-only")), READ, [GIT]),
        (rule(READ, binaries=[CURL, GIT]), rest(rules=[allow("POST", "/x")]), [CURL]),
        (rule(rest(access="full")), rest(port=..., ports=[443, 1], access="read-only"), [CURL]),
        (rule(READ, endpoint(host="other.example.org"), binaries=[]), READ, [GIT]),
    ],
)
def test_a_merge_that_would_grant_more_is_refused_or_stands_alone(old, new, binaries):
    with pytest.raises(PolicyError, match="in the rule 'api'"):
        added(network(api=old), "api", new, binaries=binaries)
    alone = added(network(api=old), "new", new, binaries=binaries)
    assert same(alone, network(api=old, new=rule(new, binaries=binaries)))


def test_a_default_key_that_is_taken_is_not_a_named_rule():
    editor = added(
        network(**{DEFAULT_KEY: rule(rest(access="full"))}), DEFAULT_KEY, READ, binaries=[GIT]
    )
    assert [each.key for each in editor.policy.rules] == [DEFAULT_KEY, f"{DEFAULT_KEY}_2"]


def test_an_empty_list_of_programs_neither_clears_nor_means_any():
    assert same(added(only(READ), "api", READ, binaries=[]), only(READ))


def test_mcp_does_not_share_a_host_and_port():
    mcp = endpoint(protocol="mcp", path="/mcp", rules=[{"allow": {"method": "ping"}}])
    with pytest.raises(PolicyError, match="cannot have MCP beside"):
        added(only(READ), "new", mcp)
    assert len(added(only(READ), "new", mcp | {"port": 8443}).policy.rules) == 2


def test_removing_an_endpoint_takes_the_port_from_every_rule_whatever_the_case():
    editor = Editor(
        load(
            network(
                a=rule(endpoint(host=HOST.upper())),
                b=rule(endpoint(port=..., ports=[443, 80])),
                wild=rule(endpoint(host="*.example.org")),
            )
        )
    )
    editor.remove_endpoint(HOST, 443)
    assert same(
        editor, network(b=rule(endpoint(port=80)), wild=rule(endpoint(host="*.example.org")))
    )
    assert editor.still_open([]) == [f"{HOST}:443 is still allowed by the rule 'wild'"]


def test_removing_what_is_not_there_is_an_error():
    editor = Editor(load(only(READ)))
    for remove, args in (
        (editor.remove_endpoint, (HOST, 80)),
        (editor.remove_rule, ("apx",)),
        (editor.remove_rule, ("_provider_github",)),
        (editor.remove_binary, ("api", GIT)),
    ):
        with pytest.raises(PolicyError):
            remove(*args)
    editor.remove_binary("api", CURL)
    assert editor.policy.rules == ()


def test_an_allow_spells_out_the_preset_and_a_deny_keeps_it():
    target = Target("api", HOST, [443], binaries=[CURL])
    editor = Editor(load(only(READ)))
    editor.add_request_rules(target, POST * 2, deny=False)
    reads = [allow(method, "**") for method in ("GET", "HEAD", "OPTIONS")]
    assert same(editor, only(rest(rules=[*reads, allow("POST", "/x")])))
    editor = Editor(load(only(READ)))
    editor.add_request_rules(target, POST, deny=True)
    assert same(editor, only(READ | {"deny_rules": [{"method": "POST", "path": "/x"}]}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"binaries": [CURL]}, "--binary '/usr/bin/curl' --binary '/usr/bin/git'"),
        ({"binaries": [], "any_binary": True}, "must name them all"),
        ({"ports": [443]}, f"write {HOST}:443,8443"),
        ({"path": None}, "choose with --endpoint-path"),
        ({"path": "/v2/**"}, "has no endpoint"),
        ({"ports": [22], "path": None}, "has no protocol"),
    ],
)
def test_an_append_must_name_all_that_it_reaches(change, message):
    wide = present(READ | {"port": ..., "ports": [443, 8443]})
    endpoints = (wide, wide | {"path": "/v1/**"}, endpoint(port=22))
    editor = Editor(load(only(*endpoints, binaries=[CURL, GIT])))
    target = Target("api", HOST, [8443, 443], "", [GIT, CURL])
    with pytest.raises(PolicyError, match=message):
        editor.add_request_rules(target._replace(**change), POST, deny=False)
    editor.add_request_rules(target, POST, deny=False)
    assert [len(each.rules) for each in editor.policy.rules[0].endpoints] == [4, 0, 0]


HOSTS, PORTS = (HOST, "b.example.org"), (443, 8443)


def some(rng, items):
    return rng.sample(items, rng.randint(1, len(items)))


def random_rule(rng):
    def one():
        fields = {"host": rng.choice([*HOSTS, HOST, "*.example.org"]), "ports": some(rng, PORTS)}
        if rng.random() < 0.2:
            return fields
        fields |= {"protocol": "rest", "enforcement": rng.choice(["enforce"] * 5 + ["audit"])}
        fields |= rng.choice(
            [
                {"access": "read-only"},
                {"access": "full"},
                {"access": "full", "deny_rules": [{"method": "DELETE", "path": "**"}]},
                {"rules": [allow("POST", "/a")]},
            ]
        )
        return fields | rng.choice([{}, {}, {}, {"path": "/a"}])

    return rule(*(one() for _ in range(rng.randint(1, 2))), binaries=some(rng, [CURL, GIT]))


def granted(policy):
    engine, found = Engine(policy, {}), set()
    for place in itertools.product((CURL, GIT), HOSTS, PORTS):
        route = engine.connect(Caller(place[0]), *place[1:])
        for request in itertools.product(("GET", "POST", "DELETE"), ("/a", "/b")):
            if isinstance(route, Route) and route.request(*request, None).forward:
                found.add((*place, *request))
    return found


def test_an_added_rule_never_grants_more_than_it_does_alone():
    rng, merged = random.Random(1), 0
    for _ in range(400):
        before = network(
            a=random_rule(rng), **({"b": random_rule(rng)} if rng.random() < 0.3 else {})
        )
        new = network(**{rng.choice(["a", "new"]): random_rule(rng)})
        try:
            old, alone = load(before), load(new)
            editor = Editor(old)
            editor.add_rule(alone.rules[0])
            after = parse_policy(dump_policy(editor.policy), "after")[0]
        except PolicyError:
            continue
        merged += len(after.rules) == len(old.rules)
        assert granted(after) <= granted(old) | granted(alone), (before, new)
    assert merged > 20


def test_a_printed_policy_is_the_same_revision():
    parsed = parse_revision(EVERY_FIELD, "a.yaml")
    assert parse_revision(dump_policy(parsed.policy), "b.yaml").hash == parsed.hash
    assert parse_revision(EVERY_FIELD.replace("443", "444"), "a.yaml").hash != parsed.hash


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        ({"read_only": []}, [("'/a' is removed", False)]),
        ({"read_only": ["/a", "/b"], "read_write": []}, [("'/b' is removed", False)]),
        ({"read_only": [], "read_write": ["/a", "/b"]}, [("'/a' is added", True)]),
        ({"deny": [".env", ".key"]}, [("'.key' is added", False)]),
        ({"deny": []}, [("'.env' is removed", True)]),
        ({"include_workdir": False}, [("this changes from true to false", False)]),
    ],
)
def test_what_differs_in_the_sections_fixed_at_start(change, expected):
    files = {"include_workdir": True, "read_only": ["/a"], "read_write": ["/b"], "deny": [".env"]}
    old, new = (load({"version": 1, "filesystem_policy": f}) for f in (files, files | change))
    assert [found[1:] for found in fixed_differences(old, new)] == expected
