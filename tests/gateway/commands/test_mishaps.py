"""What a sandbox must not reach of its own making, and what is left when things go wrong."""

import shutil

import pytest

from nacre.sdk import Client, NacreError, Sandbox
from tests.conformance.sites import is_running
from tests.e2e.inside import write
from tests.gateway.commands.limits import create, policy, state
from tests.lab.gateway import eventually


def test_the_keys_to_gateways_are_hidden_even_if_they_come_later(cli, gateway):
    config = gateway.home / ".config"
    write(config / "editor/settings", "plain ")
    write(config / "nacre/gateways/far/mtls/tls.key", "key")
    granted = gateway.policy(policy(read_only=["/usr", config]))
    cli.ok(*create("keys", "--policy", granted))
    write(config / "openshell/gateways/far/mtls/tls.key", "key")
    read = ("cat", config / "editor/settings", *config.glob("*/gateways/far/mtls/tls.key"))
    assert len(read) == 4
    assert gateway.run_in("keys", *read).stdout == "plain "
    assert gateway.run("--ro", config, "--", *read).stdout == "plain "
    refused = gateway.run("--ro", config / "openshell/gateways/far", "--", *read)
    assert "cannot be granted" in refused.stderr


def test_the_policy_file_in_a_work_folder_stays_as_it_is(cli, gateway):
    path = gateway.work / "policy.yaml"
    path.write_text("version: 1\n")
    cli.ok(*create("by-command", "--workdir", ".", "--policy", "policy.yaml"))
    cli.ok("sandbox", "stop", "by-command")
    cli.ok("sandbox", "start", "by-command")
    with Client(environ=gateway.env) as client:
        Sandbox("by-sdk", workdir=gateway.work, policy=path, client=client).create()
    for name in ("by-command", "by-sdk"):
        gateway.run_in(name, "sh", "-c", f"echo >>policy.yaml; mv policy.yaml old; touch {name}")
        assert (gateway.work / name).exists() and path.read_text() == "version: 1\n"


def test_a_command_that_cannot_start_fails_the_creation(cli, gateway):
    failed = cli(*create("typo", "--", "pyhton", "app.py"))
    assert (failed.returncode, failed.stdout) == (127, "")
    assert "pyhton: No such file or directory" in failed.stderr
    assert state(cli, "typo") == ("Error", "CommandNotStarted")
    assert "pyhton" in cli.error("sandbox", "start", "typo", status=127)
    assert "Permission denied" in cli.error(
        *create("text", "--tty", "--", "/etc/hosts"), status=126
    )
    with Client(environ=gateway.env) as client, pytest.raises(NacreError, match="nope: No such"):
        Sandbox("nope", command=["nope"], client=client).create()
    assert "nope" not in cli.ok("sandbox", "list", "--names")


def test_the_last_output_of_a_main_process_stays_readable(cli, gateway):
    cli.ok(*create("ended", "--no-tty", "--", "sh", "-c", "echo out; echo why >&2; exit 3"))
    eventually(lambda: state(cli, "ended")[0] == "Error")
    ident = cli.json("sandbox", "get", "ended")["id"]
    eventually(lambda: not (gateway.folder_of_state / f"sandboxes/{ident}/run.json").exists())
    gateway.restart()
    last = cli("sandbox", "connect", "ended")
    assert (last.returncode, last.stdout, last.stderr) == (3, "out\n", "why\n")


def test_a_gateway_whose_state_is_deleted_ends_with_its_sandboxes(fresh_gateway):
    fresh_gateway.create("lost")
    pids = [fresh_gateway.pid, *map(fresh_gateway.pid_of, ("init", "supervisor"))]
    assert all(map(is_running, pids))
    shutil.rmtree(fresh_gateway.folder_of_state.parent)
    eventually(lambda: not any(map(is_running, pids)))
    assert not fresh_gateway.folder_of_state.exists()


def test_doctor_names_what_another_driver_lacks_and_still_passes(gateway):
    absent = {"NACRE_VM_KERNEL": gateway.folder / "vmlinuz", "NACRE_VM_EMULATE": "1"}
    absent |= dict.fromkeys(("DOCKER_HOST", "CONTAINER_HOST"), f"unix://{gateway.folder}/absent")
    done = gateway.cli("doctor", env=absent)
    assert done.returncode == 0, done.stdout
    for line in ("docker: ", "podman: ", "vm: cannot read the guest kernel"):
        assert f"\nno    --driver {line}" in done.stdout
