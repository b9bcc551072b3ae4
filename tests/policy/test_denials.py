"""A denial says what stands in the way, and the change that it suggests works."""

import re

import pytest
import yaml

from nacre._policy.barred import Barred
from nacre._policy.compose import allow_rule, check_effective, default_policy, extend
from nacre._policy.decide import Engine, Route
from nacre._policy.identity import Caller
from nacre._providers.catalog import find_profile
from nacre._providers.profile import provider_rule
from tests.policy.build import (
    CURL,
    HOST,
    PYTHON,
    allow,
    connect,
    connects,
    endpoint,
    judge,
    load,
    network,
    only,
    rest,
)

GIT = Caller("/usr/bin/git")


def follow(fix, document):
    """Edit the document as a user would: its first endpoint, its rule `api`, or its rules."""
    if new := re.search(r"add this to network_policies in [^:]*: (.*)", fix):
        document["network_policies"] |= yaml.safe_load(new[1])
        return document
    value, owner, name = re.search(r"add (.*) to that (rule|endpoint)'s (\w+)", fix).groups()
    rule = document["network_policies"]["api"]
    (rule if owner == "rule" else rule["endpoints"][0])[name].append(yaml.safe_load(value))
    return document


def with_provider(name, document):
    profile, _ = find_profile(name)
    policy = extend(load(document), [provider_rule(profile, name)])
    check_effective(policy, profile.endpoints)
    return Engine(policy, {})


def test_the_words_for_a_program_that_is_not_listed():
    denial = connect(only(endpoint()), caller=PYTHON)
    assert denial.reason.startswith("binary '/usr/bin/python3.11' not allowed in policy 'api'")
    assert (
        denial.explanation == "rule 'api' (policy.yaml:3) allows this host only for /usr/bin/curl"
    )
    assert denial.fix == "to allow it, add {path: /usr/bin/python3.11} to that rule's binaries"


@pytest.mark.parametrize(
    ("attempt", "explanation"),
    [
        ({"caller": PYTHON}, "only for /usr/bin/curl"),
        ({"caller": Caller("/opt/a b/x*[1]: #")}, "only for /usr/bin/curl"),
        ({"host": "other.org"}, "no rule names this host"),
        ({"host": "2001:db8::1"}, "no rule names this host"),
        ({"port": 8443}, "only on port 443"),
    ],
)
def test_the_fix_for_a_connection_works_and_admits_no_other_program(attempt, explanation):
    denial = connect(only(endpoint()), **attempt)
    assert explanation in denial.explanation
    fixed = follow(denial.fix, only(endpoint()))
    assert connects(fixed, **attempt)
    assert not connects(fixed, **attempt | {"caller": Caller("/opt/a b/xy1: #")})


@pytest.mark.parametrize("host", [HOST, "10.0.0.1", "2001:db8::1"])
def test_the_suggested_flag_works(host):
    denial = Engine(default_policy(), {}).connect(CURL, host, 8080)
    flag = allow_rule(denial.fix.partition("--allow ")[2].strip("'"))
    assert isinstance(Engine(extend(default_policy(), [flag]), {}).connect(CURL, host, 8080), Route)


@pytest.mark.parametrize(
    ("host", "port"), [("a..b", 443), ("169.254.169.254", 80), ("a.org", 6443)]
)
def test_no_flag_is_suggested_where_none_would_help(host, port):
    assert "--allow" in connect(only(endpoint()), "a.org", 443).fix
    assert "--allow" not in connect(only(endpoint()), host, port).fix


def test_the_fix_for_an_unlisted_address_works():
    policy = only(endpoint(allowed_ips=["10.0.0.1"]))
    denial = connect(policy).address("fd00::1")
    assert connect(follow(denial.fix, policy)).address("fd00::1") is None


@pytest.mark.parametrize(
    ("fields", "explanation"),
    [
        ({"access": "read-only"}, "gives only read-only access"),
        ({"access": "read-only", "allowed_ips": ["10.0.0.1"]}, "gives only read-only access"),
        ({"rules": [allow("GET", "/**")]}, "has no request rule"),
        ({"rules": [allow("POST", "/**", query={"a": "1"})]}, "only with another query"),
        ({"path": "/v1/**", "access": "full"}, "covers only /v1/**"),
    ],
)
def test_the_fix_for_a_request_works_and_admits_no_other_path(fields, explanation):
    policy = only(rest(**fields))
    denial = judge(connect(policy), "POST /x*?token=private").denial
    assert explanation in denial.explanation
    assert "private" not in str(denial)
    route = connect(follow(denial.fix, policy))
    assert judge(route, "POST /x*").forward
    assert not judge(route, "POST /xy").forward


def test_the_fix_beside_a_provider_is_a_rule_that_composes_with_it():
    denial = with_provider("github", network()).connect(CURL, "api.github.com", 443)
    policy = follow(denial.fix, network())
    route = with_provider("github", policy).connect(CURL, "api.github.com", 443)
    assert judge(route, "GET /user").forward
    assert not judge(route, "POST /user").forward

    route = with_provider("github", network()).connect(GIT, "github.com", 443)
    denial = judge(route, "POST /a/b/git-receive-pack").denial
    assert "--provider github-write" in denial.fix
    route = with_provider("github", follow(denial.fix, network())).connect(GIT, "github.com", 443)
    assert judge(route, "POST /a/b/git-receive-pack").forward


@pytest.mark.parametrize("host", ["api.github.com", "new.example.org"])
def test_the_fix_in_a_gateways_sandbox_names_its_commands_and_fits_the_request(host):
    profile, _ = find_profile("github")
    policy = extend(load(network()), [provider_rule(profile, "github")])._replace(sandbox="box")
    engine = Engine(policy, {})
    barred = Barred(CURL, host, 443, engine.connect(CURL, host, 443))

    fix = barred.request("POST", "/x*", None).denial.fix
    assert "`nacre rule get box`" in fix and "`nacre policy set box`" in fix
    route = with_provider("github", follow(fix, network())).connect(CURL, host, 443)
    assert judge(route, "POST /x*").forward and not judge(route, "POST /xy").forward
    in_graphql = "protocol: graphql" in barred.request("POST", "/graphql", None).denial.fix
    assert in_graphql == (host == "api.github.com")
    for place in (("db.example.org", 5432), ("127.0.0.1", 5432)):
        assert "`nacre policy update box --add-endpoint " in engine.connect(CURL, *place).fix


def test_only_a_deny_rule_in_a_file_is_offered_for_editing():
    policy = only(rest(access="full", deny_rules=[{"method": "PUT", "path": "/**"}]))
    own = judge(connect(policy), "PUT /a").denial
    assert own.explanation == "rule 'api' (policy.yaml:11) denies PUT /**"
    assert "remove or narrow" in own.fix
    route = with_provider("github-write", network()).connect(GIT, "api.github.com", 443)
    assert "profile file of your own" in judge(route, "POST /repos/a/b%2Fc/pulls").denial.fix
