"""`sandbox create --driver --from --gpu`, natively. `tests/conformance` has what they all share."""

import contextlib
import glob
import tarfile

import pytest
import yaml

from nacre._api import pb
from nacre._gateway.config import load_config
from nacre._gateway.errors import SetupError
from nacre._sdk.local import is_listening
from nacre.sdk import Client, NacreError, Sandbox
from tests.e2e.test_gpu import DEVICES, PROBE
from tests.gateway.commands.limits import create, policy
from tests.images.making import Registry, built, entry, folder, image, layer, link, saved
from tests.lab import need
from tests.lab.gateway import eventually

PASSWD = "ada:x:1200:1300::/home/ada:/bin/sh\n"


@pytest.fixture(autouse=True)
def clean(cli):
    yield
    cli.ok("sandbox", "delete", "--all")
    cli("boundary", "delete", "--yes")


@pytest.fixture
def busybox(tmp_path):
    def make(*entries, **settings):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.tar"
        path.write_bytes(saved(built("busybox").read_bytes(), layer(*entries), **settings))
        return path

    return make


def sh(cli, name, script):
    return cli.ok("sandbox", "exec", "-n", name, "--", "sh", "-ec", script).split()


def test_a_pull_is_shown_and_each_sandbox_keeps_a_layer_of_its_own(cli, lab, tmp_path):
    more = layer(entry("etc/passwd", PASSWD), folder("home/ada"), entry("app/seed", "old\n"))
    settings = {"Env": ["A=1"], "WorkingDir": "/app", "User": "ada"}
    with contextlib.closing(Registry(lab, tmp_path, "gateway-images.example")) as registry:
        name = registry.push("app", "1", *image(built("busybox").read_bytes(), more, **settings))
        first = cli(*create("a", "--from", name))
    assert first.returncode == 0 and first.stderr.startswith(f"nacre: pulling {name}\n"), first
    assert "unpacking layer 2 of 2" in first.stderr
    assert cli(*create("b", "--from", name)).stderr == ""
    assert name in cli.error(*create("c", "--from", name, "--pull"))

    assert sh(cli, "a", "echo $PWD $USER $A; id -u; echo new >seed") == ["/app", "ada", "1", "1200"]
    cli.ok("sandbox", "stop", "a")
    cli.ok("sandbox", "start", "a")
    assert [sh(cli, box, "cat seed") for box in "ab"] == [["new"], ["old"]]
    assert name in cli.ok("sandbox", "list") and name in cli.ok("sandbox", "get", "a")


def test_an_image_of_one_program_needs_no_shell(cli, gateway):
    with tarfile.open(built("busybox")) as archive:
        program = archive.extractfile("./bin/busybox").read()
    (gateway.work / "one.tar").write_bytes(layer(entry("busybox", program, mode=0o755)))
    cli.ok(*create("a", "--from", "one.tar", "--workdir=.", "--", "/busybox", "sleep", "999"))
    run = ("sandbox", "exec", "-n", "a", "--", "/busybox")
    assert cli.ok(*run, "echo", "hi") == "hi\n"
    assert "Read-only" in cli.error(*run, "touch", "one.tar")


def test_the_images_policy_applies_unless_another_is_given(cli, gateway, busybox):
    path = busybox(entry("etc/openshell/policy.yaml", yaml.safe_dump(policy("docs"))))
    assert "opens the network" in cli(*create("a", "--from", path)).stderr
    assert "docs.example" in cli.ok("policy", "get", "a", "--base")
    cli.ok(*create("b", "--from", path, "--policy", gateway.policy(policy())))
    assert "docs.example" not in cli.ok("policy", "get", "b", "--base")
    broken = busybox(entry("etc/openshell/policy.yaml", "version: ["))
    assert "/etc/openshell/policy.yaml" in cli.error(*create("c", "--from", broken))


def test_a_template_openshells_field_and_the_sdk_name_an_image(cli, gateway, busybox):
    path = str(busybox(entry("etc/mark", "marked")))
    cli.ok("sandbox", "template", "create", "t", "--image", path, "--driver", "native")
    shown = cli.json("sandbox", "template", "get", "t")
    assert (shown["image"], shown["driver"], shown["gpu"]) == (path, "native", False)
    cli.ok(*create("a", "--template", "t"))
    gateway.call("CreateSandbox", name="b", spec=pb.SandboxSpec(template={"image": path}))
    with Client(environ=gateway.env) as client:
        info = Sandbox("c", image=path, driver="native", client=client).create()
    assert (info.driver, info.image, info.gpu) == ("native", path, False)
    assert [sh(cli, name, "cat /etc/mark") for name in "abc"] == [["marked"]] * 3
    assert "cannot be used" in cli.error(*create("d", "--template=t", "--from", path), status=2)


def test_the_gateways_settings_give_the_defaults(fresh_gateway, busybox):
    user, path = fresh_gateway, busybox(entry("etc/mark", "marked"))
    (config := user.folder / "gateway.toml").write_text('version = 1\ndriver = "dokcer"')
    with pytest.raises(SetupError, match="one of native, docker"):
        load_config(config)
    config.write_text(f'version = 1\ndriver = "vm"\nimage = "{path}"')
    user.start(user.program, "gateway", "serve", "--config", config)
    eventually(lambda: user.folder_of_state.exists() and is_listening(user.folder_of_state))
    with pytest.raises(NacreError, match="the vm driver is not supported"):
        user.create("a", resource_requirements={"gpu": {}})
    user.create("a", "sleep", "999", template={"driver_config": {"native": {}}})
    assert user.run_in("a", "cat", "/etc/mark").stdout == "marked"


def test_what_cannot_be_had_is_refused_and_nothing_is_made(cli, gateway):
    assert "native, docker, podman, vm" in cli.error(*create("a", "--driver", "kata"))
    assert "not supported" in cli.error(*create("a", "--driver", "vm", "--gpu"))
    assert "No such file" in cli.error(*create("a", "--from", "./absent.tar"))
    assert "empty" in cli.error(*create("a", "--from", ""), status=2)
    with pytest.raises(NacreError, match="absolute path"):
        gateway.create("a", template={"image": "root.tar"})
    assert cli.ok("sandbox", "list", "--names") == ""


def test_a_boundary_is_about_the_hosts_files_and_the_images_programs(cli, gateway, busybox):
    def rules(program, **files):
        made = policy("docs", **files)
        made["network_policies"]["docs"]["binaries"] = [{"path": program}]
        return gateway.policy(made)

    boundary = rules("/opt/*", read_only=["/usr"])
    cli.ok("boundary", "set", "--policy", boundary)
    flag = f"--from={busybox(folder('opt'), link('opt/get', '/bin/busybox'))}"
    writes, linked = rules("/opt/own", read_write=["/opt"]), rules("/opt/get", read_only=[])
    assert "counterexample" in cli.error(*create("a", "--policy", writes))
    cli.ok(*create("a", "--policy", writes, flag))
    assert "binary=/bin/busybox" in cli.error(*create("b", "--policy", linked, flag))
    cli.ok(*create("b", "--policy", linked))
    run = ("--boundary", boundary, "--policy", linked, "--print-policy")
    assert "binary=/bin/busybox" in gateway.run(flag, *run).stderr
    assert gateway.run(*run).returncode == 0


@pytest.mark.skipif(bool(glob.glob("/dev/nvidia*")), reason="this machine has a GPU")
def test_a_gpu_needs_the_boundarys_leave(cli, gateway):
    cli.ok("boundary", "set", "--policy", gateway.policy(policy()))
    assert "/dev/nvidia" in cli.error(*create("a", "--gpu"))
    cards = policy(read_write=["/tmp", "/dev/null", "/dev/nvidia0", "/dev/nvidiactl"])
    cli.ok("boundary", "set", "--policy", gateway.policy(cards))
    assert "no NVIDIA device" in cli.error(
        *create("a", "--gpu", "--policy", gateway.policy(policy(read_only=[])))
    )


def test_gpus_are_granted_to_a_sandbox_that_asks(fresh_gateway):
    """The first command starts the gateway, on a host with stand-ins for a card."""
    host = [need("bwrap"), "--dev-bind", "/", "/", "--dev", "/dev"]
    host += [word for name in DEVICES for word in ("--dev-bind", "/dev/zero", f"/dev/{name}")]
    run = (*host, fresh_gateway.program, "sandbox", "create", "--no-keep")
    done = fresh_gateway.bare(*run, "--gpu", "--", "sh", "-c", PROBE)
    assert done.stdout.split() == [*sorted(DEVICES), "cuda"], done.stderr
    assert fresh_gateway.bare(*run, "--", "sh", "-c", PROBE).stdout.split() == ["sh"]
