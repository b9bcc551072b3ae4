"""Waiting for a sandbox, and saying why it is not in the phase that a command needs."""

import re
import time
from collections.abc import Mapping

from nacre._api import pb
from nacre._api.placing import not_started
from nacre._cli import client, forwards, output, shapes
from nacre._sdk import registry
from nacre._sdk.connection import Connection

_PASSING = ("Provisioning", "Starting", "Stopping", "Suspending")
_POLL_SECONDS = 0.2  # seldom needed: the gateway holds its answer back while a change settles


def fetch(connection: Connection, name: str) -> pb.Sandbox:
    request = pb.GetSandboxRequest(name=name, workspace_scope=connection.scope)
    return connection.rpc.GetSandbox(request).sandbox


def patience(environ: Mapping[str, str], variable: str) -> int:
    text = (registry.variable(environ, variable) or "300").strip()
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise output.Failure(f"{variable} must be a whole number of seconds, not {text!r}")
    return int(text)


def settled(connection: Connection, sandbox: pb.Sandbox, seconds: float) -> pb.Sandbox:
    deadline, name = time.monotonic() + seconds, sandbox.metadata.name
    while shapes.phase(sandbox) in _PASSING and not has_run(sandbox):
        if time.monotonic() > deadline:
            raise output.Failure(f"after {seconds} s, {name} is still {shapes.phase(sandbox)}")
        time.sleep(_POLL_SECONDS)
        sandbox = fetch(connection, name)
    return sandbox


def has_run(sandbox: pb.Sandbox) -> bool:
    """Its main process started, and has ended already."""
    over = shapes.phase(sandbox) in ("Completed", "Error") and sandbox.status.HasField("exit_code")
    return (over and not not_started(sandbox)) or sandbox.status.HasField("next_restart_time")


def require(sandbox: pb.Sandbox, goal: str, advice: str = "") -> None:
    if (phase := shapes.phase(sandbox)) != goal:
        reasons = [condition.message for condition in shapes.readiness(sandbox)]
        first = f"sandbox {sandbox.metadata.name} is in phase {phase}, not {goal}"
        status = sandbox.status.exit_code if not_started(sandbox) else 1
        raise output.Failure("\n".join([first, *filter(None, (*reasons, advice))]), status)


def delete(connection: Connection, name: str) -> int:
    """Gives the DeletionOutcome."""
    request = pb.DeleteSandboxRequest(
        name=name, workspace_scope=connection.scope, allow_missing=True
    )
    outcome = connection.rpc.DeleteSandbox(request).outcome
    forwards.end_all(connection, name)
    client.forget(connection, name)
    return outcome
