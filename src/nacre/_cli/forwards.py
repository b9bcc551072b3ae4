"""Forwarded ports that run in the background.

Each has a record in Nacre's state, which its process keeps locked. So a pid is signalled only while
it is still that process's own.
"""

import contextlib
import fcntl
import ipaddress
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple, TextIO

from nacre._api import pb
from nacre._api.local import gateway_folder
from nacre._cli import commands, output
from nacre._sdk.connection import Connection

_VERSION = 1
_PORT_TRIES = 100


class Forward(NamedTuple):
    gateway: str
    workspace: str
    sandbox: str
    bind_address: str
    port: int
    pid: int

    @property
    def path(self) -> Path:
        return _folder() / f"{self.bind_address}-{self.port}.json"

    def is_alive(self) -> bool:
        return not self._unlocked(fcntl.LOCK_NB)

    def end(self) -> None:
        if self.is_alive():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
            self._unlocked(0)
            self._await_port()
        self.path.unlink(missing_ok=True)

    def _await_port(self) -> None:
        """A process that is ending may give up its lock before its socket."""
        for _ in range(_PORT_TRIES):
            with contextlib.suppress(OSError):
                return _bind(self.bind_address, self.port).close()
            time.sleep(0.01)

    def _unlocked(self, flags: int) -> bool:
        try:
            with open(self.path) as record:
                fcntl.flock(record, fcntl.LOCK_SH | flags)
        except FileNotFoundError:
            pass
        except BlockingIOError:
            return False
        return True


def _folder() -> Path:
    return gateway_folder(os.environ).parent / "forwards"


def tracked() -> list[Forward]:
    found = []
    for path in sorted(_folder().glob("*.json")):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # just made, or gone
            record = json.loads(path.read_text())
            found.append(Forward(*(record[field] for field in Forward._fields)))
    return found


def of(connection: Connection) -> list[Forward]:
    here = (connection.target.name, connection.scope.workspace)
    return [forward for forward in tracked() if (forward.gateway, forward.workspace) == here]


def end_all(connection: Connection, sandbox: str) -> None:
    for forward in of(connection):
        if forward.sandbox == sandbox:
            forward.end()


def address(text: str, lowest: int = 1) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    return host.strip("[]") or "127.0.0.1", commands.number(lowest, 65535)(port)


def any_address(text: str) -> tuple[str, int]:
    return address(text, 0)


def _bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family)


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = _bind(host, port)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise output.Failure(f"cannot listen on {host}:{port}: {reason}") from None
    if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
        output.warn(f"other machines can reach {host}:{port}, and nothing asks who they are")
    return listener


def announce(listener: socket.socket, sandbox: str, target_port: int, file: TextIO) -> None:
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
    output.done(f"Forwarding {url} to port {target_port} of sandbox {sandbox}", file)


def start_in_background(
    connection: Connection, sandbox: pb.Sandbox, listener: socket.socket, file: TextIO
) -> None:
    """The new process inherits the listener, so the port answers from the start."""
    host, port = listener.getsockname()[:2]
    target, meta = connection.target, sandbox.metadata
    forward = Forward(target.name, connection.scope.workspace, meta.name, host, port, 0)
    _folder().mkdir(0o700, parents=True, exist_ok=True)
    forward.path.unlink(missing_ok=True)  # we have the port, so its last owner is dead
    with listener, open(forward.path, "x") as record:
        fcntl.flock(record, fcntl.LOCK_EX)
        words = (target.name, target.endpoint, forward.workspace, meta.name, meta.id)
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "nacre._cli.tunnel", *words],
            cwd="/",
            stdin=listener.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[record.fileno()],
            start_new_session=True,
        )
        json.dump({"version": _VERSION} | forward._replace(pid=process.pid)._asdict(), record)
        announce(listener, meta.name, port, file)
    output.note(f"  to end it: nacre forward stop {port} {meta.name}")
