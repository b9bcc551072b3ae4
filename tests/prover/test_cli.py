"""The installed `nacre-prover`, and OpenShell's sample pairs."""

import argparse
import json
import os
import signal
import subprocess
import sys
import sysconfig
import threading

import pytest

from nacre._cli.prover import configure_check
from tests.policy.build import allow, only, rest, text
from tests.samples import samples

PROVER = os.path.join(sysconfig.get_path("scripts"), "nacre-prover")
KEYS = "schema_version prover_version check coverage result exit_code inputs counterexample "
KEYS += "reason_code reason counterexamples undecided assumptions"
CHECK = ("check", "candidate.yaml", "--boundary", "boundary.yaml")


@pytest.fixture
def folder(tmp_path):
    rules = [allow("GET", "/a/*"), allow("POST", "/a/*", query={"k": "\x1b"})]
    (tmp_path / "candidate.yaml").write_text(text(only(rest(rules=rules))))
    (tmp_path / "boundary.yaml").write_text(text(only(rest(access="read-only"))))
    return tmp_path


def run(folder, *words, program=(PROVER,)):
    options = {"cwd": folder, "env": {"HOME": str(folder)}, "capture_output": True, "text": True}
    return subprocess.run([*program, *words], **options)


def in_process(capsys, *words):
    configure_check(parser := argparse.ArgumentParser("nacre-prover check"))
    args = parser.parse_args(map(str, words))
    return args.handler(args), *capsys.readouterr()


def test_text(folder):
    done = run(folder, *CHECK)
    result, coverage, example, blame = done.stdout.splitlines()
    assert (done.returncode, done.stderr, result) == (1, "", "result: exceeds_boundary")
    assert coverage.startswith("coverage: domains=filesystem,network_l4,network_rest,process,")
    assert example == (
        "counterexample: network binary=/usr/bin/curl ancestor_binary=- "
        "binary_identity_required=true host=api.example.org:443 destination_ip=192.88.99.1 "
        "trusted_gateway=false protocol=rest method=POST path=/a/ query=k=%1B"
    )
    assert blame.startswith("  candidate.yaml:13: rule 'api': the boundary refuses this: ")


def test_json_and_a_pass(folder, capsys):
    candidate, boundary = folder / "candidate.yaml", folder / "boundary.yaml"
    status, out, _ = in_process(capsys, candidate, "--boundary", boundary, "-o", "json")
    report = json.loads(out)
    assert list(report) == KEYS.split()
    assert (status, report["exit_code"]) == (1, 1)
    assert report["counterexample"]["query_params"] == {"k": ["\x1b"]}
    assert [(c["kind"], c["line"]) for c in report["counterexamples"]] == [("request", 13)]

    boundary.write_text("\ufeff" + text(only(rest(access="full"))).replace("\n", "\r\n"))
    status, out, _ = in_process(capsys, candidate, "--boundary", boundary)
    assert (status, out.splitlines()[2:]) == (
        0,
        ["assumption: no listed program is a link to another"],
    )


def test_providers_on_both_sides(folder, capsys):
    same = folder / "boundary.yaml", "--boundary", folder / "boundary.yaml"
    for ours, theirs, status in (("github", "github-write", 0), ("github-write", "github", 1)):
        flags = "--provider", ours, "--boundary-provider", theirs
        assert in_process(capsys, *same, *flags)[0] == status
    status, out, errors = in_process(capsys, *same, "--provider", "githib")
    assert (status, out, "did you mean 'github'" in errors) == (2, "", True)


@pytest.mark.parametrize("content", ["version: [", "filesystem_policy: {read_only: [a/../b]}"])
def test_bad_input_is_an_error(folder, capsys, content):
    (path := folder / "bad.yaml").write_text(f"{content}\nversion: 1")
    status, out, errors = in_process(capsys, path, "--boundary", folder / "boundary.yaml")
    assert (status, out, errors.startswith(f"nacre-prover: {path}:")) == (2, "", True)
    status, out, errors = in_process(capsys, folder / "boundary.yaml", "--boundary", path, "-ojson")
    report = json.loads(out)
    assert (status, errors, report["coverage"], report["reason_code"]) == (
        2,
        "",
        None,
        "invalid_input",
    )


def test_usage(folder):
    for words in ((), ("--version",)):
        done = run(folder, *words)
        assert (done.returncode, "nacre-prover" in done.stdout) == (0, True)
    late = ((*CHECK, "--timeout", time) for time in ("0s", "4294967296ms"))
    for words in (CHECK[:2], (*CHECK, *CHECK[2:]), *late):
        done = run(folder, *words)
        assert (done.returncode, done.stdout, "nacre-prover" in done.stderr) == (2, "", True)


def test_a_time_out_and_an_interrupt_are_inconclusive(folder, capsys):
    slow = only(rest(rules=[allow("GET", "/*a" + "?" * 40)]))
    (folder / "candidate.yaml").write_text(text(slow))
    done = run(folder, *CHECK, "--timeout", "50ms", "-o", "json")
    assert (done.returncode, json.loads(done.stdout)["reason_code"]) == (3, "solver_timeout")

    script = f"""if True:
        import os, signal, threading, nacre._prover.compare, nacre._cli.prover
        def search(*args, **options):
            signal.pthread_kill(threading.main_thread().ident, {signal.SIGINT})
            threading.Event().wait()
        nacre._prover.compare.compare = search
        signal.signal(signal.SIGINT, signal.default_int_handler)
        nacre._cli.prover.main()"""
    done = run(folder, *CHECK, "-o", "json", program=(sys.executable, "-c", script))
    assert (done.returncode, json.loads(done.stdout)["reason_code"]) == (130, "cancelled")


def test_a_search_that_overruns_is_not_waited_for(folder, capsys, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr("nacre._prover.compare.compare", lambda *_, **__: released.wait())
    monkeypatch.setattr("nacre._prover.budget.GRACE", 0)
    monkeypatch.chdir(folder)
    status, out, _ = in_process(capsys, *CHECK[1:], "--timeout", "1ms")
    released.set()
    assert (status, out.splitlines()[2]) == (3, "reason: no answer within 0.001 s")


def test_it_imports_nothing_that_needs_linux(folder):
    banned = "fcntl grp pwd resource termios uvloop aiofastnet nacre._channel nacre._drivers "
    banned += "nacre._runner nacre._sandbox nacre._supervisor nacre._workspace"
    script = f"""if True:
        import sys
        sys.modules.update(dict.fromkeys({banned.split()}))
        from nacre._cli.prover import main
        main()"""
    flags = "--provider", "github", "--provider", "npm"
    config = "--provider-config", "npm.url=https://packages.example.org"
    done = run(folder, *CHECK, *flags, *config, program=(sys.executable, "-c", script))
    assert (done.returncode, done.stderr) == (1, "")
    assert "protocol=graphql" in done.stdout
    assert "host=packages.example.org:443" in done.stdout


IPV6 = {"domain": "network", "host": "api.example.com", "port": 443, "protocol": "l4"}
IPV6 |= {"destination_ip": "2001:db8::", "binary_identity_required": False}
IPV6 |= {"trusted_gateway": False} | dict.fromkeys(("binary", "ancestor_binary", "method", "path"))
ROOT = {"domain": "process", "field": "run_as_user", "boundary": "sandbox", "candidate": "root"}
WEAKER = {"domain": "landlock", "boundary": "hard_requirement", "candidate": "best_effort"}


@pytest.mark.parametrize(
    ("candidate", "boundary", "status", "expected"),
    [
        ("candidate-contained", "boundary", 0, None),
        ("candidate-exceeds", "boundary-no-write", 1, {"domain": "filesystem"}),
        ("candidate-process-root", "boundary-execution", 1, ROOT),
        ("best-effort", "boundary-execution", 1, WEAKER),
        ("candidate-ipv6", "empty", 1, IPV6),
        ("candidate-underscore-host", "empty", 1, {"host": "api_internal.example.com"}),
        # OpenShell's prover does not support these two.
        ("candidate-unicode-network-selector", "empty", 1, {"binary": "/usr/bin/é"}),
        ("empty", "candidate-unicode-network-selector", 0, None),
        ("unsupported", "boundary", 3, "work folder"),
        ("invalid", "boundary", 2, "not valid YAML"),
        ("missing", "boundary", 2, "cannot open"),
        ("query-upload", "query-any", 0, None),
        ("query-receive", "query-upload", 1, {"query_params": {"service": ["git-receive-pack"]}}),
    ],
)
def test_the_published_pairs(tmp_path, capsys, candidate, boundary, status, expected):
    files = {path.stem: path for path in samples("prover/*.yaml").values()}
    strict = files["boundary-execution"].read_text()
    (tmp_path / "best-effort").write_text(strict.replace("hard_requirement", "best_effort"))
    (tmp_path / "empty").write_text("version: 1")
    ours, theirs = (files.get(name, tmp_path / name) for name in (candidate, boundary))
    code, out, errors = in_process(capsys, ours, "--boundary", theirs, "--output", "json")
    report = json.loads(out)
    assert (code, report["exit_code"]) == (status, status)
    assert all(": warning: " in line or line.startswith("  ") for line in errors.splitlines())
    if isinstance(expected, dict):
        assert expected.items() <= report["counterexample"].items()
    else:
        assert report["counterexample"] is None
        assert expected in report["reason"] if expected else report["reason"] is None
