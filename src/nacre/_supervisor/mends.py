"""Two faults of aiofastnet, mended from outside."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any


def keep_certificates_in_memory() -> None:
    """It reads each upstream's certificate back from a temporary file, and never ends the handshake
    if it cannot write one. Beside a Python with OpenSSL linked in, it has no such module."""
    if engine := sys.modules.get("aiofastnet.ssl_engine_direct"):
        vars(engine).update(
            tempfile=SimpleNamespace(NamedTemporaryFile=_in_memory),
            os=SimpleNamespace(unlink=lambda path: os.close(int(os.path.basename(path)))),
        )


@contextlib.contextmanager
def _in_memory(**_options: object) -> Iterator[SimpleNamespace]:
    fd = os.memfd_create("certificate")
    yield SimpleNamespace(name=f"/proc/self/fd/{fd}", write=lambda pem: os.write(fd, pem.encode()))


def ignore_abandoned_handshakes(loop: asyncio.AbstractEventLoop) -> None:
    """It reports a peer that leaves during one as a fault of ours, with a class for the error."""
    report = loop.get_exception_handler() or (
        lambda _, fault: loop.default_exception_handler(fault)
    )

    def handle(_loop: object, fault: dict[str, Any]) -> None:
        if fault.get("exception") is not ConnectionResetError:
            report(loop, fault)

    loop.set_exception_handler(handle)
