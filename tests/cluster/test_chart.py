"""The chart with its defaults. The tests share one release, and run in this order."""

import contextlib
import json
import re

import pytest

from tests.cluster.release import CHART, OURS, WAIT, Release, until
from tests.lab.inside import SECRET, rest, with_key

pytestmark = pytest.mark.timeout(900)

ROLE = "nacre.dev/role"


@pytest.fixture(scope="module")
def release(cluster, lab, tmp_path_factory):
    with (
        cluster.namespace() as space,
        contextlib.closing(Release(lab, tmp_path_factory.mktemp("user"), space)) as made,
    ):
        made.env["IMAGE"] = cluster.nacre_image
        made.notes = made.follow("Install").partition("NOTES:")[2]
        made.resolve()
        made.follow("Certificates", {"nacre.example.org": made.host})
        yield made


@pytest.fixture(scope="module")
def box(release, lab):
    """A sandbox that is to outlive all that follows, with a key for chart-api.example."""
    _, profile = with_key(release, rest("chart-api.example", access="read-only"))
    release.ok("profile", "import", "-f", profile)
    release.ok("provider", "create", "--name=lab", "--type=lab", "--credential=API_KEY")
    release.install(
        image=release.env["IMAGE"],
        files={"ca.pem": lab.ca_file.read_text()},
        env={"SSL_CERT_FILE": "/etc/nacre/ca.pem"},
    )
    release.await_gateway()
    release.create("box", "--provider=lab")
    release.inside("box", "echo kept >note; echo running >/tmp/note")
    return release.objects()


@pytest.fixture
def unharmed(release, box, serve):
    """The same pods, with the same process, files and key."""
    server = serve("chart-api.example")

    def check():
        release.await_gateway()
        script = f'cat note /tmp/note; curl -fsSo /dev/null --oauth2-bearer "$API_KEY" {server.url}'
        assert release.inside("box", script).split() == ["kept", "running"]
        assert server.requests.pop().headers["Authorization"] == f"Bearer {SECRET}"
        release.await_objects(box)

    return check


def test_the_notes_get_a_client_going(release, lab, tmp_path):
    forward, *commands = re.findall(r"(?m)^  (.*)", release.notes)
    with contextlib.closing(Release(lab, tmp_path, release.space)) as other:
        assert "Forwarding" in other.start(*forward.split()).stdout.readline()
        assert "hello" in other.sh("\n".join(commands)).split()
        other.ok("sandbox", "delete", "--all")
    release.await_objects({})


def test_the_gateway_may_do_what_its_driver_does_and_no_more(release):
    def rights(account, *where):
        who = f"--as=system:serviceaccount:{release.space.name}:{account}"
        listed = release.space.kubectl("auth", "can-i", "--list", "--no-headers", who, *where)
        rows = re.findall(r"(?m)^(\S+) .*\[(.*)\]$", listed.stdout)
        return {(resource, verb) for resource, verbs in rows for verb in verbs.split()}

    needed = {
        "pods": "create list deletecollection",
        "persistentvolumeclaims": "create list deletecollection",
        "services": "create deletecollection",
        "secrets": "create deletecollection",
        "events": "list",
        "networkpolicies.networking.k8s.io": "create list deletecollection",
        "sandboxes.agents.x-k8s.io": "create list deletecollection",
    }
    expected = {(resource, verb) for resource, verbs in needed.items() for verb in verbs.split()}
    assert rights("nacre") - rights("default") == expected
    assert rights("nacre", "--namespace=default") == rights("default", "--namespace=default")


def test_a_key_is_added_to_an_allowed_request_and_the_rest_is_denied(release, box, serve):
    api, other = serve("chart-api.example"), serve("chart-other.example")
    curl = "curl -so /dev/null -w '%{http_code} ' --oauth2-bearer \"$API_KEY\""
    script = f"{curl} {api.url}; {curl} -X DELETE {api.url}; {curl} {other.url}; echo $API_KEY"
    *statuses, seen = release.inside("box", script).split()
    assert statuses == ["200", "403", "000"] and SECRET not in seen
    assert [(r.method, r.headers["Authorization"]) for r in api.requests] == [
        ("GET", f"Bearer {SECRET}")
    ]
    assert other.connections == 0
    until(lambda: "chart-other.example" in release.ok("logs", "box"))
    assert SECRET not in json.dumps(release.space.get("pods,configmaps")) + release.log()


def test_the_guides_policy_keeps_agents_off_the_clusters_addresses(release, box, serve):
    public, monitor = (
        serve("chart-api.example"),
        f"nacre-monitor.{release.space.name}.svc.cluster.local",
    )
    endpoints = [{"host": monitor, "port": 9090}, {"host": "chart-api.example", "port": 443}]
    rule = {"endpoints": endpoints, "binaries": [{"path": "/usr/bin/curl"}]}
    policy = release.policy({"version": 1, "network_policies": {"both": rule}})
    curl = "curl -m 5 -so /dev/null -w '%{http_code} '"
    script = f"{curl} http://{monitor}:9090/healthz; {curl} {public.url}"
    release.create("near", "--policy", policy)
    assert release.inside("near", script).split() == ["200", "200"]
    release.follow("The cluster's own addresses")
    release.ok("sandbox", "stop", "near")
    release.ok("sandbox", "start", "near")
    inner, outer = release.inside("near", script).split()
    assert inner != "200" == outer
    release.ok("sandbox", "delete", "near")
    release.space.kubectl("delete", "networkpolicy", "supervisors-egress")
    release.await_objects(box)


def test_an_image_that_cannot_be_pulled_says_that_it_had_no_login(release, box):
    done = release.cli("sandbox", "create", "--name=far", "--from=none.example/a:1", timeout=400)
    assert "cannot run none.example/a:1" in done.stderr and "host.images" in done.stderr
    release.ok("sandbox", "delete", "far")
    release.await_objects(box)


def test_a_cluster_that_enforces_no_policy_is_refused(release, box):
    release.space.fence(False)
    try:
        done = release.cli("sandbox", "create", "--name=open", "--", "echo", "ran", timeout=400)
    finally:
        release.space.fence(True)
    assert done.returncode and "NetworkPolicy" in done.stderr and "ran" not in done.stdout
    await_idle(release, box)
    release.ok("sandbox", "delete", "open")
    release.await_objects(box)


def test_a_create_that_fails_leaves_no_orphans(release, box):
    release.space.kubectl("create", "quota", "full", "--hard=pods=4")  # room for one of the two
    try:
        until(lambda: release.space.get("quota", "full")["status"])
        done = release.cli("sandbox", "create", "--name=half", "--detach", timeout=400)
    finally:
        release.space.kubectl("delete", "quota", "full")
    assert done.returncode and "quota" in done.stderr
    await_idle(release, box)
    release.ok("sandbox", "delete", "half")
    release.await_objects(box)


def await_idle(release, box):
    """A sandbox that does not run has only its files."""

    def more():
        return {name.split("/")[0] for uid, name in release.objects().items() if uid not in box}

    until(lambda: more() <= {"PersistentVolumeClaim"}, more)


def test_deleted_pods_leave_no_orphans(release, box):
    def delete(role):
        pods = release.objects(f"{ROLE}={role}")
        (pod,) = (pods[uid] for uid in pods.keys() - box if pods[uid].startswith("Pod/"))
        release.space.kubectl("delete", pod)

    def works():
        done = release.cli("sandbox", "exec", "-n", "victim", "--", "cat", "/tmp/note")
        return done.stdout == "running\n"

    release.create("victim")
    release.inside("victim", "echo kept >note; echo running >/tmp/note")
    whole = len(release.objects())
    delete("supervisor")
    until(lambda: works() and len(release.objects()) == whole, release.log)

    delete("workload")
    until(lambda: release.sandbox("victim")["phase"] == "Error", release.log)
    await_idle(release, box)
    release.ok("sandbox", "start", "victim")
    assert release.inside("victim", "cat note") == "kept\n"
    release.ok("sandbox", "delete", "victim")
    release.await_objects(box)


def test_a_gateway_killed_during_a_create_finds_its_sandboxes_and_leaves_no_orphans(
    release, box, unharmed
):
    release.start(release.program, "sandbox", "create", "--name=cut", "--detach")
    until(lambda: release.objects() != box)
    release.kill_gateway()
    release.await_gateway()
    until(lambda: release.sandbox("cut")["phase"] == "Ready", release.log)
    release.ok("sandbox", "delete", "cut")
    unharmed()


def test_an_upgrade_keeps_sandboxes_and_secrets(cluster, release, unharmed):
    newer, before = "localhost/nacre:newer", release.gateway_pod()["metadata"]["uid"]
    cluster.run("ctr", "-n", "k8s.io", "images", "tag", "--force", cluster.nacre_image, newer)
    release.env["IMAGE"] = newer
    release.follow("Upgrade")
    assert release.gateway_pod()["metadata"]["uid"] != before
    unharmed()


def test_a_chart_rendered_without_the_cluster_cannot_replace_the_key(release):
    before = release.space.get("secret", "nacre-key")["data"]
    blind = release.space.helm("template", "nacre", CHART, "--show-only=templates/key.yaml").stdout
    assert "immutable" in release.space.kubectl("apply", "-f", "-", input=blind, check=False).stderr
    assert release.space.get("secret", "nacre-key")["data"] == before


def test_uninstalling_leaves_the_state_and_the_sandboxes_for_the_next_install(
    release, box, unharmed
):
    release.space.helm("uninstall", "nacre", *WAIT)
    kinds = "all,secrets,pvc,roles,rolebindings,serviceaccounts,configmaps"

    def left():
        found = release.space.get(kinds, "-l", "app.kubernetes.io/instance=nacre")
        return {f"{one['kind']}/{one['metadata']['name']}" for one in found}

    until(lambda: left() == {"Secret/nacre-key", "PersistentVolumeClaim/nacre"}, left)
    release.space.helm("install", "nacre", CHART, "-f", release.work / "values.yaml", *WAIT)
    release.resolve()
    unharmed()


def test_a_backup_brings_back_a_gateway_whose_volume_and_key_were_lost(release, box, unharmed):
    release.follow("Backup")
    release.create("later")
    release.space.helm("uninstall", "nacre", *WAIT)
    release.space.kubectl("delete", "pvc/nacre", "secret/nacre-key")
    release.follow("Restore")
    release.resolve()
    await_idle(release, box)
    (claim,) = (name for uid, name in release.objects().items() if uid not in box)
    assert claim.removeprefix("PersistentVolumeClaim/nacre-") in release.log()
    release.space.kubectl("delete", claim)
    unharmed()


def test_a_new_key_keeps_sandboxes_and_ends_the_old_certificates(release, unharmed):
    release.follow("Key rotation", {"previousSecret=nacre-key": "previousSecret=nacre-restored"})
    release.await_gateway()
    release.sh("mv alice old; nacre gateway remove team")
    release.follow("Certificates", {"nacre.example.org": release.host})
    unharmed()
    old = ("--name=old", "--certificates=old", "--ca=alice/ca.crt")
    release.ok("gateway", "add", f"https://{release.host}:17670", *old)
    assert release.cli("whoami").returncode
    release.ok("gateway", "select", "team")


def test_removing_it_all_leaves_nothing(release, box):
    release.follow("Uninstall")
    kinds = "all,secrets,pvc,networkpolicies"

    def left():
        found = release.space.get(kinds, "-l", OURS) + release.space.get("all,pvc")
        return [one["metadata"]["name"] for one in found]

    until(lambda: not left(), left)
