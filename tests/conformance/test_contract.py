"""What holds on every driver, through a gateway. Here it runs natively, and
`tests/engines` and `tests/cluster` give it each other `site`. All share one sandbox."""

import contextlib
import json
import os
import socket

import pytest

from tests.conformance.sites import Site, is_running
from tests.e2e.inside import attempts, descendants, write
from tests.lab.gateway import eventually
from tests.lab.inside import SECRET, rest, with_key

pytestmark = pytest.mark.timeout(600)

TICKER = """
import time
while True:
    with open("ticks", "a") as file:
        file.write(".")
    time.sleep(0.02)
"""
SERVER = """
import os, socket
server = socket.create_server(("127.0.0.1", 8000))
os.fork() or server.accept()[0].send(b"hi")
"""


def policy(site, *hosts):
    files = {"include_workdir": True, "read_only": ["/usr", "/etc"]}
    files["deny"] = [".env"] * site.shares_files
    files["read_write"] = ["/tmp", *(["/opt"] if site.image else [])]
    endpoints = [{"host": host, "port": 443} for host in ("docs.example", *hosts)]
    rules = {"docs": {"binaries": [{"path": "/usr/bin/curl"}], "endpoints": endpoints}}
    return json.dumps({"version": 1, "filesystem_policy": files, "network_policies": rules})


@pytest.fixture(scope="module")
def site(lab, tmp_path_factory):
    with contextlib.closing(Site(lab, tmp_path_factory.mktemp("site"))) as made:
        yield made


@pytest.fixture(scope="module")
def box(site):
    write(site.work / ".env", "private")
    write(site.work / ".git/config", "[core]\n")
    write(site.work / ".git/HEAD", "ref: refs/heads/main\n")
    write(site.work / "policy.yaml", policy(site))
    write(site.folder / "neighbour", "not granted")
    _, profile = with_key(site, rest("api.example"))
    site.own_files()
    site.ok("profile", "import", "-f", profile)
    site.ok("provider", "create", "--name", "lab", "--type", "lab", "--credential", "API_KEY")
    flags = [*site.flags, "--policy", "policy.yaml", "--provider", "lab"]
    flags += ["--workdir", "."] * site.shares_files
    site.ok("sandbox", "create", "--name=box", "--detach", *flags, "--", "python3", "-c", TICKER)
    return site


def test_files_are_as_the_policy_says(box):
    outcomes = {
        "open('new', 'w').write('made')": "ok",
        "open('/tmp/own', 'w'); open('/sandbox/own', 'w')": "ok",
        "open(os.path.expanduser('~/own'), 'w')": "ok",
        "open('../neighbour')": "ENOENT",
        f"open('{box.state}/gateway/gateway.key')": "ENOENT",
        "open('/usr/new', 'w')": "EACCES" if box.driver == "vm" else "EROFS",
    }
    of_the_shared_folder = {
        "open('.git/HEAD', 'a'); open('policy.yaml')": "ok",
        "open('.env')": "EACCES",
        "open('policy.yaml', 'a')": "EROFS",
        "open('.git/config', 'a')": "EROFS",
        "open('.git/hooks/pre-commit', 'w')": "EROFS",
    }
    outcomes |= of_the_shared_folder if box.shares_files else {}
    found = box.ok("sandbox", "exec", "-n", "box", "--", "python3", *attempts(outcomes)[1:])
    assert json.loads(found) == outcomes
    assert (box.inner_work / "new").read_text() == "made"
    assert not box.shares_files or (box.work / "new").stat().st_uid == box.uid


def test_the_agent_is_nobody_special(box):
    name, *lines = box.out("id -un; cat /proc/self/status").splitlines()
    status = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
    assert name == "sandbox" and not status["Uid"].startswith("0")
    assert {status[key] for key in ("CapPrm", "CapEff", "CapAmb")} == {"0" * 16}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    shape = box.get()
    assert (shape["driver"], shape["image"]) == (box.driver, box.image and str(box.image))


def test_a_rule_holds_for_its_program_alone(box, serve):
    docs = serve("docs.example")
    done = box.sh(f"curl -fsS {docs.url}/a && bash -c ': 3<>/dev/tcp/docs.example/443'")
    assert [request.path for request in docs.requests] == ["/a"]
    assert "Permission denied" in done.stderr and docs.connections == 1


def test_a_key_is_used_and_never_seen(box, serve):
    api = serve("api.example")
    seen = box.out(f'curl -fsS -H "X-Key: $API_KEY" {api.url}; env')
    assert api.requests[0].headers["X-Key"] == SECRET
    assert "API_KEY=" in seen and SECRET not in seen


def test_names_are_answered_inside_and_there_is_no_other_way_out(box):
    found = box.out("getent ahostsv4 docs.example || getent hosts docs.example")
    assert found.startswith(("198.18.", "198.19."))
    assert box.out("cut -sd: -f1 /proc/net/dev").split() == list(box.interfaces)


def test_a_command_has_its_streams_its_status_and_a_terminal(box):
    done = box.sh("tr a-z A-Z; echo aside >&2; test -t 1 || exit 3", input="fed\n")
    assert (done.returncode, done.stdout, done.stderr) == (3, "FED\n", "aside\n")
    assert box.out("test -t 0 && stty size </dev/tty", "--tty").split() == ["24", "80"]


def test_files_go_in_and_come_out(box):
    content = os.urandom(300_000)
    (box.folder / "parcel").write_bytes(content)
    box.ok("sandbox", "upload", "box", box.folder / "parcel", "in/")
    box.ok("sandbox", "download", "box", "in/parcel", box.folder / "back")
    assert (box.folder / "back").read_bytes() == content
    assert (box.inner_work / "in/parcel").read_bytes() == content


def test_a_forwarded_port_reaches_a_server_inside(box):
    box.out(f"python3 -c '{SERVER}' >/dev/null 2>&1")
    box.ok("forward", "start", "8000", "box", "--background")
    try:
        with socket.create_connection(("127.0.0.1", 8000), timeout=60) as client:
            assert client.recv(2) == b"hi"
    finally:
        box.ok("forward", "stop", "8000", "box")


def test_a_policy_changes_while_it_runs(box, serve):
    later = serve("later.example")
    for hosts, status in ((["later.example"], 0), ([], 7)):
        box.ok("policy", "set", "box", "--policy", box.policy(policy(box, *hosts)), "--wait")
        assert box.sh(f"curl -fsS {later.url}").returncode == status
    assert later.connections == 1


@pytest.mark.parametrize(("freeze", "thaw"), [("suspend", "resume"), ("quarantine", "release")])
def test_it_is_frozen_and_thawed(box, freeze, thaw):
    box.await_ticking()
    box.ok("sandbox", freeze, "box")
    box.await_stillness()
    ticks = box.ticks()
    assert box.sh("true").returncode != 0 and box.ticks() == ticks
    box.ok("sandbox", thaw, "box")
    box.await_ticking()


def test_it_outlives_its_gateway_and_is_frozen_without_a_supervisor(box, serve):
    docs, before = serve("docs.example"), box.processes()
    box.kill()
    box.await_ticking()
    box.kill(before["supervisor"])
    box.await_stillness()
    box.out(f"curl -fsS {docs.url}")
    box.await_ticking()
    assert box.processes()["init"] == before["init"]


def test_its_files_are_kept_from_stop_to_start(box):
    kept = "/sandbox/note ~/note" + " /opt/note" * bool(box.image)
    box.out(f"echo kept | tee {kept} /tmp/note")
    before = box.processes()
    box.ok("sandbox", "stop", "box")
    assert not any(map(is_running, before.values()))
    box.ok("sandbox", "start", "box")
    assert box.out(f"cat {kept}; ls /tmp | grep -x note || :").split() == ["kept"] * len(
        kept.split()
    )


def test_nothing_is_left_after_delete(box):
    named = box.processes().values()
    started = {*named, *(pid for first in filter(is_running, named) for pid in descendants(first))}
    assert len(list(filter(is_running, started))) >= 3
    box.ok("sandbox", "delete", "box")
    eventually(lambda: not any(map(is_running, started)))
    assert [*box.state.glob("gateway/sandboxes/*"), *box.state.glob("containers/*")] == []
    assert box.leftovers() == []
    with open("/proc/self/mountinfo") as mounts:
        assert str(box.folder) not in mounts.read()
