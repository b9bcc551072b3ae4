"""What each release stored opens whole: its database, backup, log and record of a run."""

import json
import sqlite3

import pytest

from tests.gateway.releases.record import HERE, HOST, KEY, RUNNING, TOKEN, ask, running

each_release = pytest.mark.parametrize(
    "release", sorted(path.parent for path in HERE.glob("*/answers.json")), ids=lambda p: p.name
)


def within(old, new):
    """A later version may add fields, and items at the end."""
    if isinstance(old, dict):
        return {key: within(old[key], new[key]) for key in old.keys() & new.keys()}
    if isinstance(old, list):
        return list(map(within, old, new))
    return new


@each_release
@pytest.mark.parametrize("source", ["database", "backup", "backup on postgres"])
def test_a_store_answers_as_it_did_and_its_sandbox_starts_with_its_key(
    release, source, users, serve, request
):
    user, settings = users(), "version = 1\n"
    (state := user.folder_of_state).mkdir(parents=True, exist_ok=True)
    (state / "gateway.key").write_bytes(KEY)
    if "postgres" in source:
        (state / "url").write_text(request.getfixturevalue("postgres").fresh())
        settings += '[database]\nurl_file = "url"\n'
    if source == "database":
        with sqlite3.connect(state / "gateway.db") as database:
            database.executescript((release / "gateway.sql").read_text())
    else:
        (path := user.home / "g.toml").write_text(settings)
        assert user.cli("gateway", "restore", release / "backup", "--config", path).returncode == 0
    user.serve(settings)

    for question, answer in json.loads((release / "answers.json").read_text()).items():
        assert within(answer, ask(user, question)) == answer, question
    assert user.cli("logs", "kept", "--verify").returncode == 0
    assert user.cli("logs", "--global", "--verify").returncode == 0

    server = serve(HOST)
    user.call("StartSandbox", name="kept")
    try:
        assert user.run_in("kept", "printenv", "GREETING").stdout == "héllo\n"
        assert user.run_in("kept", "curl", "-fs", f"https://{HOST}/bugs/7").returncode == 0
        assert server.requests[0].headers["authorization"] == f"Bearer {TOKEN}"
        [waiting] = user.call("ListProposals", sandbox="kept", status="pending").proposals
        user.call("ApproveProposal", sandbox="kept", id=waiting.id)
        assert "wiki.example.org" in user.cli("policy", "get", "kept", "--base").stdout
    finally:
        user.call("DeleteSandbox", name="kept")


@each_release
def test_a_run_s_log_still_gives_its_denial_s_rule(release, users):
    suggested = users().cli("policy", "suggest", release / "run.jsonl")
    assert suggested.returncode == 0
    assert "host: denied.example.org" in suggested.stdout


@each_release
def test_the_record_of_a_sandbox_that_runs_on_reads_as_it_was_written(release):
    assert running(release).read() == RUNNING
