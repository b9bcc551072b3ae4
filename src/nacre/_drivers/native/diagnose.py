"""When the host refuses a sandbox: the cause, and one fix."""

import errno
import os
import re
import sys
from collections.abc import Callable

from nacre._drivers.spec import DriverError
from nacre._workspace.paths import read_start

OLDEST_KERNEL = (5, 19)
_MACHINES = ("x86_64", "aarch64")
_REFUSALS = (errno.EPERM, errno.EACCES, errno.ENOSPC)

# A setting under /proc/sys, the value that forbids a sandbox, the cause and the fix.
_SETTINGS = (
    *(
        (
            f"user/max_{kind}_namespaces",
            "0",
            f"{kind} namespaces are turned off (user.max_{kind}_namespaces is 0)",
            f"run: sudo sysctl user.max_{kind}_namespaces=16384",
        )
        for kind in ("user", "mnt", "pid", "net", "ipc", "uts", "cgroup")
    ),
    (
        "kernel/unprivileged_userns_clone",
        "0",
        "only root may make user namespaces (kernel.unprivileged_userns_clone is 0)",
        "run: sudo sysctl kernel.unprivileged_userns_clone=1",
    ),
    (
        "kernel/apparmor_restrict_unprivileged_userns",
        "1",
        "AppArmor restricts user namespaces, as on Ubuntu 24.04 and later",
        "run: nacre doctor --apparmor-profile | sudo tee /etc/apparmor.d/nacre"
        " && sudo apparmor_parser -r /etc/apparmor.d/nacre",
    ),
)


def _setting(name: str) -> str:
    return read_start(f"/proc/sys/{name}", 64).strip()


def is_too_old(release: str) -> bool:
    numbers = "".join(each if each.isdigit() else " " for each in release).split()
    return tuple(map(int, numbers[:2])) < OLDEST_KERNEL


def check_host(release: str, machine: str, setting: Callable[[str], str] = _setting) -> None:
    """Refuse a host on which a sandbox would start but not work."""
    if machine not in _MACHINES:
        raise DriverError(f"the {machine} architecture is not supported: use x86-64 or arm64")
    if is_too_old(release):
        raise DriverError(
            f"Linux {release} is too old to hold a program's connections\n"
            "  upgrade to Linux 5.19 or later (on Ubuntu 22.04: linux-generic-hwe-22.04)"
        )
    if setting("kernel/yama/ptrace_scope") == "3":
        raise DriverError(
            "no process may inspect another (kernel.yama.ptrace_scope is 3), so Nacre cannot "
            "tell which program connects\n  set it to 2 or lower, and reboot"
        )


def explain(code: int, detail: str, setting: Callable[[str], str] = _setting) -> DriverError:
    """The launcher's failure, with the host's likely reason."""
    lines = [f"cannot build the sandbox: {detail}"]
    if code in _REFUSALS and re.match(
        r"clone|unshare|setns|fsmount\(proc|/proc/(sys/|\w+/(setgroups|.id_map))", detail
    ):
        causes = [row[2:] for row in _SETTINGS if setting(row[0]) == row[1]]
        lines += causes[0] if causes else (
            "the host refuses new namespaces, as a container or a chroot usually does",
            "run nacre outside it, or start the container with "
            "--security-opt seccomp=unconfined --security-opt systempaths=unconfined",
        )  # fmt: skip
    if re.match(r"fs\w+\((overlay|userxattr)", detail):
        lines.append(
            "--review and --from need the kernel's overlay file system, and --review needs "
            "XDG_STATE_HOME on a local disk that is not itself an overlay"
        )
    return DriverError("\n  ".join(lines))


def apparmor_profile(command: str = "") -> str:
    """The shipped profile, attached to this installation's `nacre` command."""
    with open(os.path.join(os.path.dirname(__file__), "nacre.apparmor"), encoding="utf-8") as file:
        template = file.read()
    path = os.path.realpath(command or sys.argv[0])
    return template.replace("/usr/local/bin/nacre", re.sub(r'["\\*?\[\]{}^@]', r"\\\g<0>", path))
