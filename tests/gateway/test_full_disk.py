"""What a full disk cuts short is finished when there is room. The soak found these."""

import contextlib
import resource
import time

import pytest

from nacre._api import pb
from nacre.sdk import NacreError
from tests.lab.gateway import eventually


@contextlib.contextmanager
def no_room(gateway):
    """A limit of 0 on the size of its files fails each write of the gateway's."""
    pid = gateway.pid
    before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
        time.sleep(0.5)  # a write that fails leaves nothing to wait for
    finally:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, before)


def phase(gateway, name):
    return gateway.call("GetSandbox", name=name).sandbox.status.phase


def test_an_end_that_could_not_be_recorded_is_recorded_later(gateway):
    lost, orphaned = gateway.create("lost"), gateway.create("orphaned")
    with no_room(gateway):
        gateway.kill(pid=gateway.pid_of("init", lost.metadata.id))
        gateway.kill(pid=gateway.pid_of("supervisor", orphaned.metadata.id))
    eventually(lambda: phase(gateway, "lost") == pb.SANDBOX_PHASE_ERROR)
    gateway.call("StartSandbox", name="lost")
    assert gateway.run_in("lost", "true") == gateway.run_in("orphaned", "true") == (0, "", "")


def test_a_delete_that_could_not_be_recorded_is_finished_later(gateway):
    gateway.create("doomed")
    with no_room(gateway), pytest.raises(NacreError, match="database failed"):
        gateway.call("DeleteSandbox", name="doomed")
    eventually(lambda: "doomed" not in str(gateway.call("ListSandboxes")))
