"""Starts a real sandbox, and lists each protection that was seen to be in force."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nacre._drivers.native.layout import Handles, send_layout
from nacre._drivers.native.process import Launcher
from nacre._drivers.spec import DriverError
from nacre._runner import probe
from nacre._runner.compose import compose
from nacre._runner.options import Options
from nacre._runner.oversee import confirmed
from nacre._runner.prepare import prepare
from nacre._runner.supervise import supervise
from nacre._supervisor.boundary import NAMESPACES, Boundary
from nacre._supervisor.settings import Settings

_PROBED = {
    "identity": "identity: not root, no capabilities, no new privileges",
    "files": "files: only granted paths exist, and the system's are read-only",
    "seccomp": "seccomp: the filter is on, and a user namespace is refused",
    "connect": "connect: held for the supervisor, which denied it",
    "dns": "DNS: answered inside",
    "init": "pid 1: out of the agent's reach",
}
_LANDLOCK_STEPS = (
    (3, "truncation is stopped by read-only mounts alone (Landlock can from Linux 6.2)"),
    (9, "a host socket in a shared folder is masked only if found at start (before Linux 7.1)"),
)


class Finding(NamedTuple):
    state: str  # ok, warn or FAIL
    text: str


def examine(launcher: Launcher, environ: Mapping[str, str]) -> Iterator[Finding]:
    with tempfile.TemporaryDirectory() as outside:
        os.mkdir(work := f"{outside}/work")
        os.mkdir(unseen := f"{outside}/unseen")
        with open(probe.__file__, encoding="utf-8") as file:
            command = [os.path.realpath(sys.executable), "-I", "-S", "-c", file.read(), unseen]
        options = Options(command, workdir=work, fresh=True)
        prepared = prepare(options, compose(options, environ), environ, [])
        send_layout(launcher, prepared.spec, Handles())
        yield from _reported(confirmed(launcher, prepared))
        reader, writer = os.pipe()
        stream = launcher.channel.open_stream(
            "exec",
            [writer, writer],
            argv=prepared.argv,
            env=prepared.env,
            cwd=prepared.cwd,
            stdio=["null", "given", "given"],
            terminal={},
            ignored_signals=[],
        )
        os.close(writer)
        supervise(launcher.channel, Settings(prepared.policy, (), None), {}, [])
        answer = stream.receive()
        if answer.kind != "started":
            raise DriverError(f"cannot start a command: {answer.get('detail', str)}")
        with open(reader, encoding="utf-8", errors="replace") as file:
            output = file.read()
        if stream.receive().get("code", int):
            raise DriverError(f"the check inside the sandbox failed:\n{output}")
    findings = json.loads(output)
    for name, text in _PROBED.items():
        yield Finding("ok" if findings[name] else "FAIL", text)


def _reported(boundary: Boundary) -> Iterator[Finding]:
    yield Finding("ok", f"namespaces: {', '.join(NAMESPACES)}")
    yield Finding("ok", "network: loopback only, with no route out")
    if boundary.landlock:
        yield Finding("ok", f"Landlock: ABI {boundary.landlock}")
    for since, text in _LANDLOCK_STEPS:
        if boundary.landlock < since:
            yield Finding("warn", text)
    for note in boundary.notes:
        yield Finding("warn", note)
