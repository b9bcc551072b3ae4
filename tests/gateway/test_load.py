"""A crowd of connections, and the events of a supervisor that is killed."""

import json
import os
import resource

from nacre._api import pb
from nacre.sdk import Client, Sandbox
from tests.lab.gateway import eventually

HOST, CROWD = "allowed.example", 2000
ENDPOINT = {"host": HOST, "port": 443, "protocol": "rest", "access": "read-only"}
POLICY = {
    "version": 1,
    "network_policies": {"one": {"endpoints": [ENDPOINT], "binaries": [{"path": "/usr/bin/*"}]}},
}
AGENT = f"""
import concurrent.futures, http.client, os, resource, ssl
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
context = ssl.create_default_context()
crowd = [http.client.HTTPSConnection("{HOST}", context=context) for _ in range({CROWD})]
def ask(one):
    one.request("GET", "/")
    reply = one.getresponse()
    reply.read()
    return reply.status
for _ in range(2):
    with concurrent.futures.ThreadPoolExecutor(32) as threads:
        os.write(1, b"%d answered" % list(threads.map(ask, crowd)).count(200))
    input()
"""


def test_a_sandbox_holds_two_thousand_connections_while_another_is_served(gateway, serve):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    server = serve(HOST)
    with (
        Client(environ=gateway.env) as client,
        Sandbox(policy=POLICY, client=client) as busy,
        Sandbox(policy=POLICY, client=client) as other,
        busy.spawn(["/usr/bin/python3", "-c", AGENT]) as agent,
    ):
        for _ in range(2):
            assert next(agent).data == b"%d answered" % CROWD
            assert other.exec(["curl", "-fsS", f"https://{HOST}/"]).exit_code == 0
            agent.write("\n")
    assert len(server.requests) == 2 * CROWD + 2
    assert CROWD < server.connections <= CROWD + 2


def test_the_events_that_a_killed_supervisor_held_are_counted(fresh_gateway, serve):
    user, requests = fresh_gateway, 7
    serve(HOST)
    for name in ("go", "done"):
        os.mkfifo(user.work / name)
    asks = f"curl -s 'https://{HOST}/[1-{requests}]' > /dev/null"
    spec = pb.SandboxSpec(command=["sh", "-c", f"read _ < go; {asks}; echo > done; sleep infinity"])
    create = pb.CreateSandboxRequest(name="box", spec=spec, workspace_scope=user.connection.scope)
    host = pb.HostContext(workdir=str(user.work))
    policy = pb.Document(text=json.dumps(POLICY))
    user.call("LaunchSandbox", create=create, wait=True, policy=policy, host=host)
    (record,) = user.folder_of_state.glob("sandboxes/*/run.json")

    def kill_supervisor():
        user.kill(pid=user.pid_of("supervisor"))

    def replaced(times):
        with Client(environ=user.env) as client:
            events = Sandbox("box", client=client).events()
            return sum("a new supervisor took over" in event.message for event in events) == times

    user.kill()  # so that nothing takes the events
    (user.work / "go").write_text("\n")
    (user.work / "done").read_text()
    kill_supervisor()
    eventually(lambda: replaced(1))
    connections = 1
    assert user.call("VerifyEvents", sandbox="box").dropped == connections + requests

    assert user.run_in("box", "sh", "-c", asks).returncode == 0
    eventually(lambda: all(not any(t.read_bytes()[8:]) for t in record.parent.glob("*.tally")))
    kill_supervisor()
    eventually(lambda: replaced(2))
    user.call("StopSandbox", name="box")
    log = user.call("VerifyEvents", sandbox="box")
    assert log.dropped == connections + requests and not log.problems
    assert not list(record.parent.glob("*.tally"))
