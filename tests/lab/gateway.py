"""A user with a real gateway process, which their first call starts."""

import contextlib
import json
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from nacre._api import pb
from nacre._api.local import gateway_folder
from nacre._api.methods import METHODS
from nacre._sdk.connection import Connection
from tests.lab.network import Lab
from tests.lab.user import User


class Ran(NamedTuple):
    returncode: int
    stdout: str
    stderr: str


class GatewayUser(User):
    def __init__(self, lab: Lab, folder: Path) -> None:
        super().__init__(lab, folder)
        self._connection: Connection | None = None

    @property
    def folder_of_state(self) -> Path:
        return gateway_folder(self.env)

    @property
    def connection(self) -> Connection:
        self._connection = self._connection or Connection(gateway="local", environ=self.env)
        return self._connection

    @property
    def pid(self) -> int:
        return self.call("DescribeGateway").pid

    def call(self, method: str, /, **fields: Any) -> Any:
        """Any call with one request. The workspace is filled in."""
        request = METHODS[method].request
        if "workspace_scope" in request.DESCRIPTOR.fields_by_name:
            fields.setdefault("workspace_scope", self.connection.scope)
        return getattr(self.connection.rpc, method)(request(**fields))

    def create(
        self, name: str = "", *command: str, policy: str | None = None, **spec: Any
    ) -> pb.Sandbox:
        """Returns when it has started. `policy` is text, and `spec` has SandboxSpec's fields."""
        create = pb.CreateSandboxRequest(
            name=name,
            workspace_scope=self.connection.scope,
            spec=pb.SandboxSpec(command=command or ("sleep", "infinity"), **spec),
        )
        text = None if policy is None else pb.Document(text=policy, source="policy.yaml")
        sandbox = self.call("LaunchSandbox", create=create, policy=text, wait=True).sandbox
        assert sandbox.status.phase == pb.SANDBOX_PHASE_READY, sandbox.status
        return sandbox

    def run_in(self, name: str, *command: object, **fields: Any) -> Ran:
        fields.setdefault("no_login_shell", True)
        events = list(self.call("ExecSandbox", sandbox=name, command=map(str, command), **fields))
        stdout = b"".join(event.stdout.data for event in events).decode()
        stderr = b"".join(event.stderr.data for event in events).decode()
        assert events[-1].HasField("exit")
        return Ran(events[-1].exit.exit_code, stdout, stderr)

    def serve(self, settings: str) -> "subprocess.Popen[str]":
        """Starts the gateway with this TOML text, and returns when it serves. Its log is `log`."""
        path, self.log = self.home / "gateway.toml", self.home / "gateway.log"
        path.write_text(settings)
        with self.log.open("w") as log:
            process = self.start(self.program, "gateway", "serve", "--config", path, stderr=log)
        eventually(lambda: "is serving" in self.log.read_text() or process.poll() is not None)
        assert process.poll() is None, self.log.read_text()
        return process

    def pid_of(self, role: str, sandbox_id: str = "*") -> int:
        """Of a sandbox's `init` or `supervisor`. With no id, there must be only one sandbox."""
        (record,) = self.folder_of_state.glob(f"sandboxes/{sandbox_id}/run.json")
        return int(json.loads(record.read_text())[role].split()[0])

    def kill(self, number: int = signal.SIGKILL, pid: int = 0) -> None:
        """Returns when the gateway is gone."""
        process = os.pidfd_open(pid or self.pid)
        signal.pidfd_send_signal(process, number)
        select.select([process], [], [])
        os.close(process)

    def restart(self) -> None:
        self.kill()
        self.call("Health")

    def close(self) -> None:
        """Deletes every sandbox, and ends the gateway."""
        (self.folder_of_state / "needs-settings").unlink(missing_ok=True)  # or none would start
        with contextlib.ExitStack() as last:
            last.callback(super().close)
            if any((self.folder_of_state / n).exists() for n in ("gateway.db", "database.json")):
                last.callback(self.connection.close)
                last.callback(self.kill, pid=self.pid)
                everywhere = pb.WorkspaceSelector(all_workspaces=pb.AllWorkspaces())
                listed = self.call("ListSandboxes", workspace_scope=everywhere, page_size=1000)
                for each in (sandbox.metadata for sandbox in listed.sandboxes):
                    scope = pb.WorkspaceSelector(workspace=each.workspace)
                    fields = {"name": each.name, "workspace_scope": scope, "allow_missing": True}
                    last.callback(self.call, "DeleteSandbox", **fields)


def eventually(condition: Callable[[], Any]) -> Any:
    """For what sends no event to wait on. The test's time-out ends a wait in vain."""
    while not (result := condition()):
        time.sleep(0.02)
    return result
