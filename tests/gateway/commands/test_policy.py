"""`nacre policy set|update|get|list|delete`, on running sandboxes."""

import json
import os
import re
import signal
import threading
import time

import pytest
import yaml

from nacre._api import pb
from nacre._api.policies import policy_message
from nacre._policy.live import parse_revision
from nacre._sdk.errors import NacreError
from tests.e2e.inside import write
from tests.lab import Reply, need
from tests.lab.gateway import eventually

REFUSED = 7  # curl's status
FILES = {"include_workdir": True, "read_only": ["/usr", "/lib", "/etc", "/opt"]}


def allowing(*hosts, **sections):
    rules = {
        host.partition(".")[0]: {
            "endpoints": [{"host": host, "port": 443}],
            "binaries": [{"path": need("curl")}],
        }
        for host in hosts
    }
    return {"version": 1, "network_policies": rules, **sections}


class Box:
    def __init__(self, cli, gateway, name):
        self.cli, self.gateway, self.name = cli, gateway, name

    def create(self, policy=None):
        self.gateway.create(self.name, policy=policy and yaml.safe_dump(policy))
        return self

    def set(self, policy, *flags):
        path = self.gateway.policy(policy)
        return self.cli("policy", "set", self.name, "--policy", path, "--wait", *flags)

    def update(self, *flags):
        return self.cli.ok("policy", "update", self.name, *flags)

    def get(self, *flags):
        return self.cli.json("policy", "get", self.name, *flags)

    def history(self):
        listed = self.cli.json("policy", "list", self.name)["revisions"]
        return [(each["version"], each["status"]) for each in listed]

    def reaches(self, *servers):
        runs = [self.gateway.run_in(self.name, "curl", "-fs", server.url) for server in servers]
        assert {run.returncode for run in runs} <= {0, REFUSED}
        return [run.returncode == 0 for run in runs]

    def status_of(self, method, url):
        curl = "curl", "-so/dev/null", "-w%{http_code}", "-X", method, url
        return int(self.gateway.run_in(self.name, *curl).stdout)


@pytest.fixture(scope="module", autouse=True)
def middleware_that_only_the_gateway_finds(gateway):
    """Supervisors do not read PYTHONPATH."""
    gateway.env["PYTHONPATH"] = str(gateway.folder / "site")
    write(gateway.folder / "site/half.py", "def make(config): return lambda message: None")
    about = gateway.folder / "site/half-1.dist-info"
    write(about / "METADATA", "Name: half\nVersion: 1\n")
    write(about / "entry_points.txt", "[nacre.middleware]\ntest/half = half:make\n")


@pytest.fixture
def agent(cli, gateway):
    yield Box(cli, gateway, "agent")
    cli("policy", "delete", "--global", "--yes")
    gateway.call("DeleteSandbox", name="agent", allow_missing=True)


@pytest.fixture
def one(serve):
    return serve("one.example")


@pytest.fixture
def two(serve):
    return serve("two.example")


def test_a_policy_is_set_numbered_and_rolled_back(cli, gateway, agent, one, two):
    assert agent.create().reaches(one, two) == [False, False]
    said = agent.set(allowing("one.example"))
    assert said.returncode == 0, said.stderr
    assert re.fullmatch(
        r"✓ Policy version 2 submitted \(hash: \w{12}\)\n"
        r"✓ Policy version 2 loaded \(active version: 2\)\n",
        said.stdout,
    )
    assert agent.reaches(one, two) == [True, False]
    assert "Policy unchanged (version 2, hash: " in agent.set(allowing("one.example")).stdout

    cli.ok("policy", "set", "agent", "--policy", gateway.policy(allowing("two.example")))
    eventually(lambda: agent.get()["status"] == "loaded")  # with nobody waiting for it
    assert agent.reaches(one, two) == [False, True]
    assert cli.json("sandbox", "get", "agent")["current_policy_version"] == 3

    agent.set(cli.ok("policy", "get", "agent", "--rev", 2, "--base"))
    assert agent.reaches(one, two) == [True, False]
    assert agent.history() == [(4, "loaded"), *((n, "superseded") for n in (3, 2, 1))]
    assert agent.get()["hash"] == agent.get("--rev", 2)["hash"] != agent.get("--rev", 3)["hash"]
    assert "no revision 9" in cli.error("policy", "get", "agent", "--rev", 9)

    first = cli.json("policy", "list", "agent", "--page-size", 3)
    rest = cli.ok("policy", "list", "agent", "--page-token", first["next_page_token"])
    assert re.fullmatch(r"VERSION +HASH +STATUS +CREATED\n1 +\w{12} +Superseded +[-\d :]+\n", rest)


def test_a_change_closes_only_the_connections_that_it_no_longer_allows(gateway, agent, serve):
    release = threading.Event()

    def slowly(request):
        def body():
            yield b"begun\n"
            release.wait()
            yield b"ended\n"

        return Reply(body())

    agent.create(allowing("one.example", "two.example"))
    curl = gateway.program, "sandbox", "exec", "agent", "--", "curl", "-sN"
    kept, cut = (gateway.start(*curl, serve(f"{n}.example", slowly).url) for n in ("one", "two"))
    try:
        assert kept.stdout.readline() == cut.stdout.readline() == "begun\n"
        agent.update("--remove-rule", "two", "--wait")
    finally:
        release.set()
    assert (kept.stdout.read(), kept.wait()) == ("ended\n", 0)
    assert cut.stdout.read() == "" and cut.wait() != 0


AWKWARD = """
version: 1
filesystem_policy: {read_only: [/usr, /lib, /etc, "/opt/a #b"], deny: [/etc/hostname]}
network_policies:
  "on":
    name: "caf\\u00e9 \\e[2J \\U0001F41A"
    endpoints:
      - host: one.example
        ports: [443, 8443]
        protocol: rest
        enforcement: enforce
        strict_query: true
        rules: [{allow: {method: GET, path: "/**", query: {v: "1.0", day: "2024-01-01"}}}]
    binaries: [{path: /usr/bin/curl}]
network_middlewares:
  keys: {middleware: openshell/regex, order: 1, endpoints: {include: ["*.example.org"]}}
"""


@pytest.mark.parametrize("policy", [None, AWKWARD], ids=["default", "awkward"])
def test_what_get_prints_set_accepts(cli, gateway, agent, policy):
    gateway.create("agent", policy=policy)
    for words in (
        ("policy", "get", "agent", "--base"),
        ("policy", "get", "agent", "--full"),
        ("policy", "get", "agent", "--base", "-o", "json"),
        ("policy", "get", "agent", "--full", "-o", "json"),
        ("sandbox", "get", "agent", "--policy-only"),
    ):
        printed = cli.ok(*words)
        assert printed.replace("\n", "").isprintable()
        for saved in (printed, "\ufeff" + printed.replace("\n", "\r\n")):
            said = agent.set(saved)
            assert "Policy unchanged (version 1" in said.stdout, (words, said.stderr)
    for words in (("policy", "get", "agent"), ("policy", "get", "agent", "-o", "json")):
        assert "add --base" in agent.set(cli.ok(*words)).stderr


def test_a_providers_rules_are_printed_and_cannot_be_changed_or_kept(cli, gateway, agent, serve):
    github = serve("api.github.com")
    key = "GITHUB_TOKEN=ghp_MadeUpForTheTests0123456789abcdefghi"
    cli.ok("provider", "create", "--name", "hub", "--type", "github", "--credential", key)
    gateway.create("agent", providers=["hub"])
    full = cli.ok("policy", "get", "agent", "--full")
    assert "api.github.com" in full
    assert "api.github.com" not in cli.ok("policy", "get", "agent", "--base")
    for printed in (
        full,
        cli.ok("policy", "get", "agent", "--full", "-o", "json"),
        cli.ok("sandbox", "get", "agent", "--policy-only"),
    ):
        said = agent.set(printed)
        assert "unchanged" in said.stdout, said.stderr
    assert "only an attached" in agent.set(full.replace("api.github.com", "one.example")).stderr
    assert "a provider's rule" in cli.error(
        "pol", "update", "agent", "--remove-rule", "_provider_hub"
    )

    def git_gets_through():
        before = github.connections
        gateway.run_in("agent", need("git"), "ls-remote", f"{github.url}/a.git")
        return github.connections > before

    assert git_gets_through()
    cli.ok("policy", "set", "--global", "--yes", "--policy", gateway.policy(allowing()))
    assert not git_gets_through()
    cli.ok("policy", "delete", "--global", "--yes")
    cli.ok("sandbox", "provider", "detach", "agent", "hub", "--wait")
    assert "only an attached" in agent.set(full).stderr
    assert not git_gets_through()


def test_a_bad_policy_makes_no_revision(cli, gateway, agent, one):
    agent.create(allowing("one.example"))
    missing = {"m": {"middleware": "absent/one", "endpoints": {"include": ["one.example"]}}}
    for policy, reason in (
        ("version: 1\nnetwork_polices: {}\n", ".yaml:2"),
        ("", "empty"),
        ("version: 1\n#" + "x" * (1 << 20), "larger than 1 MiB"),
        (allowing(network_middlewares=missing), "absent/one"),
        (allowing("_provider_made_up.example"), "only an attached provider"),
    ):
        said = agent.set(policy)
        assert (said.returncode, said.stdout) == (1, "")
        assert reason in said.stderr
    assert "cannot open" in cli.error("policy", "set", "agent", "--policy", "absent.yaml")
    assert "'other' not found" in cli.error("policy", "get", "other")
    assert (agent.history(), agent.reaches(one)) == ([(1, "loaded")], [True])


def test_a_sandbox_whose_revision_cannot_load_outlives_its_gateway(gateway, agent, one):
    half = {"m": {"middleware": "test/half", "endpoints": {"include": ["two.example"]}}}
    agent.create(allowing("one.example"))
    agent.set(allowing("one.example", network_middlewares=half))
    gateway.restart()
    assert (agent.reaches(one), agent.history()[0]) == ([False], (2, "failed"))
    assert "test/half" in agent.get()["load_error"]
    agent.set(allowing("one.example"))
    gateway.restart()
    assert (agent.reaches(one), agent.history()[0]) == ([True], (3, "loaded"))


@pytest.mark.timeout(180)
def test_a_revision_that_found_no_supervisor_is_loaded_once_there_is_one(cli, gateway, agent, one):
    agent.create(allowing("two.example"))
    folder = gateway.folder_of_state / "sandboxes" / cli.json("sandbox", "get", "agent")["id"]
    (folder / "run.json.draft").mkdir()  # a new supervisor cannot be recorded, as on a full disk
    gateway.kill(pid=gateway.pid_of("supervisor", folder.name))
    cli.ok("policy", "set", "agent", "--policy", gateway.policy(allowing("one.example")))
    time.sleep(47)  # the gateway gives up after three waits of 15 seconds
    (folder / "run.json.draft").rmdir()
    eventually(lambda: agent.get()["status"] == "loaded")
    assert agent.reaches(one) == [True]
    assert "failed to load: the sandbox's supervisor does not answer" in cli.ok("logs", "agent")


def test_a_revision_that_fails_to_load_closes_the_network_until_the_next(cli, agent, one):
    agent.create(allowing("one.example"))
    half = {"m": {"middleware": "test/half", "endpoints": {"include": ["two.example"]}}}
    said = agent.set(allowing("one.example", network_middlewares=half))
    assert said.returncode == 1 and "version 2 failed to load" in said.stderr
    assert "no network" in said.stderr
    assert (agent.history()[0], agent.reaches(one)) == ((2, "failed"), [False])
    assert "test/half" in agent.get()["load_error"]
    assert "revision 2 failed to load" in cli.ok("logs", "agent", "--level", "warn")

    assert agent.set(allowing("one.example")).returncode == 0
    assert agent.history() == [(3, "loaded"), (2, "failed"), (1, "superseded")]
    assert agent.reaches(one) == [True]


def test_a_section_that_is_fixed_at_the_start_waits_for_a_stop(cli, gateway, agent, one):
    agent.create(allowing(filesystem_policy=FILES))
    fewer = FILES | {"read_only": FILES["read_only"][:-1]}
    for sections, reason in (
        ({"filesystem_policy": fewer}, "filesystem_policy.read_only: '/opt' is removed"),
        ({"filesystem_policy": FILES | {"deny": ["/etc/passwd"]}}, "'/etc/passwd' is added"),
        ({"filesystem_policy": FILES | {"include_workdir": False}}, "from true to false"),
        ({"landlock": {"compatibility": "hard_requirement"}}, "landlock.compatibility"),
        ({"process": {"run_as_user": "sandbox"}}, "process.run_as_user"),
    ):
        said = agent.set(allowing("one.example", **{"filesystem_policy": FILES} | sections))
        assert said.returncode == 1
        assert reason in said.stderr and "fixed when a sandbox starts" in said.stderr
    assert (agent.history(), agent.reaches(one)) == ([(1, "loaded")], [False])

    def sees(path):
        return gateway.run_in("agent", "ls", path).returncode == 0

    extra = gateway.folder / "extra"
    extra.mkdir()
    more = FILES | {"read_only": [*FILES["read_only"], str(extra)]}
    said = agent.set(allowing("one.example", filesystem_policy=more))
    assert said.returncode == 0 and "no effect until the sandbox is stopped" in said.stderr
    assert (agent.reaches(one), sees(extra), sees("/opt")) == ([True], False, True)

    cli.ok("sandbox", "stop", "agent")
    more["read_only"].remove("/opt")
    said = agent.set(allowing("one.example", filesystem_policy=more))
    assert said.returncode == 0 and "when it starts" in said.stderr
    assert agent.history()[0] == (3, "pending")
    cli.ok("sandbox", "start", "agent")
    assert (agent.history()[0], sees(extra), sees("/opt")) == ((3, "loaded"), True, False)


def test_updates_add_narrow_and_remove(cli, agent, one, two):
    agent.create()
    curl = "--binary", need("curl")
    add = "--add-endpoint", "One.Example:443:read-only:rest:enforce", "--rule-name", "api", *curl
    preview = agent.update(*add, "--dry-run")
    assert (agent.history(), agent.reaches(one)) == ([(1, "loaded")], [False])
    assert "version 2 loaded" in agent.update(*add, "--wait")
    assert "unchanged" in agent.update(*add, "--wait")
    assert "unchanged" in agent.set(preview).stdout

    def statuses():
        asked = ("GET", "/a"), ("POST", "/issues"), ("GET", "/admin/a")
        return [agent.status_of(method, one.url + path) for method, path in asked]

    assert statuses() == [200, 403, 200]
    edits = "--add-allow", "one.example:443:post:/issues"
    edits += "--add-deny", "one.example:443:GET:/admin/**", "--rule-name", "api"
    assert "name them all" in cli.error("policy", "update", "agent", *edits, "--any-binary")
    agent.update(*edits, *curl, "--wait")
    assert statuses() == [200, 200, 403]

    add = "--add-endpoint", "two.example:443", *curl
    assert "no rule 'x'" in cli.error("policy", "update", "agent", *add, "--remove-rule", "x")
    assert agent.reaches(one, two) == [True, False]
    agent.update(*add, "--remove-endpoint", "one.example:443", "--wait")
    assert agent.reaches(one, two) == [False, True]
    agent.update("--remove-rule", "allow_two_example_443", "--wait")
    assert (agent.reaches(two), len(agent.history())) == ([False], 5)
    assert agent.get()["hash"] == agent.get("--rev", 1)["hash"]


def test_updates_that_race_are_all_kept(cli, gateway, agent):
    agent.create()
    update = gateway.program, "policy", "update", "agent", "--any-binary", "--wait"
    racing = [gateway.start(*update, "--add-endpoint", f"h{n}.example:443") for n in range(3)]
    assert [process.wait() for process in racing] == [0, 0, 0]
    assert len(agent.get("--base")["policy"]["network_policies"]) == 3
    assert agent.history()[0] == (4, "loaded")


@pytest.mark.parametrize(
    ("line", "status", "reason"),
    [
        ("update a", 2, "give an edit"),
        ("update a --remove-rule r --binary /b", 2, "only with the --add flags"),
        ("update a --remove-rule r --dry-run --wait", 2, "--dry-run"),
        ("update a --add-allow h:1:GET:/", 2, "--rule-name"),
        ("update a --add-endpoint h:1 --add-endpoint h:2 --rule-name r", 2, "only one"),
        ("update a --add-endpoint https://h.example", 1, "a host and a port"),
        ("update a --add-endpoint h:443:", 1, "no colon at the end"),
        ("update a --add-endpoint h:65536", 1, "1 to 65535"),
        ("update a --add-endpoint h:1:full:tcp", 1, "tcp takes neither"),
        ("update a --add-endpoint h:1:full::enforce", 1, "needs a protocol"),
        ("update a --add-endpoint h:1::::allowed-ip=", 1, "allowed-ip=CIDR"),
        ("update a --add-deny h:1:GET:x --rule-name r --any-binary", 1, "must start with /"),
        ("update a --add-deny h:1:GET:/ --rule-name r --rule-name s", 2, "only once"),
        ("set a --policy p --policy q", 2, "only once"),
        ("set a --global --policy p", 2, "not both"),
        ("get a --base --full", 2, "not allowed with"),
        ("delete", 2, "--global"),
    ],
)
def test_a_bad_command_line(cli, line, status, reason):
    assert reason in cli.error("policy", *line.split(), status=status)


def test_a_global_policy_overrides_every_sandboxs_own(cli, gateway, agent, one, two):
    agent.create(allowing("one.example"))
    path = gateway.policy(allowing("two.example"))
    assert "--yes" in gateway.cli("policy", "set", "--global", "--policy", path).stderr
    assert "no global policy" in cli.error("policy", "get", "--global")
    cli.ok("policy", "set", "--global", "--policy", path, "--yes")
    later = Box(cli, gateway, "later").create(allowing("one.example"))
    assert agent.reaches(one, two) == later.reaches(one, two) == [False, True]

    assert agent.get()["scope"] == cli.json("sandbox", "get", "agent")["policy_source"] == "global"
    assert list(agent.get("--full")["policy"]["network_policies"]) == ["two"]
    assert list(agent.get("--base")["policy"]["network_policies"]) == ["one"]
    assert "a global policy is set" in agent.set(allowing("one.example", "two.example")).stderr
    assert "a global policy is set" in cli.error("pol", "update", "agent", "--remove-rule", "one")
    printed = gateway.policy(cli.ok("policy", "get", "--global", "--full"))
    assert "unchanged" in cli.ok("policy", "set", "--global", "--policy", printed, "--yes")

    gateway.restart()
    assert agent.reaches(one, two) == [False, True]
    cli.ok("policy", "delete", "--global", "--yes")
    assert agent.reaches(one, two) == later.reaches(one, two) == [True, False]
    assert later.history() == agent.history() == [(1, "loaded")]
    assert cli.json("policy", "list", "--global")["revisions"][0]["status"] == "superseded"
    assert "no global policy" in cli.error("policy", "delete", "--global", "--yes")
    gateway.call("DeleteSandbox", name="later")


def test_a_global_policy_says_which_files_a_running_sandbox_keeps(cli, gateway, agent, one):
    agent.create(allowing(filesystem_policy=FILES))
    path = gateway.policy(allowing("one.example"))
    said = cli("policy", "set", "--global", "--policy", path, "--yes")
    assert "'agent' keeps the files" in said.stderr and "'/opt' is removed" in said.stderr
    assert agent.reaches(one) == [True]

    bound = allowing("one.example")
    bound["network_policies"]["one"]["endpoints"][0] |= {"protocol": "rest", "access": "full"}
    bound["network_policies"]["one"]["endpoints"][0]["credential_binding"] = {"provider": "p"}
    said = cli.error("policy", "set", "--global", "--policy", gateway.policy(bound), "--yes")
    assert "credential_binding" in said


def test_a_wait_times_out_and_the_revision_survives_a_crash(cli, gateway, agent, one):
    agent.create(allowing("one.example"))
    supervisor = os.pidfd_open(gateway.pid_of("supervisor"))
    signal.pidfd_send_signal(supervisor, signal.SIGSTOP)
    try:
        said = agent.set(allowing(), "--timeout", 1)
        assert (said.returncode, agent.history()[0]) == (124, (2, "pending"))
        gateway.kill()
    finally:
        signal.pidfd_send_signal(supervisor, signal.SIGCONT)
        os.close(supervisor)
    eventually(lambda: agent.history()[0] == (2, "loaded"))
    assert agent.reaches(one) == [False]


def test_openshells_calls_carry_a_policy_as_a_message(gateway, agent, one):
    version = agent.create().gateway.call("GetSandbox", name="agent").sandbox.metadata
    message = policy_message(parse_revision(json.dumps(allowing("one.example")), "p").policy)
    asked = {"sandbox": "agent", "policy": message}
    with pytest.raises(NacreError) as raised:
        gateway.call("UpdateConfig", **asked, expected_resource_version=999)
    assert raised.value.code == "ABORTED"
    reply = gateway.call(
        "UpdateConfig", **asked, expected_resource_version=version.resource_version
    )
    assert reply.version == 2

    def status():
        return gateway.call("GetSandboxPolicyStatus", sandbox="agent").revision

    eventually(lambda: status().status == pb.POLICY_STATUS_LOADED)
    assert status().policy == gateway.call("GetSandboxConfig", name="agent").policy == message
    assert agent.reaches(one) == [True]
