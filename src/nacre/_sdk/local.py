"""Start the per-user gateway when it is not running, and tell it about the caller's machine."""

import fcntl
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from nacre._api import pb
from nacre._api.local import LOG, gateway_folder, socket_address
from nacre._sdk.errors import NacreError

START_SECONDS = 60
_FOR_A_DRIVER = (
    *("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "CONTAINER_HOST", "REGISTRY_AUTH_FILE"),
    *("DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH"),
    *("NACRE_SUPERVISOR_IMAGE", "NACRE_SUPERVISOR_NETWORK"),
    *("NACRE_IMAGE", "NACRE_REGISTRY", "NACRE_VM_KERNEL", "NACRE_VM_EMULATE", "XDG_CACHE_HOME"),
)
# The caller's other variables may hold secrets, and the gateway outlives the caller.
_FOR_THE_GATEWAY = (
    *("PATH", "HOME", "LANG", "LC_ALL", "TZ", "PYTHONPATH", "XDG_STATE_HOME", "XDG_CONFIG_HOME"),
    *("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"),  # to ask systemd for a cgroup
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"),
    "XDG_CACHE_HOME",
)
_FOR_A_SANDBOX = (
    *("PATH", "HOME", "SHELL", "EDITOR", "VISUAL", "PAGER", "XDG_CONFIG_HOME"),
    *("TERM", "COLORTERM", "NO_COLOR", "TZ", "LANG", "LANGUAGE"),  # and LC_*
    *("PYENV_ROOT", "PYENV_VERSION", "RUSTUP_HOME", "UV_PYTHON_INSTALL_DIR", "JAVA_HOME"),
    *_FOR_A_DRIVER,  # these stay outside
)


def host_context(
    environ: Mapping[str, str],
    workdir: str | None = None,
    allow_broad_workdir: bool = False,
    inputs: Iterable[str] = (),
) -> pb.HostContext:
    """`inputs` name what the request was read from."""
    if workdir == "":
        raise NacreError("the work folder's name is empty", "INVALID_ARGUMENT")
    passed = {
        name: value
        for name, value in environ.items()
        if (name in _FOR_A_SANDBOX or name.startswith("LC_")) and value.isprintable()
    }
    return pb.HostContext(
        workdir=os.path.realpath(workdir) if workdir else "",
        environment=passed,
        allow_broad_workdir=allow_broad_workdir,
        inputs=[str(Path(path).absolute()) for path in inputs if os.path.isfile(path)],
    )


def make_folder(environ: Mapping[str, str]) -> Path:
    folder = gateway_folder(environ)
    try:
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
    except OSError as error:
        raise NacreError(
            f"cannot keep state in {folder}: {error.strerror}\n"
            "  set XDG_STATE_HOME to a folder that you can write"
        ) from None
    if folder.stat().st_uid != os.geteuid():
        message = f"{folder} belongs to another user: set XDG_STATE_HOME to a folder of your own"
        raise NacreError(message, "PERMISSION_DENIED")
    return folder


def is_listening(folder: Path) -> bool:
    try:
        with socket_address(folder) as address, socket.socket(socket.AF_UNIX) as probe:
            probe.connect(address)
    except (FileNotFoundError, ConnectionRefusedError):
        return False
    return True


def start_gateway(folder: Path, environ: Mapping[str, str]) -> None:
    """Returns when a gateway listens. Callers that race take turns, so that they start one."""
    with open(folder / "start.lock", "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            if not is_listening(folder):
                _spawn(folder, environ)
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # closing is not enough if another thread forked


def _spawn(folder: Path, environ: Mapping[str, str]) -> None:
    with open(folder / LOG, "ab") as log:
        log_start = log.tell()
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "nacre._gateway"],
            env={name: environ[name] for name in _FOR_THE_GATEWAY if name in environ},
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    reaper = threading.Thread(target=process.wait, name="nacre-gateway", daemon=True)
    reaper.start()
    deadline = time.monotonic() + START_SECONDS
    while not is_listening(folder):
        if not reaper.is_alive() or time.monotonic() > deadline:
            process.kill()
            said = (folder / LOG).read_bytes()[log_start:].decode(errors="replace").splitlines()
            lines = ["the local gateway did not start", *said[-3:], f"its log is {folder / LOG}"]
            raise NacreError("\n  ".join(lines), "UNAVAILABLE")
        reaper.join(0.01)
