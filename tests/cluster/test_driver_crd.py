"""The `agents.x-k8s.io` Sandbox resource, on its real schema. Its controller is a stand-in."""

import contextlib
import os
import threading
from pathlib import Path

import pytest

from tests.cluster.driver_site import KINDS, PodSite
from tests.cluster.test_driver import create, kinds
from tests.lab.gateway import eventually

pytestmark = pytest.mark.timeout(600)

ASSIGNED = 1000730000


@pytest.fixture(scope="module")
def crd(cluster):
    file = Path(
        os.environ.get("NACRE_SAMPLES", "/"), "agent-sandbox/agents.x-k8s.io_sandboxes.yaml"
    )
    if not file.exists():
        pytest.skip("NACRE_SAMPLES does not have the agent-sandbox CRD")
    cluster.kubectl("apply", "--server-side", "-f", file)
    eventually(lambda: not cluster.kubectl("get", "sandboxes", check=False).returncode)
    yield
    cluster.kubectl("delete", "-f", file)


@pytest.fixture
def site(lab, cluster, crd):
    with (
        cluster.namespace() as space,
        contextlib.closing(PodSite(lab, cluster, space, agent_sandbox=True)) as made,
    ):
        yield made


@contextlib.contextmanager
def controller(space):
    """Keeps a pod for each Sandbox. It also gives that a uid, as OpenShift's admission would."""

    def reconcile():
        while not done.wait(0.5):
            found = space.get("sandboxes,pods")
            pods = {each["metadata"]["name"] for each in found if each["kind"] == "Pod"}
            for sandbox in (each for each in found if each["metadata"]["name"] not in pods):
                about, pod = sandbox["metadata"], sandbox["spec"]["podTemplate"]
                owner = {
                    name: (sandbox | about)[name] for name in ("apiVersion", "kind", "name", "uid")
                }
                pod["metadata"] |= {"name": about["name"], "ownerReferences": [owner]}
                ids = {"runAsUser": ASSIGNED, "fsGroup": ASSIGNED}
                pod["spec"]["securityContext"] = ids | pod["spec"]["securityContext"]
                space.apply({"apiVersion": "v1", "kind": "Pod", **pod})

    done, thread = threading.Event(), threading.Thread(target=reconcile)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_a_controller_makes_the_pod_and_one_that_it_makes_anew_runs_no_agent(site):
    site.configure(uid="assigned")
    with controller(site.space):
        made = create(site)
        assert made.returncode == 0 and "warning" not in made.stderr, made.stderr
        pod = site.pod("workload")["metadata"]
        assert pod["ownerReferences"][0]["kind"] == "Sandbox"
        seen = site.out("id -u; id -un; touch ~/own /tmp/own; cat ran").split("\n")
        assert seen == [str(ASSIGNED), "sandbox", "", ""]
        site.configure(agent_sandbox=False)  # its Sandbox must go all the same
        site.space.kubectl("delete", "pod", pod["name"])
        eventually(
            lambda: sum(p["status"]["phase"] == "Running" for p in site.space.get("pods")) == 2
        )
        eventually(lambda: site.get()["phase"] == "Error")
        left = f"{KINDS},sandboxes"
        eventually(lambda: kinds(site.space.get(left)) == ["PersistentVolumeClaim"])
    assert (site.inner_work / "ran").read_text() == "\n"


def test_without_a_controller_the_pod_is_a_plain_one_and_a_warning_says_so(site):
    made = create(site)
    assert made.returncode == 0 and "no controller answered" in made.stderr
    assert site.out("echo on") == "on\n" and site.space.get("sandboxes") == []
