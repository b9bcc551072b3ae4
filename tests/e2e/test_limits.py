"""`--cpu`, `--memory` and `--pids`. Where no cgroup can be had, only the warning is tested."""

import os
import resource
from pathlib import Path

import pytest

from nacre._drivers.native.cgroups import cgroup_of
from tests.e2e.inside import PATIENCE, WAIT, Processes, python, ready, refusal
from tests.lab import need

ALL = ("--cpu", "250m", "--memory", "64Mi", "--pids", "8")
NAMES = ("cpu", "memory", "pids")


@pytest.fixture
def limited(nacre):
    for name in ("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"):  # the way to a systemd scope
        nacre.env |= {name: os.environ[name]} if name in os.environ else {}
    result = nacre.run(*ALL, "--", "true")
    assert result.returncode == 0, result.stderr
    if "is not enforced" in result.stderr:
        assert os.geteuid() or cgroup_of("self", "pids")[1], result.stderr  # root can on v1
        pytest.skip("no cgroup can be had here")
    return nacre


def cgroups(pid):
    return {name: Path(cgroup_of(str(pid), name)[0]) for name in NAMES}


def test_memory(limited):
    def allocate(mebibytes):
        return limited.run("--memory", "64Mi", "--", *python(f"b'x' * ({mebibytes} << 20)"))

    within, beyond = allocate(16), allocate(128)

    assert (within.returncode, within.stderr) == (0, "")
    assert beyond.returncode == -9
    assert "--memory was reached, and ended 1 process" in beyond.stderr


FORKS = """
import os, signal
for count in range(20):
    try:
        if os.fork() == 0:
            signal.pause()
    except BlockingIOError:
        break
print(count)
"""


def test_pids(limited):
    result = limited.run("--pids", "8", "--", *python(FORKS))

    assert result.stdout == "7\n"
    assert "--pids was reached" in result.stderr
    assert limited.run("--pids", "21", "--", *python(FORKS)).stdout == "19\n"


def test_cpu(limited):
    spin = "import time\nwhile time.process_time() < 0.2: pass\nprint('ready', flush=True); input()"
    run = ready(limited.popen("--cpu", "250m", "--", *python(spin)))

    with Processes(run) as processes:
        (folder,) = {cgroups(pid)["cpu"] for pid in processes.ids if is_command(pid)}
        quota = next(f for f in ("cpu.max", "cpu.cfs_quota_us") if (folder / f).exists())
        assert (folder / quota).read_text().split()[0] == "25000"
        assert "nr_periods 0\n" not in (folder / "cpu.stat").read_text()
    assert run.communicate("\n")[1] == ""


def is_command(pid):
    return "nacre._drivers" not in (line := Path(f"/proc/{pid}/cmdline").read_text()) and (
        "keeper.py" not in line
    )


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_only_the_command_joins_and_the_cgroups_are_removed(limited, ending):
    run = ready(limited.popen(*ALL, "--", *WAIT))
    with Processes(run) as processes:
        (command,) = filter(is_command, processes.ids)
        folders = cgroups(command)
        for name, folder in folders.items():
            assert (folder / "cgroup.procs").read_text().split() == [str(command)]
            assert folder.parent == cgroups("self")[name] or folder.parent.suffix == ".scope"
        assert sorted(os.listdir(f"/proc/{command}/fd")) == ["0", "1", "2"]

        run.kill() if ending == "kill" else run.communicate("\n")

        assert processes.running(PATIENCE if ending == "kill" else 0) == []
    assert not any(folder.exists() for folder in folders.values())


def test_an_abandoned_cgroup_is_removed_by_the_next_run_but_a_live_one_is_not(limited):
    own, unified = cgroup_of("self", "pids")
    if unified:
        pytest.skip("systemd removes a scope")
    run = ready(limited.popen("--pids", "8", "--", *WAIT))
    (abandoned := Path(own, f"nacre-{os.urandom(8).hex()}")).mkdir()

    assert limited.run("--pids", "8", "--", "true").returncode == 0

    assert not abandoned.exists()
    assert run.communicate("\n") == ("", "")


def test_each_limit_that_is_not_enforced_is_named(nacre):
    script = 'mount -t tmpfs -o ro none /sys/fs/cgroup && exec "$@"'
    own = (need("unshare"), "-m", *(["-c", "--keep-caps"] if os.geteuid() else []))
    flags = ("--cpu", "1", "--pids", "8", "--", "echo", "ran")

    result = nacre.bare(*own, "sh", "-c", script, "sh", *nacre.argv(*flags))

    assert (result.returncode, result.stdout) == (0, "ran\n"), result.stderr
    assert "warning: --cpu is not enforced: nothing limits CPU time\n" in result.stderr
    assert "--pids is not enforced: nothing limits processes to that number\n" in result.stderr
    assert "--memory" not in result.stderr


def test_a_bad_quantity_starts_nothing(nacre):
    assert "--memory 512m: give a size, such as 512Mi" in refusal(nacre, "--memory", "512m")


@pytest.mark.parametrize(("flags", "most"), [((), 4097), (("--pids", "5000"), 5001)])
def test_processes_have_a_ceiling_that_only_the_flag_raises(nacre, flags, most):
    inherited = resource.getrlimit(resource.RLIMIT_NPROC)[1]

    result = nacre.run(*flags, "--", "bash", "-c", "ulimit -Hu")

    assert int(result.stdout) == (most if inherited < 0 else min(most, inherited))
