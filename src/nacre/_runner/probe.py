"""Run inside a sandbox by `nacre doctor`: tries what must fail, and prints what it found."""

import ctypes
import errno
import json
import os
import socket
import sys
from collections.abc import Callable

_CLONE_NEWUSER = 0x10000000


def _error(attempt: Callable[[], object]) -> int | None:
    try:
        attempt()
    except OSError as error:
        return error.errno
    return None


def main(outside: str) -> None:
    with open("/proc/self/status", encoding="utf-8") as file:
        status = {line.split(":")[0]: line.split(":")[1].strip() for line in file}
    address = socket.gethostbyname("doctor.invalid")
    libc = ctypes.CDLL(None, use_errno=True)
    no_user_namespace = libc.unshare(_CLONE_NEWUSER) != 0 and ctypes.get_errno() == errno.EPERM
    capabilities = [int(status[name], 16) for name in ("CapEff", "CapPrm", "CapBnd")]
    findings = {
        "identity": os.getuid() != 0 and not any(capabilities) and status["NoNewPrivs"] == "1",
        "files": not os.path.exists(outside) and bool(os.statvfs("/usr").f_flag & os.ST_RDONLY),
        "seccomp": status["Seccomp"] == "2" and no_user_namespace,
        "dns": address.startswith("198.18."),
        "connect": _error(lambda: socket.socket().connect((address, 443))) == errno.EACCES,
        "init": _error(lambda: os.readlink("/proc/1/exe")) is not None,
    }
    print(json.dumps(findings))


if __name__ == "__main__":
    main(sys.argv[1])
