"""`nacre forward`."""

import json
import os
import re
import socket

import pytest

from nacre._cli import forwards
from tests.e2e.inside import PATIENCE, python

# Answers each connection, when that has ended its side, with what it sent in capitals.
SERVER = """
import socket
server = socket.create_server(("127.0.0.1", 8123))
print("ready", flush=True)
while True:
    with server.accept()[0] as peer:
        peer.sendall(peer.makefile("rb").read().upper())
"""


def ask(port, data=b"hello"):
    with socket.create_connection(("127.0.0.1", port), PATIENCE) as peer:
        peer.sendall(data)
        peer.shutdown(socket.SHUT_WR)
        return peer.makefile("rb").read()


@pytest.fixture
def server(cli, gateway):
    flags = ("--name", "web", "--forward", "8123", "--", *python(SERVER))
    process = gateway.start(gateway.program, "sandbox", "create", *flags)
    try:
        assert process.stdout.readline() == "ready\n", process.stderr.read()
        process.kill()
        yield
    finally:
        for forward in forwards.tracked():
            forward.end()
        gateway.call("DeleteSandbox", name="web", allow_missing=True)


def test_a_background_forward(cli, gateway, server):
    data = os.urandom(1 << 20)
    assert ask(8123, data) == data.upper()
    assert re.search(r"web +127.0.0.1 +8123 +\d+ +running", cli.ok("fwd", "list"))
    assert "already in use" in cli.error("forward", "start", 8123, "web")
    assert "No active forward" in cli("forward", "stop", 8123, "other").stderr
    assert "Stopped forward" in cli.ok("forward", "stop", 8123)
    with pytest.raises(ConnectionRefusedError):
        ask(8123)

    assert "http://127.0.0.1:8123/" in cli.ok("forward", "start", 8123, "-d", "web")
    assert ask(8123) == b"HELLO"
    gateway.kill()
    assert ask(8123) == b"HELLO"
    cli.ok("sandbox", "stop", "web")
    assert cli.ok("forward", "list") == "No active forwards.\n"
    assert "Stopped, not Ready" in cli.error("forward", "start", 8123, "web")


def test_a_forward_ends_with_its_sandbox_and_never_reaches_a_namesake(cli, gateway, server):
    flags = ("--target-port", "8123", "--local", "0")
    process = gateway.start(gateway.program, "forward", "service", "web", *flags)
    port = int(re.search(r":(\d+)/", process.stdout.readline())[1])
    assert ask(port) == b"HELLO"

    gateway.call("DeleteSandbox", name="web")
    gateway.create("web", *python(SERVER))
    socket.create_connection(("127.0.0.1", port)).close()
    assert process.wait(PATIENCE) == 1
    assert "has been deleted" in process.stderr.read()


def test_a_dead_forwards_pid_is_never_signalled(cli, gateway):
    other = gateway.start("cat")
    record = forwards.Forward("local", "default", "web", "127.0.0.1", 8123, other.pid)
    record.path.parent.mkdir(parents=True, exist_ok=True)
    record.path.write_text(json.dumps(record._asdict()))
    assert [each["alive"] for each in cli.json("forward", "list")] == [False]
    cli.ok("forward", "stop", 8123)
    assert other.communicate("alive")[0] == "alive"
    assert cli.json("forward", "list") == []
