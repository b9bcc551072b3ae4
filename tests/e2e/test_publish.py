"""`--publish`."""

import contextlib
import hashlib
import os
import random
import socket
import threading
from pathlib import Path

import pytest

from nacre._drivers.spec import DriverError
from nacre._runner.publish import MAX_CONNECTIONS, parse_ports
from tests.e2e.inside import PATIENCE, WAIT, Processes, python, ready, refusal
from tests.lab import need

# Echoes on each address and port in its arguments, and ends with a digest of what it was sent.
ECHO = """
import hashlib, socket, sys, threading
def echo(peer):
    seen = hashlib.sha256()
    with peer:
        while data := peer.recv(65536):
            seen.update(data)
            peer.sendall(data)
        peer.sendall(seen.digest())
def serve(listener):
    while True:
        threading.Thread(target=echo, args=[listener.accept()[0]], daemon=True).start()
for address, port in zip(sys.argv[1::2], sys.argv[2::2]):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    listener = socket.create_server((address, int(port)), family=family, backlog=512)
    threading.Thread(target=serve, args=[listener], daemon=True).start()
print("ready", flush=True)
input()
"""


def connect(port, address="127.0.0.1"):
    return socket.create_connection((address, port), PATIENCE)


def answers(sock):
    with contextlib.suppress(ConnectionError):
        sock.sendall(b"x")
        return sock.recv(1) == b"x"
    return False


def reaches(port, address="127.0.0.1"):
    with contextlib.suppress(ConnectionError), connect(port, address) as sock:
        return answers(sock)
    return False


def test_a_real_server_is_reached_on_loopback_and_nowhere_else(nacre, lab):
    (nacre.work / "page").write_text("hello")
    server = (need("python3"), "-um", "http.server", "8000")
    run = nacre.popen("--publish", "8000", "--", *server)
    assert run.stdout.readline().startswith("Serving HTTP")

    assert nacre.bare(need("curl"), "-fsS", "http://localhost:8000/page").stdout == "hello"

    with pytest.raises(ConnectionRefusedError):
        connect(8000, lab.host("this-machine.example"))
    run.terminate()
    run.wait()
    with pytest.raises(ConnectionRefusedError):
        connect(8000)


def test_only_the_published_ports_lead_in_wherever_the_server_listens(nacre):
    servers = ("127.0.0.1", "80", "::1", "5173", "0.0.0.0", "9000", "127.0.0.1", "9001")
    flags = [f"--publish={ports}" for ports in ("8080:80", "8081:80", "5173", "9000", "9002")]
    run = ready(nacre.popen(*flags, "--", *python(ECHO, *servers)))

    found = [port for port in (9002, 80, 8080, 8081, 5173, 9000, 9001) if reaches(port)]

    assert found == [8080, 8081, 5173, 9000]
    assert run.communicate("\n") == ("", "") and run.returncode == 0


def test_bytes_go_both_ways_at_once_and_a_half_close_is_carried(nacre):
    ready(nacre.popen("--publish", "7000", "--", *python(ECHO, "127.0.0.1", "7000")))
    data = random.Random(1).randbytes(16 << 20)

    with connect(7000) as sock, sock.makefile("rb") as replies:

        def send():
            sock.sendall(data)
            sock.shutdown(socket.SHUT_WR)

        threading.Thread(target=send).start()
        assert replies.read() == data + hashlib.sha256(data).digest()


def test_no_socket_of_the_hosts_goes_in(nacre):
    run = ready(nacre.popen("--publish", "7001", "--", *python(ECHO, "127.0.0.1", "7001")))
    with connect(7001) as sock, Processes(run) as processes:
        assert answers(sock)
        rows = Path("/proc/net/tcp").read_text().splitlines()[1:]
        hosts = {f"socket:[{row.split()[9]}]" for row in rows}

        def held(pid):
            found = set()
            for fd in Path(f"/proc/{pid}/fd").iterdir():
                with contextlib.suppress(FileNotFoundError):
                    found.add(os.readlink(fd))
            return found

        assert held(run.pid) & hosts
        for pid in processes.ids if os.geteuid() == 0 else processes.ids[-1:]:
            assert not held(pid) & hosts


def test_connections_over_the_limit_are_refused_and_the_rest_go_on(nacre):
    run = ready(nacre.popen("--publish", "7002", "--", *python(ECHO, "127.0.0.1", "7002")))
    with contextlib.ExitStack() as stack:
        socks = [stack.enter_context(connect(7002)) for _ in range(MAX_CONNECTIONS)]
        assert all(map(answers, socks))

        assert not reaches(7002)

        assert answers(socks[0])
    assert f"carries {MAX_CONNECTIONS} connections, and refused more" in run.communicate("\n")[1]


LAST_WORDS = """
import socket
listener = socket.create_server(("127.0.0.1", 7003))
print("ready", flush=True)
listener.accept()[0].sendall(bytes(4 << 20))
"""


def test_what_a_server_wrote_just_before_it_ended_arrives(nacre):
    run = ready(nacre.popen("--publish", "7003", "--", *python(LAST_WORDS)))

    with connect(7003) as sock, sock.makefile("rb") as reply:
        assert len(reply.read()) == 4 << 20

    assert run.wait() == 0


def test_a_port_that_cannot_be_had_starts_nothing(nacre):
    for text in ("", "0", "65536", "http", "0.0.0.0:80:80", "80:", "80/udp", "٨٠"):
        with pytest.raises(DriverError, match="give PORT or HOSTPORT:PORT"):
            parse_ports([text])
    assert "given twice" in refusal(nacre, "--publish", "81:80", "--publish", "81")
    first = ready(nacre.popen("--publish", "7004", "--", *WAIT))

    assert "127.0.0.1:7004: Address already in use" in refusal(nacre, "--publish", "7004")

    first.communicate("\n")
    assert nacre.run("--publish", "7004", "--", "true").returncode == 0
