"""Docker on TCP, with no file or socket in common with the gateway. One sandbox serves most."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from nacre import __version__
from tests.conformance import test_contract as contract
from tests.conformance.sites import Site, is_running
from tests.conformance.test_contract import (  # noqa: F401 (those that need no host folder)
    test_a_command_has_its_streams_its_status_and_a_terminal,
    test_a_forwarded_port_reaches_a_server_inside,
    test_a_key_is_used_and_never_seen,
    test_a_rule_holds_for_its_program_alone,
    test_names_are_answered_inside_and_there_is_no_other_way_out,
    test_the_agent_is_nobody_special,
)
from tests.e2e.inside import attempts, write
from tests.engines import box as the_box
from tests.engines.containers import ORDINARY, build_nacre, until
from tests.lab.inside import SECRET, rest, with_key

pytestmark = pytest.mark.timeout(900)

ALIAS = "host.openshell.internal"


def policy(*hosts, **files):
    files = {"include_workdir": True, "read_only": ["/usr", "/etc"], **files}
    files.setdefault("read_write", ["/tmp", "/opt"])
    endpoints = [{"host": host, "port": 443} for host in ("docs.example", *hosts)]
    rules = {"docs": {"binaries": [{"path": "/usr/bin/curl"}], "endpoints": endpoints}}
    return json.dumps({"version": 1, "filesystem_policy": files, "network_policies": rules})


class Distant(Site):
    def create(self, name, *flags, **options):
        words = ("sandbox", "create", "--name", name, "--detach", *self.flags, *flags)
        return self.cli(*words, "--", "python3", "-c", contract.TICKER, **options)

    def containers(self):
        """By role."""
        names = self.engine.cli("ps", "-a", "--format={{.Names}}").stdout.split()
        return {(name.split("-")[3:] or ["workload"])[0]: name for name in names}

    def volumes(self):
        return self.engine.cli("volume", "ls", "-q").stdout.split()

    def ticks(self):
        look = ("exec", self.containers()["workload"], "stat", "-c%s", "/sandbox/ticks")
        return int(self.engine.cli(*look, check=False).stdout or 0)


@pytest.fixture(scope="module")
def site(lab):
    engine, folder = the_box.distant_docker(), Path(tempfile.mkdtemp(dir=the_box.folder()))
    folder.chmod(0o755)
    build_nacre(engine)
    for name in ("docs", "api", "later"):  # a container gets a copy of the hosts file
        lab.host(f"{name}.example")
    with contextlib.closing(
        Distant(lab, folder, "docker", the_box.DEBIAN, ORDINARY, engine)
    ) as made:
        made.env |= engine.env
        made.env |= {"NACRE_SUPERVISOR_IMAGE": "nacre", "NACRE_SUPERVISOR_NETWORK": "host"}
        yield made


@pytest.fixture(scope="module")
def box(site):
    _, profile = with_key(site, rest("api.example"))
    rules = site.policy(policy())
    site.own_files()
    site.ok("profile", "import", "-f", profile)
    site.ok("provider", "create", "--name", "lab", "--type", "lab", "--credential", "API_KEY")
    made = site.create("box", "--policy", rules, "--provider", "lab", "--memory", "512Mi")
    assert made.returncode == 0, made.stderr
    return site


def test_the_engine_sees_none_of_our_files(site):
    mount = f"--mount=type=bind,source={site.work},target=/work"
    done = site.engine.cli("create", mount, the_box.BUSYBOX, "true", check=False)
    assert "does not exist" in done.stderr
    assert not os.path.exists(site.engine.cli("info", "-f{{.DockerRootDir}}").stdout.strip())


def test_files_are_as_the_policy_says(box):
    outcomes = {
        "open('new', 'w'); open('/tmp/own', 'w'); open('/opt/own', 'w'); open('/etc/hosts')": "ok",
        "open(os.path.expanduser('~/own'), 'w')": "ok",
        "open('/var/lib/dpkg/status')": "EACCES",
        "open('/.nacre/.driver/python/modules.zip')": "EACCES",
        "open('/usr/new', 'w')": "EROFS",
        "open('/etc/passwd', 'a')": "EROFS",
    }
    found = box.ok("sandbox", "exec", "-n", "box", "--", "python3", *attempts(outcomes)[1:])
    assert json.loads(found) == outcomes
    (box.folder / "parcel").write_bytes(content := os.urandom(5_000_000))
    box.ok("sandbox", "upload", "box", box.folder / "parcel", "in/")
    box.ok("sandbox", "download", "box", "in/parcel", box.folder / "back")
    assert (box.folder / "back").read_bytes() == content


def test_no_container_has_a_privilege_and_the_engine_keeps_no_key(box):
    containers = box.containers()
    assert containers.keys() == {"workload", "steward", "supervisor"}
    for role, name in containers.items():
        (found,) = json.loads(box.engine.cli("inspect", name).stdout)
        host = found["HostConfig"]
        assert host["NetworkMode"] == ("host" if role == "supervisor" else "none")
        assert (host["ReadonlyRootfs"], host["LogConfig"]["Type"]) == (True, "none")
        status = Path(f"/proc/{found['State']['Pid']}/status").read_text()
        for line in ("CapBnd:\t" + "0" * 16, "NoNewPrivs:\t1", "Seccomp:\t2"):
            assert line in status
        assert "Uid:\t0" not in status

    def on_its_disk(text):
        places = [the_box.DISTANT_DISK / "data" / part for part in ("containers", "volumes")]
        log = box.engine.socket.with_name("log")
        return not subprocess.run(["grep", "-rqFDskip", text, *places, log]).returncode

    box.out("echo a-mark >mark")
    (authority,) = box.state.glob("gateway/trust/*/authority.pem")
    signing_key = authority.read_text().splitlines()[2]
    assert on_its_disk("a-mark") and not on_its_disk(SECRET) and not on_its_disk(signing_key)


def test_a_policy_changes_and_the_hosts_alias_is_refused(box, serve):
    later = serve("later.example")
    box.ok("policy", "set", "box", "--policy", box.policy(policy("later.example", ALIAS)), "--wait")
    box.out(f"curl -fsS {later.url}")
    box.sh(f"curl -sS https://{ALIAS}")
    until(lambda: "not supported on a distant engine" in box.ok("logs", "box"))


test_it_is_frozen_and_thawed = contract.test_it_is_frozen_and_thawed
test_it_outlives_its_gateway = (
    contract.test_it_outlives_its_gateway_and_is_frozen_without_a_supervisor
)


def test_a_supervisors_container_is_replaced(box, serve):
    docs, before = serve("docs.example"), box.containers()
    box.engine.cli("kill", before["supervisor"])
    box.out(f"curl -fsS {docs.url}")
    assert box.containers()["workload"] == before["workload"]
    until(lambda: box.containers()["supervisor"] != before["supervisor"])


def test_events_that_no_gateway_has_stored_come_home(box):
    box.out("(until [ -e go ]; do sleep .1; done; curl last.example; touch went) >/dev/null 2>&1 &")
    workload, named = box.containers()["workload"], box.processes()
    box.kill()
    script = "cd /sandbox; touch go; until [ -e went ]; do sleep .1; done"
    box.engine.cli("exec", workload, "sh", "-c", script)
    os.kill(named["init"], signal.SIGKILL)
    until(lambda: not any(map(is_running, named.values())))
    assert box.containers() == {}
    (spooled,) = box.state.glob("gateway/sandboxes/*/*.events")
    assert "last.example" in spooled.read_text()
    until(lambda: "last.example" in box.ok("logs", "box"))
    box.ok("sandbox", "start", "box")


def test_a_trip_that_no_gateway_has_heard_of_comes_home(box):
    wired = json.loads(policy()) | {"quarantine": {"denial_burst": {"denials": 3, "seconds": 60}}}
    box.ok("policy", "set", "box", "--policy", box.policy(wired), "--wait")
    script = "until [ -e trip ]; do sleep .1; done; for n in 1 2 3; do curl $n.example; done"
    box.out(f"({script}) >/dev/null 2>&1 &")
    box.kill()
    box.engine.cli("exec", box.containers()["workload"], "touch", "/sandbox/trip")
    until(lambda: any(box.state.glob("gateway/sandboxes/*/tripped.json")))
    box.kill(box.processes()["supervisor"])
    until(lambda: box.get()["quarantine"])
    box.ok("policy", "set", "box", "--policy", box.policy(policy()))
    box.ok("sandbox", "release", "box")
    box.await_ticking()
    assert not any(box.state.glob("gateway/sandboxes/*/tripped.json"))


test_its_files_are_kept = contract.test_its_files_are_kept_from_stop_to_start


@pytest.mark.parametrize("victim", ["launcher", "steward", "workload"])
def test_only_the_kept_files_outlast_the_loss_of_any_part(box, victim):
    named = box.processes()
    if victim == "launcher":
        os.kill(named[victim], signal.SIGKILL)
    else:
        box.engine.cli("kill", box.containers()[victim])
    until(lambda: not (box.containers() or any(map(is_running, named.values()))))
    until(lambda: len(box.volumes()) == 1 and box.get()["phase"] != "Ready")
    box.ok("sandbox", "start", "box")
    assert box.out("cat /sandbox/note") == "kept\n"


def test_nothing_is_left_after_delete(box):
    contract.test_nothing_is_left_after_delete(box)
    assert box.volumes() == []


def test_what_cannot_hold_there_is_refused_and_leaves_nothing(site):
    older = f"RUN sed -i s/{__version__}/0.0.1/ /opt/nacre/lib/*/site-packages/nacre/__init__.py"
    site.engine.cli("build", "-t", "older", "-", input=f"FROM nacre\nUSER 0\n{older}\n")
    stranger = site.folder / "stranger"
    for name in ("ca.pem", "cert.pem", "key.pem"):
        write(stranger / name, Path(site.env["DOCKER_CERT_PATH"], name).read_text())
    write(stranger / "ca.pem", Path(site.env["SSL_CERT_FILE"]).read_text())
    nested = policy(read_write=["/usr/local", "/var"], read_only=["/usr", "/etc"])
    nested = nested.replace('"/var"', '"/var", "/var/log"')
    for reason, flags, env in (
        ("cannot see this machine's files", ["--workdir", "."], {}),
        ("deny on a distant", ["--policy", write(site.work / "a", policy(deny=[".env"]))], {}),
        ("/var/log in the writable /var", ["--policy", write(site.work / "b", nested)], {}),
        ("it has Nacre '0.0.1'", [], {"NACRE_SUPERVISOR_IMAGE": "older"}),
        ("deploy/Containerfile", [], {"NACRE_SUPERVISOR_IMAGE": the_box.BUSYBOX}),
        ("nowhere", [], {"NACRE_SUPERVISOR_NETWORK": "nowhere"}),
        ("set NACRE_SUPERVISOR_IMAGE", [], {"NACRE_SUPERVISOR_IMAGE": ""}),
        ("without TLS", [], {"DOCKER_TLS_VERIFY": ""}),
        ("certificate verify failed", [], {"DOCKER_CERT_PATH": str(stranger)}),
        ("cannot use ca.pem", [], {"DOCKER_CERT_PATH": str(site.work)}),
        ("not supported", [], {"DOCKER_HOST": "ssh://far.example"}),
    ):
        done = site.create("refused", *flags, env=env)
        assert done.returncode and reason in done.stderr, (reason, done.stderr)
        assert site.containers() == {}
        site.cli("sandbox", "delete", "refused")
        assert site.volumes() == []
    done = site.cli("run", *site.flags, "--", "true")
    assert done.returncode and "not supported" in done.stderr


def test_a_docker_context_and_an_image_with_no_python(site):
    files = ",".join(f"{n}={site.env['DOCKER_CERT_PATH']}/{n}.pem" for n in ("ca", "cert", "key"))
    config = ("--config", site.home / ".docker", "context", "create", "far")
    site.engine.cli(*config, "--docker", f"host={the_box.DISTANT},{files}")
    site.own_files()
    env = dict.fromkeys(site.engine.env, "") | {"DOCKER_CONTEXT": "far"}
    words = ("sandbox", "create", "--no-keep", "--driver=docker", "--from", the_box.BUSYBOX)
    assert site.ok(*words, "--", "sh", "-c", "echo hi >a; cat a", env=env) == "hi\n"
    until(lambda: not (site.containers() or site.volumes()))


@pytest.mark.parametrize("workdir", ["/app", "/home/agent/app"])
def test_a_unix_socket_a_bridge_and_an_images_own_user(site, serve, workdir):
    """As with Docker Desktop, whose socket is here and whose files are not."""
    (socket := the_box.DISTANT_DISK / "api.sock").chmod(0o666)
    site.own_files()
    recipe = f"""FROM {the_box.DEBIAN}
        RUN useradd -mu 1234 agent && mkdir {workdir} && echo baked >{workdir}/file
        USER agent
        WORKDIR {workdir}"""
    site.engine.cli("build", "-t", "agent", "-", input=recipe)
    site.engine.cli("network", "create", "--subnet=172.30.0.0/24", "way-out")
    env = {"DOCKER_HOST": f"unix://{socket}", "NACRE_SUPERVISOR_NETWORK": "way-out"}
    server = serve("docs.example", port=80, tls=False)
    rules = policy(server.address, read_write=["/tmp"]).replace("443", "80")
    words = ("sandbox", "create", "--no-keep", "--driver=docker", "--from=agent", "--policy")
    script = f"curl -fsSo ~/got {server.address}/a; id -u; echo more >>file; cat file"
    try:
        said = site.ok(*words, write(site.work / "c", rules), "--", "sh", "-ec", script, env=env)
        until(lambda: not (site.containers() or site.volumes()))
    finally:
        site.engine.cli("network", "rm", "way-out")
    assert said.split() == ["1234", "baked", "more"]
    assert [request.path for request in server.requests] == ["/a"]
