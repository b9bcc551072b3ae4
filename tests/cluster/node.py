"""Starts Kubernetes on one node, which is the box (`tests/engines/box.py`), and ends with it."""

import base64
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import yaml

from tests.cluster import addons
from tests.cluster.addons import NODE
from tests.cluster.cluster import Cluster
from tests.cluster.images import PAUSE, TOP
from tests.engines import box

NAME = "localhost"
PODS, SERVICES = "10.244.0.0/24", "10.96.0.0/24"
CONTAINERD = f"""
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
restrict_oom_score_adj = true # lowering a score takes a capability that the box may lack
disable_apparmor = true
disable_hugetlb_controller = true
cni = {{ bin_dir = "/run/cni-plugins", conf_dir = "/run/cni-settings" }}
"""


def start() -> Cluster:
    covered = {Path("/proc/sys", name).stat().st_dev for name in box.HOST_WIDE}
    assert box.inside() and Path("/proc/self").stat().st_dev not in covered
    cluster = Cluster(box.folder() / "cluster")
    (cluster.folder / "labs").mkdir(parents=True)
    _make_network(cluster)
    (cluster.folder / "containerd.toml").write_text(CONTAINERD)
    _spawn(cluster, "containerd", config="containerd.toml")
    _make_credentials(cluster)
    _start_api(cluster)
    _await(cluster, "ctr", "version")
    cluster.images.add_plain()
    _await(cluster, "kubectl", "get", "--raw=/readyz")
    _start_the_rest(cluster)
    default = {"storageclass.kubernetes.io/is-default-class": "true"}
    cluster.apply(
        {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": "folders", "annotations": default},
            "provisioner": addons.PROVISIONER,
            "volumeBindingMode": "WaitForFirstConsumer",
        }
    )
    _await(cluster, "kubectl", "wait", "--for=condition=Ready", f"node/{NAME}")
    _await(cluster, "kubectl", "get", "serviceaccount", "default")
    return cluster


def _make_network(cluster):
    for command in (
        "link add cni0 address 02:00:00:00:00:01 type bridge",
        f"address add {NODE}/24 dev cni0",
        "link set cni0 up",
        f"route add {SERVICES} dev cni0",
    ):
        cluster.run("ip", *command.split())
    for setting in ("ipv4/ip_forward", "bridge/bridge-nf-call-iptables"):  # the lab's own
        Path("/proc/sys/net", setting).write_text("1")
    (plugins := Path("/run/cni-plugins")).mkdir()
    for name in ("bridge", "host-local", "loopback"):
        (plugins / name).symlink_to(f"/usr/lib/cni/{name}")
    (plugins / "fence").write_text(addons.PLUGIN)
    (plugins / "fence").chmod(0o755)
    bridge = {"type": "bridge", "bridge": "cni0", "isDefaultGateway": True, "hairpinMode": True}
    bridge["ipam"] = {"type": "host-local", "subnet": PODS}
    chain = {"cniVersion": "1.0.0", "name": "test", "plugins": [bridge, {"type": "fence"}]}
    os.mkdir("/run/cni-settings")
    Path("/run/cni-settings/test.conflist").write_text(json.dumps(chain))


def _make_credentials(cluster):
    folder, version = cluster.folder, {"apiVersion": "kubeadm.k8s.io/v1beta4"}
    node = {
        "kind": "InitConfiguration",
        "localAPIEndpoint": {"advertiseAddress": NODE},
        "nodeRegistration": {"name": NAME, "criSocket": "unix:///run/containerd/containerd.sock"},
    }
    whole = {
        "kind": "ClusterConfiguration",
        "kubernetesVersion": cluster.run("kubeadm", "version", "-o", "short").stdout.strip(),
        "certificatesDir": str(folder / "pki"),
        "encryptionAlgorithm": "ECDSA-P256",
        "networking": {"serviceSubnet": SERVICES},
    }
    (folder / "kubeadm.yaml").write_text(yaml.safe_dump_all([version | node, version | whole]))
    phase = ("kubeadm", "init", "phase")
    cluster.run(*phase, "certs", "all", "--config=kubeadm.yaml")
    cluster.run(*phase, "kubeconfig", "all", "--config=kubeadm.yaml", f"--kubeconfig-dir={folder}")
    admin = yaml.safe_load(cluster.kubeconfig.read_text())["users"][0]["user"]
    parts = (admin["client-certificate-data"], admin["client-key-data"])
    (folder / "admin.pem").write_bytes(b"".join(map(base64.b64decode, parts)))


def _start_api(cluster):
    etcd = "http://127.0.0.1:2379"
    _spawn(
        cluster, "etcd", data_dir="/run/etcd", listen_client_urls=etcd, advertise_client_urls=etcd
    )
    _spawn(
        cluster,
        "kube-apiserver",
        etcd_servers=etcd,
        advertise_address=NODE,
        service_cluster_ip_range=SERVICES,
        tls_cert_file="pki/apiserver.crt",
        tls_private_key_file="pki/apiserver.key",
        client_ca_file="pki/ca.crt",
        kubelet_client_certificate="pki/apiserver-kubelet-client.crt",
        kubelet_client_key="pki/apiserver-kubelet-client.key",
        kubelet_preferred_address_types="InternalIP",
        authorization_mode="Node,RBAC",
        enable_admission_plugins="NodeRestriction,OwnerReferencesPermissionEnforcement",
        service_account_key_file="pki/sa.pub",
        service_account_signing_key_file="pki/sa.key",
        service_account_issuer="https://kubernetes.default.svc",
    )


def _start_the_rest(cluster):
    folder, alone = cluster.folder, {"leader_elect": "false", "secure_port": 0}
    _spawn(cluster, sys.executable, "-m", addons.__name__, folder, cwd=TOP)
    _spawn(
        cluster,
        "kube-controller-manager",
        kubeconfig="controller-manager.conf",
        use_service_account_credentials="true",
        service_account_private_key_file="pki/sa.key",
        root_ca_file="pki/ca.crt",
        flex_volume_plugin_dir=folder / "flex",
        node_monitor_grace_period="10m",  # a busy machine is not a lost node
        **alone,
    )
    _spawn(cluster, "kube-scheduler", kubeconfig="scheduler.conf", **alone)
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "authentication": {"x509": {"clientCAFile": str(folder / "pki/ca.crt")}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupDriver": "cgroupfs",
        "failCgroupV1": False,
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "resolvConf": "",
        "clusterDNS": [NODE],
        "clusterDomain": "cluster.local",
        "volumePluginDir": str(folder / "flex"),
        "imageGCHighThresholdPercent": 100,  # nothing could pull an image again
        "evictionHard": {"memory.available": "100Mi"},
    }
    (folder / "kubelet.yaml").write_text(yaml.safe_dump(kubelet))
    _spawn(cluster, "kubelet", config="kubelet.yaml", kubeconfig="kubelet.conf", node_ip=NODE)
    _spawn(
        cluster,
        "kube-proxy",
        kubeconfig=cluster.kubeconfig,
        proxy_mode="iptables",
        cluster_cidr=PODS,
        conntrack_max_per_core=0,  # the table's size is host-wide: leave it
        oom_score_adj=0,
    )


def _spawn(cluster, *command, cwd=None, **flags):
    words = [*command, *(f"--{name.replace('_', '-')}={value}" for name, value in flags.items())]
    with (cluster.folder / f"{Path(command[0]).name}.log").open("w") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        place = {"cwd": cwd or cluster.folder, "env": cluster.env, "start_new_session": True}
        _daemons.append(subprocess.Popen(words, **streams, **place))


def _await(cluster, *command):
    deadline = time.monotonic() + 240
    while (done := cluster.run(*command, check=False)).returncode:
        for daemon in _daemons:
            log = cluster.folder / f"{Path(daemon.args[0]).name}.log"
            assert daemon.poll() is None, log.read_text()[-4000:]
        assert time.monotonic() < deadline, done.stderr
        time.sleep(0.3)


_daemons = []
