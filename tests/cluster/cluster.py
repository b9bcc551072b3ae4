"""A running test cluster, as its administrator sees it. `conftest.py` lists what it offers."""

import contextlib
import functools
import json
import os
import secrets
import subprocess

from tests.cluster import addons
from tests.cluster.fence import FENCED
from tests.cluster.images import Images
from tests.engines import box

PROGRAMS = box.BUILT / "kubernetes/bin"
RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


class Cluster:
    address = addons.NODE

    def __init__(self, folder):
        self.folder = folder
        self.kubeconfig = folder / "super-admin.conf"
        self.env = {
            "PATH": f"{PROGRAMS}:{box.PATH}",
            "HOME": str(folder),
            "KUBECONFIG": str(self.kubeconfig),
        }
        self.images = Images(self.run, folder)

    @functools.cached_property
    def nacre_image(self):
        return self.images.add_nacre()

    def run(self, *command, check=True, **options):
        usual = {"capture_output": True, "text": True, "timeout": 600, "cwd": self.folder}
        if "input" not in options:
            usual["stdin"] = subprocess.DEVNULL
        done = subprocess.run(list(map(str, command)), env=self.env, **usual | options)
        assert not (check and done.returncode), f"{command}: {done.stdout}{done.stderr}"
        return done

    def kubectl(self, *words, **options):
        return self.run("kubectl", *words, **options)

    def helm(self, *words, **options):
        return self.run("helm", *words, **options)

    def get(self, *words):
        """One object if it is named, and otherwise a list of them."""
        found = json.loads(self.kubectl("get", *words, "-o", "json").stdout)
        return found.get("items", found)

    def apply(self, *objects):
        listed = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("apply", "--server-side", "-f", "-", input=json.dumps(listed))

    def share_names(self):
        """From now on, pods resolve the names in this process's lab."""
        link = self.folder / "labs" / secrets.token_hex(4)
        link.symlink_to(f"/proc/{os.getpid()}/root/etc/hosts")

    @contextlib.contextmanager
    def namespace(self, fenced=True):
        space = Namespace(self, f"test-{secrets.token_hex(3)}")
        labels = {"pod-security.kubernetes.io/enforce": "restricted", FENCED: str(fenced).lower()}
        about = {"name": space.name, "labels": labels}
        account = {"name": "default", "namespace": space.name}  # or the first pod may be refused
        self.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": about},
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account},
        )
        try:
            yield space
        finally:
            self.kubectl("delete", "namespace", space.name, "--wait=false")


class Namespace(Cluster):
    """Its `kubectl`, `helm`, `get` and `apply` work in that namespace."""

    def __init__(self, cluster, name):
        super().__init__(cluster.folder)
        self.name = name

    def kubectl(self, *words, **options):
        return super().kubectl("--namespace", self.name, *words, **options)

    def helm(self, *words, **options):
        return super().helm("--namespace", self.name, *words, **options)

    def fence(self, on=True):
        """Returns when the namespace's policies are enforced as they now stand, or none is."""
        self.kubectl("label", "--overwrite", "namespace", self.name, f"{FENCED}={str(on).lower()}")
        addons.settle()
