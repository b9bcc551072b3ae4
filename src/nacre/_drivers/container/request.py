"""The container that the engine is asked for. Whoever can list containers can read all of it."""

from collections.abc import Mapping, Sequence
from typing import Any

from nacre._channel.message import Message
from nacre._drivers import bundle, cpu
from nacre._drivers.container import inside
from nacre._drivers.container.engine import Engine
from nacre._drivers.container.identity import OUTPOST_ID, Identity
from nacre._drivers.container.plan import Plan
from nacre._drivers.container.stage import Stage
from nacre._drivers.spec import DriverError

LABEL = "nacre.sandbox"
_OUTPOST = ("/opt/nacre/bin/python", "-I", "-X", "utf8", "-m", "nacre._drivers.outpost")
_GPUS = "nvidia.com/gpu=all"
_EVERY_CONTAINER = {
    "Healthcheck": {"Test": ["NONE"]},  # it would run outside Landlock and our filter
    "WorkingDir": "/",
    "Labels": {LABEL: "true"},
    "StopSignal": "9",
    "StopTimeout": 0,
}
_EVERY_HOST = {
    "CapDrop": ["ALL"],
    # SELinux would keep a labelled container from the work folder, and from our socket.
    "SecurityOpt": ["no-new-privileges", "label=disable"],
    "ReadonlyRootfs": True,
    "IpcMode": "private",
    "Init": False,
    "AutoRemove": True,
    "LogConfig": {"Type": "none"},
}


def create(stage: Stage, terms: Message, plan: Plan, who: Identity, hostname: str) -> None:
    engine = stage.engine
    asked = _request(engine, terms, plan, who, hostname)
    if engine.name == "podman" and terms.get("gpu", bool):
        engine.call("POST", "/libpod/containers/create", _with_gpus(asked) | {"name": stage.name})
    else:
        engine.call("POST", "/containers/create", asked, name=stage.name)


def create_outpost(
    stage: Stage,
    terms: Message,
    name: str,
    arguments: Sequence[str],
    mounts: Sequence[Mapping[str, object]],
    network: str,
) -> None:
    """A container of Nacre's image. Its stdin closes, and so it ends, when we stop attaching."""
    asked = {
        "Image": terms.get("supervisor_image", str),
        "Entrypoint": _OUTPOST,
        "Cmd": arguments,
        "User": f"{OUTPOST_ID}:{OUTPOST_ID}",
        "OpenStdin": True,
        "StdinOnce": True,
        "AttachStdin": True,
        **_EVERY_CONTAINER,
        "HostConfig": {
            **_EVERY_HOST,
            "NetworkMode": network,
            "UsernsMode": "host",
            "Mounts": mounts,
            "Tmpfs": {"/tmp": "size=64m"},  # the TLS library reads a certificate through a file
            "Ulimits": [{"Name": "core", "Soft": 0, "Hard": 0}],  # a dump would hold the keys
        },
    }
    stage.engine.call("POST", "/containers/create", asked, name=name)


def _request(
    engine: Engine, terms: Message, plan: Plan, who: Identity, hostname: str
) -> dict[str, Any]:
    limits = terms.get("limits", dict)
    host: dict[str, Any] = {
        "NetworkMode": "none",
        **_EVERY_HOST,
        "Sysctls": {"net.ipv4.ip_unprivileged_port_start": "0"},
        "Devices": [_device(path) for path in plan.devices],
        "Memory": limits["memory"],
        "MemorySwap": limits["memory"],
        "CpuPeriod": limits["cpu"] and cpu.PERIOD,
        "CpuQuota": cpu.quota(limits["cpu"]),
        "PidsLimit": limits["pids"] + 1 if limits["pids"] else None,  # pid 1 counts too
    }
    if engine.name == "docker":
        host |= _for_docker(plan, who, terms.get("gpu", bool))
    else:
        host |= _for_podman(plan, who, engine.rootless)
    program, *arguments = bundle.command(inside.BUNDLE, inside.__name__)
    return {
        "Image": terms.get("image", str),
        "Entrypoint": [program],
        "Cmd": arguments,
        # The image's variables are for the agent. Here they could load its code into pid 1.
        "Env": [f"{name}=" for name in terms.strings("image_variables")],
        "User": f"{who.uid}:{who.gid}",
        "Hostname": hostname,
        **_EVERY_CONTAINER,
        "HostConfig": host,
    }


def _device(path: str) -> dict[str, str]:
    return {"PathOnHost": path, "PathInContainer": path, "CgroupPermissions": "rw"}


def _tmpfs(plan: Plan, more: str) -> dict[str, str]:
    return {
        path: f"rw,exec,nosuid,nodev,size=50%,{f'mode=1777,{more}' if writable else 'mode=755'}"
        for path, writable in plan.tmpfs.items()
    }


def _for_docker(plan: Plan, who: Identity, gpu: bool) -> dict[str, Any]:
    return {
        "UsernsMode": "host",  # remapped, the agent would not own the work folder
        "Tmpfs": _tmpfs(plan, f"uid={who.uid},gid={who.gid}"),
        "Mounts": [
            {"Type": "bind", "Source": bind.source, "Target": path, "ReadOnly": not bind.writable}
            for path, bind in plan.binds.items()
        ],
        "DeviceRequests": [{"Driver": "cdi", "DeviceIDs": [_GPUS]}] if gpu else [],
    }


def _for_podman(plan: Plan, who: Identity, rootless: bool) -> dict[str, Any]:
    """It joins each mount's parts into one text, and takes that apart again."""
    paths = [*plan.binds, *(bind.source for bind in plan.binds.values())]
    if path := next((path for path in paths if ":" in path), None):
        raise DriverError(
            f"with Podman, a colon in a shared or guarded path is not supported: {path}"
        )
    return {
        "UsernsMode": f"keep-id:uid={who.uid},gid={who.gid}" if rootless else "host",
        "Tmpfs": {
            path: f"{text.rstrip(',')},notmpcopyup" for path, text in _tmpfs(plan, "").items()
        },
        "Binds": [
            f"{bind.source}:{path}:{'rw' if bind.writable else 'ro'}"
            for path, bind in plan.binds.items()
        ],
    }


def _with_gpus(asked: dict[str, Any]) -> dict[str, Any]:
    """The same in Podman's own terms: in Docker's, Podman 4 takes no CDI name."""
    host = asked["HostConfig"]
    binds = [("bind", *f"{text},rbind".split(":")) for text in host["Binds"]]
    tmpfs = [("tmpfs", "tmpfs", *entry) for entry in host["Tmpfs"].items()]
    mapping, _, ids = host["UsernsMode"].partition(":")
    limits = {
        "memory": host["Memory"] and {"limit": host["Memory"], "swap": host["MemorySwap"]},
        "cpu": host["CpuQuota"] and {"quota": host["CpuQuota"], "period": host["CpuPeriod"]},
        "pids": host["PidsLimit"] and {"limit": host["PidsLimit"]},
    }
    return {
        "image": asked["Image"],
        "entrypoint": asked["Entrypoint"],
        "command": asked["Cmd"],
        "unsetenvall": True,
        "healthconfig": asked["Healthcheck"],
        "user": asked["User"],
        "work_dir": asked["WorkingDir"],
        "hostname": asked["Hostname"],
        "labels": asked["Labels"],
        "stop_signal": int(asked["StopSignal"]),
        "stop_timeout": asked["StopTimeout"],
        "netns": {"nsmode": host["NetworkMode"]},
        "userns": {"nsmode": mapping, "value": ids},
        "cap_drop": host["CapDrop"],
        "no_new_privileges": True,
        "selinux_opts": ["disable"],
        "read_only_filesystem": host["ReadonlyRootfs"],
        "remove": host["AutoRemove"],
        "sysctl": host["Sysctls"],
        "resource_limits": {name: limit for name, limit in limits.items() if limit} or None,
        "devices": [
            {"path": path} for path in (_GPUS, *(d["PathOnHost"] for d in host["Devices"]))
        ],
        "mounts": [
            {"type": kind, "source": source, "destination": path, "options": options.split(",")}
            for kind, source, path, options in (*binds, *tmpfs)
        ],
    }
