"""What `--gpu` grants: NVIDIA's devices, and the libraries that match the kernel's driver."""

import os
import re

from nacre._policy.model import Origin, PathGrant
from nacre._workspace.paths import WorkspaceError, names_in

GPU = Origin("--gpu")
_CARDS = r"nvidia[0-9]+|dxg"  # the second is WSL's
_CONTROLS = r"nvidia(ctl|-uvm|-uvm-tools|-modeset)"
_FACTS = ("/sys/module/nvidia", "/sys/module/nvidia_uvm", "/usr/lib/wsl")
_LIBRARIES = r"lib(cuda|cudadebugger|nvcuvid|nvoptix|dxcore|nvidia-[\w-]+)\.so[.0-9]*"
_LIBRARY_FOLDERS = ("/usr/lib/wsl/lib", "/usr/lib/{}-linux-gnu", "/usr/lib64", "/usr/lib")
_PROGRAMS = ("/usr/bin/nvidia-smi", "/usr/lib/wsl/lib/nvidia-smi")


def gpu_grants() -> list[PathGrant]:
    """CUDA does not start unless it can name its threads in /proc."""
    devices = [name for name in names_in("/dev") if re.fullmatch(f"{_CARDS}|{_CONTROLS}", name)]
    if not any(re.fullmatch(_CARDS, name) for name in devices):
        raise WorkspaceError(
            "--gpu: this machine has no NVIDIA device in /dev\n"
            "  install the driver, and run nvidia-smi once outside, which makes the devices"
        )
    return [
        *(PathGrant(f"/dev/{name}", True, GPU) for name in devices),
        PathGrant("/proc", True, GPU),
        *(PathGrant(path, False, GPU) for path in _FACTS if os.path.isdir(path)),
    ]


def gpu_claims() -> list[PathGrant]:
    """What a boundary must grant. An engine may find a card where we see none."""
    try:
        return gpu_grants()
    except WorkspaceError:
        return [PathGrant(f"/dev/nvidia{name}", True, GPU) for name in ("0", "ctl")]


def driver_files() -> dict[str, str]:
    """For an image: each host file, by its name below `lib` or `bin`."""
    folders = [folder.format(os.uname().machine) for folder in _LIBRARY_FOLDERS]
    paths = [
        f"{f}/{name}" for f in folders for name in names_in(f) if re.fullmatch(_LIBRARIES, name)
    ]
    files: dict[str, str] = {}
    for part, found in (("lib", paths), ("bin", _PROGRAMS)):
        for path in filter(os.path.isfile, found):
            files.setdefault(f"{part}/{os.path.basename(path)}", os.path.realpath(path))
    return files
