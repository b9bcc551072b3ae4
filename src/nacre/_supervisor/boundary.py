"""The supervisor's check of a new sandbox. No command starts unless it passes."""

import os

from nacre._channel.local import Channel
from nacre._channel.message import ChannelError, Message
from nacre._hints import NamedTuple
from nacre._policy.model import Policy

NAMESPACES = ("user", "mnt", "pid", "net", "ipc", "uts")


class BoundaryError(Exception):
    """A protection is missing."""


class Boundary(NamedTuple):
    landlock: int  # the ABI in force, or 0
    notes: list[str]  # protections that are weaker than usual


def confirm(ready: Message, policy: Policy, read_only_devices: list[str]) -> Boundary:
    if ready.fields.get("pod") is not True:  # whose driver has proved the fence
        _confirm_apart(ready)
    if ready.get("uid", int) == 0:
        raise BoundaryError("the sandbox runs as root")
    landlock, notes = ready.get("landlock", int), ready.strings("notes")
    if not landlock:
        cause = "Landlock is off in this kernel"
        fix = "\n  add landlock to the lsm= list on the kernel's command line"
        if policy.landlock == "hard_requirement":
            raise BoundaryError(f"{cause}, and the policy makes it a hard_requirement{fix}")
        if read_only_devices:
            raise BoundaryError(f"{cause}, and only it keeps {read_only_devices[0]} read-only{fix}")
        notes.append(f"{cause}, so the mounts alone enforce the file policy{fix}")
    return Boundary(landlock, notes)


def _confirm_apart(ready: Message) -> None:
    namespaces = ready.get("namespaces", dict)
    for name in NAMESPACES:
        if name == "user" and ready.fields.get("capabilities") is False:
            continue  # that one is there to confine capabilities, and this pid 1 has none
        if namespaces.get(name) in (None, os.stat(f"/proc/self/ns/{name}").st_ino):
            raise BoundaryError(f"the sandbox has no {name} namespace of its own")
    if ready.get("routes", int):
        raise BoundaryError("the sandbox has a route out")


def resolve_binaries(channel: Channel, policy: Policy) -> dict[str, str]:
    """Where the policy's binaries lead inside. Asked before the agent can change any link."""
    if not (paths := binary_paths(policy)):
        return {}
    channel.send("resolve", paths=paths)
    return links_in(channel.receive(), paths)


def binary_paths(policy: Policy) -> list[str]:
    return sorted({b.path for rule in policy.rules for b in rule.binaries if "*" not in b.path})


def links_in(resolved: Message, paths: list[str]) -> dict[str, str]:
    real = resolved.strings("paths")
    if len(real) != len(paths):
        raise ChannelError("the wrong number of paths came back")
    return {path: target for path, target in zip(paths, real, strict=True) if path != target}
