import pytest

from nacre._policy.compose import allow_rule, check_effective, default_policy, extend
from nacre._policy.model import Origin, PathGrant, PolicyError
from nacre._providers.catalog import find_profile
from nacre._providers.profile import provider_rule
from tests.policy.build import HOST, endpoint, load, network, only, rest, rule

GITHUB = "api.github.com"


def conflicts(document, *flags):
    """What stands against using the policy and flags with the `github` provider."""
    profile, _ = find_profile("github")
    policy = extend(load(document), [provider_rule(profile, "github"), *map(allow_rule, flags)])
    try:
        check_effective(policy, profile.endpoints)
    except PolicyError as error:
        return list(error.problems)
    return []


def test_the_default_policy():
    policy = default_policy()
    assert [grant.path for grant in policy.paths if grant.writable] == ["/tmp", "/dev/null"]
    read_only = {grant.path for grant in policy.paths if not grant.writable}
    assert read_only == {"/bin", "/usr", "/lib", "/proc", "/dev/urandom", "/etc", "/var/log"}
    assert (policy.include_workdir, policy.rules) == (True, ())


@pytest.mark.parametrize(
    ("spec", "host", "port"),
    [
        ("example.org", "example.org", 443),
        ("Example.org:8080", "example.org", 8080),
        ("**.example.org", "**.example.org", 443),
        ("10.0.0.1:22", "10.0.0.1", 22),
        ("[2001:DB8:0::1]", "2001:db8::1", 443),
        ("[2001:db8::1]:80", "2001:db8::1", 80),
    ],
)
def test_the_allow_flag(spec, host, port):
    granted = allow_rule(spec)
    assert granted.endpoints[0][:3] == (Origin(f"--allow {spec}"), host, (port,))
    assert granted.any_program
    assert not granted.endpoints[0].inspected


@pytest.mark.parametrize(
    ("bad", "good", "words"),
    [
        ("https://a.org/x?y", "a.org", "write --allow a.org"),
        ("http://a.org", "a.org:80", "write --allow a.org:80"),
        ("2001:db8::1", "[2001:db8::1]:443", "needs brackets"),
        *((f"a.org:{port}", "a.org:65535", "1 to 65535") for port in ("", 0, 65536, "ssh", "²")),
        *((bad, "*.a.org", "three labels") for bad in ("*", "*.org")),
        *(
            (bad, "a.org", "not a host name")
            for bad in ("", ":80", "a.org,b.org", "a.org/x", "[a]")
        ),
    ],
)
def test_a_bad_allow_flag(bad, good, words):
    assert allow_rule(good).endpoints
    with pytest.raises(PolicyError) as caught:
        allow_rule(bad)
    assert str(caught.value).startswith(f"--allow {bad}: error: ")
    assert words in str(caught.value)


def test_rules_stand_side_by_side_with_their_origins():
    base = load(network(allow_a_b_org_443=rule(endpoint())))
    policy = extend(base, map(allow_rule, ["a.b.org", "a-b.org"]))
    assert [(rule.key, str(rule.origin), rule.endpoints[0].host) for rule in policy.rules] == [
        ("allow_a_b_org_443", "policy.yaml:3", HOST),
        ("allow_a_b_org_443_2", "--allow a.b.org", "a.b.org"),
        ("allow_a_b_org_443_3", "--allow a-b.org", "a-b.org"),
    ]


def test_a_path_keeps_the_origin_of_its_widest_grant():
    base = load("version: 1\nfilesystem_policy:\n  read_only: [/a, /b]\n  read_write: [/c]")
    added = [("/a", False), ("/b", True), ("/c", False), ("/d", False)]
    policy = extend(base, paths=[PathGrant(*grant, Origin("flag")) for grant in added])
    assert [(path, writable, str(origin)) for path, writable, origin in policy.paths] == [
        ("/a", False, "policy.yaml:3"),
        ("/b", True, "flag"),
        ("/c", True, "policy.yaml:4"),
        ("/d", False, "flag"),
    ]


@pytest.mark.parametrize(
    ("fields", "mend", "words"),
    [
        (endpoint(host=GITHUB), {"allow_uninspected_credentials": True}, "uninspected"),
        (endpoint(host="*.github.com"), {"port": 22}, "uninspected"),
        (endpoint(host=GITHUB, protocol="tcp"), {"host": HOST}, "uninspected"),
        (rest(host=GITHUB, access="full", tls="skip"), {"tls": ""}, "remove tls: skip"),
        (rest(host=GITHUB, access="full", enforcement=""), {"enforcement": "enforce"}, "ambiguous"),
    ],
)
def test_a_conflict_with_a_provider_is_laid_at_the_line_that_can_be_edited(fields, mend, words):
    (problem,) = conflicts(only(fields))
    assert str(problem).startswith("policy.yaml:5: error: network_policies.api.endpoints[0]: ")
    assert "(provider github)" in problem.message
    assert words in str(problem)
    assert conflicts(only(fields | mend)) == []


@pytest.mark.parametrize("host", [GITHUB, HOST])
def test_a_conflict_with_a_flag_is_laid_at_the_flag(host):
    policy = only(endpoint(tls="skip"))
    (problem,) = conflicts(policy, host)
    assert problem.origin == Origin(f"--allow {host}")
    assert problem.fix.startswith("drop this flag")
    assert conflicts(policy, f"{host}:8443") == []
