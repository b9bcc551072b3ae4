"""OpenShell's own files load, but for those that OpenShell 0.1 refuses too."""

import pytest

from nacre._policy.load import load_policy, parse_unvalidated
from nacre._policy.model import PolicyError
from nacre._providers.load import load_profile
from tests.policy.build import load
from tests.samples import samples


def refusals(loader, files):
    """The field of the first error, for each file that has one."""
    found = {}
    for name, path in files.items():
        try:
            loader(str(path))
        except PolicyError as error:
            found[name] = next(problem.field for problem in error.problems if not problem.warning)
    return found


def test_policies():
    files = samples("policies/*.yaml") | samples("prover/*.yaml")
    assert set(refusals(load_policy, files)) == {
        "policies/mcp-conformance.template.yaml",  # not YAML until its slots are filled
        "prover/invalid.yaml",
        "prover/candidate-process-root.yaml",
    }
    as_root = files["prover/candidate-process-root.yaml"].read_text()
    assert parse_unvalidated(as_root, "p").run_as_user == "root"


def test_the_mcp_template_loads_once_filled():
    (path,) = samples("policies/mcp-conformance.template.yaml").values()
    text = path.read_text()
    for slot, value in (("host_spec", "host: a.org"), ("port_spec", "        port: 80")):
        text = text.replace(f"${{{slot}}}", value)
    (endpoint,) = load(text.replace("${path}", "/mcp")).rules[0].endpoints
    assert (endpoint.protocol, endpoint.max_body_bytes) == ("mcp", 131072)


def test_profiles():
    assert refusals(load_profile, samples("profiles/*/*.yaml")) == {
        "profiles/0.0.x/aws-s3.yaml": "endpoints[0].tls",
        "profiles/0.0.x/spiffe-token-grant-demo.yaml": "endpoints[0].tls",
        "profiles/0.0.x/governance-interceptor-github.yaml": "id",
        "profiles/0.0.x/governance-interceptor-slack.yaml": "id",
    }


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip), ("true", pytest.fail)])
def test_missing_samples_are_an_error_only_in_ci(monkeypatch, ci, outcome):
    monkeypatch.delenv("NACRE_SAMPLES", raising=False)
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception)) as caught:
        samples("*")
    assert caught.type is outcome.Exception
