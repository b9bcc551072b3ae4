"""Each way in which a sandbox can come to have more is proven inside the gateway's boundary."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from nacre._api import pb
from nacre.sdk import Client, NacreError
from tests.gateway.commands.limits import CURL, create, policy, profile, provider, reaches, state
from tests.lab.gateway import eventually


@pytest.fixture(autouse=True)
def clean(cli):
    yield
    cli.ok("sandbox", "delete", "--all")
    cli("boundary", "delete", "--yes")
    cli("policy", "delete", "--global", "--yes")


@pytest.fixture
def bound(cli, gateway):
    def bound(content, *flags):
        return cli.ok("boundary", "set", "--policy", gateway.policy(content), *flags)

    return bound


def test_set_get_and_delete(cli, gateway, bound):
    assert "no boundary is set" in cli.error("boundary", "get")
    assert "no boundary is set" in cli.error("boundary", "delete", "--yes")
    bound("version: 1  # ours\r\n", "--provider", "nvidia")
    gateway.restart()
    assert cli.ok("boundary", "get", "--policy-only") == "version: 1  # ours\n"
    assert "Profiles: nvidia" in cli.ok("boundary", "get")

    for content, flags, cause in (
        ("version: [", (), "policy-"),
        (policy(deny=["~/.ssh"]), (), "nothing could be proven"),
        (policy(), ("--provider", "nvidai"), "nvidia"),
    ):
        assert cause in cli.error("boundary", "set", "--policy", gateway.policy(content), *flags)
    assert cli.json("boundary", "get")["profiles"] == ["nvidia"]

    wide = create("a", "--policy", gateway.policy(policy("out")))
    cli.error(*wide)
    cli.ok("boundary", "delete", "--yes")
    cli.ok(*wide)


def test_creating_and_changing_a_policy(cli, gateway, bound, serve):
    inside, outside = serve("in.example"), serve("out.example")
    bound(policy("in"))
    refusal = cli.error(*create("a", "--policy", gateway.policy(policy("in", "out"))))
    assert "counterexample: network" in refusal
    assert "host=out.example:443" in refusal
    assert cli.ok("sandbox", "list", "--names") == ""

    cli.ok(*create("a"))
    writes = gateway.policy(policy("in", access="read-write"))
    assert "method=P" in cli.error("policy", "set", "a", "--policy", writes)
    add = ("policy", "update", "a", "--binary", CURL, "--wait", "--add-endpoint")
    assert "out.example" in cli.error(*add, "out.example:443:read-only:rest:enforce")
    assert "counterexample" in cli.error(*add[:-2], "--dry-run", add[-1], "out.example:443")
    cli.ok(*add, "in.example:443:read-only:rest:enforce")

    message = gateway.call("GetSandboxConfig", name="a").policy
    next(iter(message.network_policies.values())).endpoints[0].host = "out.example"
    with pytest.raises(NacreError, match="counterexample"):
        gateway.call("UpdateConfig", sandbox="a", policy=message)
    with pytest.raises(NacreError, match="counterexample"):
        gateway.call("CreateSandbox", spec=pb.SandboxSpec(policy=message))
    assert reaches(gateway, "a", inside)
    assert not reaches(gateway, "a", outside)


def test_setting_and_deleting_a_global_policy(cli, gateway, bound):
    bound(policy("in"))
    everywhere = ("policy", "set", "--global", "--yes", "--policy")
    wide = gateway.policy(policy("out"))
    assert "the global policy is not within" in cli.error(*everywhere, wide)
    cli.ok(*everywhere, gateway.policy(policy("in")))

    cli.ok(*create("a", "--policy", wide))  # which is not in force
    assert "sandbox 'a' is not within" in cli.error("policy", "delete", "--global", "--yes")
    cli.ok("sandbox", "delete", "a")
    cli.ok("policy", "delete", "--global", "--yes")


def test_providers_and_profiles(cli, gateway, bound):
    cli.ok("profile", "import", "-f", profile(gateway, "bugs", "bugs"))
    cli.ok("profile", "import", "-f", profile(gateway, "other", "in", variable="OTHER"))
    provider(cli, "mine", "bugs")
    provider(cli, "other", "other", "OTHER")
    bound(policy("in"), "--provider", "bugs")
    assert "in.example" in cli.error(*create("a", "--provider", "other"))
    cli.ok(*create("a"))
    attach = ("sandbox", "provider", "attach", "a")
    assert "providers=other" in cli.error(*attach, "other")  # the host is permitted, not the key
    cli.ok(*attach, "mine")
    cli.ok("provider", "update", "mine", "--credential=BUGS_TOKEN=rotated")

    # The boundary keeps the profile as it was.
    wider = profile(gateway, "bugs", "bugs", "out", resource_version=1)
    assert "out.example" in cli.error("profile", "update", "bugs", "-f", wider)
    bound(policy("in"), "--provider", str(wider))
    cli.ok("profile", "update", "bugs", "-f", wider)


def test_a_profile_that_replaces_a_built_in_one(cli, gateway, bound):
    provider(cli, "model", "nvidia", "NVIDIA_API_KEY")
    bound(policy(), "--provider", "nvidia")
    cli.ok(*create("a", "--provider", "model"))
    ours = profile(gateway, "nvidia", "out", variable="NVIDIA_API_KEY")
    assert "out.example" in cli.error("profile", "import", "-f", ours)
    cli.ok("sandbox", "provider", "detach", "a", "model")
    cli.ok("profile", "import", "-f", ours)


def test_a_registry_that_config_or_the_host_moves(cli, gateway, bound):
    settings = gateway.home / ".config/pip/pip.conf"
    cli.ok("provider", "create", "--name", "pip", "--type", "pypi")
    settings.parent.mkdir(parents=True, exist_ok=True)
    settings.write_text("[global]\nindex-url = https://mirror.example/simple\n")
    rule = policy("mirror", access="full")
    rule["network_policies"]["mirror"]["binaries"] = [{"path": "/**"}]
    rule["network_policies"]["mirror"]["endpoints"][0]["allow_encoded_slash"] = True
    bound(rule)
    cli.ok(*create("a", "--provider", "pip"))
    moved = "url=https://out.example/simple"
    assert "out.example" in cli.error("provider", "update", "pip", "--config", moved)

    settings.write_text("[global]\nindex-url = https://out.example/simple\n")
    gateway.restart()  # which puts each plan in force again
    eventually(lambda: state(cli, "a") == ("Stopped", "BoundaryExceeded"))
    settings.unlink()


def test_files_where_they_really_are(cli, gateway, bound):
    shared, private = gateway.folder / "shared", gateway.folder / "private"
    (shared / "sub").mkdir(parents=True)
    private.mkdir()
    (shared / "link").symlink_to(private)
    bound(policy(read_only=[shared], deny=[".env"]))

    def reading(path, *flags, **more):
        files = {"read_only": [path], "deny": [".env"], **more}
        return create("a", "--policy", gateway.policy(policy(**files)), *flags)

    assert f"filesystem read {private}" in cli.error(*reading(shared / "link"))
    assert "/.env" in cli.error(*reading(shared, "--workdir", ".", deny=[]))
    broad = "--workdir", gateway.home, "--allow-broad-workdir"
    assert f"filesystem write {gateway.home}" in cli.error(*reading(shared, *broad))
    cli.ok(*reading(shared / "sub", "--workdir", "."))

    cli.ok("sandbox", "stop", "a")
    (shared / "sub").rmdir()
    (shared / "sub").symlink_to(private)
    assert f"filesystem read {private}" in cli.error("sandbox", "start", "a")
    assert state(cli, "a")[0] == "Stopped"


def test_a_boundary_can_name_the_work_folders(cli, gateway, bound):
    bound(policy(include_workdir=False, read_write=[gateway.work]))
    (other := gateway.folder / "elsewhere").mkdir()
    assert f"filesystem write {other}" in cli.error(*create("a", "--workdir", other))
    cli.ok(*create("a", "--workdir", "."))
    cli.ok(*create("b"))


def test_one_that_exceeds_it_runs_on_and_can_only_be_narrowed(cli, gateway, bound, serve):
    server = serve("out.example")
    cli.ok("profile", "import", "-f", profile(gateway, "old", "old"))
    provider(cli, "old", "old")
    cli.ok(*create("fine"))
    cli.ok(*create("wide", "--policy", gateway.policy(policy("out", "far")), "--provider", "old"))
    said = bound(policy("in"))
    assert "sandbox 'wide' is not within" in said
    assert "fine" not in said
    gateway.restart()
    assert reaches(gateway, "wide", server)

    change = ("policy", "set", "wide", "--wait", "--policy")
    cli.error(*change, gateway.policy(policy("out", "further")))
    cli.ok("provider", "update", "old", "--credential=BUGS_TOKEN=rotated")
    cli.ok(*change, gateway.policy(policy("out")))
    cli.ok("sandbox", "provider", "detach", "wide", "old", "--wait")
    cli.error("sandbox", "provider", "attach", "wide", "old")
    assert reaches(gateway, "wide", server)

    cli.ok("sandbox", "stop", "wide")
    assert "out.example" in cli.error("sandbox", "start", "wide")
    assert [each["name"] for each in cli.json("boundary", "get")["exceeding"]] == ["wide"]
    cli.ok(*change, gateway.policy(policy("in")))
    cli.ok("sandbox", "start", "wide")
    assert cli.json("boundary", "get")["exceeding"] == []


def test_a_detach_that_widens_stops_the_sandbox(cli, gateway, bound):
    """With no other provider of a model, an agent's own hosts are opened."""
    provider(cli, "llm", "openai", "OPENAI_API_KEY")
    gateway.call(
        "CreateProvider", provider=pb.Provider(metadata={"name": "agent"}, type="claude-code")
    )
    cli.ok(*create("a", "--provider", "llm", "--provider", "agent"))
    bound(policy())
    cli.ok("sandbox", "provider", "detach", "a", "llm", "--wait")
    assert state(cli, "a") == ("Stopped", "BoundaryExceeded")


def test_what_cannot_be_proven_is_refused(cli, gateway, bound):
    bound(policy())
    numbered = gateway.policy(policy() | {"process": {"run_as_user": "1500"}})
    assert "cannot be proven" in cli.error(*create("a", "--policy", numbered))


def test_files_that_a_running_sandbox_keeps_count(cli, gateway, bound):
    cli.ok(*create("a", "--policy", gateway.policy(policy(read_only=[gateway.work]))))
    cli.ok("policy", "set", "--global", "--yes", "--policy", gateway.policy(policy()))
    assert f"filesystem read {gateway.work}" in bound(policy())
    cli.ok("sandbox", "stop", "a")
    assert "exceed" not in bound(policy())


def test_a_restart_is_proven(cli, gateway, bound):
    wide = gateway.policy(policy("out"))
    command = "--", "sh", "-c", "until rm end; do sleep 0.05; done"
    cli.ok(*create("a", "--policy", wide, "--restart-policy=always", "--workdir", ".", *command))
    bound(policy("in"))
    (gateway.work / "end").touch()
    eventually(lambda: state(cli, "a") == ("Error", "BoundaryExceeded"))


def test_a_create_beside_a_new_boundary_is_refused_or_listed(gateway, bound):
    bound(policy("in", "out"))

    def make(name):
        with contextlib.suppress(NacreError):
            request = pb.CreateSandboxRequest(name=name, workspace_scope=gateway.connection.scope)
            text = pb.Document(text=gateway.policy(policy("out")).read_text(), source=name)
            gateway.call("LaunchSandbox", create=request, policy=text)

    make("first")
    with Client(environ=gateway.env) as client, ThreadPoolExecutor(2) as pool:
        racing = pool.map(make, ["b", "c"])
        listed = client.set_boundary(policy("in"), ["github"]).exceeding
        list(racing)
        assert "first" in listed
        assert set(listed) == {each.name for each in client.sandboxes()}
        assert client.boundary().profiles == ("github",)
        client.delete_boundary()
