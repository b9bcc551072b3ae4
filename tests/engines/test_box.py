"""The box holds what it says, and the lab, `nacre` and each engine work in it."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.engines import box
from tests.lab import need


def test_the_box_has_its_own_processes_and_only_loopback():
    assert os.getppid() == 1
    assert [name for _, name in socket.if_nameindex()] == ["lo"]


def test_host_wide_settings_are_copies():
    proc = Path("/proc/self").stat().st_dev
    assert all(Path("/proc/sys", name).stat().st_dev != proc for name in box.HOST_WIDE)


def test_a_box_ends_though_a_process_in_it_is_frozen():
    if not (box.CGROUPS / "freezer").exists():
        pytest.skip("version 2 lets a frozen process be killed")
    script = f"""
        mkdir {box.CGROUPS}/freezer/paused; cd {box.CGROUPS}/freezer/paused
        sleep 600 & echo $! >cgroup.procs
        until grep -q FROZEN freezer.state; do echo FROZEN >freezer.state; done
        exit 7
    """
    nested = ["unshare", "--net", "--mount", sys.executable, "-m", "tests.engines.box"]
    done = subprocess.run([*nested, "sh", "-ec", script], cwd=box.BUILT.parent, timeout=30)
    assert done.returncode == 7


def test_a_native_sandbox_reaches_a_lab_server(nacre, serve):
    server = serve("docs.example")
    done = nacre.run("--allow", "docs.example", "--", need("curl"), "-fsS", server.url)
    assert done.returncode == 0, done.stderr
    assert len(server.requests) == 1


def test_each_engine_runs_both_images(engine):
    run = ("run", "--rm", "--network=none", "--cap-drop=ALL", "--user=1000")
    assert engine.cli(*run, box.BUSYBOX, "id", "-un").stdout == "agent\n"
    assert engine.cli(*run, box.DEBIAN, "python3", "-c", "print(6 * 7)").stdout == "42\n"
