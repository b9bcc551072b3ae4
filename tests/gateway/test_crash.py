"""A gateway that is killed loses nothing, and the next one finishes its work."""

import contextlib
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from nacre._api import pb
from nacre.sdk import Client, Sandbox
from tests.lab import need
from tests.lab.gateway import eventually
from tests.lab.postgres import database_of, sql


def phases(user):
    found = user.call("ListSandboxes").sandboxes
    return {box.metadata.name: box.status.conditions[0].reason for box in found}


def processes(marker):
    """Those of this test: each has the marker on its command line."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if marker.encode() in (entry / "cmdline").read_bytes().split(b"\0"):
                found.append(int(entry.name))
    return found


def marked(user, name, script="read _"):
    return "sh", "-c", script, f"{user.folder}/{name}"


def folders(user):
    return os.listdir(user.folder_of_state / "sandboxes")


def launch(user, name, command, **fields):
    spec = pb.SandboxSpec(command=command)
    create = pb.CreateSandboxRequest(name=name, spec=spec, workspace_scope=user.connection.scope)
    return user.call("LaunchSandbox", create=create, **fields).sandbox


def test_a_sandbox_goes_on_enforcing_and_nothing_is_lost(fresh_gateway, serve):
    user, allowed, denied = fresh_gateway, serve("allowed.example"), serve("denied.example")
    policy = f"""
    version: 1
    filesystem_policy: {{include_workdir: true, read_only: [/usr, /lib, /etc]}}
    network_policies:
      one:
        endpoints: [{{host: allowed.example, port: 443}}]
        binaries: [{{path: {need("curl")}}}]
    """
    os.mkfifo(user.work / "go")
    os.mkfifo(user.work / "done")
    curls = f"curl -s {denied.url}; first=$?; curl -s {allowed.url}; echo $first $? > done"
    fields = {"policy": pb.Document(text=policy), "host": pb.HostContext(workdir=str(user.work))}
    script = f"read _ < go; {curls}; read _"
    before = launch(user, "agent", marked(user, "agent", script), wait=True, **fields)
    user.create("ends", *marked(user, "ends", "trap 'exit 9' TERM; sleep infinity & wait"))
    user.run_in("ends", "sh", "-c", "echo kept > /sandbox/file")

    user.kill()
    (user.work / "go").write_text("\n")
    assert (user.work / "done").read_text() == "7 0\n"
    assert (len(allowed.requests), denied.connections) == (1, 0)
    os.kill(*processes(f"{user.folder}/ends"), signal.SIGTERM)

    after = user.call("GetSandbox", name="agent").sandbox
    assert after == before
    assert user.run_in("agent", "curl", "-s", allowed.url).returncode == 0

    def logged():
        batches = user.call("ListEvents", sandbox="agent")
        return [e for batch in batches for e in batch.events if "denied.example" in e.message]

    assert len(eventually(logged)) == 1
    assert not user.call("VerifyEvents", sandbox="agent").problems
    eventually(lambda: user.call("GetSandbox", name="ends").sandbox.status.exit_code == 9)
    user.call("StartSandbox", name="ends")
    assert user.run_in("ends", "cat", "/sandbox/file").stdout == "kept\n"


# Trusts only the CA that it found at its start, and fetches once for each line of input.
AGENT = """
import http.client, ssl, sys
context = ssl.create_default_context()
for line in sys.stdin:
    connection = http.client.HTTPSConnection("allowed.example", context=context)
    connection.request("GET", "/")
    print(connection.getresponse().status, flush=True)
"""


def test_an_agent_goes_on_under_a_new_supervisor(fresh_gateway, serve):
    user, server = fresh_gateway, serve("allowed.example")
    endpoint = {"host": "allowed.example", "port": 443, "protocol": "rest", "access": "read-only"}
    rules = {"one": {"endpoints": [endpoint], "binaries": [{"path": "/usr/bin/python3"}]}}
    policy = {"version": 1, "network_policies": rules}
    with (
        Client(environ=user.env) as client,
        Sandbox(policy=policy, client=client) as box,
        box.spawn(["/usr/bin/python3", "-c", AGENT]) as agent,
        box.events(follow=True) as events,
    ):
        for _ in range(2):
            agent.write("\n")
            assert next(agent).data == b"200\n"
            user.kill(pid=user.pid_of("supervisor"))
            assert any("a new supervisor took over" in event.message for event in events)
        assert box.info().phase == "Ready"
    assert len(server.requests) == 2


def test_a_sandbox_whose_record_is_gone_is_stopped_and_its_files_are_kept(fresh_gateway):
    user = fresh_gateway
    user.create("stray", *marked(user, "stray"))
    user.create("known")
    eventually(lambda: processes(f"{user.folder}/stray"))
    user.kill()
    # As when an older backup is restored.
    sql(database_of(user), "DELETE FROM records WHERE kind = 'sandbox' AND name = 'stray'")
    assert phases(user) == {"known": "Ready"}
    assert not processes(f"{user.folder}/stray")
    assert len(folders(user)) == 2


def test_a_kill_in_the_middle_of_creates_and_deletes(fresh_gateway):
    user, names = fresh_gateway, ["a", "b", "c"]
    pid = user.pid
    for name in names:  # each is caught at another point of its start
        launch(user, name, marked(user, name))
    user.kill(pid=pid)
    eventually(lambda: phases(user) == dict.fromkeys(names, "Ready"))
    for name in names:
        assert len(eventually(lambda name=name: processes(f"{user.folder}/{name}"))) == 1
        user.run_in(name, "sh", "-c", "cd /sandbox; mkdir $(seq 2000); chmod 0 *")

    def delete(name):
        with contextlib.suppress(Exception):
            user.call("DeleteSandbox", name=name)

    def condemned():
        rows = sql(database_of(user), "SELECT body FROM records WHERE kind = 'sandbox'")
        return all(json.loads(body)["status"]["phase"] == "Deleting" for (body,) in rows)

    pid = user.pid
    with ThreadPoolExecutor(3) as pool:
        pool.map(delete, names)
        eventually(condemned)
        user.kill(pid=pid)
    eventually(lambda: not phases(user))
    assert folders(user) == []
    assert not any(processes(f"{user.folder}/{name}") for name in names)


def test_each_recorded_intention_is_finished(fresh_gateway):
    """The database as a kill leaves it just after a commit, or just before one."""
    user = fresh_gateway
    cases = {  # name: the call before the kill, the recorded phase, and what must come of it
        "new": (None, "Provisioning", "Ready"),
        "starting": ("StopSandbox", "Starting", "Ready"),
        "stopping": (None, "Stopping", "Stopped"),
        "frozen": ("SuspendSandbox", "Ready", "Suspended"),
        "vanished": ("StopSandbox", "Ready", "SandboxLost"),
        "deleting": (None, "Deleting", None),
    }
    for name, (method, _, _) in cases.items():
        user.create(name, *marked(user, name))
        if method:
            user.call(method, name=name)
    running = processes(f"{user.folder}/new")
    user.kill()
    for name, (_, phase, _) in cases.items():
        at = f"WHERE kind = 'sandbox' AND name = '{name}'"
        record = json.loads(sql(database_of(user), f"SELECT body FROM records {at}")[0][0])
        record["status"]["phase"] = phase
        body = json.dumps(record).replace("'", "''")
        sql(database_of(user), f"UPDATE records SET body = '{body}' {at}")

    eventually(lambda: phases(user) == {name: case[2] for name, case in cases.items() if case[2]})
    assert processes(f"{user.folder}/new") == running
    assert not processes(f"{user.folder}/stopping") + processes(f"{user.folder}/deleting")
    assert len(folders(user)) == len(cases) - 1
    user.call("ResumeSandbox", name="frozen")
    user.call("ResumeSandbox", name="vanished", restart_if_restore_fails=True)
    assert user.run_in("frozen", "true") == user.run_in("vanished", "true") == (0, "", "")


def test_no_secret_is_in_a_file_or_a_reply(fresh_gateway):
    user, key, variable = fresh_gateway, "nvapi-made-up-4f1c9a", "made-up-value-77e2b1"
    provider = pb.Provider(
        metadata=pb.ObjectMeta(name="keys"), type="nvidia", credentials={"NVIDIA_API_KEY": key}
    )
    replies = [user.call("CreateProvider", provider=provider)]
    user.create("keyed", providers=["keys"], environment={"GIVEN": variable})
    user.restart()
    inside = user.run_in("keyed", "env").stdout
    assert "NVIDIA_API_KEY=" in inside
    assert f"GIVEN={variable}" in inside
    replies += [inside, user.call("GetProvider", name="keys"), user.call("ListProviders")]
    replies += [user.call("GetSandbox", name="keyed"), *user.call("ListEvents", sandbox="keyed")]
    assert key not in repr(replies)

    files = {path: path.read_bytes() for path in user.home.rglob("*") if path.is_file()}
    assert b"keyed" in b"".join(files.values())
    assert [path for path, content in files.items() if key.encode() in content] == []
    own = [content for path, content in files.items() if path.parent == user.folder_of_state]
    assert variable.encode() not in b"".join(own)
