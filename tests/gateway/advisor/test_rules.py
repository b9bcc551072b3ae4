"""What a proposal may say, and what its rule comes to. No socket is opened."""

import json
import random
from ipaddress import IPv4Address

import pytest

from nacre._gateway.advisor import rules
from nacre._gateway.errors import Invalid
from nacre._policy import addresses
from nacre._policy.compose import check_effective, extend
from nacre._policy.decide import Engine
from nacre._policy.identity import Caller
from nacre._policy.learning import is_public
from nacre._policy.live import bare
from nacre._policy.load import parse_policy
from nacre._prover.subject import subject
from nacre._providers.catalog import builtin_ids, find_profile
from tests.gateway.advisor.agent import CURL, POLICY, rule, submission

CURRENT = subject(parse_policy(POLICY, "policy.yaml")[0])


def parsed(wanted, **fields):
    return rules.submitted(json.dumps(submission(wanted, **fields)))[1][0]


def allowing(protocol, **matcher):
    return rule(protocol=protocol, rules=[{"allow": matcher}])


@pytest.mark.parametrize(
    ("wanted", "kept"),
    [
        (allowing("rest", method="GET", path="/a", query={"q": {"any": ["x", "y"]}}), "query"),
        (allowing("websocket", method="WEBSOCKET_TEXT", path="/live"), "WEBSOCKET_TEXT"),
        (allowing("graphql", operation_type="query", fields=["viewer"]), "viewer"),
        (allowing("json-rpc", method="eth_call"), "eth_call"),
        (allowing("mcp", method="tools/call", tool="find", arguments={"repo": "a/*"}), "a/*"),
        (rule(binary="/opt/my tools: #1/\U0001f600"), "my tools: #1"),
    ],
)
def test_every_protocols_matchers_are_kept_and_enforced(wanted, kept):
    taken = parsed(wanted)
    text = rules.rule_text(taken)

    assert "enforcement: enforce" in text
    assert kept in text
    assert bare(rules.rule_of(text)) == bare(taken)


@pytest.mark.parametrize(
    ("wanted", "reason"),
    [
        (rule(colour="red"), "colour"),
        (allowing("rest", method="GET", path="/a", headers={"a": "b"}), "headers"),
        (rule() | {"filesystem_policy": {}}, "filesystem_policy"),
        (rule(tls="skip"), "skip"),
        (rule(protocol=None, rules=None, tls="skip"), "cannot be proposed"),
        (rule(protocol="tcp", rules=None), "cannot be proposed"),
        (rule(allow_uninspected_credentials=True), "cannot be proposed"),
        (rule(protocol=None), "restricts nothing"),
        (rule(protocol="sql"), "sql"),
        (rule(target="/a?b=c"), "query"),
        *((rule(host), "always blocked") for host in ("localhost", "a.LOCALHOST", "127.0.0.1")),
        *((rule(host), "always blocked") for host in ("169.254.169.254", "::ffff:a9fe:a9fe")),
        (rule("Metadata.Google.Internal"), "always blocked"),
        (rule("instance-data.ec2.internal"), "always blocked"),
        (rule("fd20:ce::254"), "always blocked"),
        (rule("https://docs.example.org"), "not a host name"),
        (rule(None, allowed_ips=["10.0.0.0/24"]), "needs a host"),
        (rule(allowed_ips=["0.0.0.0/0"]), "always blocked"),
        (rule(port=6443), "always blocked"),
        (rule(binary="curl"), "absolute path"),
        (rule(binary="/bin/\x1b[2J"), "absolute path"),
        (rule() | {"binaries": []}, "one binary"),
        (rule() | {"endpoints": []}, "one endpoint"),
        (rule() | {"endpoints": "all"}, "endpoints"),
        (rule(port=None, ports=list(range(1, 40))), "combinations"),
        (rule(target="/" + "a" * 9000), "characters long"),
    ],
)
def test_a_rule_is_refused_whole(wanted, reason):
    with pytest.raises(Invalid, match=reason):
        parsed(wanted)


@pytest.mark.parametrize(
    "body",
    [
        *("", "[]", "null", "{}", '{"operations": []}', "[" * 60_000),
        json.dumps(submission(rule()) | {"approved": True}),
        json.dumps({"operations": [{"removeRule": {"ruleName": "tickets"}}]}),
        json.dumps(submission(rule())).replace('"port": 443', '"port": 443, "port": 22'),
        json.dumps(submission(rule(), intent="\ud800")),
        json.dumps(submission(rule(), intent="x" * 2001)),
        json.dumps(submission(*[rule()] * 17)),
        *(json.dumps(submission(rule(), name=name)) for name in ("", "_provider_github", "a\nb")),
    ],
    ids=lambda body: str(len(body)),
)
def test_a_bad_body_is_refused(body):
    with pytest.raises(Invalid):
        rules.submitted(body)


def test_a_refusal_says_nothing_of_the_gateways_files(tmp_path):
    (tmp_path / "script").write_text("#!/bin/sh\n")

    for path in (tmp_path, tmp_path / "script", tmp_path / "missing"):
        assert parsed(rule(binary=str(path))).binaries[0].path == str(path)


def test_a_rule_never_takes_anothers_name():
    fitted = rules.fitted(parsed(rule() | {"name": "other"}, name="tickets"), CURRENT)

    assert (fitted.key, fitted.name) == ("tickets_2", "")


@pytest.mark.parametrize(
    ("wanted", "reason"),
    [
        (rule("tickets.example.org", enforcement="audit"), "ambiguous"),
        (rule("tickets.example.org", allowed_ips=["10.0.0.0/24"]), "ambiguous"),
        (rule(credential_binding={"provider": "github"}), "credential_binding"),
        (rule(request_body_credential_rewrite=True), "request_body_credential_rewrite"),
    ],
)
def test_a_rule_that_does_not_fit_the_policy_is_refused(wanted, reason):
    with pytest.raises(Invalid, match=reason):
        rules.fitted(parsed(wanted), CURRENT)


def test_a_keys_binding_is_not_stretched_to_more_hosts():
    bound = "access: full, credential_binding: {provider: mine}"
    current = subject(parse_policy(POLICY.replace("access: full", bound), "policy.yaml")[0])
    binding = {"credential_binding": {"provider": "mine"}}

    assert rules.fitted(parsed(rule("shared.example.org", **binding)), current)
    for wider in (rule("sh*.example.org"), rule("shared.example.org", port=None, ports=[443, 80])):
        wider["endpoints"][0] |= binding
        with pytest.raises(Invalid, match="credential_binding"):
            rules.fitted(parsed(wider), current)


def test_a_provider_can_still_be_attached_at_an_approved_host():
    policy = extend(CURRENT.policy, [rules.fitted(parsed(rule("api.github.com")), CURRENT)])

    assert check_effective(subject(policy, [find_profile("github")[0]]).policy, []) == []


@pytest.mark.parametrize("name", builtin_ids())
def test_a_plain_proposal_gets_the_options_of_a_providers_endpoint(name):
    current = subject(CURRENT.policy, [find_profile(name)[0]])
    provided = current.policy.rules[-1]
    for theirs in (e for e in provided.endpoints if e.protocol == "rest"):
        wanted = rule(theirs.host, "POST", "/**", port=theirs.ports[0], path=theirs.path or None)
        (ours,) = rules.fitted(parsed(wanted), current).endpoints

        assert ours.allow_encoded_slash == theirs.allow_encoded_slash
        assert ours.credential_signing == theirs.credential_signing


def test_a_new_host_may_lead_to_public_addresses_alone():
    policy = extend(CURRENT.policy, [rules.fitted(parsed(rule()), CURRENT)])
    route = Engine(policy, {}).connect(Caller(CURL), "docs.example.org", 443)
    closed = [n for n in (*addresses.INTERNAL, *addresses.ALWAYS_BLOCKED) if n.version == 4]
    edges = [int(n[at]) + step for n in closed for at in (0, -1) for step in (-1, 0, 1)]
    numbers = [*edges, *random.Random(1).sample(range(2**32), 500)]

    for ip in (str(IPv4Address(n)) for n in numbers if 1 << 24 <= n < 224 << 24):
        assert (route.address(ip) is None) == is_public(ip), ip
    assert route.address("2606:4700::1") is None
    assert route.address("fd00::1")
