"""`nacre logs` and `nacre settings`, on the events of running sandboxes."""

import contextlib
import fcntl
import json
import os
import re
import sqlite3
import time

import pytest

from nacre._api import pb
from tests.lab import need
from tests.lab.gateway import eventually
from tests.lab.postgres import database_of, sql
from tests.ocsf_schema import faults

EXPORT = "--key", "ocsf_json_enabled"


def policy():
    return f"""
    version: 1
    filesystem_policy: {{include_workdir: true, read_only: [/usr, /lib, /etc]}}
    network_policies:
      api:
        endpoints:
        - {{host: api.example, port: 443, protocol: rest, enforcement: enforce, access: read-only}}
        binaries: [{{path: {need("curl")}}}]
    """


def records(cli, *words):
    return [json.loads(line) for line in cli.ok("logs", *words, "-o", "json").splitlines()]


def ask(cli, gateway, path, *flags):
    """Returns when the request is in the log."""
    gateway.run_in("agent", "curl", "-s", *flags, f"https://api.example{path}?key=made-up")
    eventually(lambda: path in cli.ok("logs", "agent"))


@pytest.fixture
def agent(gateway, serve):
    serve("api.example")
    yield gateway.create("agent", policy=policy())
    gateway.call("DeleteSandbox", name="agent", allow_missing=True)


def test_events_are_shown_filtered_and_exported(cli, gateway, agent):
    gateway.run_in("agent", "curl", "-s", "https://other.example")
    ask(cli, gateway, "/read")
    ask(cli, gateway, "/write", "-XPOST")

    def shown(*flags):
        return cli.ok("logs", "agent", *flags).splitlines()

    lines = shown("--since", "10m")
    head = r"\[\d{10}\.\d{3}\] \[(gateway|sandbox)\] \[OCSF \] \[ocsf\] "
    assert all(re.match(head, line) for line in lines)
    assert "policy revision 1 loaded" in "".join(shown("--source", "gateway"))
    decisions = shown("--source", "sandbox")
    assert len(decisions) + len(shown("--source", "gateway")) == len(lines)
    assert re.search(r"NET:OPEN \[MED\] DENIED \S+curl\(\d+\) -> other.example:443", decisions[0])
    assert "HTTP:GET [INFO] ALLOWED GET https://api.example/read [policy:api " in decisions[-3]
    assert "HTTP:POST [MED] DENIED POST https://api.example/write [policy:api " in decisions[-1]
    assert shown("--level", "WARN") == [decisions[0], decisions[-1]]
    assert shown("-n", 2, "--source", "all") == lines[-2:]
    assert shown("-n", 1, "--source", "gateway") == shown("--source", "gateway")[-1:]
    assert shown("--level", "error") == []
    eventually(lambda: shown("--since", "1ms") == [])
    theirs = gateway.call("GetSandboxLogs", sandbox="agent", lines=2).logs
    assert [re.sub(head, "", line) for line in lines[-2:]] == [each.message for each in theirs]

    exported = records(cli, "agent")
    assert len(exported) == len(lines) and "made-up" not in json.dumps(exported)
    assert {record["class_uid"] for record in exported} == {4001, 4002, 5019, 6002}
    assert {record["device"]["container"]["uid"] for record in exported} == {agent.metadata.id}
    assert [fault for record in exported for fault in faults(record)] == []


def test_an_agent_cannot_forge_a_line_or_reach_the_terminal(cli, gateway, agent):
    name = "/tmp/a\n[1.000] [gateway] \x1b[2J\x9b\u202e"
    gateway.run_in("agent", "sh", "-c", 'cp /usr/bin/curl "$0"; "$0" https://api.example', name)
    text = eventually(lambda: cli.ok("logs", "agent", "--source", "sandbox"))
    exported = cli.ok("logs", "agent", "--source", "sandbox", "-o", "json")
    assert "[1.000]" in text
    assert text.removesuffix("\n").isprintable() and exported.removesuffix("\n").isprintable()


def test_a_follower_sees_each_event_once_across_a_crash_until_the_delete(cli, gateway, agent):
    follower = gateway.start(gateway.program, "logs", "agent", "--tail", "--source", "sandbox")

    def until(text):
        while text not in (line := follower.stdout.readline()):
            assert line, follower.stderr.read()
            yield line

    ask(cli, gateway, "/first")
    list(until("/first"))
    gateway.restart()
    ask(cli, gateway, "/second")
    assert "/first" not in "".join(until("/second"))
    gateway.call("DeleteSandbox", name="agent")
    assert (follower.wait(), follower.stdout.read()) == (0, "")
    assert f"({agent.metadata.id}) deleted" in cli.ok("logs", "--global")
    assert [fault for record in records(cli, "--global") for fault in faults(record)] == []
    assert "intact" in cli.ok("logs", "--global", "--verify")


def test_a_follower_does_not_undo_a_stop(cli, gateway, agent):
    follower = gateway.start(gateway.program, "logs", "agent", "--tail")
    assert "created" in follower.stdout.readline()
    cli.ok("gateway", "stop")
    assert "waiting" in follower.stderr.readline()
    time.sleep(0.6)  # for its next tries
    with open(gateway.folder_of_state / "start.lock") as starting:
        fcntl.flock(starting, fcntl.LOCK_EX)
    assert "not running" in cli.ok("gateway", "stop")
    follower.kill()


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        ("UPDATE events SET body = replace(body, 'DENIED', 'ALLOWED')", r"event \d+ was altered"),
        ("DELETE FROM events", r"event \d+ is missing"),
    ],
)
def test_verify_finds_an_edit_or_a_gap(cli, gateway, agent, statement, problem):
    ask(cli, gateway, "/hide-me", "-XDELETE")
    ask(cli, gateway, "/later")
    count = len(records(cli, "agent"))
    assert f"intact: {count} events" in cli.ok("logs", "agent", "--verify")
    edit = f"{statement} WHERE body LIKE '%/hide-me%' RETURNING position"
    assert len(sql(database_of(gateway), edit)) == 1
    assert re.search(problem, cli.error("logs", "agent", "--verify"))
    assert "no other option" in cli.error("logs", "agent", "--verify", "-n", 1, status=2)


def test_a_flood_keeps_the_size_limit_and_every_event_is_accounted_for(fresh_gateway, serve):
    user, limit, requests = fresh_gateway, 1 << 20, 2100
    serve("api.example")
    (user.work / "g.toml").write_text(f"version = 1\nmax_event_bytes = {limit}")
    served = user.start(user.program, "gateway", "serve", "--config", "g.toml")
    assert "is serving" in served.stderr.readline()
    for name in ("go", "done"):
        os.mkfifo(user.work / name)
    flood = f"curl -s 'https://api.example/{'x' * 4000}/[1-{requests}]' > /dev/null"
    spec = pb.SandboxSpec(command=["sh", "-c", f"read _ < go; {flood}; echo > done; read _"])
    create = pb.CreateSandboxRequest(name="noisy", spec=spec, workspace_scope=user.connection.scope)
    fields = {"policy": pb.Document(text=policy()), "host": pb.HostContext(workdir=str(user.work))}
    user.call("LaunchSandbox", create=create, wait=True, **fields)
    user.create("quiet")
    before = user.call("VerifyEvents", sandbox="noisy").checked
    quiet = user.call("VerifyEvents", sandbox="quiet")

    user.kill()  # so that nothing takes the events, and the next gateway gets no settings file
    (user.work / "go").write_text("\n")
    (user.work / "done").read_text()

    def settled():
        found = user.call("VerifyEvents", sandbox="noisy")
        return found.dropped and found

    log = eventually(settled)
    connections, notice = 1, 1
    assert log.checked + log.trimmed + log.dropped == before + connections + requests + notice
    assert log.trimmed and not log.problems
    assert user.call("VerifyEvents", sandbox="quiet") == quiet
    said = user.cli("logs", "noisy", "--verify").stdout
    assert f"{log.dropped} events were dropped, by overload or as a supervisor ended" in said
    assert f"{log.trimmed} older" in said
    (batch,) = user.call("ListEvents", sandbox="noisy", min_level="error")
    assert json.loads(batch.events[0].ocsf)["unmapped"] == {"dropped": log.dropped}
    with contextlib.closing(sqlite3.connect(user.folder_of_state / "gateway.db")) as database:
        size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        assert limit / 2 < database.execute(size).fetchone()[0] < limit * 1.3


def test_a_global_setting_overrides_a_sandboxs_own_and_switches_the_export(cli, gateway, agent):
    def setting():
        found = json.loads(cli.ok("settings", "get", "agent", "--json"))["settings"]
        return tuple(found["ocsf_json_enabled"].values())

    assert setting() == ("<unset>", "unset")
    ask(cli, gateway, "/unset")
    cli.ok("settings", "set", "agent", *EXPORT, "--value", "Yes")
    assert setting() == ("true", "sandbox")
    ask(cli, gateway, "/own")

    everywhere = "settings", "set", "--global", *EXPORT, "--value", "0"
    assert "--yes" in gateway.cli(*everywhere).stderr
    cli.ok(*everywhere, "--yes")
    assert setting() == ("false", "global")
    assert re.search("ocsf_json_enabled +false +global", cli.ok("settings", "get", "--global"))
    assert "set globally" in cli.error("settings", "set", "agent", *EXPORT, "--value", "1")
    ask(cli, gateway, "/overridden")

    assert "Deleted" in cli.ok("settings", "delete", "--global", *EXPORT, "--yes")
    ask(cli, gateway, "/again")
    path = gateway.folder_of_state / "ocsf.jsonl"
    eventually(lambda: "/again" in path.read_text())
    written = [json.loads(line) for line in path.read_text().splitlines()]
    requests = [each["http_request"] for each in written if "http_request" in each]
    assert [request["url"]["path"] for request in requests] == ["/own", "/again"]
    assert all(each in records(cli, "agent") for each in written)

    assert "Deleted" in cli.ok("settings", "delete", "agent", *EXPORT)
    assert "was not set" in cli.ok("settings", "delete", "agent", *EXPORT)
    assert "setting ocsf_json_enabled set to true by " in cli.ok("logs", "agent")


@pytest.mark.parametrize("end", ["StopSandbox", "DeleteSandbox"])
def test_a_busy_sandbox_that_ends_has_all_its_events_exported_once(cli, gateway, agent, end):
    cli.ok("settings", "set", "agent", *EXPORT, "--value", "true")
    gateway.run_in("agent", "curl", "-s", f"https://api.example/{end}/[1-150]")
    gateway.call(end, name="agent")
    exported = (gateway.folder_of_state / "ocsf.jsonl").read_text()
    assert re.findall(rf'"path":"/{end}/(\d+)"', exported) == [str(n + 1) for n in range(150)]


@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        ("ocsf_json_enabled", "maybe", "true or false"),
        ("ocsf_json_enable", "true", "ocsf_json_enabled"),
        ("proposal_approval_mode", "always", "manual, auto, ask"),
        ("ocsf_process_exec_enabled", "true", "not supported"),
        ("", "true", "no setting"),
        ("policy", "x", "no setting"),
    ],
)
def test_a_bad_setting_is_refused(cli, key, value, reason):
    words = "--global", "--yes", "--key", key, "--value", value
    assert reason in cli.error("settings", "set", *words)


def test_deleting_a_setting_cannot_lift_the_global_policy(cli, gateway):
    cli.ok("policy", "set", "--global", "--yes", "--policy", gateway.policy("version: 1"))
    assert "no setting" in cli.error("settings", "delete", "--global", "--yes", "--key", "policy")
    cli.ok("policy", "delete", "--global", "--yes")
