"""What is particular to pods: their objects, the fence, and what is left when things are lost."""

import base64
import contextlib
import json
import resource
import shutil
import socket
import sqlite3
import ssl
from pathlib import Path

import pytest
import yaml

from nacre._channel.tls import pinned
from nacre._drivers.kubernetes.config import Kubernetes
from nacre._drivers.kubernetes.images import unseen
from nacre._drivers.kubernetes.objects import Needs, Objects
from nacre._drivers.limits import Limits
from tests.cluster.driver_site import KINDS, PodSite
from tests.conformance.test_contract import TICKER, policy
from tests.engines.box import BUSYBOX
from tests.lab.gateway import eventually
from tests.lab.inside import SECRET, rest, with_key

pytestmark = pytest.mark.timeout(600)

TOLERATION = {"key": "agents", "operator": "Exists", "effect": "NoSchedule"}
OWN = {"key": "own", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 30}
NODE = {"beta.kubernetes.io/os": "linux"}
FETCHER = """
import os, subprocess, threading, time
def fetch():
    while True:
        if os.path.exists("go"):
            subprocess.run(["curl", "https://docs.example", "https://far.example"])
            os.unlink("go")
        time.sleep(0.1)
threading.Thread(target=fetch).start()
"""


@pytest.fixture
def site(lab, cluster):
    with cluster.namespace() as space, contextlib.closing(PodSite(lab, cluster, space)) as made:
        yield made


@pytest.fixture(scope="module")
def box(lab, cluster):
    """The tests that share it are in order: the last ends it."""
    with cluster.namespace() as space:
        kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "runc"}
        cluster.apply(kind | {"metadata": {"name": "like-kata"}})
        site = PodSite(
            lab,
            cluster,
            space,
            runtime_class="like-kata",
            node_selector={"kubernetes.io/os": "linux"},
            tolerations=[TOLERATION],
            image_pull_secrets=["login"],
            storage_class="folders",
            storage_size="1Gi",
            cpu="900m",
            allow_driver_config=True,
        )
        with contextlib.closing(site):
            site.ok("profile", "import", "-f", with_key(site, rest("api.example"))[1])
            site.ok("provider", "create", "--name=lab", "--type=lab", "--credential=API_KEY")
            flags = ["--policy", site.policy(policy(site)), "--provider=lab", "--memory=200Mi"]
            flags += ["--restart-policy=on-failure", "--", "python3", "-c", FETCHER + TICKER]
            own = {"node_selector": {"kubernetes.io/os": "x", **NODE}, "tolerations": [OWN]}
            config = json.dumps({"kubernetes": {"pod": own}})
            placing = "--from", site.image, "--driver-config-json", config
            made = site.cli("sandbox", "create", "--name=box", "--detach", *placing, *flags)
            assert made.returncode == 0 and "warning" not in made.stderr, made.stderr
            yield site


def create(site, *flags, name="box"):
    words = "--driver=kubernetes", *(flags or ["--from", BUSYBOX]), "--", "sh", "-c"
    return site.cli(
        "sandbox", "create", f"--name={name}", "--detach", *words, "echo >>ran; sleep 1d"
    )


def kinds(objects):
    return sorted(each["kind"] for each in objects)


def is_stopped(init):
    """Of the agent below that pid 1."""
    (agent, *_) = Path(f"/proc/{init}/task/{init}/children").read_text().split()
    return Path(f"/proc/{agent}/stat").read_text().rpartition(") ")[2].startswith("T")


def keys_of(site, role):
    (secret,) = site.space.get("secrets", "--selector", f"nacre.dev/role={role}")
    return {name: base64.b64decode(text) for name, text in secret["data"].items()}


def test_the_objects_are_as_set_and_hold_no_token_and_no_providers_key(box):
    objects = box.space.get(KINDS)
    twice = ["NetworkPolicy", "Pod", "Secret"] * 2
    assert kinds(objects) == sorted([*twice, "PersistentVolumeClaim", "Service"])
    (claim,) = (each for each in objects if each["kind"] == "PersistentVolumeClaim")
    owners = [o["metadata"]["ownerReferences"][0]["uid"] for o in objects if o is not claim]
    assert set(owners) == {claim["metadata"]["uid"]}
    assert claim["spec"]["resources"]["requests"] == {"storage": "1Gi"}
    held = [keys_of(box, role) for role in ("workload", "supervisor")]
    assert SECRET not in json.dumps(objects) + repr(held)
    for spec in (box.pod(role)["spec"] for role in ("supervisor", "workload")):
        assert not any("projected" in volume for volume in spec["volumes"])
        assert TOLERATION in spec["tolerations"]
        assert spec["nodeSelector"]["kubernetes.io/os"] == "linux"
        assert spec["imagePullSecrets"] == [{"name": "login"}]
    assert OWN in spec["tolerations"] and NODE.items() <= spec["nodeSelector"].items()
    assert spec["runtimeClassName"] == "like-kata"
    assert spec["containers"][0]["resources"]["limits"] == {"cpu": "900m", "memory": str(200 << 20)}
    seen = box.out("env; ls /var/run/secrets /keys /.nacre/.driver/door; cat /proc/*/cmdline; :")
    assert "API_KEY=" in seen and "python3" in seen
    assert not any(word in seen for word in ("KUBERNETES_", "kubernetes.io", "steward", "\nown\n"))


def test_a_datagram_leaves_only_while_the_fence_is_down(box, cluster):
    """No filter of pid 1's sees one, so this is the NetworkPolicy alone."""
    with socket.socket(type=socket.SOCK_DGRAM) as ear:
        ear.bind((cluster.address, 0))
        ear.settimeout(60)
        send = "import socket as s; s.socket(type=s.SOCK_DGRAM).sendto(b'{}', {})"
        for word, fenced in (("held", True), ("free", False)):
            box.space.fence(fenced)
            box.ok(
                "sandbox",
                "exec",
                "-n",
                "box",
                "--",
                "python3",
                "-c",
                send.format(word, ear.getsockname()),
            )
        box.space.fence()
        assert ear.recv(9) == b"free"


def test_each_port_answers_one_key_alone(box):
    """The node is outside every policy. A handshake without `hello` displaces nobody."""

    def answers(role, port, own):
        server = keys_of(box, "workload" if role == "supervisor" else "supervisor")[role]
        context = pinned(own, server, server=False) if own else ssl._create_unverified_context()
        address = box.pod(role)["status"]["podIP"], port
        with (
            contextlib.suppress(ssl.SSLError, ConnectionError),
            context.wrap_socket(socket.create_connection(address, timeout=60)) as sock,
        ):
            return bool(sock.recv(1))
        return False

    workloads, supervisors = (keys_of(box, role)["own"] for role in ("workload", "supervisor"))
    assert answers("workload", 5500, supervisors)
    assert not any(answers("workload", 5500, own) for own in (None, workloads))
    assert not any(answers("supervisor", 5501, own) for own in (None, workloads, supervisors))
    assert box.out("echo on") == "on\n"


def test_a_gateway_with_only_the_database_and_the_key_finds_it_again(box, serve):
    docs, far, before = serve("docs.example"), serve("far.example"), box.processes()
    go = box.inner_work / "go"
    box.kill()
    go.touch()
    eventually(lambda: not go.exists())
    assert (len(docs.requests), far.connections) == (1, 0)
    old = (box.state / "gateway").rename(box.folder / "old")
    (box.state / "gateway").mkdir(0o700)
    for kept in (*old.glob("gateway.db*"), old / "gateway.key"):
        shutil.copy(kept, box.state / "gateway")
    box.ok("policy", "set", "box", "--policy", box.policy(policy(box, "far.example")), "--wait")
    box.out(f"curl -fsS {far.url}")
    assert box.processes() == before
    assert "far.example" in next(
        line for line in box.ok("logs", "box").splitlines() if "DENIED" in line
    )


def test_a_broken_connection_is_made_again_to_the_same_supervisor(box):
    before = box.processes()
    assert box.bare("/usr/bin/ss", "-KH", "dst", box.pod("supervisor")["status"]["podIP"]).stdout
    assert box.out("echo on") == "on\n"
    assert box.processes() == before and "took over" not in box.ok("logs", "box")


def test_a_deleted_supervisors_pod_is_replaced_and_the_agent_frozen_meanwhile(box, serve):
    docs, before = serve("docs.example"), box.processes()
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "one"}}
    box.space.apply(quota | {"spec": {"hard": {"pods": "1"}}})
    eventually(lambda: box.space.get("resourcequota", "one").get("status"))
    box.space.kubectl("delete", "pod", box.pod("supervisor")["metadata"]["name"])
    box.await_stillness()
    assert box.get()["phase"] == "Ready"
    box.space.kubectl("delete", "resourcequota", "one")
    box.out(f"curl -fsS {docs.url}")
    box.await_ticking()
    assert box.processes()["init"] == before["init"]
    assert "a new supervisor took over" in box.ok("logs", "box")


def test_another_gateway_in_the_namespace_leaves_it_alone(box, lab, cluster):
    before = box.leftovers()
    with contextlib.closing(PodSite(lab, cluster, box.space)) as other:
        assert json.loads(other.ok("sandbox", "list", "-o", "json"))["sandboxes"] == []
        native = "sandbox", "create", "--no-keep", "--", "sh", "-c", "ulimit -n"
        assert other.ok(*native).strip() == str(resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    assert box.leftovers() == before and box.out("echo on") == "on\n"


def test_a_deleted_workloads_pod_ends_the_run_and_its_restart_policy_applies(box):
    box.out("echo kept >note")
    old = set(box.leftovers())
    box.space.kubectl("delete", "pod", box.pod("workload")["metadata"]["name"])
    eventually(lambda: (now := box.get())["restart_count"] and now["phase"] == "Ready")
    assert box.out("cat note") == "kept\n"
    assert [name.split()[0] for name in old & set(box.leftovers())] == ["PersistentVolumeClaim"]


def test_a_stop_that_the_cluster_refuses_is_finished_when_it_can_be(box, cluster):
    box.space.kubectl("create", "serviceaccount", "gateway")
    grant = "create", "rolebinding", "all", "--clusterrole=cluster-admin"
    box.space.kubectl(*grant, account := f"--serviceaccount={box.space.name}:gateway")
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    config["users"][0]["user"] = {
        "token": box.space.kubectl("create", "token", "gateway").stdout.strip()
    }
    box.configure(kubeconfig=str(box.policy(config)))
    box.out("true")
    box.space.kubectl("delete", "rolebinding", "all")
    assert "the cluster refuses" in box.cli("sandbox", "stop", "box").stderr
    assert box.get()["phase"] == "Stopping"
    box.space.kubectl(*grant, account)
    eventually(lambda: box.get()["phase"] == "Stopped")
    assert kinds(box.space.get(KINDS)) == ["PersistentVolumeClaim"]
    box.ok("sandbox", "start", "box")


def test_a_gateway_stops_what_its_database_has_lost_and_keeps_the_files(box):
    box.kill()
    with contextlib.closing(sqlite3.connect(box.state / "gateway/gateway.db")) as db, db:
        db.execute("DELETE FROM records WHERE kind = 'sandbox'")
    shutil.rmtree(box.state / "gateway/sandboxes")
    box.serve()
    eventually(lambda: kinds(box.space.get(KINDS)) == ["PersistentVolumeClaim"])


def test_a_command_has_its_providers_files_its_output_and_its_status(site):
    site.env["ANTHROPIC_API_KEY"] = SECRET
    site.ok("provider", "create", "--name=agent", "--type=claude-code", "--from-existing")
    script = "ls -A ~; echo $PATH; cat /etc/passwd /.nacre/.driver/image.json; exit 7"
    done = site.cli("sandbox", "create", *site.flags, "--provider=agent", "--", "sh", "-c", script)
    assert done.returncode == 7 and "Permission denied" in done.stderr
    for text in (".claude", "/usr/sbin", "www-data:", "sandbox:x:1000:1000::/home/sandbox"):
        assert text in done.stdout
    eventually(lambda: kinds(site.space.get(KINDS)) == ["PersistentVolumeClaim"])


def test_a_tripwire_is_told_though_its_pod_and_its_gateway_have_gone(site):
    wired = site.policy(
        {"version": 1, "quarantine": {"denial_burst": {"denials": 1, "seconds": 9}}}
    )
    script = "until [ -e go ]; do sleep 0.1; done; while :; do echo >>ticks; curl far.example; done"
    site.ok(
        "sandbox",
        "create",
        "--name=box",
        "--detach",
        *site.flags,
        "--policy",
        wired,
        "--",
        "sh",
        "-c",
        script,
    )
    site.kill()
    (site.inner_work / "go").touch()
    eventually(site.ticks)
    eventually(lambda: is_stopped(site.processes()["init"]))
    site.space.kubectl("delete", "pod", site.pod("workload")["metadata"]["name"])
    eventually(lambda: "tripwire denial_burst" in site.ok("sandbox", "get", "box"))
    assert "far.example" in site.ok("logs", "box")


def test_an_anonymous_images_pod_gets_no_login_from_the_service_account(cluster):
    logins = {"imagePullSecrets": [{"name": "login"}]}
    with cluster.namespace() as space:
        space.kubectl("patch", "serviceaccount", "default", "--patch", json.dumps(logins))
        objects = Objects(Kubernetes("nacre", space.name), "g", "a", "r")
        objects.owner = "0"
        for ports in (None, ()):
            needs = Needs(unseen("a", False, ports), (1, 1), [], [], Limits(), False, None)
            words = "create", "--dry-run=server", "-o", "json", "-f", "-"
            pod = space.kubectl(*words, input=json.dumps(objects.workload(needs))).stdout
            assert (logins.items() <= json.loads(pod)["spec"].items()) == (ports is None)


def test_a_cluster_that_enforces_nothing_is_refused_and_nothing_is_left(site):
    site.space.fence(False)
    made = create(site)
    assert made.returncode != 0 and "NetworkPolicy is not enforced" in made.stderr
    assert "the sandbox reached a closed port of its supervisor over TCP and UDP" in made.stderr
    assert "the supervisor reached a closed port of the sandbox over TCP and UDP" in made.stderr
    assert site.leftovers() == []


def test_the_fence_is_proved_at_each_start_in_each_direction(site):
    def allow(rule, kind):
        selector = {"matchLabels": {"nacre.dev/role": "workload"}}
        spec = {"podSelector": selector, "policyTypes": [kind.title()], kind: [rule]}
        about = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy"}
        site.space.apply(about | {"metadata": {"name": "more"}, "spec": spec})

    assert create(site).returncode == 0
    ran = site.inner_work / "ran"
    eventually(ran.exists)
    site.ok("sandbox", "stop", "box")
    for rule, kind, breach in (
        ({"ports": [{"protocol": "UDP", "port": 5502}]}, "egress", "its supervisor over UDP\n"),
        ({"ports": [{"protocol": "TCP", "port": 5502}]}, "ingress", "the sandbox over TCP\n"),
        ({"ports": [{"protocol": "UDP", "port": 53}]}, "egress", "name server answered"),
    ):
        allow(rule, kind)
        started = site.cli("sandbox", "start", "box")
        assert started.returncode != 0 and breach in started.stderr
        assert ", and the" not in started.stderr
        assert kinds(site.objects()) == ["PersistentVolumeClaim"]
    assert ran.read_text() == "\n"


def test_what_cannot_start_says_why_and_leaves_nothing(site):
    site.configure(image_pull_policy="Never")
    denying = site.policy({"version": 1, "filesystem_policy": {"deny": [".env"]}})
    for number, (flags, cause) in enumerate(
        (
            (
                ["--from", "localhost/missing:1"],
                "cannot run localhost/missing:1: ErrImageNeverPull",
            ),
            (["--from", BUSYBOX, "--workdir", "."], "is not supported"),
            (["--from", BUSYBOX, "--policy", denying], "deny with the kubernetes driver is not"),
            (["--from", "./root.tar"], "an archive with the kubernetes driver is not supported"),
        )
    ):
        made = create(site, *flags, name=f"box-{number}")
        assert made.returncode != 0 and cause in made.stderr
    kata = json.dumps({"kubernetes": {"pod": {"runtime_class_name": "kata"}}})
    assert (
        "allow_driver_config" in site.cli("sandbox", "create", "--driver-config-json", kata).stderr
    )
    site.start(site.program, "sandbox", "create", "--name=waits", "--gpu", *site.flags)
    eventually(lambda: "Insufficient nvidia.com/gpu" in site.cli("sandbox", "get", "waits").stdout)
    site.ok("sandbox", "delete", "waits")
    site.configure(start_seconds=5)
    made = create(site, "--from", BUSYBOX, "--gpu")
    assert made.returncode != 0 and "Insufficient nvidia.com/gpu" in made.stderr
    assert "storage_class" not in made.stderr
    site.configure(storage_class="missing")
    assert "storage_class in [kubernetes]" in create(site, name="homeless").stderr
    assert site.leftovers() == []


def test_a_create_that_a_killed_gateway_began_is_finished_and_a_lost_pod_is_told(site):
    site.serve()
    words = "sandbox", "create", "--name=box", "--detach", "--driver=kubernetes", "--from", BUSYBOX
    site.start(site.program, *words)
    first = eventually(lambda: site.space.get("pods"))
    site.kill()
    assert site.out("echo on") == "on\n"
    assert len(site.leftovers()) == 8
    assert not any(first[0]["metadata"]["name"] in name for name in site.leftovers())
    site.kill()
    site.space.kubectl("delete", "pod", site.pod("workload")["metadata"]["name"])
    eventually(lambda: site.get()["phase"] == "Error")
    eventually(lambda: kinds(site.space.get(KINDS)) == ["PersistentVolumeClaim"])
    site.ok("sandbox", "delete", "box")
    assert site.leftovers() == []
