"""`nacre sandbox create` makes providers from the caller's own keys and logins."""

import json
import os

import pytest

from nacre._providers.catalog import AGENTS, builtin_ids, find_profile

# Stands in for an agent. `tests/agents` runs the real one.
CLAUDE = """#!/bin/sh
curl -sS -o /dev/null -d '{}' https://api.anthropic.com/v1/messages
env
"""


@pytest.fixture
def anthropic(gateway, cli, serve, monkeypatch):
    program = gateway.folder / "bin/claude"
    program.parent.mkdir(exist_ok=True)
    program.write_text(CLAUDE)
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{gateway.env['PATH']}")
    yield serve("api.anthropic.com")
    cli.ok("sandbox", "delete", "--all")
    cli.ok("provider", "delete", "claude-code", *cli.ok("provider", "list", "--names").split())


def create(gateway, *flags, **env):
    env["PATH"] = f"{gateway.folder}/bin:{gateway.env['PATH']}"
    result = gateway.cli("sandbox", "create", *flags, "--", "claude", env=env)
    assert result.returncode == 0, result.stderr
    assert "made-up" not in result.stdout + result.stderr
    return result.stderr


def sent(server, header="x-api-key"):
    return [request.headers[header] for request in server.requests]


def log_in(folder, token, **more):
    folder.mkdir(exist_ok=True)
    login = {"accessToken": token, "refreshToken": "made-up-refresh", **more}
    (folder / ".credentials.json").write_text(json.dumps({"claudeAiOauth": login}))


def test_every_agents_command_is_known():
    profiles = [find_profile(name)[0] for name in builtin_ids()]
    assert {name: p.id for p in profiles for name in p.setup.commands} == AGENTS


def test_an_agents_command_attaches_its_profile_and_says_so(gateway, cli, anthropic, monkeypatch):
    assert "no credential for claude-code was found" in create(gateway)
    assert "provider" not in create(gateway, "--no-auto-providers", ANTHROPIC_API_KEY="made-up-one")
    assert cli.ok("provider", "list") == "No providers found.\n"

    said = create(gateway, ANTHROPIC_API_KEY="made-up-one")
    assert "Created provider claude-code from ANTHROPIC_API_KEY, and attaching it" in said
    said = create(gateway, ANTHROPIC_API_KEY="made-up-two")
    assert "Attaching provider claude-code, with its stored ANTHROPIC_API_KEY" in said
    assert "nacre provider update claude-code --from-existing" in said
    assert sent(anthropic) == ["made-up-one"] * 2


def test_a_login_is_followed_where_it_is_and_never_stored(gateway, cli, anthropic, monkeypatch):
    folder = gateway.folder / "claude"
    log_in(folder, "made-up-login-one")
    said = create(gateway, CLAUDE_CONFIG_DIR=folder)
    assert f"Created provider claude-code from your login in {folder}/.credentials.json" in said
    assert cli.json("provider", "get", "claude-code")["credential_keys"] == []

    cli.ok("sandbox", "create", "--name", "kept", "--provider", "claude-code")
    log_in(folder, "made-up-login-two", expiresAt=1)
    gateway.run_in("kept", "claude")
    assert "has expired" in create(gateway)
    tokens = [f"Bearer made-up-login-{number}" for number in ("one", "two", "two")]
    assert sent(anthropic, "authorization") == tokens

    (folder / ".credentials.json").unlink()
    assert "Updated provider claude-code" in create(gateway, ANTHROPIC_API_KEY="made-up-key")
    log_in(folder, "made-up-login-three")
    gateway.run_in("kept", "claude")
    assert sent(anthropic)[3:] == ["made-up-key"] * 2
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(folder))
    cli.ok("provider", "update", "claude-code", "--from-existing")
    gateway.run_in("kept", "claude")
    assert sent(anthropic, "authorization")[5:] == ["Bearer made-up-login-three"]


def test_an_agent_uses_the_key_of_a_provider_that_is_named(gateway, cli, anthropic):
    key = "--credential=ANTHROPIC_API_KEY=made-up-of-work"
    cli.ok("provider", "create", "--name", "work", "--type", "anthropic", key)
    assert "Created provider claude-code" in create(gateway, "--provider", "work")
    create(gateway, ANTHROPIC_API_KEY="made-up-own")
    create(gateway, "--provider", "work")
    assert sent(anthropic) == ["made-up-of-work", "made-up-own", "made-up-of-work"]


def test_a_missing_provider_is_made_only_with_consent(cli, anthropic, monkeypatch):
    words = ("sandbox", "create", "--name", "asked", "--provider", "anthropic")
    assert "ANTHROPIC_API_KEY is not set" in cli.error(*words, "--auto-providers")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-one")
    assert "add --auto-providers" in cli.error(*words)
    assert "not found" in cli.error(*words, "--auto-providers", "--no-auto-providers")
    assert "'absent' not found" in cli.error(*words, "--auto-providers", "--provider", "absent")
    assert cli.ok("provider", "list", "--names") + cli.ok("sandbox", "list", "--names") == ""

    made = cli(*words, "--no-auto-providers", "--auto-providers")
    assert "Created provider anthropic from ANTHROPIC_API_KEY" in made.stderr
    cli.ok("sandbox", "exec", "asked", "--", "curl", "-sS", anthropic.url)
    assert sent(anthropic) == ["made-up-one"]


@pytest.mark.parametrize(("answer", "names"), [("y\n", "anthropic\n"), ("\n", "")])
def test_on_a_terminal_it_asks(gateway, cli, anthropic, answer, names):
    ours, theirs = os.openpty()
    os.write(ours, answer.encode())
    words = ("sandbox", "create", "--detach", "--provider", "anthropic")
    result = gateway.cli(*words, stdin=theirs, env={"ANTHROPIC_API_KEY": "made-up-one"})
    os.close(ours)
    os.close(theirs)
    assert "Create it from ANTHROPIC_API_KEY? [y/N]" in result.stderr
    assert (result.returncode, cli.ok("provider", "list", "--names")) == (0 if names else 1, names)


def test_a_caller_elsewhere_cannot_have_a_file_of_the_gateways_machine_read(
    api, cli, gateway, anthropic, monkeypatch
):
    cli.ok("gateway", "export-openshell")
    exported = gateway.home / ".config/openshell/gateways/nacre"
    url = json.loads((exported / "metadata.json").read_text())["gateway_endpoint"]
    cli.ok("gateway", "add", url, "--name", "far", "--certificates", exported / "mtls")
    cli.ok("gateway", "select", "local")
    (gateway.home / "login.json").write_text('{"token": "made-up-login"}')
    api.credential["required"] = False
    api.credential["nacre"] = {"stored": {"file": "{{config.file}}", "field": "token"}}
    api.profile["nacre"] = {"config": {"file": {"default": "~/login.json"}}}
    api.store("--from-existing")
    cli.ok("sandbox", "create", "--name", api.name, "--provider", api.name)
    assert api.sent() == "made-up-login"

    for version, (where, key) in enumerate((("far", None), ("local", "made-up-login")), 1):
        path = api.file(api.profile | {"resource_version": version})
        cli.ok("-g", where, "profile", "update", api.name, "-f", path)
        assert api.sent() == key
    cli.ok("-g", "far", "provider", "update", api.name, "--config", "file=~/login.json")
    assert api.sent() is None

    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-one")
    said = cli.error("-g", "far", "sandbox", "create", "--detach", "--", "claude")
    assert "Store ANTHROPIC_API_KEY on gateway 'far'?" in said
    assert "claude-code" not in cli.ok("provider", "list")
