"""The objects of one run. The sandbox's claim owns them all, and the cluster keeps a claim until no
pod uses it. So if it is deleted, other than in the foreground, the fence outlasts the pods."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from nacre._drivers import bundle
from nacre._drivers.kubernetes import places
from nacre._drivers.kubernetes.api import KINDS, Object
from nacre._drivers.kubernetes.config import Kubernetes, PodChoices
from nacre._drivers.limits import Limits
from nacre._drivers.spec import DEFAULT_ID, RUNTIME_FOLDER
from nacre._images.image import Image

GATEWAY, SANDBOX, RUN, ROLE = (f"nacre.dev/{n}" for n in ("gateway", "sandbox", "run", "role"))
WORKLOAD, SUPERVISOR = "workload", "supervisor"
_PYTHON = ["/opt/nacre/bin/python", "-I", "-m"]  # in Nacre's image
_SUPERVISOR_MODULE = "nacre._supervisor.elsewhere"
_GRACE_SECONDS = 5
_REQUESTS = {"cpu": "10m", "memory": "48Mi"}  # of each of Nacre's own containers


class Needs(NamedTuple):
    image: Image
    ids: tuple[int, int]  # unless the settings choose
    kept: Sequence[str]  # the writable paths that are in the claim
    scratch: Sequence[str]  # those that end with the run
    limits: Limits
    gpu: bool
    choices: PodChoices | None


class Objects:
    def __init__(self, config: Kubernetes, gateway: str, sandbox: str, run: str) -> None:
        self._config = config
        self._labels = {"app.kubernetes.io/managed-by": "nacre", GATEWAY: gateway, SANDBOX: sandbox}
        self._claim, self._run = f"nacre-{sandbox}", run
        self.name = f"{self._claim}-{run}"
        self.owner = ""  # the claim's uid

    def claim(self) -> Object:
        config = self._config
        spec = {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": config.storage_size}},
            **_given(storageClassName=config.storage_class),
        }
        metadata = {"name": self._claim, "labels": self._labels}
        return _object("PersistentVolumeClaim", metadata, spec=spec)

    def fence(self) -> Object:
        """With no rule for egress, there is none."""
        flow = self._from(SUPERVISOR, places.WORKLOAD_PORT, "TCP")
        return self._policy(WORKLOAD, ["Ingress", "Egress"], [flow])

    def supervisors_policy(self) -> Object:
        """Its canary is open at this end, so that nothing but the fence can keep the workload off.
        Else a namespace that denied all ingress would pass for one that denies egress."""
        gateway = {"ports": [{"port": places.SUPERVISOR_PORT, "protocol": "TCP"}]}
        canary = self._from(WORKLOAD, places.CANARY_PORT, "TCP", "UDP")
        return self._policy(SUPERVISOR, ["Ingress"], [gateway, canary])

    def service(self) -> Object:
        spec = {
            "selector": self._selector(WORKLOAD),
            "ports": [{"port": places.WORKLOAD_PORT}],
            "publishNotReadyAddresses": True,
        }
        return _object("Service", self._metadata(WORKLOAD), spec=spec)

    def secret(self, role: str, files: Mapping[str, bytes]) -> Object:
        texts = {name: content.decode() for name, content in files.items()}
        return _object("Secret", self._metadata(role), immutable=True, stringData=texts)

    def workload(self, needs: Needs) -> Object:
        config, limits, choices = self._config, needs.limits, needs.choices or PodChoices()
        own = [_mount("runtime", RUNTIME_FOLDER), _mount("door", places.DOOR)]
        mounts = [
            *(mount | {"readOnly": True} for mount in own),
            *(_mount("kept", path, subPath=places.kept_name(path)) for path in needs.kept),
            *(_mount(f"scratch-{at}", path) for at, path in enumerate(needs.scratch)),
            *(_mount("runtime", p, subPath=n, readOnly=True) for p, n in places.COVERS.items()),
        ]
        wanted = _given(
            cpu=f"{limits.cpu}m" if limits.cpu else config.cpu,
            memory=str(limits.memory or config.memory),
            **{"nvidia.com/gpu": str(config.gpus) if needs.gpu else ""},
        )
        agent = self._guest("agent", needs.image, "inside", [], mounts, {"limits": wanted})
        seeding = [own[0], _mount("kept", places.KEPT)]
        spec: Object = self._pod(WORKLOAD, needs.ids) | {
            "initContainers": [
                self._own("supply", ["steward", "supply"], own[:1]),
                self._guest("seed", needs.image, "seed", needs.kept, seeding, self._resources()),
            ],
            "containers": [agent, self._own("steward", ["steward"], [*own, _keys()])],
            "hostname": "nacre",
            "dnsPolicy": "None",
            "dnsConfig": {"nameservers": ["127.0.0.1"]},
            "nodeSelector": choices.node_selector | config.node_selector,
            "tolerations": msgspec.to_builtins([*config.tolerations, *choices.tolerations]),
            **_given(runtimeClassName=choices.runtime_class_name or config.runtime_class),
        }
        if needs.image.anonymous:  # it holds no login. With none, the service account's are added
            spec["imagePullSecrets"] = [{"name": self._name(WORKLOAD)}]
        spec["securityContext"]["sysctls"] = [  # for pid 1's name server
            {"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}
        ]
        spec["volumes"] += [
            {"name": "runtime", "emptyDir": {}},
            {"name": "door", "emptyDir": {"medium": "Memory"}},
            {"name": "kept", "persistentVolumeClaim": {"claimName": self._claim}},
            *({"name": f"scratch-{at}", "emptyDir": {}} for at in range(len(needs.scratch))),
        ]
        return _object("Pod", self._metadata(WORKLOAD), spec=spec)

    def sandbox(self, needs: Needs) -> Object:
        """For a controller to make the workload's pod from."""
        pod = self.workload(needs)
        template = {"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]}
        spec = {"podTemplate": template, "service": False}
        return _object("Sandbox", pod["metadata"], spec=spec)

    def supervisor(self) -> Object:
        mounts = [_keys(), _mount("tmp", "/tmp")]
        spec: Object = self._pod(SUPERVISOR, (DEFAULT_ID, DEFAULT_ID)) | {
            "containers": [self._own(SUPERVISOR, ["porter", _SUPERVISOR_MODULE], mounts)],
            # Else a Service named `com` would answer for every host that a policy names.
            "dnsConfig": {"options": [{"name": "ndots", "value": "1"}]},
        }
        spec["volumes"].append({"name": "tmp", "emptyDir": {"medium": "Memory"}})
        metadata = self._metadata(SUPERVISOR)
        metadata["generateName"] = metadata.pop("name") + "-"  # the last may still be ending
        return _object("Pod", metadata, spec=spec)

    def _selector(self, role: str) -> dict[str, str]:
        return {SANDBOX: self._labels[SANDBOX], RUN: self._run, ROLE: role}

    def _name(self, role: str) -> str:
        return self.name if role == WORKLOAD else f"{self.name}-sup"

    def _metadata(self, role: str) -> Object:
        owner = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "name": self._claim}
        return {
            "name": self._name(role),
            "labels": self._labels | self._selector(role),
            "ownerReferences": [owner | {"uid": self.owner}],
        }

    def _policy(self, role: str, types: list[str], ingress: list[Object]) -> Object:
        selector = {"matchLabels": self._selector(role)}
        spec = {"podSelector": selector, "policyTypes": types, "ingress": ingress}
        return _object("NetworkPolicy", self._metadata(role), spec=spec)

    def _from(self, role: str, port: int, *protocols: str) -> Object:
        return {
            "from": [{"podSelector": {"matchLabels": self._selector(role)}}],
            "ports": [{"port": port, "protocol": protocol} for protocol in protocols],
        }

    def _pod(self, role: str, ids: tuple[int, int]) -> Object:
        config = self._config
        context: Object = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
        if config.uid != "assigned":
            uid, gid = (config.uid, config.uid) if config.uid else ids
            context |= {"runAsUser": uid, "runAsGroup": gid, "fsGroup": gid}
        return {
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": _GRACE_SECONDS,
            "securityContext": context | {"fsGroupChangePolicy": "OnRootMismatch"},
            "volumes": [{"name": "keys", "secret": {"secretName": self._name(role)}}],
            "imagePullSecrets": [{"name": name} for name in config.image_pull_secrets],
            "nodeSelector": config.node_selector,
            "tolerations": msgspec.to_builtins(config.tolerations),
        }

    def _resources(self) -> Object:
        limits = _given(cpu=self._config.supervisor_cpu, memory=self._config.supervisor_memory)
        return {"requests": _REQUESTS, "limits": limits}

    def _own(self, name: str, words: list[str], mounts: list[Object]) -> Object:
        command = [*_PYTHON, f"{__package__}.{words[0]}", *words[1:]]
        address = {"fieldRef": {"fieldPath": "status.podIP"}}
        return self._container(name, self._config.nacre_image, command, mounts) | {
            "env": [{"name": places.ADDRESS_VARIABLE, "valueFrom": address}],
            "resources": self._resources(),
        }

    def _guest(
        self,
        name: str,
        image: Image,
        module: str,
        words: Sequence[str],
        mounts: list[Object],
        resources: Object,
    ) -> Object:
        """Nacre's code in the workload's image, without the libraries that this would preload."""
        command = bundle.command(places.BUNDLE, f"{__package__}.{module}", *words)
        fresh = "Always" if image.anonymous else ""  # a node may hold somebody's private image
        return self._container(name, image.reference, command, mounts) | {
            **_given(imagePullPolicy=fresh),
            "env": [{"name": name, "value": ""} for name in ("LD_PRELOAD", "LD_AUDIT")],
            "resources": resources,
        }

    def _container(self, name: str, image: str, command: list[str], mounts: list[Object]) -> Object:
        return {
            "name": name,
            "image": image,
            "imagePullPolicy": self._config.image_pull_policy,
            "command": [word.replace("$", "$$") for word in command],  # or `$(NAME)` is expanded
            "workingDir": "/",
            "volumeMounts": mounts,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
                "readOnlyRootFilesystem": True,
            },
        }


def _object(kind: str, metadata: Object, **fields: object) -> Object:
    return {"apiVersion": KINDS[kind][0], "kind": kind, "metadata": metadata, **fields}


def _mount(volume: str, path: str, **more: object) -> Object:
    return {"name": volume, "mountPath": path, **more}


def _keys() -> Object:
    return _mount("keys", places.KEYS, readOnly=True)


def _given(**fields: str) -> dict[str, str]:
    return {name: value for name, value in fields.items() if value}
