"""The native launcher forks pid 1 before it has a layout, and never leaves it behind."""

import pytest

from nacre._drivers.native.process import Launcher
from tests.e2e.inside import Processes, descendants
from tests.lab.gateway import eventually


@pytest.mark.parametrize("layout", [None, {"steps": "none"}], ids=["no layout", "a bad layout"])
def test_a_start_that_goes_no_further_leaves_no_process(layout):
    launcher = Launcher()
    launcher.channel.send("begin")
    eventually(lambda: descendants(launcher.pid))
    with Processes(launcher) as started:
        if layout:
            launcher.channel.send("layout", **layout)
            assert launcher.channel.receive().kind == "failed"
        launcher.stop()
        assert started.running() == []
