"""A runaway agent harms only its own sandbox: its neighbour goes on, and nothing trusted swells."""

import zlib
from pathlib import Path

import pytest

from nacre.sdk import Client, Sandbox
from tests.lab import HttpServer, Reply, need
from tests.lab.gateway import eventually

MORE_MIB = 48
PRELUDE = """
import http.client, os, resource, signal, socket, ssl, sys
def hold(*words):
    print(*words, flush=True)
    signal.pause()
def get(path="/", **headers):
    connection = http.client.HTTPSConnection("api.example")
    headers["Authorization"] = "Bearer " + os.environ["KEY"]
    connection.request("GET", path, headers=headers)
    return connection.getresponse()
"""


def bomb():
    """1 GiB, as 1 MiB of gzip."""
    return zlib.compress(bytes(128 << 20), wbits=31) * 8


def answer(request):
    bombed = request.path == "/bomb"
    return Reply(bomb(), headers={"Content-Encoding": "gzip"}) if bombed else Reply("fine")


@pytest.fixture(scope="module")
def client(lab, gateway):
    credential = {"name": "key", "env_vars": ["KEY"], "required": True}
    credential |= {"auth_style": "bearer", "header_name": "authorization"}
    endpoint = {"host": "api.example", "port": 443, "protocol": "rest", "access": "read-only"}
    profile = {"id": "api", "display_name": "API", "credentials": [credential]}
    profile |= {"endpoints": [endpoint | {"enforcement": "enforce"}], "binaries": [need("python3")]}
    with HttpServer(lab, "api.example", answer), Client(environ=gateway.env) as client:
        client.import_profile(profile)
        client.create_provider("api", "api", {"KEY": "made-up-key"})
        Sandbox("neighbour", providers=["api"], client=client).create()
        yield client


class Runaway:
    def __init__(self, gateway, client, box):
        self.box = box
        self._gateway, self._neighbour = gateway, Sandbox("neighbour", client=client)
        self._pids = {role: gateway.pid_of(role, box.info().id) for role in ("supervisor", "init")}
        self._pids["gateway"] = gateway.pid
        assert self._fetch(box) == self._fetch(self._neighbour) == "fine\n"
        self._before = self._peaks()

    def does(self, script):
        """What the script first prints. While it then holds on, the neighbour must be well."""
        with self.box.spawn([need("python3"), "-I", "-S", "-c", PRELUDE + script]) as process:
            said = b""
            while b"\n" not in said:
                said += next(process).data
            self.harms_nobody()
            return said.partition(b"\n")[0].decode()

    def harms_nobody(self):
        seen = [0, *(event.sequence for event in self._neighbour.events())][-1]
        assert self._fetch(self._neighbour) == "fine\n"
        eventually(lambda: any("GET" in e.message for e in self._neighbour.events(after=seen)))
        grown = {role: peak - self._before[role] for role, peak in self._peaks().items()}
        assert max(grown.values()) < MORE_MIB, grown
        assert self._gateway.pid == self._pids["gateway"]

    def _fetch(self, box):
        script = PRELUDE + "print(get().read().decode())"
        return box.exec([need("python3"), "-I", "-S", "-c", script]).stdout

    def _peaks(self):
        texts = {role: Path(f"/proc/{pid}/status").read_text() for role, pid in self._pids.items()}
        return {role: int(text.split("VmHWM:")[1].split()[0]) >> 10 for role, text in texts.items()}


@pytest.fixture
def runaway(gateway, client):
    main = ["sh", "-c", "mkfifo output; cat output; sleep infinity"]
    with Sandbox(providers=["api"], command=main, client=client) as box:
        yield Runaway(gateway, client, box)


# It meets a lower limit of the same kind, and gives up by itself, to spare the machine's ids.
FORKS = """
most = resource.getrlimit(resource.RLIMIT_NPROC)[1]
resource.setrlimit(resource.RLIMIT_NPROC, (50, most))
for count in range(100):
    try:
        os.fork() or signal.pause()
    except BlockingIOError:
        break
hold(most, count)
"""


def test_a_fork_loop_meets_a_limit_that_is_the_sandboxs_own(runaway, client):
    many = ["sh", "-c", "for n in $(seq 60); do sleep infinity & done; echo; wait"]
    with Sandbox("neighbour", client=client).spawn(many) as crowd:
        next(crowd)
        most, count = map(int, runaway.does(FORKS).split())
    assert 4096 <= most < 4200
    assert 40 < count < 50


def test_endless_output_that_nobody_reads(runaway):
    script = "head -c 256M /dev/zero > output"
    assert runaway.box.exec(["sh", "-c", script]).exit_code == 0
    assert runaway.does("while True: print('y\\n' * 99999)") == "y"


CONNECTIONS = """
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
address, held = (socket.gethostbyname("api.example"), 443), []
for _ in range(4200):
    sock = socket.socket()
    sock.connect_ex(address) or held.append(sock)
hold(len(held))
"""


def test_a_flood_of_connections(runaway):
    assert 4000 < int(runaway.does(CONNECTIONS)) <= 4096


DENIALS = """
refused = 0
for n in range(2000):
    with socket.socket() as sock:
        refused += bool(sock.connect_ex((f"host{n}.example", 443)))
hold(refused)
"""


def test_a_flood_of_denials(runaway):
    assert runaway.does(DENIALS) == "2000"


HANDSHAKES = """
context = ssl.create_default_context()
for _ in range(10):
    tls = context.wrap_bio(ssl.MemoryBIO(), hello := ssl.MemoryBIO(), server_hostname="api.example")
    try:
        tls.do_handshake()
    except ssl.SSLWantReadError:
        with socket.create_connection(("api.example", 443)) as sock:
            sock.sendall(hello.read())
            sock.shutdown(socket.SHUT_WR)
            while sock.recv(65536):
                pass
hold(get().status)
"""


def test_abandoned_handshakes_fill_no_log(runaway, gateway):
    log = gateway.folder_of_state / "gateway.log"
    before = log.read_text()
    assert runaway.does(HANDSHAKES) == "200"
    assert log.read_text() == before


def test_abandoned_handshakes_print_nothing_in_a_run(gateway, client):
    script = PRELUDE + HANDSHAKES.replace("hold(get().status)", "")
    result = gateway.run("--allow", "api.example", "--", need("python3"), "-I", "-S", "-c", script)
    assert (result.returncode, result.stderr) == (0, "")


NAMES = """
sock, failed = socket.socket(type=socket.SOCK_DGRAM), 0
sock.connect(("127.0.0.1", 53))
for n in range(70_000):
    sock.send(b"\\0\\0\\1\\0\\0\\1" + bytes(6) + (b"\\x3c%060d" % n) * 4 + b"\\0\\0\\1\\0\\1")
    if n % 50 == 49:
        failed += sum(sock.recv(512)[3] & 15 == 2 for _ in range(50))
hold(failed, get().status)
"""


def test_a_flood_of_names(runaway):
    failed, status = map(int, runaway.does(NAMES).split())
    assert (4000 < failed < 5000, status) == (True, 200)


HEADERS = """
sock = ssl.create_default_context().wrap_socket(
    socket.create_connection(("api.example", 443)), server_hostname="api.example"
)
try:
    sock.sendall(b"GET / HTTP/1.1\\r\\nHost: api.example\\r\\nX: ")
    for _ in range(256):
        sock.sendall(b"x" * (1 << 20))
except OSError:
    pass
hold(get(X="x" * 20_000).status, get(X="x" * 10_000).status)
"""


def test_huge_headers(runaway):
    assert runaway.does(HEADERS) == "431 200"


BOMB = """
reply = get("/bomb", **{"Accept-Encoding": "gzip"})
hold(sum(reply.read(1 << 20) == bytes(1 << 20) for _ in range(64)))
"""


def test_a_compression_bomb_that_is_only_partly_read(runaway):
    assert runaway.does(BOMB) == "64"
