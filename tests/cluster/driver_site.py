"""A user whose gateway runs on the node, and keeps its sandboxes in one namespace."""

import contextlib
import json
import tempfile
from pathlib import Path

from tests.conformance.sites import Site
from tests.engines import box
from tests.lab.gateway import eventually

KINDS = "pods,services,secrets,networkpolicies,persistentvolumeclaims"


class PodSite(Site):
    shares_files = False
    interfaces = ("lo", "eth0")

    def __init__(self, lab, cluster, space, **settings):
        super().__init__(lab, Path(tempfile.mkdtemp(dir=box.folder())), "kubernetes", box.DEBIAN)
        self.space, self.gateway = space, None
        self.settings = {
            "nacre_image": cluster.nacre_image,
            "namespace": space.name,
            "kubeconfig": str(cluster.kubeconfig),
            "agent_sandbox": False,
            "start_seconds": 150,
            **settings,
        }

    def serve(self):
        if self.gateway and self.gateway.poll() is None:
            return
        lines = [f"{name} = {_toml(value)}" for name, value in self.settings.items()]
        config, log = self.folder / "gateway.toml", self.folder / "gateway.log"
        config.write_text("\n".join(["version = 1", "[kubernetes]", *lines]))
        with log.open("a") as file:
            argv = self.program, "gateway", "serve", "--config", config
            self.gateway = self.start(*argv, stdout=file, stderr=file)
        pid = self.state / "gateway/gateway.pid"
        ended = self.gateway.poll
        eventually(
            lambda: ended() or (pid.exists() and pid.read_text().strip() == str(self.gateway.pid))
        )
        assert not ended(), log.read_text()

    def cli(self, *words, **options):
        self.serve()
        return super().cli(*words, **options)

    def configure(self, **settings):
        self.kill()
        self.settings |= settings

    def kill(self, pid=0):
        if pid:
            return super().kill(pid)
        if self.gateway:
            self.gateway.kill()
            self.gateway.wait()

    def objects(self, kinds=KINDS, name="box", role=""):
        labels = f"nacre.dev/sandbox={self.id_of(name)}" + f",nacre.dev/role={role}" * bool(role)
        return self.space.get(kinds, "--selector", labels)

    def id_of(self, name):
        return json.loads(self.ok("sandbox", "get", name, "-o", "json"))["id"]

    def pod(self, role):
        """The one that is not being deleted. The gateway is not asked."""
        pods = self.space.get("pods", "--selector", f"nacre.dev/role={role}")
        (pod,) = (pod for pod in pods if "deletionTimestamp" not in pod["metadata"])
        return pod

    def leftovers(self):
        return [f"{o['kind']} {o['metadata']['name']}" for o in self.space.get(KINDS)]

    def processes(self):
        """As the node knows them. The steward stands for a launcher."""
        uids = [self.pod(role)["metadata"]["uid"] for role in ("workload", "supervisor")]
        modules = {"launcher": b".steward", "init": b".inside", "supervisor": b".porter"}
        found = {}
        for pid in sorted((int(path.name) for path in Path("/proc").glob("[0-9]*")), reverse=True):
            with contextlib.suppress(OSError):
                words, group = (
                    Path(f"/proc/{pid}/{n}").read_bytes() for n in ("cmdline", "cgroup")
                )
                if any(uid.encode() in group for uid in uids) and _is_first(pid):
                    found |= {role: pid for role, module in modules.items() if module in words}
        return found

    @property
    def inner_work(self):
        if not hasattr(self, "_volume"):
            (claim,) = self.space.get("persistentvolumeclaims")
            self._volume = self.space.get("persistentvolume", claim["spec"]["volumeName"])
        return Path(self._volume["spec"]["local"]["path"], "sandbox")

    def close(self):
        print((self.folder / "gateway.log").read_text())
        super().close()


def _is_first(pid):
    return (
        Path(f"/proc/{pid}/status")
        .read_text()
        .partition("NSpid:")[2]
        .partition("\n")[0]
        .endswith("\t1")
    )


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f'"{key}" = {_toml(item)}' for key, item in value.items()) + "}"
    return f"[{', '.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value)
