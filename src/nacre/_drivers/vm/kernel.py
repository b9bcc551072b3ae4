"""A guest kernel: its version, and the modules that it needs to reach the host."""

import os
import re
from typing import NamedTuple

from nacre._drivers.native.diagnose import is_too_old
from nacre._drivers.spec import DriverError
from nacre._workspace.paths import names_in, read_start

ADVICE = "\n  set NACRE_VM_KERNEL to a guest kernel: see docs/vm.md"
_NEEDED = ("virtio_pci", "virtio_console", "virtiofs")
_THEIR_PARTS = ("virtio_ring", "virtio", "virtio_pci_legacy_dev", "virtio_pci_modern_dev", "fuse")
_MODULE_FOLDERS = ("drivers/virtio", "drivers/char", "fs/fuse")
# In the header of an x86 kernel: its signature, and where its version is, from the header's start.
_HEADER, _SIGNATURE, _VERSION = 0x200, slice(0x202, 0x206), slice(0x20E, 0x210)


class Kernel(NamedTuple):
    path: str
    release: str
    modules: list[str]


def find_kernel(path: str) -> Kernel:
    path = os.path.realpath(path)
    release = _release(path)
    if is_too_old(release):
        raise DriverError(f"the guest kernel {path} is Linux {release}, older than 5.19{ADVICE}")
    beside = os.path.dirname(path)
    for top in (beside, os.path.dirname(beside)):
        for folder in (f"{top}/lib/modules/{release}", f"{top}/usr/lib/modules/{release}", top):
            if built_in := read_start(f"{folder}/modules.builtin", 1 << 20):
                return Kernel(path, release, _modules(os.path.realpath(folder), built_in))
    return Kernel(path, release, [])  # it has all that it needs, or its boot will say what not


def _release(path: str) -> str:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            start = file.read(1 << 17) or b""
    except OSError as error:
        raise DriverError(
            f"cannot read the guest kernel {path}: {error.strerror}{ADVICE}"
        ) from None
    text = start[_HEADER + int.from_bytes(start[_VERSION], "little") :]
    found = re.match(rb"\d+\.\d+[\w.+~-]*", text)
    if start[_SIGNATURE] != b"HdrS" or not found:
        raise DriverError(f"{path} is not an x86-64 Linux kernel (vmlinuz or bzImage){ADVICE}")
    return found[0].decode()


def _modules(folder: str, built_in: str) -> list[str]:
    files = {
        name.partition(".ko")[0]: f"{folder}/kernel/{part}/{name}"
        for part in _MODULE_FOLDERS
        for name in names_in(f"{folder}/kernel/{part}")
    }
    for name in _NEEDED:
        if name not in files and f"/{name}.ko" not in built_in:
            raise DriverError(f"the guest kernel has no {name}, built in or in {folder}{ADVICE}")
    return [files[name] for name in (*_THEIR_PARTS, *_NEEDED) if name in files]
