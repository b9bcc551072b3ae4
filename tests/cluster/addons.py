"""One process that stands in for what a real cluster has besides Kubernetes.

    A network plugin   `fence.py`'s rules, renewed at every change, and before a new pod starts
    Storage            an empty folder, owned by root, for each claim of the default class
    DNS                addresses of Services, and of the names in each test run's lab

It is run as `python -m tests.cluster.addons FOLDER`, with the cluster's folder.
"""

import contextlib
import http.client
import json
import shutil
import socket
import ssl
import struct
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

from tests.cluster import fence

NODE = "10.244.0.1"
SOCKET = "/run/addons.sock"
PROVISIONER = "test.nacre.dev/folders"
WATCHED = {
    "namespaces": "/api/v1",
    "pods": "/api/v1",
    "networkpolicies": "/apis/networking.k8s.io/v1",
    "persistentvolumeclaims": "/api/v1",
    "persistentvolumes": "/api/v1",
}
# The last of a pod's CNI plugins. It returns when the rules know the pod.
PLUGIN = f"""#!/usr/bin/python3 -IS
import json, os, socket, sys
if os.environ["CNI_COMMAND"] == "ADD":
    result = json.load(sys.stdin)["prevResult"]
    uid = dict(pair.split("=") for pair in os.environ["CNI_ARGS"].split(";"))["K8S_POD_UID"]
    with socket.socket(socket.AF_UNIX) as sock:
        sock.connect("{SOCKET}")
        sock.sendall(json.dumps({{uid: result["ips"][0]["address"].split("/")[0]}}).encode())
        assert sock.recv(1)
    json.dump(result, sys.stdout)
"""


def settle():
    """Returns when the rules follow what the API says now."""
    with socket.socket(socket.AF_UNIX) as sock:
        sock.connect(SOCKET)
        sock.sendall(b"{}")
        assert sock.recv(1)


class Addons:
    def __init__(self, folder):
        self.folder = folder
        self.tls = ssl.create_default_context(cafile=folder / "pki/ca.crt")
        self.tls.load_cert_chain(folder / "admin.pem")
        self.addresses = {}  # by a pod's uid, known here before its status has them
        self.rules = ""
        self.lock = threading.Lock()
        self.changed = threading.Event()

    @contextlib.contextmanager
    def request(self, method, path, body=None):
        with contextlib.closing(http.client.HTTPSConnection(NODE, 6443, context=self.tls)) as api:
            api.request(method, path, body and json.dumps(body))
            yield api.getresponse()

    def call(self, *request):
        with self.request(*request) as reply:
            return json.load(reply)

    def every(self, kind):
        return self.call("GET", f"{WATCHED[kind]}/{kind}")["items"]

    def watch(self, kind):
        with self.request("GET", f"{WATCHED[kind]}/{kind}?watch=1") as events:
            for _ in events:
                self.changed.set()

    def follow(self):
        self.changed.wait()
        self.changed.clear()
        self.enforce()
        self.provide()
        time.sleep(0.2)

    def admit(self, listener):
        with listener.accept()[0] as sock:
            self.addresses |= json.loads(sock.recv(4096))
            self.enforce()
            sock.sendall(b".")

    def enforce(self):
        with self.lock:
            pods = {}
            for pod in sorted(self.every("pods"), key=lambda p: p["metadata"]["creationTimestamp"]):
                address = self.addresses.get(pod["metadata"]["uid"], pod["status"].get("podIP"))
                if address not in (None, NODE):
                    pods[address] = pod
            rules = fence.ruleset(self.every("namespaces"), pods, self.every("networkpolicies"))
            if rules != self.rules:
                subprocess.run(["nft", "-f", "-"], input=rules, text=True, check=True)
                self.rules = rules

    def provide(self):
        volumes = "/api/v1/persistentvolumes"
        for claim in self.every("persistentvolumeclaims"):
            about = claim["metadata"]
            node = about.get("annotations", {}).get("volume.kubernetes.io/selected-node")
            if node and not (path := self.folder / "volumes" / about["uid"]).exists():
                path.mkdir(parents=True)
                here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
                spec = {
                    "accessModes": claim["spec"]["accessModes"],
                    "capacity": claim["spec"]["resources"]["requests"],
                    "claimRef": {field: about[field] for field in ("namespace", "name", "uid")},
                    "local": {"path": str(path)},
                    "nodeAffinity": {
                        "required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}
                    },
                    "storageClassName": claim["spec"]["storageClassName"],
                }
                self.call("POST", volumes, {"metadata": {"name": path.name}, "spec": spec})
        for volume in self.every("persistentvolumes"):
            if volume["status"]["phase"] == "Released":
                self.call("DELETE", f"{volumes}/{volume['metadata']['name']}")
                shutil.rmtree(volume["spec"]["local"]["path"], ignore_errors=True)

    def answer(self, sock):
        query, client = sock.recvfrom(512)
        labels, at = [], 12
        while size := query[at]:
            labels.append(query[at + 1 : (at := at + 1 + size)].decode().lower())
        address = self.address_of(labels)
        record = b""
        if address and query[at + 1 : at + 3] == b"\0\1":
            record = struct.pack("!HHHIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(address)
        head = struct.pack("!HHHHH", 0x8580 if address else 0x8583, 1, bool(record), 0, 0)
        sock.sendto(query[:2] + head + query[12 : at + 5] + record, client)

    def address_of(self, labels):
        if labels[2:] == ["svc", "cluster", "local"]:
            service = self.call("GET", f"/api/v1/namespaces/{labels[1]}/services/{labels[0]}")
            address = service.get("spec", {}).get("clusterIP")
            return None if address == "None" else address
        for hosts in (self.folder / "labs").iterdir():
            with contextlib.suppress(OSError):  # that run has ended
                for line in hosts.read_text().splitlines():
                    if line.split()[1:] == [".".join(labels)]:
                        return line.split()[0]
        return None


def forever(work, *arguments):
    def repeat():
        while True:
            try:
                work(*arguments)
            except Exception:
                traceback.print_exc()
                time.sleep(1)

    threading.Thread(target=repeat).start()


if __name__ == "__main__":
    addons = Addons(Path(sys.argv[1]))
    names = socket.socket(type=socket.SOCK_DGRAM)
    names.bind((NODE, 53))
    Path(SOCKET).unlink(missing_ok=True)
    forever(addons.admit, socket.create_server(SOCKET, family=socket.AF_UNIX))
    forever(addons.answer, names)
    forever(addons.follow)
    for kind in WATCHED:
        forever(addons.watch, kind)
