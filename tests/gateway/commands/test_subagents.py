"""A child stays within its parent."""

import re

import pytest

from nacre._gateway.sandboxes.family import MAX_DEPTH
from tests.gateway.commands.limits import create, policy, profile, provider, reaches, state


@pytest.fixture(autouse=True)
def clean(cli):
    yield
    cli.ok("sandbox", "delete", "--all")


def test_a_child_is_stopped_while_an_ancestor_does_not_cover_it(cli, gateway, serve):
    server = serve("one.example")
    one, two, both = (
        gateway.policy(policy(*hosts)) for hosts in (["one"], ["two"], ["one", "two"])
    )
    assert "not found" in cli.error(*create("kid", "--parent", "top"))
    cli.ok(*create("top", "--policy", one))
    refusal = cli.error(*create("kid", "--parent", "top", "--policy", both))
    assert re.search(r"(?s)not within its parent 'top'.*counterexample.*two\.example", refusal)
    cli.ok(*create("kid", "--parent", "top", "--policy", one))
    cli.ok(*create("small", "--parent", "kid", "--policy", one))
    cli.ok(*create("quiet", "--parent", "top"))
    assert re.search(r"small .* Ready +kid", cli.ok("sandbox", "list"))
    assert "two.example" in cli.error("policy", "set", "kid", "--policy", both)
    assert reaches(gateway, "small", server)

    cli.ok("policy", "set", "top", "--policy", two, "--wait")
    gateway.restart()
    assert state(cli, "kid") == state(cli, "small") == ("Stopped", "ParentExceeded")
    assert state(cli, "quiet")[0] == "Ready"
    assert re.search(r"\n +│ +counterexample: .*one.example", cli.ok("sandbox", "get", "kid"))
    assert "parent 'top'" in cli.error("sandbox", "start", "small")

    cli.ok("policy", "set", "top", "--policy", both, "--wait")
    cli.ok("sandbox", "start", "small")
    assert reaches(gateway, "small", server)


def test_a_child_has_only_its_parents_very_providers(cli, gateway):
    cli.ok("profile", "import", "-f", profile(gateway, "bugs", "bugs"))
    provider(cli, "reader", "bugs")
    provider(cli, "admin", "bugs")
    cli.ok(*create("top", "--provider", "reader"))
    refusal = cli.error(*create("kid", "--parent", "top", "--provider", "admin"))
    assert "provider admin is not attached to 'top'" in refusal
    cli.ok(*create("kid", "--parent", "top"))
    cli.error("sandbox", "provider", "attach", "kid", "admin")
    cli.ok("sandbox", "provider", "attach", "kid", "reader")

    cli.ok("sandbox", "provider", "detach", "top", "reader", "--wait")
    assert state(cli, "kid") == ("Stopped", "ParentExceeded")
    cli.ok("sandbox", "provider", "detach", "kid", "reader")
    cli.ok("sandbox", "start", "kid")


def test_a_child_has_only_its_parents_files(cli, gateway):
    other = gateway.folder / "other"
    other.mkdir()
    (gateway.work / "sub").mkdir()
    hides = "--policy", gateway.policy(policy(deny=[".env"]))
    cli.ok(*create("top", "--workdir", ".", *hides))
    gateway.run_in("top", "ln", "-s", other, "link")
    child = create("kid", "--parent", "top")
    assert f"write {other}" in cli.error(*child, *hides, "--workdir", other)
    assert f"write {other}" in cli.error(*child, *hides, "--workdir", "link")
    assert "/.env" in cli.error(*child, "--workdir", "sub")
    cli.ok(*child, *hides, "--workdir", "sub")


def test_lifting_a_global_policy_stops_a_child_that_it_kept_within(cli, gateway):
    cli.ok("policy", "set", "--global", "--yes", "--policy", gateway.policy(policy()))
    cli.ok(*create("top"))
    cli.ok(*create("kid", "--parent", "top", "--policy", gateway.policy(policy("one"))))
    cli.ok("policy", "delete", "--global", "--yes")
    assert state(cli, "kid") == ("Stopped", "ParentExceeded")


def test_depth_and_what_a_parents_stop_and_delete_do(cli):
    cli.ok(*create("other"))
    cli.ok(*create("s0"))
    for depth in range(MAX_DEPTH):
        cli.ok(*create(f"s{depth + 1}", "--parent", f"s{depth}"))
    assert "deep" in cli.error(*create("deeper", "--parent", f"s{MAX_DEPTH}"))
    cli.ok("sandbox", "stop", "s1")
    assert state(cli, "s2")[0] == "Ready"
    cli.ok("sandbox", "delete", "s1")
    assert cli.ok("sandbox", "list", "--names").split() == ["other", "s0"]


def test_a_child_keeps_its_parents_tripwires(cli, gateway):
    wired = "--policy", gateway.policy(policy() | {"quarantine": {"metadata_address": True}})
    cli.ok(*create("top", *wired))
    assert "tripwire metadata_address" in cli.error(*create("kid", "--parent", "top"))
    cli.ok(*create("kid", "--parent", "top", *wired))
