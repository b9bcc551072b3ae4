"""What needs no cluster. `tests/cluster` has the rest."""

import ssl
import subprocess

import pytest

from nacre._channel.tls import Tls, pinned
from nacre._drivers.kubernetes.config import Kubernetes
from nacre._drivers.kubernetes.images import unseen
from nacre._drivers.kubernetes.keys import identity
from nacre._drivers.kubernetes.objects import Objects
from nacre._drivers.limits import Limits
from nacre._drivers.spec import DriverError
from nacre._gateway.runtime import Plan
from nacre._gateway.runtime.pod_layout import needs
from nacre._policy.load import parse_policy
from tests.lab.tools import SCRIPTS


def workload(image, paths="[]", gpu=False, **settings):
    policy = parse_policy(f"version: 1\nfilesystem_policy: {{read_write: {paths}}}", "policy")[0]
    wanted = needs(Plan("a", "a", policy, image=image, gpu=gpu), policy, Limits())
    return Objects(Kubernetes("nacre", "space", **settings), "g", "a", "r").workload(wanted)["spec"]


def heard(caller, run="run"):
    server, trusted = (identity(b"secret", "run", role) for role in ("supervisor", "gateway"))
    ours = Tls(pinned(identity(b"secret", run, caller).own, server.certificate, server=False))
    theirs = Tls(pinned(server.own, trusted.certificate, server=True))
    assert b"hello" not in (sealed := ours.seal(b"hello"))
    assert theirs.open(sealed) == ours.open(theirs.seal(b"")) == b""
    return theirs.open(ours.seal(b""))


def test_an_identity_serves_in_its_own_run_and_role_alone():
    assert heard("gateway") == b"hello"
    for stranger in (("workload",), ("supervisor",), ("gateway", "another run")):
        with pytest.raises(ssl.SSLError):
            heard(*stranger)


@pytest.mark.parametrize(("ports", "pull"), [(None, "IfNotPresent"), ((), "Always")])
def test_an_anonymous_image_is_pulled_afresh_with_no_login(ports, pull):
    spec = workload(unseen("tools:1", False, ports), image_pull_secrets=("login",))
    theirs = [c for c in spec["initContainers"] + spec["containers"] if c["image"] == "tools:1"]
    assert [container["imagePullPolicy"] for container in theirs] == [pull, pull]
    assert spec["imagePullSecrets"] == [{"name": "login" if ports is None else "nacre-a-r"}]


@pytest.mark.parametrize("host", ["localhost", "a.LOCALHOST.", "127.0.0.2", "[::1]"])
def test_an_anonymous_image_names_no_loopback_port_but_those_allowed(host):
    assert unseen(f"{host}:5000/a", False, [5000]).anonymous
    with pytest.raises(DriverError, match="port 5001"):
        unseen(f"{host}:5001/a", False, [5000])


def test_only_the_outermost_writable_paths_are_mounted_and_none_is_nacres():
    spec = workload(unseen("a", False, None), "[/opt, /opt/in, /tmp/x, /dev/shm, /srv/$(HOME)]")
    mounts = spec["containers"][0]["volumeMounts"]
    writable = {mount["mountPath"] for mount in mounts if not mount.get("readOnly")}
    assert writable - {"/sandbox"} == {"/opt", "/tmp", "/home/sandbox", "/srv/$(HOME)"}
    assert "/srv/$$(HOME)" in spec["initContainers"][1]["command"]


def test_gpus_are_a_limit_of_the_agents_container():
    for gpu, limits in ((True, {"nvidia.com/gpu": "2"}), (False, {})):
        agent = workload(unseen("a", False, None), gpu=gpu, gpus=2)["containers"][0]
        assert agent["resources"]["limits"] == limits


def test_a_run_without_a_gateway_is_refused():
    argv = [SCRIPTS / "nacre", "run", "--driver", "kubernetes", "--", "true"]
    done = subprocess.run(argv, capture_output=True, text=True, env={})
    assert done.returncode != 0 and "is not supported" in done.stderr
