"""The test cluster's stand-ins do what the real things are specified to do."""

import json
import socket

import pytest

from tests.cluster import addons
from tests.cluster.cluster import RESTRICTED
from tests.engines import box
from tests.lab.gateway import eventually

pytestmark = pytest.mark.timeout(600)

LISTEN = "httpd -p 8001; httpd -p 8002; trap exit TERM; sleep inf & wait"
ALL = {"b:8001", "b:8002", "service:80", "outside.example:8001"}
A, B = ({"matchLabels": {"name": name}} for name in "ab")


def pod(name, script=LISTEN, container=None, **spec):
    main = {"name": "main", "image": box.BUSYBOX, "command": ["sh", "-c", script]}
    main |= {"securityContext": RESTRICTED, "ports": [{"name": "second", "containerPort": 8002}]}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"name": name}},
        "spec": {"containers": [main | (container or {})], "restartPolicy": "Never", **spec},
    }


@pytest.fixture(scope="module")
def space(cluster):
    with cluster.namespace() as made:
        ports = {"selector": B["matchLabels"], "ports": [{"port": 80, "targetPort": 8001}]}
        service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "service"}}
        made.apply(pod("a"), pod("b"), service | {"spec": ports})
        made.kubectl("wait", "--for=condition=Ready", "pod", "--all", "--timeout=200s")
        made.b = made.get("pod", "b")["status"]["podIP"]
        eventually(lambda: "service:80" in reached(made))
        yield made


@pytest.fixture(autouse=True)
def outside(serve):
    return serve("outside.example", port=8001, tls=False)


def enforce(space, *specs):
    space.kubectl("delete", "networkpolicy", "--all")
    kind = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy"}
    for number, spec in enumerate(specs):
        space.apply(kind | {"metadata": {"name": f"p{number}"}, "spec": spec})
    addons.settle()


def reached(space, **hosts):
    """From pod a. A name needs DNS, which a policy may close."""
    hosts = {"b": space.b, "service": f"service.{space.name}.svc", **hosts}
    script = ""
    for place in ALL:
        name, port = place.split(":")
        script += f"timeout 2 nc {hosts.get(name, name)} {port} -e true && echo {place} & "
    return set(space.kubectl("exec", "a", "--", "sh", "-c", script + "wait").stdout.split())


def into_b(*rules):
    return {"podSelector": B, "ingress": list(rules)}


def out_of_a(*rules):
    dns = {"ports": [{"protocol": "UDP", "port": 53}]}
    return {"podSelector": A, "policyTypes": ["Egress"], "egress": [dns, *rules]}


NOT_A = {"matchExpressions": [{"key": "name", "operator": "NotIn", "values": ["a"]}]}
BUT_PODS = {"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.244.0.0/24"]}}
ELSEWHERE = {"namespaceSelector": {"matchLabels": {"other": "yes"}}, "podSelector": A}
OUTSIDE = {"outside.example:8001"}


@pytest.mark.parametrize(
    "policies, expected",
    [
        ([], ALL),
        ([into_b()], OUTSIDE),
        ([into_b({"from": [{"podSelector": A}], "ports": [{"port": 8001}]})], ALL - {"b:8002"}),
        ([into_b({"from": [{"podSelector": NOT_A}, ELSEWHERE]})], OUTSIDE),
        ([into_b(), into_b({"ports": [{"port": "second"}]})], OUTSIDE | {"b:8002"}),
        ([out_of_a({"to": [{"namespaceSelector": {}}]})], ALL - OUTSIDE),
        ([out_of_a({"to": [BUT_PODS], "ports": [{"port": 8000, "endPort": 8002}]})], OUTSIDE),
        ([out_of_a({"to": [{"podSelector": B}]}), into_b()], set()),
    ],
)
def test_policies_are_enforced(space, policies, expected):
    enforce(space, *policies)
    assert reached(space) == expected
    socket.create_connection((space.b, 8002), timeout=10).close()  # the node always may


def test_a_pod_is_fenced_from_its_start_unless_the_fence_is_off(space, outside):
    def connects(name):
        space.apply(pod(name, f"timeout 2 nc {outside.address} 8001 -e true; echo $?"))
        space.kubectl("wait", "--for=jsonpath={.status.phase}=Succeeded", "pod", name)
        return space.kubectl("logs", name).stdout == "0\n"

    enforce(space, {"podSelector": {}, "policyTypes": ["Egress"]})
    assert not connects("first")
    space.fence(False)
    assert connects("second")
    space.fence(True)


def test_a_claim_gets_a_folder_and_a_privileged_pod_is_refused(space):
    size = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    volume = {"name": "own", "ephemeral": {"volumeClaimTemplate": {"spec": size}}}
    mount = {"volumeMounts": [{"name": "own", "mountPath": "/own"}]}
    space.apply(pod("c", "touch /own/x", mount, volumes=[volume], securityContext={"fsGroup": 7}))
    space.kubectl("wait", "--for=jsonpath={.status.phase}=Succeeded", "pod/c", "--timeout=200s")
    folder = space.folder / "volumes" / space.get("pvc", "c-own")["spec"]["volumeName"]
    assert (folder / "x").exists()
    space.kubectl("delete", "pod/c")
    eventually(lambda: not folder.exists())

    root = json.dumps(pod("d", container={"securityContext": {}}))
    assert "restricted" in space.kubectl("apply", "-f", "-", input=root, check=False).stderr
