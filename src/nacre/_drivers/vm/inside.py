"""In the guest: the namespaces, root and pid 1 that the native driver would make on the host."""

import _socket
import os
import resource
import select
import signal
import stat

from nacre._channel.local import Channel, Reporting
from nacre._channel.message import Message
from nacre._drivers.cpu import quota
from nacre._drivers.native import mounts, network
from nacre._drivers.native.mounts import NODEV, NOSUID, RDONLY
from nacre._sandbox.init import Init
from nacre._sandbox.linux import CLONE_NEWUSER, PR_SET_DUMPABLE, prctl, syscall, write_file
from nacre._sandbox.resident import Resident

Step = tuple[str, str, str, bool]

PORT, TAG = "nacre", "share"  # the names of the two devices
SHARE, CGROUPS, MODULES, TOKEN = "/share", "/sys/fs/cgroup", "/modules", "/token"
GUESTS_OWN = ("tmpfs", "proc", "devpts", "device")  # every other kind of step is in the share
NAMESPACES = 0x6E020000  # mount, cgroup, UTS, IPC, pid and network
DEFAULT_MEMORY = 2 << 30
_DESCRIPTORS = 1 << 19


def run(monitor: Channel) -> None:
    """Never returns."""
    try:
        with Reporting(monitor):
            _launch(monitor, monitor.receive())
    finally:
        os._exit(0)


def raise_descriptor_limit() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (_DESCRIPTORS, _DESCRIPTORS))


def _launch(monitor: Channel, layout: Message) -> None:
    os.umask(0o022)
    given, door = layout.take_fd(), _limit(layout)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, _DESCRIPTORS))
    _become(layout.get("uid", int), layout.get("gid", int))
    syscall("unshare", NAMESPACES, about="namespaces")
    if first := os.fork():
        os.close(given)
        select.select([monitor.fileno(), os.pidfd_open(first)], [], [])
        os.kill(first, signal.SIGKILL)
        os.waitpid(first, 0)
        return
    os.setsid()
    _socket.sethostname(layout.get("hostname", str))
    network.configure()
    write_file("/proc/sys/user/max_user_namespaces", "0")
    _enter_root(layout.get("steps", list))
    os.umask(layout.get("umask", int))
    init = Init(layout.get("granted", list), layout.strings("notes"), [door])
    # Another kernel counts them, so one may happen to have the number of the supervisor's own.
    numbers = init.boundary["namespaces"]
    assert isinstance(numbers, dict)
    init.boundary["namespaces"] = {name: f"guest {number}" for name, number in numbers.items()}
    if "tokens" in layout.fields:
        return Resident(init, given, layout).serve(monitor)
    monitor.send("built")
    monitor.close()
    init.serve(Channel(given))


def _limit(layout: Message) -> int:
    """A cgroup for the commands. The machine's own size is what holds if this kernel does not."""
    cpu, pids = layout.get("cpu", int), layout.get("pids", int)
    wanted = {
        "cpu": quota(cpu),
        "memory": layout.get("memory", int) or DEFAULT_MEMORY,
        "pids": pids,
    }
    os.mkdir(group := f"{CGROUPS}/commands")
    for name, value in wanted.items():
        if value:
            write_file(f"{CGROUPS}/cgroup.subtree_control", f"+{name}")
            write_file(f"{group}/{name}.max", str(value))
    return os.open(f"{group}/cgroup.procs", os.O_WRONLY)


def _become(uid: int, gid: int) -> None:
    """The share's owner, with every capability in a user namespace of its own."""
    os.setgroups([])
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)
    prctl(PR_SET_DUMPABLE, 1)
    syscall("unshare", CLONE_NEWUSER, about="user namespace")
    write_file("/proc/self/setgroups", "deny")
    write_file("/proc/self/uid_map", f"{uid} {uid} 1")
    write_file("/proc/self/gid_map", f"{gid} {gid} 1")


def _enter_root(steps: list[Step]) -> None:
    """The share, with our own file systems on it, and on those what the share has below them."""
    mounts.stop_propagation()
    root = _clone(SHARE, NOSUID | NODEV)
    top = "/dev/pts"  # any folder will do to build on
    _attach(os.dup(root), top)
    holders: dict[str, str] = {}
    closed = []
    for kind, path, source, writable in steps:
        holder = max((p for p in holders if path.startswith(p + "/")), key=len, default="")
        ours, place = holders.get(holder) == "tmpfs", top + path
        if ours:
            os.makedirs(os.path.dirname(place), exist_ok=True)
            if kind == "link":
                os.symlink(source, place)
        if kind == "link":
            continue
        holders[path] = kind
        if kind in GUESTS_OWN or ours:
            tree = _tree(kind, path, writable)
            if ours and stat.S_ISDIR(os.fstat(tree).st_mode):
                os.makedirs(place, exist_ok=True)
            elif ours:
                os.mknod(place)
            closed += [os.dup(tree)] if kind == "tmpfs" and not writable else []
            _attach(tree, place)
    mounts.pivot_root(root)
    os.close(root)
    for mount in closed:
        mounts.make_read_only(mount)
        os.close(mount)


def _tree(kind: str, path: str, writable: bool) -> int:
    if kind == "device":
        return _clone(path, RDONLY | NOSUID)
    if kind in GUESTS_OWN:
        return mounts.own_filesystem(kind, writable)
    return _clone(SHARE + path, NOSUID | NODEV)


def _clone(path: str, attributes: int) -> int:
    tree = mounts.clone_tree(fd := mounts.open_path(path), attributes, path)
    os.close(fd)
    return tree


def _attach(tree: int, path: str) -> None:
    mounts.move_mount(tree, target := mounts.open_path(path), path)
    os.close(tree)
    os.close(target)
