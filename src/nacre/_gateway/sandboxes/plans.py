"""From records to what the runtime is asked for, and how that went."""

import asyncio
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

from nacre._gateway.errors import Unavailable
from nacre._gateway.requests import qualified
from nacre._gateway.runtime import Host, Plan
from nacre._gateway.runtime.grants import Grants
from nacre._gateway.sandboxes.record import Phase, SandboxRecord, unsealed
from nacre._gateway.store import View

if TYPE_CHECKING:
    from nacre._gateway.policies.revisions import Current
    from nacre._gateway.state import Gateway


class Planned(NamedTuple):
    plan: Plan
    policy: "Current"
    grants: Grants | None = None  # if the runtime has checked the plan


class Outcome(NamedTuple):
    """An idle sandbox is not running, and gets the change when it starts."""

    state: Literal["applied", "failed", "pending", "idle"]
    error: str = ""


class Rollout:
    """A change on its way to sandboxes. It goes on whether or not anyone waits."""

    def __init__(self, pushes: Mapping[str, asyncio.Task[Outcome]]) -> None:
        self._pushes = pushes

    async def wait(self, timeout: float | None = None) -> dict[str, Outcome]:
        """By sandbox id. Never under the gateway's lock, which a push needs in order to end."""
        if self._pushes:
            await asyncio.wait(self._pushes.values(), timeout=timeout)
        return {sandbox_id: _outcome(push) for sandbox_id, push in self._pushes.items()}

    async def in_force(self, sandboxes: Iterable[SandboxRecord], timeout: float = 30) -> None:
        """Returns when each of them that runs has the change."""
        outcomes = await self.wait(timeout)
        late = [
            f"sandbox '{qualified(sandbox.workspace, sandbox.name)}': "
            + (outcome.error or "it has not answered yet")
            for sandbox in sandboxes
            if (outcome := outcomes.get(sandbox.id)) and outcome.state in ("failed", "pending")
        ]
        if late:
            raise Unavailable("\n".join(["the change is stored, but is not in force in", *late]))


def _outcome(push: asyncio.Task[Outcome]) -> Outcome:
    if not push.done():
        return Outcome("pending")
    return Outcome("idle") if push.cancelled() else push.result()


async def planned(gateway: "Gateway", view: View, sandbox: SandboxRecord) -> Planned:
    spec, host = sandbox.spec, sandbox.spec.host
    current = await gateway.policies.current(view, sandbox)
    plan = Plan(
        id=sandbox.id,
        name=sandbox.name,
        policy=current.policy._replace(sandbox=sandbox.name),
        policy_is_global=current.is_global,
        command=spec.command,
        tty=spec.tty,
        environment=unsealed(gateway.cipher, spec.environment, sandbox.id),
        providers=await gateway.providers.attached(view, sandbox.workspace, sandbox.providers),
        host=Host(host.environ, host.workdir, host.allow_broad_workdir, host.inputs)
        if host
        else None,
        cpu=spec.cpu or None,
        memory=spec.memory or None,
        advisor=await gateway.advisor.mode(view, sandbox),
        quarantined=bool(sandbox.status.quarantine),
        own_ports=gateway.listeners.ports,
        awaited=spec.await_attachment and sandbox.status.phase == Phase.PROVISIONING,
        driver=spec.driver,
        image=spec.image,
        gpu=spec.gpu,
        pod=spec.pod,
        workspace=sandbox.workspace,
        relay=gateway.telemetry.relays,
        remotes=gateway.middlewares.remotes(current.policy, sandbox),
    )
    return Planned(await gateway.tenancy.confined(view, sandbox, plan), current)
