"""The native launcher forks pid 1 before it has a layout, and never leaves it behind."""

import pytest

from nacre._drivers.native.layout import Handles, send_layout
from nacre._drivers.native.process import Launcher
from nacre._drivers.spec import Spec
from nacre._workspace.view import Mount, View
from tests.e2e.inside import Processes, descendants
from tests.lab.gateway import eventually


@pytest.mark.parametrize("failing", [False, True], ids=["no layout", "a layout that fails"])
def test_a_start_that_goes_no_further_leaves_no_process(tmp_path, failing):
    view = View((Mount("system", "/missing", str(tmp_path / "missing")),), "/home/sandbox", ())
    launcher = Launcher()
    launcher.channel.send("begin")
    eventually(lambda: descendants(launcher.pid))
    with Processes(launcher) as started:
        if failing:
            send_layout(launcher, Spec(view, 1000, 1000, {}, {}, {}), Handles())
            assert launcher.channel.receive().kind == "failed"
        launcher.stop()
        assert started.running() == []
