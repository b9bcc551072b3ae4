"""The gateway's record of a quarantine, and all that must not end one."""

import contextlib
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nacre.sdk import Client, Sandbox
from tests.gateway.commands.limits import CURL, create, policy, profile, provider, reaches, state
from tests.gateway.test_crash import processes
from tests.lab.gateway import eventually


@pytest.fixture(autouse=True)
def clean(cli):
    yield
    cli.ok("sandbox", "delete", "--all")
    assert cli.ok("sandbox", "list", "--names") == ""


def marked(user, name):
    return "--", "sh", "-c", "sleep infinity; :", f"{user.folder}/{name}"


def frozen(user, name):
    (pid,) = eventually(lambda: processes(f"{user.folder}/{name}"))
    return "State:\tT" in Path(f"/proc/{pid}/status").read_text()


def holder(cli, name):
    return (cli.json("sandbox", "get", name)["quarantine"] or {}).get("by")


def test_only_release_ends_it(cli, gateway, serve):
    server = serve("one.example")
    cli.ok(*create("a", "--policy", gateway.policy(policy("one")), *marked(gateway, "a")))
    gateway.run_in("a", "sh", "-c", "echo seen > note")
    cli.ok("sandbox", "quarantine", "a", "--reason", "odd \x1b[2Jtraffic")
    eventually(lambda: frozen(gateway, "a"))

    gateway.restart()
    cli.ok("policy", "set", "a", "--policy", gateway.policy(policy("one", "two")), "--wait")
    cli.ok("sandbox", "quarantine", "a", "--reason", "again")
    for command in (["resume", "a"], ["start", "a"], ["suspend", "a"], ["upload", "a", "."]):
        assert "nacre sandbox release a" in cli.error("sandbox", *command)
    assert "quarantined" in cli.error("sandbox", "exec", "a", "--", "true")
    cli.ok("sandbox", "download", "a", "note", ".")
    assert (gateway.work / "note").read_text() == "seen\n"
    assert frozen(gateway, "a")
    assert state(cli, "a") == ("Suspended", "Quarantined")
    shown = cli.ok("sandbox", "get", "a")
    assert re.search(r"Quarantined by: \S+\n.*Quarantined at: 2.*\n.*for: odd .*2Jtraffic", shown)
    assert "\x1b" not in shown
    assert "QUARANTINED BY" in cli.ok("sandbox", "list")

    assert "Ready" in cli.ok("sandbox", "release", "a")
    eventually(lambda: not frozen(gateway, "a"))
    assert reaches(gateway, "a", server)

    cli.ok("sandbox", "quarantine", "a")
    cli.ok("sandbox", "stop", "a")
    assert "quarantined" in cli.error("sandbox", "start", "a")
    assert "nacre sandbox release a" in cli.error("sandbox", "download", "a", "note", ".")
    assert "Stopped" in cli.ok("sandbox", "release", "a")
    cli.ok("sandbox", "start", "a")
    assert gateway.run_in("a", "cat", "note").stdout == "seen\n"


def test_an_attached_client_is_told(cli, gateway):
    cli.ok(*create("a"))
    script = "echo in; read line; echo $line"
    client = gateway.start(gateway.program, "sandbox", "exec", "a", "--", "sh", "-c", script)
    assert client.stdout.readline() == "in\n"
    cli.ok("sandbox", "quarantine", "a", "--reason", "odd")
    _, who, how = (client.stderr.readline() for _ in range(3))
    cli.ok("sandbox", "release", "a")
    assert client.communicate("on\n")[0] == "on\n"
    assert re.search(r"quarantined by \S+: odd", who) and "nacre sandbox release a" in how


def test_a_restart_policy_does_not_end_it(cli, gateway):
    made = cli.json(*create("a", "--restart-policy=always"))
    cli.ok("sandbox", "quarantine", "a")
    gateway.kill(pid=gateway.pid_of("init", made["id"]))
    eventually(lambda: state(cli, "a") == ("Stopped", "Quarantined"))
    assert holder(cli, "a")


def test_freezing_does_not_wait_for_the_record(cli, gateway):
    cli.ok(*create("a", *marked(gateway, "a")))
    assert not frozen(gateway, "a")
    db = sqlite3.connect(gateway.folder_of_state / "gateway.db", isolation_level=None)
    with ThreadPoolExecutor(1) as pool, contextlib.closing(db):
        db.execute("BEGIN IMMEDIATE")
        pool.submit(gateway.call, "QuarantineSandbox", name="a")
        eventually(lambda: frozen(gateway, "a"))


def test_descendants_go_with_their_parent(cli, gateway):
    cli.ok(*create("top"))
    cli.ok(*create("kid", "--parent", "top", *marked(gateway, "kid")))
    cli.ok(*create("bad", "--parent", "top"))
    cli.ok(*create("small", "--parent", "bad"))
    cli.ok("sandbox", "quarantine", "bad")
    assert (holder(cli, "top"), holder(cli, "small")) == (None, "parent bad")

    cli.ok("sandbox", "quarantine", "top")
    assert holder(cli, "kid") == "parent top"
    eventually(lambda: frozen(gateway, "kid"))
    assert "'top' is quarantined" in cli.error("sandbox", "release", "kid")
    assert "'top' is quarantined" in cli.error(*create("new", "--parent", "top"))

    cli.ok("sandbox", "release", "top")
    assert [bool(holder(cli, name)) for name in ("kid", "bad", "small")] == [False, True, True]
    eventually(lambda: not frozen(gateway, "kid"))


def test_a_tripwire_is_recorded_and_released(cli, gateway, serve):
    server = serve("one.example")
    cli.ok("profile", "import", "-f", profile(gateway, "bugs", "bugs"))
    provider(cli, "bugs", "bugs")
    wired = gateway.policy(policy("one") | {"quarantine": {"misdirected_placeholder": True}})
    leak = f'{CURL} -H "Authorization: Bearer $BUGS_TOKEN" {server.url}; sleep infinity'
    cli(*create("a", "--policy", wired, "--provider", "bugs", "--", "sh", "-c", leak))
    assert eventually(lambda: holder(cli, "a")).startswith("tripwire ")
    assert not server.requests
    gateway.restart()
    cli.ok("sandbox", "release", "a")
    assert reaches(gateway, "a", server)


def test_the_sdk(gateway):
    with (
        Client(environ=gateway.env) as client,
        Sandbox(client=client) as top,
        Sandbox(client=client, parent=top.name, approval_mode="ask") as kid,
    ):
        kid.suspend()
        assert top.quarantine("why").quarantine.reason == "why"
        info = kid.info()
        assert (info.parent, info.reason) == (top.name, "Quarantined")
        assert info.quarantine.by == f"parent {top.name}"
        assert top.release().phase == "Ready"
        assert (kid.info().phase, kid.info().quarantine) == ("Suspended", None)
