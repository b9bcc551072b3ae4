"""The Helm chart as installed, and its operator, who works from outside the cluster's pods."""

import json
import re
import shutil
import socket
import time

import yaml

from tests.cluster.images import TOP
from tests.lab import User, namespaces

CHART = TOP / "deploy/helm/nacre"
KINDS = "pods,services,secrets,persistentvolumeclaims,networkpolicies"
OURS = "app.kubernetes.io/managed-by=nacre"
WAIT = ("--wait", "--timeout=300s")


class Release(User):
    """Named `nacre`, in the namespace `space`. Its sandboxes are in `sandboxes`."""

    def __init__(self, lab, folder, space, sandboxes=None):
        super().__init__(lab, folder)
        self.space, self.sandboxes = space, sandboxes or space
        self.host = f"nacre.{space.name}.svc"
        kubeconfig = shutil.copy(space.kubeconfig, folder)
        self.env |= {"PATH": f"{self.program.parent}:{space.env['PATH']}", "KUBECONFIG": kubeconfig}
        self.sh(f"kubectl config set-context --current --namespace {space.name}")
        (self.work / "deploy").symlink_to(TOP / "deploy")

    def values(self, **values):
        (path := self.work / "values.yaml").write_text(yaml.safe_dump(values))
        return path

    def install(self, **values):
        """Or upgrade. Gives what Helm printed."""
        words = ("upgrade", "--install", "nacre", CHART, "-f", self.values(**values), *WAIT)
        done = self.space.helm(*words, check=False)
        assert done.returncode == 0, done.stderr + self.log()
        return done.stdout

    def resolve(self):
        """Gives the Service a name here, as a load balancer's record would."""
        address, hosts = self.space.get("service", "nacre")["spec"]["clusterIP"], namespaces.HOSTS
        others = [line for line in hosts.read_text().splitlines() if self.host not in line]
        hosts.write_text("\n".join([*others, f"{address} {self.host}", ""]))
        self.await_gateway()

    def log(self):
        return self.space.kubectl("logs", "deploy/nacre", "--tail=60", check=False).stdout

    def sh(self, script):
        done = self.bare("bash", "-euo", "pipefail", "-c", script, timeout=500)
        assert done.returncode == 0, done.stdout + done.stderr + self.log()
        return done.stdout

    def follow(self, heading, changes=None):
        """Runs the commands under that heading of the operator's guide."""
        section = (TOP / "docs/operating.md").read_text().split(f"# {heading}\n")[1]
        script = "".join(re.findall(r"(?s)```sh\n(.*?)```", section.split("\n##")[0]))
        assert script
        for old, new in (changes or {}).items():
            script = script.replace(old, new)
        return self.sh(script)

    def ok(self, *words, **options):
        done = self.cli(*words, timeout=400, **options)
        assert done.returncode == 0, done.stderr + self.log()
        return done.stdout

    def create(self, name, *flags):
        self.ok("sandbox", "create", "--name", name, "--detach", *flags, "--", "sleep", "infinity")

    def inside(self, name, script, *flags):
        return self.ok("sandbox", "exec", "-n", name, *flags, "--", "sh", "-c", script)

    def sandbox(self, name):
        return json.loads(self.ok("sandbox", "get", name, "-o", "json"))

    def await_gateway(self):
        """Its Service follows a new pod a moment after that is ready."""

        def listens():
            with socket.socket() as probe:
                probe.settimeout(2)
                return probe.connect_ex((self.host, 17670)) == 0

        ready = {"type": "Ready", "status": "True"}.items()
        until(
            lambda: any(
                ready <= c.items() for c in self.gateway_pod()["status"].get("conditions", ())
            ),
            self.log,
        )
        until(listens, self.log)

    def gateway_pod(self):
        (pod,) = self.space.get("pods", "-l", "app.kubernetes.io/name=nacre")
        return pod

    def gateway_container(self):
        return self.gateway_pod()["status"]["containerStatuses"][0]["containerID"].split("/")[-1]

    def kill_gateway(self):
        """With SIGKILL. Returns when the kubelet has started it again."""
        task = self.gateway_container()
        self.space.run("ctr", "-n", "k8s.io", "tasks", "kill", "--signal=KILL", task)
        until(lambda: self.gateway_container() != task)

    def objects(self, selector=OURS):
        """What the gateway has made: each object's kind and name, by its uid."""
        found = self.sandboxes.get(KINDS, "-l", selector)
        return {one["metadata"]["uid"]: f"{one['kind']}/{one['metadata']['name']}" for one in found}

    def await_objects(self, expected):
        until(lambda: self.objects() == expected, lambda: f"{self.objects()}\n{self.log()}")


def until(condition, explain=str):
    deadline = time.monotonic() + 240
    while not (result := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.5)
    return result
