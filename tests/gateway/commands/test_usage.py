"""Command lines that need no gateway: bad ones, unsupported ones, and what is printed."""

import json
import re

import pytest
import yaml

from nacre._cli import output
from nacre._cli.session import DetachKeys

HOSTILE = "a\x1b]0;title\x07\nb\u202e\x9b"


@pytest.fixture(autouse=True)
def no_gateway_is_started(gateway):
    yield
    assert not (gateway.folder_of_state / "gateway.db").exists()


@pytest.mark.parametrize(
    "line",
    [
        *("service expose a 80", "svc list"),
        *("secret list", "term", "ssh-proxy --name a", "inference get"),
        *("sandbox ssh-config a", "sandbox ssh-config --help", "sandbox connect --editor vscode"),
        *("gateway start --port 1", "gateway destroy"),
        "sandbox create --gpu 2",
        *("sandbox create --expose 80", "sandbox create --editor=cursor"),
        "sandbox template create a --max-burst 2",
        "completions powershell",
        *("--gateway-insecure status", "sandbox list --gateway-insecure"),
    ],
)
def test_the_rest_of_openshell_is_not_supported(cli, line):
    assert "not supported" in cli.error(*line.split(), status=2)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("sandbx list", "no command 'sandbx'"),
        ("sandbox list --ids --names", "not allowed with"),
        ("sandbox list --page-size -1", "whole number"),
        ("sandbox get a --policy-only -o json", "not allowed with"),
        ("sandbox exec a ls", "put `--` before"),
        ("sandbox exec a --", "name a command"),
        ("sandbox exec a -n b -- ls", "once"),
        ("sandbox create claude", "put `--` before"),
        ("sandbox create --template a --cpu 1", "--template cannot be used with --cpu"),
        ("sandbox create --no-keep --forward 80", "--no-keep cannot"),
        ("sandbox create --no-keep -o json", "--no-keep cannot"),
        ("sandbox create --upload . -- ls", "with a command"),
        ("sandbox create --pull", "--pull needs --from"),
        ("sandbox create --no-git-ignore", "needs --upload"),
        ("sandbox create --policy a --policy b", "only once"),
        ("sandbox delete", "--all"),
        ("sandbox delete a --all", "--all"),
        ("forward start 70000", "65535"),
        ("forward service --target-port 80 --target-host 10.99.0.1", "invalid choice"),
        ("-g other gateway stop", "only on the local gateway"),
    ],
)
def test_bad_usage_exits_2(cli, line, reason):
    assert reason in cli.error(*line.split(), status=2)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("sandbox create --env made-up-secret", "--env takes KEY=VALUE"),
        ("sandbox create --env-from A=UNSET", "is not set"),
        ("sandbox create --upload absent", "absent: No such file"),
        ("sandbox create --policy absent.yaml", "absent.yaml"),
        ("sandbox create --name \udcff", "UTF-8"),
        ("sandbox get", "name a sandbox"),
        ("--workspace= sandbox list", "empty"),
        ("sb list -g absent", "no gateway is registered as 'absent'"),
        ("sb -g absent list", "no gateway is registered as 'absent'"),
        ("-g absent sb list", "no gateway is registered as 'absent'"),
    ],
)
def test_bad_input_is_found_before_anything_starts(cli, line, reason):
    said = cli.error(*line.split())
    assert said.startswith("Error:   × ")
    assert reason in said
    assert "made-up-secret" not in said


@pytest.mark.parametrize("line", ["sandbox", "sb template", "fwd", "gw", "sandbox provider"])
def test_a_group_alone_prints_its_help(cli, line):
    assert "list" in cli.ok(*line.split())


def test_color_is_for_terminals_unless_it_is_asked_for(cli, monkeypatch):
    assert "\x1b[31m" in cli.error("--color", "always", "sandbox", "get")
    assert "\x1b" not in cli.error("sandbox", "get")
    monkeypatch.setenv("OPENSHELL_COLOR", "always")
    assert "\x1b[31m" in cli.error("sandbox", "get")
    assert "\x1b" not in cli.error("sandbox", "get", "--color", "never")


def test_doctor_takes_the_global_flags(cli):
    assert "profile " in cli.ok("--color", "never", "dr", "--apparmor-profile")


def test_text_stays_text(capsys):
    output.prepare("never")
    output.table(("A", "B"), [(HOSTILE, 1)])
    output.fields([("A", HOSTILE)])
    output.lines([HOSTILE])
    shown = capsys.readouterr().out
    assert len(shown.splitlines()) == 4
    for show in (output.say, output.note, output.done, output.failed, output.warn, output.error):
        show(HOSTILE)
    shown += "".join(capsys.readouterr())
    for form, load in (("json", json.loads), ("yaml", yaml.safe_load)):
        output.structured(form, {"a": HOSTILE})
        text = capsys.readouterr().out
        assert load(text) == {"a": HOSTILE}
        shown += text
    assert shown.replace("\n", "").isprintable()


def test_the_detach_keys_are_found_across_reads_and_a_lone_ctrl_p_is_passed_on():
    keys = DetachKeys()
    assert keys.feed(b"a\x10") == (b"a", False)
    assert keys.feed(b"b\x11\x03\x10") == (b"\x10b\x11\x03", False)
    assert keys.feed(b"\x11c") == (b"", True)
    assert DetachKeys().feed(b"a\x04b") == (b"a", True)


def test_run_loads_nothing_of_the_gateways(gateway):
    result = gateway.run("--", "true", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert result.returncode == 0
    assert "nacre._runner" in result.stderr
    assert not [name for name in ("grpc", "protobuf", "nacre.sdk") if name in result.stderr]


@pytest.mark.parametrize("line", ["sandbox create", "sandbox template create"])
def test_help_offers_no_count_of_gpus(cli, line):
    assert re.search(r"--gpu +grant", cli.ok(*line.split(), "--help"))
