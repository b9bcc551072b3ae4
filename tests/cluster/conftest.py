"""Runs these tests in the box, on the node of a real Kubernetes cluster. It needs root, and
`scripts/cluster` to have run. `keep.py` saves starting a cluster for each run.

Tests and the commands that they start reach the API, pods and Services by address. Pods reach the
lab's servers (`serve`) by name, and Services as `NAME.NAMESPACE.svc`. `addons.py` stands in for a
network plugin, storage and DNS.

    cluster.kubectl(*words), .helm(*words)   -> CompletedProcess; raises unless `check=False`
    cluster.get(*words), .apply(*objects)    `kubectl get` and `apply`, with dictionaries
    cluster.kubeconfig, .env, .address       the administrator's file; what selects it; the node
    cluster.nacre_image                      the working tree as an image. `box.DEBIAN` and
                                             `box.BUSYBOX` are there too
    with cluster.namespace(fenced=True) as space
        A new namespace at the `restricted` Pod Security level, with `.name` and the same four
        methods. NetworkPolicy counts only in a fenced one, and `space.fence(False)` switches.
    nacre                                    as in `tests/e2e`
"""

import sys
from pathlib import Path

import pytest

if sys.platform == "linux":
    from tests.cluster import keep
    from tests.cluster.cluster import PROGRAMS
    from tests.e2e.conftest import nacre  # noqa: F401
    from tests.engines import box
else:
    collect_ignore_glob = ["*"]


@pytest.hookimpl(trylast=True)  # after the lab
def pytest_configure(config):
    if sys.platform == "linux" and not keep.rejoin():
        box.enter_for(config, Path(__file__).parent)


@pytest.fixture(scope="session", autouse=True)
def cluster():
    if not box.inside():
        pytest.skip("Kubernetes runs only in the box: `make test-cluster`, as root")
    if not PROGRAMS.exists():
        pytest.fail("run scripts/cluster first")
    return keep.cluster()


@pytest.fixture(scope="session")
def lab(cluster, tmp_path_factory):
    with keep.lab(tmp_path_factory.mktemp("lab")) as made:
        yield made
