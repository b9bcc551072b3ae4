import contextlib

import pytest

from nacre._policy.model import PolicyError
from nacre._prover.compare import compare
from nacre._prover.findings import FileAccess
from nacre._prover.subject import load_profiles, load_subject, subject
from nacre._providers.catalog import builtin_ids, find_profile
from nacre._providers.profile import HomeFile, Setting, Setup
from tests.policy.build import endpoint, only, rest, text
from tests.prover.sides import EXCEEDS, WITHIN, check, side

NOTHING = {"version": 1}


def profile(name):
    return find_profile(name)[0]


def kinds(answer):
    return {finding.kind for finding in answer.findings}


@pytest.mark.parametrize("name", builtin_ids())
def test_every_built_in_profile_can_be_checked(name, tmp_path):
    def load(document, *providers):
        (path := tmp_path / "policy.yaml").write_text(text(document))
        registry = providers and profile(name).setup.registry
        config = [f"{name}.url=https://packages.example.org/"] if registry else []
        return load_subject(str(path), providers, config, {"HOME": str(tmp_path)})

    bound = only(rest(access="full", credential_binding={"provider": name}))
    document = NOTHING if load(NOTHING, name).policy.rules[0].endpoints else bound
    candidate = load(document, name)
    unbound = tuple(
        rule._replace(endpoints=tuple(e._replace(credential_binding="") for e in rule.endpoints))
        for rule in candidate.policy.rules
    )
    same_rules = subject(candidate.policy._replace(rules=unbound))
    shares = {"files"} if any(f.content is None for f in profile(name).setup.home) else set()

    assert compare(candidate, load(document, name)).result == WITHIN
    nowhere = compare(candidate, load(NOTHING), timeout=100)
    assert (kinds(nowhere), nowhere.undecided) == ({"connection", *shares}, ())
    keyless = compare(candidate, same_rules, timeout=100)
    assert (kinds(keyless), keyless.undecided) == (
        shares | ({"credential"} if candidate.secrets else set()),
        (),
    )


def test_a_secret_is_known_by_its_source_and_not_by_its_profile():
    reading, writing = (side(NOTHING, profile(name)) for name in ("github", "github-write"))
    assert check(reading, writing).result == WITHIN
    answer = check(writing, reading)
    assert {finding.providers for finding in answer.findings} == {("github-write",)}

    (token,) = profile("github").credentials
    greedy = token._replace(env_vars=(*token.env_vars, "AWS_SECRET_ACCESS_KEY"))
    answer = check(side(NOTHING, profile("github")._replace(credentials=(greedy,))), writing)
    assert kinds(answer) == {"credential"}
    assert "AWS_SECRET_ACCESS_KEY" in answer.findings[0].reason


def test_a_binding_counts_without_its_provider():
    def bound(**fields):
        return side(only(rest(access="full", credential_binding={"provider": "aws"}, **fields)))

    assert compare(bound(path="/a/**"), bound()).result == WITHIN
    assert kinds(compare(bound(), side(only(endpoint())))) == {"credential"}
    for option in ({"request_body_credential_rewrite": True}, {"signing_service": "iam"}):
        assert next(iter(option)) in compare(bound(**option), bound()).findings[0].reason
    assert compare(bound(allow_uninspected_credentials=True), bound()).result == EXCEEDS


def test_a_registry_that_is_not_attached_is_not_taken_for_no_hosts():
    unattached = subject(side(NOTHING).policy, [profile("npm")])
    assert compare(unattached, side(NOTHING)).result == "unsupported"


def test_a_profile_takes_from_the_host_only_what_one_of_the_boundarys_does():
    plain = profile("github")._replace(builtin=False)
    sharing = plain._replace(setup=Setup(home=(HomeFile(".ssh"),)))
    (finding,) = compare(side(NOTHING, sharing), side(NOTHING, plain)).findings
    assert finding.witness == FileAccess("read", "~/.ssh")

    copying = plain._replace(setup=Setup(config={"k": Setting(("AWS_SECRET_ACCESS_KEY",))}))
    (undecided,) = compare(side(NOTHING, copying), side(NOTHING, plain)).undecided
    assert "AWS_SECRET_ACCESS_KEY" in undecided.reason
    for permitted in (sharing, copying):
        assert compare(side(NOTHING, permitted), side(NOTHING, permitted)).result == WITHIN


def test_settings_in_the_work_folder_choose_no_registry(tmp_path, monkeypatch):
    (tmp_path / ".npmrc").write_text("registry=https://planted.example.org/\n")

    def hosts():
        (npm,), _ = load_profiles(["npm"], (), {"HOME": str(tmp_path)})
        return {endpoint.host for endpoint in npm.endpoints}

    assert "planted.example.org" in hosts()
    monkeypatch.chdir(tmp_path)
    with contextlib.suppress(PolicyError):  # with no settings left, it may ask for a URL
        assert "planted.example.org" not in hosts()
