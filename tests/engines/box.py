"""The box: the only place where a container engine, a kubelet or QEMU runs.

`enter()` moves the *whole calling process* into it, so whatever is started afterwards, by a test,
by `nacre` or by a gateway, is in the box too. All of it shares the lab's network (`tests/lab`: no
route out) and sees the same pids and files, so the lab's fixtures work unchanged.

    Processes   Own pid, IPC, UTS and cgroup namespaces. When the caller ends, everything does.
    Files       `/run`, `/dev/shm` and `/var/{lib,log,cache,tmp}` start empty, and changes to `/etc`
                and `/opt` stay in the box. `/dev/kvm` and vsock are covered, so QEMU emulates.
    Settings    The host-wide sysctls that dockerd and the kubelet write are covered by copies.

It needs root, and `scripts/engines` to have run. From pytest, name only paths in `tests/engines`,
without `-n`; `conftest.py` then enters the box, and lists the fixtures. From a program:

    box.enter()                        # first, before any thread; enters the lab too
    docker = box.docker()              # or podman, rootless_podman, distant_docker; each once
    docker.cli("run", "--rm", "--network=none", box.BUSYBOX, "true")

An `Engine` has `.name`, `.socket`, `.env` (add it to a command's environment to select the engine),
`.uid`, `.as_owner` (a prefix that runs a command as its user) and `.cli(*args, **options)`.
It holds the images `BUSYBOX` and `DEBIAN`. `archive("busybox")` and `kernel("6.12")` give paths in
`.engines/`, and `folder()` a short one that every user can read, removed with the box.

To look around by hand: `python -m tests.engines.box bash`.
"""

import contextlib
import functools
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from tests.lab import namespaces
from tests.lab.namespaces import MS_BIND, MS_REC, _call, _mount

BUILT = Path(__file__).parents[2] / ".engines"
BUSYBOX = "localhost/busybox:test"
DEBIAN = "localhost/debian:test"
DISTANT = "tcp://127.0.0.1:2376"
DISTANT_DISK = Path("/var/lib/distant")  # what that engine has as /mnt
ROOTLESS_UID = 2000
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

CGROUPS = Path("/sys/fs/cgroup")
HOST_WIDE = (
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
)
CLONE_NEWCGROUP, CLONE_NEWUTS, CLONE_NEWIPC = 0x02000000, 0x04000000, 0x08000000
CLONE_NEWPID = 0x20000000
MS_RDONLY, MS_SHARED = 0x1, 0x100000
PR_SET_PDEATHSIG = 1

_OFFLINE = ("--bridge=none", "--iptables=false", "--ip-forward=false")
_folder: Path | None = None


def inside() -> bool:
    return _folder is not None


def folder() -> Path:
    if _folder is None:
        raise RuntimeError("this process is not in the box: call box.enter() first")
    return _folder


def archive(name: str) -> Path:
    return BUILT / f"{name}.tar"


def kernel(version: str) -> Path:
    """Holds `vmlinuz`, `boot/config-*` and `lib/modules/*`."""
    return BUILT / "kernels" / version


def enter() -> None:
    """Returns in a descendant. The caller stays outside, to clean up and to pass the status on."""
    global _folder
    if not namespaces.inside():
        namespaces.enter()
    state = Path(tempfile.mkdtemp(prefix="box-", dir="/tmp"))
    state.chmod(0o755)
    groups = _make_cgroups(f"nacre-{state.name}")
    sys.stdout.flush()
    own = os.open("/proc/self/ns/pid", os.O_RDONLY)
    ending, alive = os.pipe()  # only pid 1 keeps `alive`
    _call("unshare", CLONE_NEWPID)
    if init := os.fork():
        _call("setns", own, CLONE_NEWPID)
        os.close(alive)
        _watch(init, ending, state, groups)
    os.close(own)
    os.close(ending)
    _call("prctl", PR_SET_PDEATHSIG, signal.SIGKILL)
    for group in groups:
        (group / "cgroup.procs").write_text("0")
    _call("unshare", namespaces.CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC)
    socket.sethostname("localhost")
    _cover_files(state)
    _cover_kernel()
    _mount("none", "/", flags=MS_REC | MS_SHARED)  # engines ask for it; the lab cut the host off
    if caller := os.fork():
        _reap_until(caller)
    os.close(alive)
    _folder = state


def enter_for(config: Any, tests: Path) -> None:
    """Enters if pytest runs as root, in one process, and only on what is in the folder `tests`."""
    named = [Path(argument.partition("::")[0]).resolve() for argument in config.args]
    alone = all(path.is_relative_to(tests.resolve()) for path in named)
    parallel = hasattr(config, "workerinput") or config.getoption("numprocesses", None)
    if os.geteuid() == 0 and alone and not parallel:
        enter()


def rejoin(state: Path) -> None:
    """For a process of a box that has made a new lab since: goes back to the box's network."""
    global _folder
    assert Path("/run/proc/whole").is_mount(), "this process is not in a box"
    with open("/proc/1/ns/net") as network:
        _call("setns", network.fileno(), namespaces.CLONE_NEWNET)
    _folder = state


def _hierarchies() -> Iterator[tuple[str, Path, str]]:
    """The controllers of each, where it is mounted, and this process's cgroup in it."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    for line in lines:
        _, controllers, own = line.split(":", 2)
        name = controllers.removeprefix("name=") or ("unified" if len(lines) > 1 else "")
        yield controllers, CGROUPS / name, own.lstrip("/")


def _make_cgroups(name: str) -> list[Path]:
    groups = [mounted / own / name for _, mounted, own in _hierarchies()]
    for group in groups:
        group.mkdir()
        for setting in ("cpuset.cpus", "cpuset.mems"):  # version 1 starts them empty
            if (group / "tasks").exists() and (group / setting).exists():
                (group / setting).write_text((group.parent / setting).read_text())
    return groups


def _watch(init: int, ending: int, state: Path, groups: list[Path]) -> NoReturn:
    process = os.pidfd_open(init)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to the box as well
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: signal.pidfd_send_signal(process, signal.SIGKILL))
    os.read(ending, 1)
    # pid 1 is gone only after all the others, and one that version 1 has frozen cannot even die.
    while not select.select([process], [], [], 0.05)[0]:
        for group in groups:
            with contextlib.suppress(OSError):
                for freezer in group.rglob("freezer.state"):
                    freezer.write_text("THAWED")
    status = os.waitstatus_to_exitcode(os.waitpid(init, 0)[1])
    for group in groups:
        for path, _, _ in os.walk(group, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(path)
    shutil.rmtree(state, ignore_errors=True)
    os._exit(status & 0xFF)


def _reap_until(caller: int) -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    while (ended := os.wait())[0] != caller:
        pass
    os._exit(os.waitstatus_to_exitcode(ended[1]) & 0xFF)


def _mount_with(kind: str, target: str | Path, options: str) -> None:
    _call("mount", kind.encode(), os.fsencode(target), kind.encode(), 0, options.encode())


def _cover_files(state: Path) -> None:
    _mount_with("tmpfs", "/run", "mode=755")
    _mount_with("tmpfs", "/dev/shm", "mode=1777")
    for name in ("lib", "log", "cache", "tmp"):
        (state / "var" / name).mkdir(parents=True)
        _mount(state / "var" / name, f"/var/{name}", flags=MS_BIND)
    os.chmod("/var/tmp", 0o1777)
    (lab := state / "lab").mkdir()  # an overlay leaves out the files that the lab mounted
    _mount("/etc", lab, flags=MS_BIND | MS_REC)
    for name in ("etc", "opt"):
        upper, work = state / name, state / f"{name}.work"
        upper.mkdir()
        work.mkdir()
        _mount_with("overlay", f"/{name}", f"lowerdir=/{name},upperdir={upper},workdir={work}")
    for name in ("hosts", "resolv.conf", "nsswitch.conf"):
        if Path("/etc", name).exists():
            _mount(lab / name, f"/etc/{name}", flags=MS_BIND)
    _call("umount2", bytes(lab), namespaces.MNT_DETACH)
    for device in ("/dev/kvm", "/dev/vsock", "/dev/vhost-vsock"):
        if os.path.exists(device):
            _mount("/dev/null", device, flags=MS_BIND)


def _cover_kernel() -> None:
    _mount("proc", "/proc", "proc")
    os.mkdir("/run/proc", 0o700)  # a user namespace may mount proc only while one is uncovered
    os.mkdir("/run/proc/whole")
    _mount("proc", "/run/proc/whole", "proc")
    for setting in HOST_WIDE:
        copy = Path("/run/proc", setting.replace("/", "."))
        copy.write_text(Path("/proc/sys", setting).read_text())
        _mount(copy, f"/proc/sys/{setting}", flags=MS_BIND)
    _call("umount2", bytes(CGROUPS), namespaces.MNT_DETACH)
    _mount("sysfs", "/sys", "sysfs", MS_RDONLY)
    _mount_with("tmpfs", CGROUPS, "mode=755")
    for controllers, mounted, _ in _hierarchies():
        mounted.mkdir(exist_ok=True)
        options = f"none,{controllers}" if controllers.startswith("name=") else controllers
        _mount_with("cgroup" if controllers else "cgroup2", mounted, options)


class Engine(NamedTuple):
    name: str
    socket: Path
    env: dict[str, str]
    uid: int = 0

    @property
    def as_owner(self) -> list[str]:
        ids = [f"--reuid={self.uid}", f"--regid={self.uid}", "--init-groups"]
        return ["/usr/bin/setpriv", *ids] if self.uid else []

    def cli(self, *arguments: object, **options: Any) -> subprocess.CompletedProcess[Any]:
        """The engine's own command. A failure raises, with its message, unless `check=False`."""
        check = options.pop("check", True)
        options = {"capture_output": True, "text": True, "timeout": 120, "cwd": "/", **options}
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        done = subprocess.run(self._command(*arguments), **options)
        if check and done.returncode:
            raise RuntimeError(f"{self.name} {arguments}: {done.stderr}")
        return done

    def _command(self, *arguments: object, program: str = "") -> list[str]:
        variables = {"PATH": PATH, "HOME": self.socket.parent, **self.env}
        clean = ["env", "-i", *(f"{name}={value}" for name, value in variables.items())]
        return [*self.as_owner, *clean, program or self.name.split("-")[-1], *map(str, arguments)]


@functools.cache
def docker() -> Engine:
    engine = _engine("docker")
    return _start(engine, "dockerd", f"--host=unix://{engine.socket}", *_OFFLINE)


@functools.cache
def distant_docker() -> Engine:
    """On TCP, with client certificates. It has no folder in common with its clients but the
    system's, and keeps its own where they find nothing."""
    import trustme

    engine, ca = _engine("distant-docker"), trustme.CA()
    home, disk = engine.socket.parent, DISTANT_DISK
    (disk / "data").mkdir(parents=True)
    for place, identity in ((home, "client.example"), (disk, "127.0.0.1")):
        issued = ca.issue_cert(identity)
        ca.cert_pem.write_to_path(place / "ca.pem")
        issued.cert_chain_pems[0].write_to_path(place / "cert.pem")
        issued.private_key_pem.write_to_path(place / "key.pem")
    engine.env.update(DOCKER_HOST=DISTANT, DOCKER_TLS_VERIFY="1", DOCKER_CERT_PATH=str(home))
    script = f"""
        mount --bind {disk} /mnt
        for own in /tmp /run /home /root /var/tmp /var/lib; do mount -t tmpfs own $own; done
        mount --make-rshared /
        exec dockerd --host={DISTANT} --host=unix:///mnt/api.sock --data-root=/mnt/data \\
            {" ".join(_OFFLINE)} --tlsverify \\
            --tlscacert=/mnt/ca.pem --tlscert=/mnt/cert.pem --tlskey=/mnt/key.pem
    """
    return _start(engine, "unshare", "--mount", "sh", "-ec", script)


@functools.cache
def podman() -> Engine:
    engine = _engine("podman")
    return _start(engine, "podman", "system", "service", "--time=0", f"unix://{engine.socket}")


@functools.cache
def rootless_podman() -> Engine:
    """Its user exists only in the box. On cgroup version 1 it ignores limits."""
    runtime = f"/run/user/{ROOTLESS_UID}"
    engine = _engine("rootless-podman", ROOTLESS_UID, XDG_RUNTIME_DIR=runtime)
    home = engine.socket.parent
    subprocess.run(["/usr/sbin/useradd", f"-u{ROOTLESS_UID}", "-M", f"-d{home}", "box"], check=True)
    os.makedirs(runtime, 0o700)
    for path in (home, runtime):
        os.chown(path, ROOTLESS_UID, ROOTLESS_UID)
    engine.env["STORAGE_DRIVER"] = "overlay"  # else each container copies its whole image
    return _start(engine, "podman", "system", "service", "--time=0", f"unix://{engine.socket}")


def _engine(name: str, uid: int = 0, **env: str) -> Engine:
    (folder() / name).mkdir()
    path = folder() / name / "api.sock"
    return Engine(name, path, {"DOCKER_HOST": f"unix://{path}", **env}, uid)


def _start(engine: Engine, program: str, *arguments: str) -> Engine:
    log = engine.socket.with_name("log")
    with log.open("w") as output:
        daemon = subprocess.Popen(
            engine._command(*arguments, program=program),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd="/",
            start_new_session=True,
        )
    _daemons.append(daemon)
    deadline = time.monotonic() + 90
    while not _listens(engine) or engine.cli("info", check=False).returncode:
        if daemon.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"{engine.name} did not start:\n{log.read_text()}")
        time.sleep(0.1)
    for name, reference in (("busybox", BUSYBOX), ("debian", DEBIAN)):
        with archive(name).open("rb") as root:
            engine.cli("import", "-", reference, stdin=root)
    return engine


def _listens(engine: Engine) -> bool:
    return engine.env["DOCKER_HOST"] == DISTANT or engine.socket.exists()


_daemons: list[subprocess.Popen[bytes]] = []  # they end with the box

if __name__ == "__main__":
    enter()
    os.execvp(sys.argv[1], sys.argv[1:])
