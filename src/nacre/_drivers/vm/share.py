"""The host's side of the guest's files: the native driver's root, inside a root for QEMU.

Read-only, sealed, pinned and hidden paths are mounts of the host's, so no guest can lift them.
"""

import os

from nacre._channel.message import Message
from nacre._drivers.native import mounts
from nacre._drivers.native.mounts import NODEV, NOSUID
from nacre._drivers.native.rootfs import Root
from nacre._drivers.vm.inside import DEFAULT_MEMORY, GUESTS_OWN, SHARE, Step
from nacre._drivers.vm.programs import KVM
from nacre._sandbox.linux import syscall
from nacre._workspace.paths import within_any

_CLONE_NEWNS = 0x00020000
_SYSTEM = ("/bin", "/lib", "/lib64", "/usr", "/etc/ld.so.cache")


class _Bounded(Root):
    """Writes to an image that are not kept lie in the host's memory, outside the machine's."""

    def __init__(self, layout: Message) -> None:
        super().__init__(layout)
        self._size = str(layout.get("machine", dict)["memory"] or DEFAULT_MEMORY)

    def place(self, kind: str, path: str, source: str, writable: bool) -> None:
        if kind == "upper":
            self.trees[path] = mounts.new_filesystem("tmpfs", NOSUID | NODEV, size=self._size)
        super().place("home" if kind == "upper" else kind, path, source, writable)


class Share:
    def __init__(self, layout: Message, kvm: bool) -> None:
        self._layout = layout
        self._steps: list[Step] = layout.get("steps", list)
        steps = [_host(step) for step in self._steps]
        self.root = _Bounded(Message("layout", layout.fields | {"steps": steps}))
        guards = {"covers": {}, "sealed": [], "pinned": [], "hidden": [], "scratch": "/.mounts"}
        self._outer = Root(Message("layout", {"steps": _outer_steps(kvm), **guards}))

    def open_sources(self) -> None:
        self.root.open_sources()
        self._outer.open_sources()

    def enter(self) -> dict[str, object]:
        """Move into QEMU's root. Returns the guest's layout."""
        before = os.open("/proc/self/ns/mnt", os.O_RDONLY)
        syscall("unshare", _CLONE_NEWNS, about="namespaces")
        granted = dict(self.root.enter())
        tree = mounts.clone_tree(top := mounts.open_path("/"), 0, SHARE)
        syscall("setns", before, _CLONE_NEWNS, about="mount namespace")
        self._outer.enter()
        mounts.move_mount(tree, target := mounts.open_path(SHARE), SHARE)
        for fd in (before, tree, top, target):
            os.close(fd)
        hidden = [*self._layout.strings("hidden"), self._layout.get("scratch", str)]
        steps = [
            (kind, path, source if kind == "link" else "", writable)
            for kind, path, source, writable in self._steps
            if not within_any(path, hidden) or (path in granted and kind not in GUESTS_OWN)
        ]
        granted |= {path: writable for kind, path, _, writable in steps if kind in GUESTS_OWN}
        terms = ("uid", "gid", "hostname", "tokens", "grace")
        limits = {name: self._layout.fields["machine"][name] for name in ("cpu", "memory", "pids")}
        given = {name: value for name, value in self._layout.fields.items() if name in terms}
        return {**given, **limits, "steps": steps, "granted": list(granted.items())}


def _host(step: Step) -> Step:
    """Where the guest mounts something of its own, the host has only a mount point."""
    kind, path, _, _ = step
    if kind in GUESTS_OWN:
        return "text" if kind == "device" else "tmpfs", path, "", False
    return step


def _outer_steps(kvm: bool) -> list[Step]:
    devices = ["/dev/null", "/dev/urandom", *([KVM] if kvm else [])]
    return [
        *(
            ("link", path, os.readlink(path), False)
            if os.path.islink(path)
            else ("system", path, path, False)
            for path in filter(os.path.exists, _SYSTEM)
        ),
        *(("device", path, path, True) for path in devices),
        ("devpts", "/dev/pts", "", True),
        ("link", "/dev/ptmx", "pts/ptmx", False),
        ("proc", "/proc", "", False),
        ("tmpfs", "/var/run", "", True),  # for virtiofsd's pid file
        ("tmpfs", SHARE, "", False),
    ]
