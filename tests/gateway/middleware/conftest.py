"""One gateway, service and sandbox for each module. The host decides which stages run."""

import contextlib
import json
import os
import socket

import pytest

from tests.gateway.middleware.service import (
    MESSAGES,
    REPLIES,
    REQUESTS,
    Service,
    manifest,
)
from tests.lab import need
from tests.lab.gateway import eventually
from tests.lab.inside import SECRET, Inside, rest, rule, with_key

API, OPEN, SMALL, QUICK = "api.example", "open.example", "small.example", "quick.example"
MIXED, REPLY, KEYED, RPC = "mixed.example", "reply.example", "keyed.example", "rpc.example"
_DIALLER = """
import json, os, socket, sys
with socket.create_server(sys.argv[1] + ".sock", family=socket.AF_UNIX) as listener:
    os.chmod(sys.argv[1] + ".sock", 0o777)
    with open(sys.argv[1] + ".new", "w") as file:
        json.dump([dict(os.environ), open(os.environ["SSL_CERT_FILE"]).read()], file)
    os.rename(file.name, sys.argv[1] + ".json")
    test, _ = listener.accept()
    while wish := test.recv(4096):
        with socket.create_connection(tuple(json.loads(wish))) as sock:
            socket.send_fds(test, [b"0"], [sock.fileno()])
"""


def stages(*entries):
    """Each is a middleware's name, its hosts, and more of its fields."""
    return {
        f"stage{9 - order}": {"middleware": name, "order": order, "endpoints": {"include": hosts}}
        | (more[0] if more else {})
        for order, (name, hosts, *more) in enumerate(entries)
    }


class Box(Inside):
    """A gateway's sandbox, with sockets from inside it."""

    def __init__(self, user, policy, *flags):
        self.user, self.name = user, "box" + os.urandom(3).hex()
        command = (need("python3"), "-IS", "-c", _DIALLER, self.name)
        flags = ("--policy", user.policy(policy), "--workdir", user.work, "--detach", *flags)
        made = user.cli("sandbox", "create", "--name", self.name, *flags, "--", *command)
        assert made.returncode == 0, made.stderr
        eventually((told := user.work / f"{self.name}.json").exists)
        self.env, self.authority = json.loads(told.read_text())
        self._sockets = []
        self._dialler = socket.socket(socket.AF_UNIX)
        self._dialler.connect(str(told.with_suffix(".sock")))

    def hang_up(self):
        while self._sockets:
            self._sockets.pop().close()

    def logged(self, words):
        """The log, once it holds them."""
        return eventually(lambda: words in (log := self.user.cli("logs", self.name).stdout) and log)


@pytest.fixture(scope="module")
def running(lab, gateway):
    everything = (REQUESTS, MESSAGES, REPLIES)
    manifests = {
        "guard": manifest(*everything),
        "small": manifest(*everything, size=100),
        "quick": manifest(*everything, request_timeout={"nanos": 200_000_000}),
        "replies": manifest(REPLIES),
    }
    with contextlib.closing(Service(lab, gateway, **manifests)) as service:
        gateway.serve(service.settings())
        yield service


@pytest.fixture
def service(running):
    running.reset()
    return running


@pytest.fixture(scope="module")
def shared_box(gateway, running):
    _, profile = with_key(gateway, rest(KEYED))
    provider = ("--name", "lab", "--type", "lab", "--credential", f"API_KEY={SECRET}")
    for words in (("profile", "import", "-f", profile), ("provider", "create", *provider)):
        assert gateway.cli(*words).returncode == 0
    chain = stages(
        ("guard", [API, MIXED, KEYED, RPC], {"config": {"word": "first", "list": [1, None]}}),
        ("openshell/regex", [MIXED]),
        ("guard", [MIXED], {"config": {"word": "last"}}),
        ("small", [OPEN], {"on_error": "fail_open"}),
        ("small", [SMALL]),
        ("quick", [QUICK]),
        ("replies", [REPLY]),
    )
    rpc = rest(RPC, protocol="json-rpc", rules=[{"allow": {"method": "read"}}])
    hosts = map(rest, (API, OPEN, SMALL, QUICK, MIXED, REPLY))
    return Box(gateway, rule(*hosts, rpc, network_middlewares=chain), "--provider", "lab")


@pytest.fixture
def box(shared_box):
    yield shared_box
    shared_box.hang_up()
    assert "supervisor of" not in shared_box.user.log.read_text()  # it has reported no fault
