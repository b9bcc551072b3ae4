"""A sandbox lasts as long as its command and its supervisor, and leaves nothing behind."""

import contextlib
import os
import signal
import socket
from pathlib import Path

import pytest

from nacre._sandbox.callers import Callers
from tests.e2e.inside import PATIENCE, Processes, ready

# One child leaves the session, and one ignores every signal that it can.
STRAYS = """
setsid sleep 600 &
trap '' HUP INT TERM; sleep 600 &
touch /tmp/file /dev/shm/file ~/file
echo ready; read line
"""


@pytest.fixture
def running(nacre):
    (temporary := nacre.folder / "tmp").mkdir()
    process = ready(nacre.popen("--fresh", "--", "sh", "-c", STRAYS, env={"TMPDIR": temporary}))
    with Processes(process) as started:
        assert len(started.running()) == 5
        yield process, started
        for handle in started.handles:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(handle, signal.SIGKILL)


def files(nacre):
    return sorted(str(path.relative_to(nacre.folder)) for path in nacre.folder.rglob("*"))


def test_no_process_outlives_the_command(running, nacre):
    process, started = running
    process.communicate("\n")
    assert process.returncode == 0
    assert started.running() == []
    assert files(nacre) == ["home", "tmp", "work"]


def test_killing_nacre_leaves_no_process_mount_or_file(running, nacre):
    process, started = running
    process.kill()
    assert started.running(PATIENCE) == []
    assert str(nacre.folder) not in Path("/proc/self/mountinfo").read_text()
    assert files(nacre) == ["home", "tmp", "work"]


def test_killing_nacre_ends_the_sandbox_even_while_pid_1_is_stuck(running):
    process, started = running
    signal.pidfd_send_signal(started.handles[1], signal.SIGSTOP)
    process.kill()
    assert started.running(PATIENCE) == []


@pytest.mark.parametrize("victim", [0, 1], ids=["launcher", "pid 1"])
def test_losing_one_of_nacres_processes_ends_the_agent_and_is_reported(running, victim):
    process, started = running
    signal.pidfd_send_signal(started.handles[victim], signal.SIGKILL)
    assert process.wait() == 125
    assert started.running(PATIENCE) == []
    assert "the sandbox ended unexpectedly" in process.stderr.read()


def test_the_agent_is_ended_when_the_channel_drops(running):
    process, started = running
    descriptors = Path(f"/proc/{process.pid}/fd").iterdir()
    first = min(int(fd.name) for fd in descriptors if os.readlink(fd).startswith("socket:"))
    with socket.socket(fileno=Callers().open_descriptor(process.pid, first)) as channel:
        channel.shutdown(socket.SHUT_RDWR)
    assert started.running(PATIENCE) == []
    assert process.wait() == 125
