"""What a profile does for its client: sign-in, stored logins, config, files and shared skills."""

import json
import os
import re
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from nacre._providers.catalog import builtin_ids
from tests.lab import Reply, need
from tests.lab.shell import Shell

KEY, TOKEN, NEXT = "made-up-api-key-1", "made-up-login-token-1", "made-up-login-token-2"
CLAUDE = ("--provider", "claude-code")
WITH_KEY = {"ANTHROPIC_API_KEY": KEY}
ASK = (
    "curl -sS -XPOST https://api.anthropic.com/v1/messages"
    ' -H "Authorization: Bearer $CLAUDE_CODE_OAUTH_TOKEN"'
)


def put(path, content):
    """By renaming, as clients do."""
    path.parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str) else json.dumps(content)
    (path.parent / "new").write_text(text)
    return (path.parent / "new").rename(path)


def log_in(nacre, token=TOKEN, **more):
    login = {"claudeAiOauth": {"accessToken": token, **more}}
    return put(nacre.home / ".claude/.credentials.json", login)


def sh(nacre, script, *flags, env=WITH_KEY):
    return nacre.run(*(flags or CLAUDE), "--", "sh", "-c", script, env=env)


def hosts(nacre, *flags, env=None):
    result = nacre.run(*flags, "--print-policy", env=env)
    assert result.returncode == 0, result.stderr
    rules = yaml.safe_load(result.stdout)["network_policies"].values()
    return {endpoint["host"] for rule in rules for endpoint in rule["endpoints"]}


def test_a_stored_login_is_read_again_when_it_changes_and_never_goes_in(nacre, serve):
    need("curl")
    server = serve("api.anthropic.com", lambda _: Reply(f"{TOKEN} {NEXT}"))
    file = log_in(nacre)
    with Shell(nacre, CLAUDE) as shell:
        assert TOKEN not in shell.run(f"{ASK}; env; cat ~/.claude/.credentials.json")
        log_in(nacre, NEXT)
        assert shell.run(ASK).count("openshell:resolve:env:") == 2
        for broken in ('{"claudeAiOauth": {"acc', {"claudeAiOauth": {"accessToken": "a\r\nb: c"}}):
            put(file, broken)
            shell.run(ASK)
    sent = [request.headers["Authorization"] for request in server.requests]
    assert sent == [f"Bearer {token}" for token in (TOKEN, NEXT, NEXT, NEXT)]


def test_a_key_is_preferred_to_the_login(nacre):
    log_in(nacre)
    script = "env | grep -o '^[A-Z_]*=openshell'"
    assert sh(nacre, script).stdout == "ANTHROPIC_API_KEY=openshell\n"
    assert sh(nacre, script, env={}).stdout == "CLAUDE_CODE_OAUTH_TOKEN=openshell\n"


@pytest.mark.parametrize(
    ("content", "words"),
    [(None, "No such file"), ("{", "not a JSON file"), ([], "no claudeAiOauth.accessToken")],
)
def test_no_key_and_no_login(nacre, content, words):
    if content is not None:
        put(nacre.home / ".claude/.credentials.json", content)
    result = sh(nacre, "true", env={})
    assert result.returncode == 125
    assert "ANTHROPIC_API_KEY" in result.stderr and words in result.stderr

    put(log_in(nacre), "\ufeff" + log_in(nacre).read_text() + "\r\n")
    assert sh(nacre, "true", env={}).returncode == 0


def test_an_expired_login_is_named(nacre):
    log_in(nacre, expiresAt=1)
    assert "has expired" in sh(nacre, "true", env={}).stderr
    assert sh(nacre, "true").stderr == ""
    log_in(nacre, expiresAt=2**53)
    assert sh(nacre, "true", env={}).stderr == ""


def test_a_login_that_the_agent_could_read_is_refused(nacre):
    flags = (*CLAUDE, "--ro", log_in(nacre).parent)
    result = sh(nacre, "true", *flags, env={})
    assert (result.returncode, "the agent could read it" in result.stderr) == (125, True)
    assert sh(nacre, "true", *flags).returncode == 0


def test_only_the_hosts_of_the_chosen_credential_are_open(nacre):
    codex = ("--provider", "codex")
    assert hosts(nacre, *codex, env={"OPENAI_API_KEY": KEY}) == {"api.openai.com"}
    put(nacre.home / ".codex/auth.json", {"tokens": {"access_token": TOKEN, "account_id": "a"}})
    assert hosts(nacre, *codex, env={"OPENAI_API_KEY": KEY}) == {"chatgpt.com"}
    assert hosts(nacre, *codex, "--provider", "openai") == {"api.openai.com"}
    assert "api.anthropic.com" not in hosts(nacre, *CLAUDE, "--provider", "aws-bedrock")


def test_a_key_does_not_go_to_its_profiles_other_hosts(nacre, serve):
    need("curl")
    bound, other = serve("api2.cursor.sh"), serve("repo42.cursor.sh")
    ask = 'curl -s -H "Authorization: Bearer $CURSOR_API_KEY"'
    script = f"{ask} {bound.url}; {ask} {other.url}; curl -s {other.url}"
    result = sh(nacre, script, "--provider", "cursor", env={"CURSOR_API_KEY": KEY})
    assert "credential_endpoint_mismatch" in result.stdout
    sent = [request.headers["Authorization"] for request in bound.requests + other.requests]
    assert sent == [f"Bearer {KEY}", None]


@pytest.mark.parametrize("order", [list, reversed])
def test_all_built_ins_together(nacre, serve, order):
    need("curl")
    anthropic, copilot = serve("api.anthropic.com"), serve("api.githubcopilot.com")
    github = serve("github.com")
    names = "ANTHROPIC_API_KEY OPENAI_API_KEY OPENROUTER_API_KEY NVIDIA_API_KEY CURSOR_API_KEY "
    names += "GH_TOKEN COPILOT_GITHUB_TOKEN VERTEX_AI_TOKEN AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY"
    env = {name: f"made-up-{name.lower()}" for name in names.split()}
    flags = [f"--provider={name}" for name in order(builtin_ids())]
    flags += [f"--provider-config={name}.url=https://packages.example/" for name in ("pypi", "npm")]
    script = f"""
        curl -s -H "x-api-key: $ANTHROPIC_API_KEY" {anthropic.url}/v1/models
        curl -s -H "Authorization: token $COPILOT_GITHUB_TOKEN" {copilot.url}
        for token in $GH_TOKEN $GITHUB_TOKEN; do
            git -c http.extraHeader="Authorization: token $token" ls-remote {github.url}/a 2>&1
        done
        env"""

    result = sh(nacre, script, *flags, env=env)

    assert (result.returncode, result.stderr) == (0, "")
    assert "made-up" not in result.stdout
    assert anthropic.requests[0].headers["x-api-key"] == "made-up-anthropic_api_key"
    assert copilot.requests[0].headers["Authorization"] == "token made-up-copilot_github_token"
    assert {r.headers["Authorization"] for r in github.requests} == {"token made-up-gh_token"}


def test_boto3_reaches_s3_with_the_built_in_profile(nacre, serve):
    bucket = serve("notes.s3.eu-west-1.amazonaws.com", lambda _: Reply())
    env = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": TOKEN, "AWS_REGION": "eu-west-1"}
    script = "import boto3; s3 = boto3.client('s3'); s3.put_object(Bucket='notes', Key='a'); "
    script += "s3.delete_object(Bucket='notes', Key='a')"

    result = nacre.run("--provider", "aws-s3", "--", sys.executable, "-c", script, env=env)

    assert "(403) when calling the DeleteObject" in result.stderr
    (put_object,) = bucket.requests
    assert f"Credential={KEY}/" in put_object.headers["Authorization"]


@pytest.mark.parametrize("fresh", [(), ("--fresh",)])
def test_instructions_and_skills_come_in_read_only_and_without_secrets(nacre, fresh):
    claude, elsewhere = nacre.folder / "dotfiles/claude", nacre.folder / "elsewhere"
    put(claude / "CLAUDE.md", "shown-instructions\n")
    put(claude / "settings.json", "private-settings\n")
    put(claude / "skills/a/SKILL.md", "shown-skill\n")
    put(claude / "skills/a/.env.example", "shown-example\n")
    put(claude / "skills/a/.env", "private-by-name\n")
    put(claude / "skills/a/run.sh", f"private-by-content {KEY}\n")
    put(claude / "skills/a/notes.txt", f"private-by-shape ghp_{'a' * 36}\n")
    put(claude / "skills/.git/config", "private-remote\n")
    put(elsewhere / "skill/SKILL.md", "shown-linked\n")
    put(elsewhere / "other/file", "private-linked\n")
    (claude / "skills/b").symlink_to(elsewhere / "skill")
    (claude / "skills/c").symlink_to(elsewhere / "other")
    (nacre.home / ".claude").symlink_to(claude)

    script = "grep -Rsh . ~/.claude; echo >> ~/.claude/CLAUDE.md; touch ~/.claude/skills/new"
    result = sh(nacre, f"{script}; touch ~/.claude/own", *CLAUDE, *fresh)

    shown = "example instructions linked skill"
    assert sorted(result.stdout.split()) == [f"shown-{name}" for name in shown.split()]
    assert result.stderr.count("Read-only file system") == 2
    assert result.stderr.count("may hold a secret") == 3
    assert result.returncode == 0
    assert str(claude / "skills") in nacre.run(*CLAUDE, "--print-policy").stdout


def test_a_link_that_an_agent_could_have_made_shares_nothing(nacre):
    target = put(nacre.folder / "private/notes.md", "private\n")
    (nacre.home / ".claude").mkdir()
    (nacre.work / "link.md").symlink_to(target)
    (nacre.home / ".claude/CLAUDE.md").symlink_to(nacre.work / "link.md")
    assert sh(nacre, "cat ~/.claude/CLAUDE.md link.md").stdout == ""

    (nacre.home / ".claude/CLAUDE.md").unlink()
    (nacre.home / ".claude/CLAUDE.md").symlink_to(target)
    assert sh(nacre, "cat ~/.claude/CLAUDE.md").stdout == "private\n"


def test_the_kept_home_keeps_edits_and_cannot_redirect_a_write(nacre):
    codex, env = ("--provider", "codex"), {"OPENAI_API_KEY": KEY}
    victim = nacre.folder / "victim"
    put(victim / "auth.json", "untouched")
    read = "cat ~/.codex/auth.json ~/.codex/config.toml"

    sh(
        nacre,
        "cd ~/.codex; echo edited > config.toml; rm auth.json; echo x > auth.json",
        *codex,
        env=env,
    )
    kept = sh(nacre, read, *codex, env=env).stdout
    assert "openshell:resolve:env:" in kept and "edited" in kept

    for trap in (
        f"rm -r ~/.codex; ln -s {victim} ~/.codex",
        f"cd ~/.codex; ln -sf {victim}/auth.json auth.json; ln -sf {victim}/new config.toml",
        "cd ~/.codex; rm auth.json config.toml; mkfifo config.toml; mkdir auth.json; chmod 0 .",
    ):
        assert sh(nacre, trap, *codex, env=env).returncode == 0
        mended = sh(nacre, read, *codex, env=env).stdout
        assert "openshell:resolve:env:" in mended and "danger-full-access" in mended
    assert os.listdir(victim) == ["auth.json"]
    assert (victim / "auth.json").read_text() == "untouched"


def test_a_slot_in_a_home_file_stays_one_string(nacre):
    work = nacre.work / 'a "quoted" \\ 😀 {{workdir}}'
    work.mkdir()
    flags = ("--provider", "codex", "--workdir", work)
    result = sh(nacre, "cat ~/.codex/config.toml", *flags, env={"OPENAI_API_KEY": KEY})
    assert list(tomllib.loads(result.stdout)["projects"]) == [str(work)]


def test_the_agents_command_is_granted_and_gets_its_arguments(nacre):
    program = put(nacre.folder / "tools/claude", '#!/bin/sh\necho "$@"\n')
    program.chmod(0o755)
    shutil.copy(program, program.with_name("other"))
    env = WITH_KEY | {"PATH": f"{program.parent}:/usr/bin:/bin"}
    direct = nacre.run(*CLAUDE, "--", "claude", "mine", env=env)
    assert direct.stdout == '--settings={"sandbox":{"enabled":false}} mine\n'
    assert sh(nacre, "claude found; other found", env=env).stdout == "found\n"


@pytest.fixture
def ledger(nacre):
    profile = {
        "id": "ledger",
        "display_name": "Ledger",
        "files": [{"path": "a/b.ini", "content": "team={{config.team}}\n", "env_var": "LEDGER"}],
        "nacre": {
            "config": {"zone": {"env_vars": ["ZONE"], "default": "north"}, "unset": {}},
            "environment": {"LEDGER_ZONE": "z-{{config.zone}}", "LEDGER_NO": "{{config.unset}}"},
        },
    }
    return ("--provider", put(nacre.folder / "ledger.json", profile))


def test_config_fills_files_and_variables(nacre, ledger):
    script = 'cat "$LEDGER"; echo "$LEDGER_ZONE ${LEDGER_NO-absent}"; echo >> "$LEDGER"'
    flags = (*ledger, "--provider-config", "ledger.team=a=b")
    result = sh(nacre, script, *flags)
    assert result.stdout == "team=a=b\nz-north absent\n"
    assert "Read-only" in result.stderr
    assert "z-south" in sh(nacre, script, *flags, env={"ZONE": "south"}).stdout
    flags += ("--provider-config", "ledger.zone=east")
    assert "z-east" in sh(nacre, script, *flags, env={"ZONE": "south"}).stdout


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ([], "pass --provider-config ledger.team=VALUE"),
        (["team=private"], "ID.KEY=VALUE"),
        (["aws.region=private"], "'aws' is not attached"),
        (["ledger.taem=private"], "did you mean 'team'?"),
        (["ledger.team=private", "ledger.team=b"], "twice"),
        (["ledger.team=private\nb"], "control character"),
    ],
)
def test_bad_config(nacre, ledger, given, words):
    result = sh(nacre, "true", *ledger, *(f"--provider-config={flag}" for flag in given))
    assert result.returncode == 125
    assert words in result.stderr and "private" not in result.stderr


def test_the_manuals_profile_and_binding_work(nacre, serve):
    need("curl")
    page = (Path(__file__).parents[2] / "docs/providers.md").read_text()
    binding, profile = re.findall(r"(?ms)^```yaml\n(.*?)^```", page)
    assert all(f"`{name}`" in page for name in builtin_ids())

    server = serve("ledger.example.org")
    put(nacre.home / ".ledger/login.json", {"session": {"token": TOKEN}})
    script = f"cat ~/.ledger/login.json; curl -s {server.url}"
    result = sh(nacre, script, "--provider", nacre.policy(profile))
    assert (result.stdout.count("openshell:resolve:env:"), result.stderr) == (2, "")
    assert server.requests[0].headers["Authorization"] == f"Bearer {TOKEN}"

    queue = serve("sqs.eu-west-1.amazonaws.com")
    rule = {"endpoints": yaml.safe_load(binding), "binaries": [{"path": need("curl")}]}
    policy = nacre.policy({"version": 1, "network_policies": {"queue": rule}})
    env = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": TOKEN}
    sh(nacre, f"curl -s {queue.url}", "--policy", policy, "--provider", "aws", env=env)
    assert f"Credential={KEY}/" in queue.requests[0].headers["Authorization"]
