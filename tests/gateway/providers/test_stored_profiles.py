"""`nacre profile`, and the calls that carry profiles as messages."""

import json

import pytest
import yaml

from nacre._api import pb
from nacre._providers.catalog import builtin_ids, find_profile
from nacre._providers.load import parse_profile
from nacre.sdk import NacreError
from tests.lab import Reply
from tests.samples import samples


def test_an_update_reaches_running_sandboxes_and_needs_the_current_version(api, cli, serve):
    other = serve("moved.example.org")
    api.start()
    assert "already exists" in cli.error("profile", "import", "-f", api.file())
    edited = yaml.safe_load(cli.ok("profile", "export", api.name))
    assert edited == api.profile | {"resource_version": 1, "source": "user", "scope": "workspace"}
    edited["endpoints"][0]["host"] = other.name
    update = ("profile", "update", api.name, "-f")
    assert "no resource_version" in cli.error(*update, api.file())
    assert "id is 'other'" in cli.error(*update, api.file(edited | {"id": "other"}))
    assert (api.sent(), api.sent(other)) == ("made-up-one", None)

    assert cli.ok(*update, api.file(edited)) == f"✓ Updated profile {api.name}\n"
    assert (api.sent(), api.sent(other)) == (None, "made-up-one")
    assert "is at resource version 2" in cli.error(*update, api.file(edited))
    assert f"Endpoint: {other.name}:443" in cli.ok("profile", "describe", api.name)

    assert "in use" in cli.error("profile", "delete", api.name)
    cli.ok("sandbox", "delete", api.name)
    cli.ok("provider", "delete", api.name)
    assert "Deleted profile" in cli.ok("provider", "profile", "delete", api.name)
    assert "not found" in cli.error("profile", "describe", api.name)


def test_a_change_that_a_sandbox_could_not_take_is_refused(api, cli):
    api.start()
    flags = ("--add-endpoint", "plain.example.org:443", "--binary", "/usr/bin/curl", "--wait")
    cli.ok("policy", "update", api.name, *flags)
    edited = cli.json("profile", "export", api.name)
    edited["endpoints"][0]["host"] = "plain.example.org"
    assert "plain.example.org" in cli.error("profile", "update", api.name, "-f", api.file(edited))
    assert cli.json("profile", "export", api.name)["resource_version"] == 1
    assert api.sent() == "made-up-one"


def test_a_workspaces_profile_hides_the_platforms_which_hides_the_built_in(
    api, cli, gateway, serve
):
    servers = [serve(name) for name in ("openrouter.ai", "platform.example.org")] + [api.server]
    create = (
        "provider",
        "create",
        "--type",
        "openrouter",
        "--credential=OPENROUTER_API_KEY=made-up",
    )
    cli.ok(*create, "--name", "router")
    gateway.create("router", providers=["router"])

    def reached():
        return [s.name for s in servers if not gateway.run_in("router", "curl", "-f", s.url)[0]]

    def bring(server, *flags):
        profile = cli.json("profile", "export", "openrouter") | {"binaries": ["/usr/bin/curl"]}
        profile["endpoints"][0]["host"] = server.name
        cli.ok("profile", "import", "-f", api.file(profile), *flags)

    assert "is built in" in cli.error("profile", "delete", "openrouter")
    assert reached() == ["openrouter.ai"]
    bring(servers[1], "--global")
    assert reached() == ["platform.example.org"]
    assert "add --global" in cli.error("profile", "delete", "openrouter")
    bring(api.server)
    assert reached() == [api.server.name]
    rows = [line.split() for line in cli.ok("provider", "list-profiles").splitlines()]
    assert [row[2:4] for row in rows if row[0] == "openrouter"] == [["user", "workspace"]]

    cli.ok(*create, "--name", "pinned", "--global-profile")
    cli.ok("sandbox", "provider", "detach", "router", "router")
    cli.ok("sandbox", "provider", "attach", "router", "pinned")
    assert reached() == ["platform.example.org"]


def test_a_folder_is_imported_whole_or_not_at_all(api, cli, tmp_path):
    text = yaml.safe_dump(api.profile | {"id": "first", "colour": "blue"})
    (tmp_path / "a.YML").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / "notes.txt").write_text("not a profile")
    second = tmp_path / "b.json"
    for profile_id, words in (
        ("Second", "b.json:1: error: id"),
        ("first", "has the id 'first' too"),
    ):
        second.write_text(json.dumps(api.profile | {"id": profile_id}))
        assert words in cli.error("profile", "lint", "--from", tmp_path)
        assert words in cli.error("profile", "import", "--from", tmp_path)

    second.write_text(json.dumps(api.profile | {"id": "second"}))
    linted = cli("profile", "lint", "--from", tmp_path)
    assert (linted.returncode, "warning: colour" in linted.stderr) == (0, True)
    assert "first" not in cli.ok("profile", "list")
    said = cli.ok("profile", "import", "--from", tmp_path)
    assert said == "✓ Imported profile first\n✓ Imported profile second\n"
    assert "required" in cli.error("profile", "import", status=2)


def test_importing_from_a_url(api, cli, serve):
    plain = serve("plain.example.org", lambda _: Reply(api.file().read_text()), 80, False)
    pages = {
        "/moved": Reply("", 302, {"Location": "/profile.yaml"}),
        "/profile.yaml": Reply(api.file().read_text()),
        "/downgrade": Reply("", 302, {"Location": plain.url}),
        "/large": Reply("#" * (1 << 20) + "\n"),
    }
    url = serve("profiles.example.org", lambda r: pages.get(r.path, Reply("", 404))).url
    refused = {f"{url}/absent": "404", f"{url}/downgrade": "302", f"{url}/large": "1 MiB"}
    refused |= {plain.url: "https://", f"file://{api.file()}": "https://"}
    for address, words in refused.items():
        assert words in cli.error("profile", "import", "--url", address)
    assert plain.connections == 0
    assert api.name in cli.ok("profile", "import", "--url", f"{url}/moved")


def test_an_exported_built_in_loses_nothing(cli):
    listed = {
        each["id"]: each for each in cli.json("profile", "list") if each["source"] == "builtin"
    }
    assert set(builtin_ids()) - set(listed) <= {"openrouter"}
    for name, fields in listed.items():
        again, built_in = parse_profile(json.dumps(fields), name)[0], find_profile(name)[0]
        assert (again.credentials, again.setup) == (built_in.credentials, built_in.setup)
        assert f"Id: {name}" in cli.ok("profile", "describe", name)


def test_profiles_as_messages(api, gateway):
    api.start()
    message = gateway.call("GetProviderProfile", id=api.name).profile
    message.id = "Not Valid"
    item = pb.ProviderProfileImportItem(profile=message, source="mine")
    linted = gateway.call("LintProviderProfiles", profiles=[item])
    assert [(d.source, d.field, d.severity) for d in linted.diagnostics] == [
        ("mine", "id", "error")
    ]
    assert not (linted.valid or gateway.call("ImportProviderProfiles", profiles=[item]).imported)

    item.profile.id = "copy"
    assert gateway.call("ImportProviderProfiles", profiles=[item]).profiles[0].id == "copy"
    item.profile.id = api.name
    item.profile.binaries[0].path = "/usr/bin/git"
    assert gateway.call("UpdateProviderProfiles", profile=item).profile.resource_version == 2
    assert api.sent() is None
    with pytest.raises(NacreError) as stale:
        gateway.call("UpdateProviderProfiles", profile=item, expected_resource_version=1)
    assert stale.value.code == "ABORTED"

    first = gateway.call("ListProviderProfiles", page_size=1)
    second = gateway.call("ListProviderProfiles", page_size=1, page_token=first.next_page_token)
    assert first.profiles[0].id < second.profiles[0].id


def test_a_token_grant_is_not_supported(api, cli):
    api.credential["token_grant"] = {"token_endpoint": "https://id.example.org/token"}
    assert "not supported" in cli("profile", "import", "-f", api.file()).stderr
    create = ("provider", "create", "--name", api.name, "--type", api.name)
    assert "not supported" in cli.error(*create, "--runtime-credentials")


@pytest.fixture
def published():
    return samples("profiles/0.1/*.yaml") | samples("profiles/0.0.x/google-*.yaml")


def test_openshells_own_profiles_are_imported_exported_and_updated(
    published, fresh_gateway, cli, monkeypatch
):
    monkeypatch.setenv("HOME", str(fresh_gateway.home))
    edited = fresh_gateway.folder / "edited.yaml"
    for path in published.values():
        name = cli.ok("profile", "import", "-f", path).split()[-1]
        edited.write_text(cli.ok("profile", "export", name))
        before = fresh_gateway.call("GetProviderProfile", id=name).profile
        cli.ok("profile", "update", name, "-f", edited)
        before.resource_version += 1
        assert fresh_gateway.call("GetProviderProfile", id=name).profile == before
        cli.ok("profile", "delete", name)
