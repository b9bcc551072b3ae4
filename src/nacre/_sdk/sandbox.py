"""One sandbox, by name."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Self

from nacre._api import pb
from nacre._api.placing import absolute, not_started, place
from nacre._sdk import values
from nacre._sdk.client import Client, await_receipt, polls
from nacre._sdk.documents import Source, document, files_of, warn
from nacre._sdk.errors import NacreError
from nacre._sdk.local import host_context
from nacre._sdk.process import Process, run
from nacre._sdk.streams import Dialogue, Stream
from nacre._sdk.values import Event, Result, Revision, SandboxInfo

Path = str | os.PathLike[str]
_ON_THE_WAY = (
    pb.SANDBOX_PHASE_PROVISIONING,
    pb.SANDBOX_PHASE_STARTING,
    pb.SANDBOX_PHASE_STOPPING,
    pb.SANDBOX_PHASE_SUSPENDING,
)


class Sandbox:
    """`with` creates it and deletes it; `create()` makes one that stays. With a name alone, and
    neither of those, it stands for a sandbox that exists."""

    name: str

    def __init__(
        self,
        name: str = "",
        *,
        policy: Source | None = None,
        providers: Sequence[str] = (),
        command: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        workdir: Path | None = None,
        labels: Mapping[str, str] | None = None,
        template: str = "",
        parent: str = "",
        approval_mode: str = "",
        driver: str = "",
        image: Path = "",
        gpu: bool = False,
        client: Client | None = None,
    ) -> None:
        self.name = name
        spec = pb.SandboxSpec(
            environment=env,
            providers=_words(providers, "providers"),
            command=_words(command, "command"),
        )
        place(spec, driver, absolute(os.fspath(image)), gpu)
        self._creation = pb.CreateSandboxRequest(
            name=name, spec=spec, labels=labels, workload_template=template
        )
        self._policy, self._parent, self._approval_mode = policy, parent, approval_mode
        self._workdir = None if workdir is None else os.fspath(workdir)
        wishes = (
            providers,
            command,
            env,
            labels,
            template,
            parent,
            approval_mode,
            driver,
            image,
            gpu,
        )
        self._unmade = any(wishes) or policy is not None or workdir is not None
        self._owns_client = client is None
        self._connection = (client or Client())._connection
        self._rpc, self._scope = self._connection.rpc, self._connection.scope
        self._creation.workspace_scope.CopyFrom(self._scope)

    def __enter__(self) -> Self:
        try:
            self.create()
        except BaseException:
            self._release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.delete()
        finally:
            self._release()

    def _release(self) -> None:
        if self._owns_client:
            self._connection.close()

    def create(self) -> SandboxInfo:
        """Returns when the sandbox is Ready. One that cannot start is deleted again."""
        request = pb.LaunchSandboxRequest(
            create=self._creation, wait=True, parent=self._parent, approval_mode=self._approval_mode
        )
        if self._policy is not None:
            request.policy.CopyFrom(document(self._policy, "policy"))
        if self._connection.target.is_local:
            environ, inputs = self._connection.environ, files_of(self._policy)
            request.host.CopyFrom(host_context(environ, self._workdir, inputs=inputs))
        elif self._workdir is not None:
            raise NacreError("only the local gateway can use a host folder", "INVALID_ARGUMENT")
        reply = self._rpc.LaunchSandbox(request)
        self.name, self._unmade = reply.sandbox.metadata.name, False
        try:
            warn(reply.warnings)
            return self._settled(reply.sandbox)
        except BaseException:
            self.delete()
            raise

    def info(self) -> SandboxInfo:
        return values.sandbox_info(self._get())

    def stop(self) -> SandboxInfo:
        """Ends its processes and keeps its files."""
        request = pb.StopSandboxRequest(workspace_scope=self._scope, name=self._name)
        return self._settled(self._rpc.StopSandbox(request).sandbox)

    def start(self) -> SandboxInfo:
        request = pb.StartSandboxRequest(workspace_scope=self._scope, name=self._name)
        return self._settled(self._rpc.StartSandbox(request).sandbox)

    def suspend(self) -> SandboxInfo:
        request = pb.SuspendSandboxRequest(workspace_scope=self._scope, name=self._name)
        return self._settled(self._rpc.SuspendSandbox(request).sandbox)

    def resume(self) -> SandboxInfo:
        request = pb.ResumeSandboxRequest(workspace_scope=self._scope, name=self._name)
        return self._settled(self._rpc.ResumeSandbox(request).sandbox)

    def quarantine(self, reason: str = "") -> SandboxInfo:
        """Returns when it and its descendants are frozen and cut off."""
        request = pb.QuarantineSandboxRequest(
            workspace_scope=self._scope, name=self._name, reason=reason
        )
        return values.sandbox_info(self._rpc.QuarantineSandbox(request).sandbox)

    def release(self) -> SandboxInfo:
        request = pb.ReleaseSandboxRequest(workspace_scope=self._scope, name=self._name)
        return values.sandbox_info(self._rpc.ReleaseSandbox(request).sandbox)

    def delete(self) -> None:
        """Returns when it is gone, also if it was gone before."""
        self._rpc.DeleteSandbox(
            pb.DeleteSandboxRequest(
                workspace_scope=self._scope, name=self._name, allow_missing=True
            )
        )

    def exec(
        self,
        command: Sequence[str],
        *,
        stdin: bytes | str = b"",
        env: Mapping[str, str] | None = None,
        cwd: Path = "",
        timeout: float | None = None,
    ) -> Result:
        """Runs a command to its end, with no shell. A failed command is a result, not an error."""
        return run(Process(self._begin(command, env, cwd, timeout, False)), stdin)

    def spawn(
        self,
        command: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path = "",
        timeout: float | None = None,
        tty: bool = False,
    ) -> Process:
        """Starts a command, and returns while it runs."""
        dialogue = self._begin(command, env, cwd, timeout, tty)
        next(dialogue)  # `started`, or the reason why not
        return Process(dialogue)

    def upload(self, source: Path, folder: str = ".") -> list[str]:
        """Copies a file, or what a folder holds, into a folder inside. Returns what it skipped."""
        from nacre._sdk import transfer

        return transfer.upload(self._connection, self._name, os.fspath(source), folder)

    def download(self, source: str, folder: Path) -> list[str]:
        """The reverse of `upload`. Nothing is written outside `folder`."""
        from nacre._sdk import transfer

        return transfer.download(self._connection, self._name, source, os.fspath(folder))

    def policy(self, version: int = 0, *, full: bool = False) -> Revision:
        """A revision, by default the latest. `full` adds the rules of its providers."""
        request = pb.GetPolicyRequest(
            workspace_scope=self._scope, sandbox=self._name, version=version, full=full
        )
        reply = self._rpc.GetPolicy(request)
        return Revision(reply.revision.version, reply.revision.policy_hash, reply.text)

    def set_policy(self, policy: Source) -> int:
        """Returns the revision's number when it is in force, or stored for the next start."""
        request = pb.SetPolicyRequest(
            workspace_scope=self._scope,
            sandbox=self._name,
            policy=document(policy, "policy"),
            wait=True,
        )
        reply = self._rpc.SetPolicy(request)
        warn(reply.warnings)
        if reply.revision.status == pb.POLICY_STATUS_FAILED:
            raise NacreError(f"the policy did not load: {reply.revision.load_error}")
        if reply.revision.status == pb.POLICY_STATUS_PENDING and not reply.idle:
            raise NacreError("the policy is stored, but not in force yet", "DEADLINE_EXCEEDED")
        return reply.revision.version

    def attach_provider(self, name: str) -> None:
        """Returns when new commands have the provider."""
        request = pb.AttachSandboxProviderRequest(
            workspace_scope=self._scope, sandbox=self._name, provider=name
        )
        await_receipt(self._connection, self._rpc.AttachSandboxProvider(request).receipt)

    def detach_provider(self, name: str) -> None:
        """Returns when no process can use its credentials any more."""
        request = pb.DetachSandboxProviderRequest(
            workspace_scope=self._scope, sandbox=self._name, provider=name
        )
        await_receipt(self._connection, self._rpc.DetachSandboxProvider(request).receipt)

    def events(
        self, *, since: datetime | None = None, after: int = 0, limit: int = 0, follow: bool = False
    ) -> Stream[Event]:
        """Oldest first. `after` is a sequence number, and `limit` keeps only the newest."""
        request = pb.ListEventsRequest(
            workspace_scope=self._scope,
            sandbox=self._name,
            since=since and since.astimezone(),
            after=after,
            limit=limit,
            follow=follow,
        )
        batches = self._rpc.ListEvents(request)
        return Stream(_events(batches), batches.cancel)

    @property
    def _name(self) -> str:
        if not self.name or self._unmade:  # another of that name would not have this policy
            raise NacreError("this sandbox is not created yet: use `with`, or call create()")
        return self.name

    def _get(self) -> pb.Sandbox:
        request = pb.GetSandboxRequest(workspace_scope=self._scope, name=self._name)
        return self._rpc.GetSandbox(request).sandbox

    def _settled(self, sandbox: pb.Sandbox) -> SandboxInfo:
        for _ in polls(f"sandbox '{self.name}'"):
            if sandbox.status.phase not in _ON_THE_WAY:
                break
            sandbox = self._get()
        info = values.sandbox_info(sandbox)
        if info.phase == "Error" and (info.exit_code is None or not_started(sandbox)):
            why = "; ".join(c.message for c in sandbox.status.conditions if c.type == "Ready")
            raise NacreError(f"sandbox '{self.name}' failed: {why}")
        return info

    def _begin(
        self,
        command: Sequence[str],
        env: Mapping[str, str] | None,
        cwd: Path,
        timeout: float | None,
        tty: bool,
    ) -> Dialogue:
        if timeout is not None and timeout <= 0:
            raise ValueError("a time-out must be above 0; None means no limit")
        request = pb.ExecSandboxRequest(
            workspace_scope=self._scope,
            sandbox=self._name,
            command=_words(command, "command"),
            environment=env,
            workdir=os.fspath(cwd),
            execution_timeout=None if timeout is None else timedelta(seconds=timeout),
            tty=tty,
            no_login_shell=True,
        )
        dialogue = self._connection.dialogue("RunProcess")
        dialogue.send(pb.ProcessInput(exec=request))
        return dialogue


def _events(batches: Iterable[pb.EventBatch]) -> Iterator[Event]:
    for batch in batches:
        if batch.missed:
            warn([f"{batch.missed} events were trimmed from the log before they were read"])
        yield from map(values.event, batch.events)


def _words(words: Sequence[str], what: str) -> list[str]:
    if isinstance(words, str):
        raise TypeError(f"{what} is a list of strings, not one string")
    return [os.fspath(word) for word in words]
