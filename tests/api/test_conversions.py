import pytest

from nacre._api import pb
from nacre._api.policies import policy_message, policy_text
from nacre._api.profiles import PARTIAL, profile_message, profile_text
from nacre._policy.load import load_policy
from nacre._policy.model import PolicyError
from nacre._providers.catalog import builtin_ids, find_profile
from nacre._providers.load import load_profile, parse_profile
from tests.policy.build import EVERY_FIELD, load, meaning
from tests.samples import samples

ADDITIONS = (
    ', deny: [.env, ./a, "/b/*"]',
    "        strict_query: true\n",
    ", strict_query: true",
    ', arguments: {a.b: "1", c: {any: [x, y]}}',
    " -.inf,",
)


def through_the_wire(policy):
    sent = policy_message(policy).SerializeToString()
    return load(policy_text(pb.SandboxPolicy.FromString(sent)))


def with_endpoint(**fields):
    endpoint = pb.NetworkEndpoint(host="a.org", port=443, **fields)
    return pb.SandboxPolicy(network_policies={"a": pb.NetworkPolicyRule(endpoints=[endpoint])})


def test_every_shared_field_of_a_policy_survives():
    text = EVERY_FIELD.replace("tool: {any: [a, b]}", "params: {name: {any: [a, b]}}")
    for addition in ADDITIONS:
        assert addition in text
        text = text.replace(addition, "")
    assert meaning(through_the_wire(load(text))) == meaning(load(text))


def test_what_the_message_cannot_hold_is_refused_by_name():
    with pytest.raises(PolicyError) as refused:
        policy_message(load(EVERY_FIELD))
    last_words = [problem.field.rpartition(".")[2] for problem in refused.value.problems]
    assert last_words == ["deny", "strict_query", "strict_query", "arguments", "config"]


def test_the_sample_policies_survive():
    for name, path in samples("policies/*.yaml").items():
        if "mcp-conformance" not in name:
            policy = load_policy(str(path))[0]
            assert policy_message(through_the_wire(policy)) == policy_message(policy), name


def test_an_absent_filesystem_section_differs_from_an_empty_one():
    assert load(policy_text(pb.SandboxPolicy())).include_workdir
    assert not load(policy_text(pb.SandboxPolicy(filesystem=pb.FilesystemPolicy()))).include_workdir


def test_a_port_may_be_repeated_in_ports():
    policy = load(policy_text(with_endpoint(ports=[443, 8443])))
    assert policy.rules[0].endpoints[0].ports == (443, 8443)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"ports": [80]}, "port and ports are both set"),
        ({"provider_credentialed": True}, "provider_credentialed: this field is not supported"),
        ({"tls": pb.NETWORK_TLS_MODE_PASSTHROUGH}, "unknown value 'passthrough'"),
        ({"enforcement": 9}, "unknown value '9'"),
        ({"deny_rules": [{"query": {"a": {"glob": "x", "any": ["y"]}}}]}, "glob and any"),
    ],
)
def test_a_message_meets_the_checks_of_a_file(fields, said):
    with pytest.raises(PolicyError, match=said):
        load(policy_text(with_endpoint(**fields)))


def test_a_field_of_a_later_version_is_refused():
    message = with_endpoint()
    message.network_policies["a"].endpoints[0].MergeFromString(b"\xf8\x03\x01")
    with pytest.raises(PolicyError, match=r"endpoints\[0\]: field number 63 of NetworkEndpoint"):
        policy_text(message)


def test_a_string_cannot_add_a_field():
    name = 'a", endpoints: [{host: b.org}]\nlandlock: {}'
    message = pb.SandboxPolicy(network_policies={"a": pb.NetworkPolicyRule(name=name)})
    assert [(rule.name, rule.endpoints) for rule in load(policy_text(message)).rules] == [
        (name, ())
    ]


def test_a_profile_survives_or_is_marked_and_refused():
    messages = {name: profile_message(find_profile(name)[0]) for name in builtin_ids()}
    assert "credentials[0].hosts" in messages["claude-code"].annotations[PARTIAL]
    assert PARTIAL not in messages["nvidia"].annotations
    for message in messages.values():
        if PARTIAL in message.annotations:
            with pytest.raises(PolicyError, match="this copy of the profile lacks"):
                profile_text(message)
        else:
            assert profile_message(parse_profile(profile_text(message), "x")[0]) == message


def test_refresh_times_become_durations():
    text = """
    id: a
    display_name: A
    credentials:
      - name: token
        env_vars: [TOKEN]
        refresh:
          {strategy: oauth2_client_credentials, token_url: "https://a.org/token",
           refresh_before: 0s, max_lifetime_seconds: 90}
    """
    message = profile_message(parse_profile(text, "x")[0])
    refresh = parse_profile(profile_text(message), "x")[0].credentials[0].refresh
    assert (refresh["refresh_before"], refresh["max_lifetime"]) == ("0s", "90s")
    assert refresh["strategy"] == "oauth2_client_credentials"


def test_the_sample_profiles_survive():
    for name, path in samples("profiles/0.1/**/*.yaml").items():
        profile = load_profile(str(path))[0]
        message = profile_message(profile)
        again = parse_profile(profile_text(message), name)[0]
        assert profile_message(again) == message, name
        assert meaning(again.endpoints) == meaning(profile.endpoints), name
