"""The settings of a virtual machine, and whether this host can run one."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping

from nacre._drivers.limits import Limits
from nacre._drivers.spec import DriverError, Spec
from nacre._drivers.vm.kernel import ADVICE, Kernel, find_kernel
from nacre._drivers.vm.programs import KVM, NO_KVM
from nacre._workspace.places import state_folder

_QEMU = "qemu-system-x86_64"
_PATH = "/usr/local/bin:/usr/bin:/usr/libexec:/usr/lib/qemu:/usr/lib"  # no agent can write these
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")  # the guest has its own of these


def machine_field(spec: Spec, limits: Limits, environ: Mapping[str, str]) -> dict[str, object]:
    """What the layout has under `machine`. The guest enforces the limits, so give no cgroups."""
    for mount in spec.view.mounts:
        if mount.kind == "device" and mount.path.removeprefix("/dev/") not in _DEVICES:
            raise DriverError(f"the host's {mount.path} in a virtual machine is not supported")
    qemu, virtiofsd, kernel = _qemu(), _virtiofsd(), _kernel(environ)
    for path in filter(spec.view.can_write, (kernel.path, *kernel.modules)):
        raise DriverError(f"the agent could replace {path}, and so its next kernel{ADVICE}")
    return {
        "qemu": qemu,
        "virtiofsd": virtiofsd,
        "virtiofsd_options": re.findall(r"--[a-z-]+", _output(virtiofsd, "--help")),
        "kernel": kernel.path,
        "modules": kernel.modules,
        "emulate": _must_emulate(environ),
        "bundles": f"{state_folder(environ)}/bundles",
        **limits._asdict(),
    }


def check(environ: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """(ok, warn or FAIL; a line) for each thing that a machine needs. It boots none."""

    def qemu() -> str:
        if "vhost-user-fs-pci" not in _output(path := _qemu(), "-accel", "tcg", "-device", "help"):
            raise DriverError(f"{path} was built without virtiofs")
        return _output(path, "--version").partition("\n")[0]

    def kernel() -> str:
        found = _kernel(environ)
        return f"guest kernel: Linux {found.release}, {found.path}"

    checks: list[Callable[[], str]] = [kernel, qemu, lambda: f"virtiofsd: {_virtiofsd()}"]
    for examine in checks:
        try:
            yield "ok", examine()
        except DriverError as error:
            yield "FAIL", str(error)
    if _must_emulate(environ):
        yield "ok", "software emulation, as NACRE_VM_EMULATE asks"
    elif os.geteuid() and os.access(KVM, os.R_OK | os.W_OK):
        yield "ok", "KVM"
    else:
        yield "warn", f"{NO_KVM}\n  run nacre as an ordinary user in the kvm group"


def _must_emulate(environ: Mapping[str, str]) -> bool:
    return environ.get("NACRE_VM_EMULATE", "").strip().lower() not in ("", "0", "false", "no")


def _kernel(environ: Mapping[str, str]) -> Kernel:
    return find_kernel(environ.get("NACRE_VM_KERNEL") or f"/boot/vmlinuz-{os.uname().release}")


def _qemu() -> str:
    if (machine := os.uname().machine) != "x86_64":
        raise DriverError(f"the vm driver is not supported on {machine}")
    return _find(_QEMU, "qemu-system-x86")


def _virtiofsd() -> str:
    return _find("virtiofsd", "virtiofsd, or on Debian 12 qemu-system-common")


def _find(program: str, package: str) -> str:
    if path := shutil.which(program, path=_PATH):
        return os.path.realpath(path)
    raise DriverError(f"the vm driver needs {program}\n  install the package {package}")


def _output(*argv: str) -> str:
    try:
        done = subprocess.run(argv, input=b"", capture_output=True, env={}, cwd="/", timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise DriverError(f"cannot run {argv[0]}: {error}") from None
    return done.stdout.decode(errors="replace")
