"""Runs these tests in the box (`box.py`). Outside it, as in `make test`, they are skipped.

docker, podman, rootless_podman    a `box.Engine` that holds `box.BUSYBOX` and `box.DEBIAN`
engine                             each of the three in turn
nacre, inside                      as in `tests/e2e`; add `engine.env` to `nacre.env`
"""

import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent

if sys.platform == "linux":
    from tests.e2e.conftest import inside, nacre  # noqa: F401
    from tests.engines import box
else:
    collect_ignore_glob = ["*"]


@pytest.hookimpl(trylast=True)  # after the lab
def pytest_configure(config):
    if sys.platform == "linux":
        box.enter_for(config, HERE)


@pytest.fixture(scope="session", autouse=True)
def in_the_box():
    if not box.inside():
        pytest.skip("engines run only in the box: `make test-engines`, as root")
    if not box.archive("busybox").exists():
        pytest.fail("run scripts/engines first")


@pytest.fixture(scope="session")
def docker():
    return box.docker()


@pytest.fixture(scope="session")
def podman():
    return box.podman()


@pytest.fixture(scope="session")
def rootless_podman():
    return box.rootless_podman()


@pytest.fixture(scope="session", params=["docker", "podman", "rootless_podman"])
def engine(request):
    return request.getfixturevalue(request.param)
