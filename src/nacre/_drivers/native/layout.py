"""Turns a spec into the launcher's steps, adding the files that every Linux program expects."""

import os
from collections.abc import Iterator, Sequence

from nacre._drivers.native.diagnose import check_host
from nacre._drivers.native.process import Launcher
from nacre._drivers.spec import RUNTIME_FOLDER, USER_NAME, USUAL_ACCOUNTS, Spec, passwd_row
from nacre._hints import NamedTuple
from nacre._workspace.view import UPPER, WORK, Mount

_HOSTNAME = "nacre"
_USUAL_TASKS = 4096  # processes and threads, so that no fork loop takes the whole machine's
_OWN_TASKS = 1  # pid 1 is counted too
_DEVICE_LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
    "/dev/ptmx": "pts/ptmx",
}


class Handles(NamedTuple):
    """Descriptors for the launcher, which a stored spec cannot hold."""

    cgroups: Sequence[int] = ()  # each command joins these
    locks: Sequence[int] = ()  # held until the sandbox's last process has ended


def etc_texts(spec: Spec) -> dict[str, str]:
    own = {
        "passwd": passwd_row(USER_NAME, spec.uid, spec.gid, spec.view.home),
        "group": f"{USER_NAME}:x:{spec.gid}:",
    }
    return {
        **{file: f"{root}\n{own[file]}\n{none}\n" for file, (root, none) in USUAL_ACCOUNTS.items()},
        "hostname": f"{_HOSTNAME}\n",
        "hosts": f"127.0.0.1 localhost {_HOSTNAME}\n::1 localhost ip6-localhost\n",
        "resolv.conf": "nameserver 127.0.0.1\n",
        "nsswitch.conf": "".join(
            f"{database}: files\n" for database in ("passwd", "group", "services", "protocols")
        )
        + "hosts: files dns\n",
    }


def send_layout(launcher: Launcher, spec: Spec, handles: Handles, **more: object) -> None:
    """Have the sandbox built. Its channel then says `ready` or `failed`. `more` is for the
    launcher of another driver."""
    system = os.uname()
    check_host(system.release, system.machine)
    fds, fields = [*handles.cgroups, *handles.locks], layout_fields(spec) | more
    launcher.channel.send("layout", fds, cgroups=len(handles.cgroups), **fields)


def layout_fields(spec: Spec) -> dict[str, object]:
    etc = etc_texts(spec)
    taken = {mount.path for mount in spec.view.mounts}
    steps = [
        *_mounts(spec),
        *(Mount("link", path, text) for path, text in _DEVICE_LINKS.items() if path not in taken),
        *(Mount("text", _runtime(name), text) for name, text in (etc | spec.texts).items()),
        *(Mount("system", _runtime(name), file) for name, file in spec.files.items()),
    ]
    if spec.image and not spec.view.shows("/etc"):  # it may lack the files to cover
        steps += [Mount("text", f"/etc/{name}") for name in etc]
    covers = {f"/etc/{name}": name for name in etc} | spec.covers
    return {
        "uid": spec.uid,
        "gid": spec.gid,
        "hostname": _HOSTNAME,
        "tasks": max(_USUAL_TASKS, spec.limits.pids if spec.limits else 0) + _OWN_TASKS,
        "steps": steps,
        "scratch": _runtime(".mounts"),
        "covers": {path: _runtime(name) for path, name in covers.items()},
        "sealed": spec.view.sealed,
        "pinned": spec.view.pinned,
        "hidden": [*spec.view.hidden, *spec.view.denied],
    }


def _mounts(spec: Spec) -> Iterator[Mount]:
    whole = _runtime(".mounts/image")
    if spec.image:
        yield from _overlay(whole, spec.image.root, spec.layers.get("/"), "image-parts")
    for number, mount in enumerate(spec.view.mounts):
        if mount.kind == "image":
            yield mount._replace(source=whole)
        elif mount.path in spec.layers:
            yield from _overlay(
                mount.path, mount.source, spec.layers[mount.path], f"layer-{number}"
            )
        else:
            yield mount


def _overlay(path: str, lower: str, layer: str | None, name: str) -> Iterator[Mount]:
    parts = _runtime(f".mounts/{name}")
    yield Mount("lower", f"{parts}/lower", lower)
    yield Mount("user" if layer else "upper", f"{parts}/layer", layer or "", True)
    folders = (f"{parts}/lower", f"{parts}/layer/{UPPER}", f"{parts}/layer/{WORK}")
    yield Mount("overlay", path, ":".join(folders), True)


def _runtime(name: str) -> str:
    return f"{RUNTIME_FOLDER}/{name}"
