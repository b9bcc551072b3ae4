"""pid 1 takes no engine's word: here a proxy changes what Docker is asked for."""

import contextlib
import http.server
import json
import socketserver
import threading

import pytest

from nacre._drivers.container.engine import Engine, _connect
from tests.e2e.inside import refusal, sh, write
from tests.engines import box
from tests.engines.containers import Owner

pytestmark = pytest.mark.timeout(600)


class Proxy(http.server.BaseHTTPRequestHandler):
    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if "/containers/create" in self.path:
            self.server.change(asked := json.loads(body))
            body = json.dumps(asked).encode()
        real = Engine("docker", str(box.docker().socket))
        with contextlib.closing(_connect(real, 120)) as engine:
            engine.request(self.command, self.path, body, {"Content-Type": "application/json"})
            reply = engine.getresponse()
            self.send_response_only(reply.status)
            self.send_header("Api-Version", reply.getheader("Api-Version"))
            self.end_headers()
            self.wfile.write(reply.read())

    do_GET = do_POST = do_DELETE = relay


@pytest.fixture(scope="module")
def user(lab):
    with contextlib.closing(Owner(lab, "docker")) as user:
        write(user.work / ".git/config", "[core]\n")
        write(user.work / ".git/HEAD", "ref: refs/heads/main\n")
        path = str(user.folder / "proxy")
        with socketserver.ThreadingUnixStreamServer(path, Proxy) as user.proxy:
            threading.Thread(target=user.proxy.serve_forever, daemon=True).start()
            user.env["DOCKER_HOST"] = f"unix://{path}"
            yield user
            user.proxy.shutdown()


def setting(**changes):
    return lambda asked: asked["HostConfig"].update(changes)


def guard(**changes):
    def change(asked):
        for mount in asked["HostConfig"]["Mounts"]:
            mount.update(changes if mount["Target"].endswith(".git/config") else {})

    return change


CHANGES = {
    "it was left a capability": setting(CapDrop=["CHOWN"]),
    "did not mount": guard(ReadOnly=False),
    "did not mount the host's": guard(Source=str(box.archive("busybox"))),
    "no ipc namespace": setting(IpcMode="host"),
    "not the first process": setting(Init=True),
    "did not call": lambda asked: asked.update(Entrypoint=["true"]),
    "is not Nacre's pid 1": lambda asked: asked.update(User="1234"),
}


def test_the_proxy_alone_changes_nothing(user):
    user.proxy.change = setting()
    assert sh(user, "cat .git/config", *user.flags(box.BUSYBOX)) == "[core]\n"


@pytest.mark.parametrize("message", CHANGES)
def test_a_container_that_is_not_as_asked_runs_no_command(user, message):
    user.proxy.change = CHANGES[message]
    assert message in refusal(user, *user.flags(box.BUSYBOX))
    assert user.left() == []


def test_a_missing_profile_and_a_dropped_limit_are_reported(user):
    user.proxy.change = setting(SecurityOpt=["seccomp=unconfined"], Memory=0, MemorySwap=0)
    result = user.run(*user.flags(box.BUSYBOX), "--memory=64Mi", "--pids=20", "--", "true")
    assert result.returncode == 0 and "no seccomp profile" in result.stderr
    assert "ignores --memory" in result.stderr and "--pids" not in result.stderr


def test_without_landlock_no_command_runs(user):
    refused = {"names": ["landlock_create_ruleset"], "action": "SCMP_ACT_ERRNO"}
    profile = {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [refused]}
    user.proxy.change = setting(SecurityOpt=[f"seccomp={json.dumps(profile)}"])
    assert "needs Landlock" in refusal(user, *user.flags(box.BUSYBOX))
