"""Knows which sandboxes a guest has had a hand in, and holds those to the allow-list."""

import asyncio
import contextlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar

from nacre._drivers.table import DRIVERS
from nacre._gateway.errors import Refusal, Unavailable
from nacre._gateway.rpc import Caller
from nacre._gateway.runtime import Plan
from nacre._gateway.sandboxes.placement import Placement
from nacre._gateway.sandboxes.plans import planned
from nacre._gateway.sandboxes.record import SandboxRecord
from nacre._gateway.store import Change, Record, View
from nacre._gateway.tenancy.host import AllowList, Fault, require
from nacre._gateway.tenancy.quotas import Ledger
from nacre._policy.model import Policy, PolicyError
from nacre._policy.validate import look_only_at_programs

if TYPE_CHECKING:
    from nacre._gateway.state import Gateway

_PUSH_SECONDS = 20


class Claim(Record, frozen=True, kw_only=True):
    """A guest has used the sandbox that is its parent or, with none, set the global policy."""

    kind: ClassVar[str] = "claim"

    name: str = "guest"
    workspace: str = ""


class Tenancy:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        self.host = AllowList(gateway.config, gateway.folder)
        self.quotas = Ledger(gateway)
        if gateway.config.tcp:
            look_only_at_programs()

    def admit_placement(self, asked: Placement) -> tuple[int, ...] | None:
        """A guest's, before anything is fetched. Gives ports if the image must be anonymous."""
        config = self._gateway.config
        image = "" if asked.image == config.image else asked.image
        driver = asked.driver or config.driver
        require("the request", self.host.placement(driver, asked.gpu, image, anonymous=True))
        return self.host.settings.ports if image and not self.host.lists_image(image) else None

    def admit_middleware(self, policy: Policy) -> None:
        """Of a guest's policy, before any is loaded."""
        require("the policy", self.host.middleware(policy))

    async def confined(self, view: View, sandbox: SandboxRecord, plan: Plan) -> Plan:
        """With the limits that are enforced as it starts and runs. A sandbox of the gateway's own
        user that takes a guest's provider or global policy has only its policy held."""
        whole = await self._is_guests(view, sandbox)
        borrows = any(provider.guest for provider in plan.providers)
        if whole or borrows or (plan.policy_is_global and await _claim(view, "")):
            self.admit_middleware(plan.policy)
            plan = plan._replace(policy=plan.policy._replace(host_ports=self.host.settings.ports))
        cpu, memory = self.quotas.limits_of(sandbox.workspace, plan.cpu or "", plan.memory or "")
        return plan._replace(
            allowed=self.host.files(plan.gpu) if whole else None,
            private=self.host.private(whole),
            cpu=cpu or None,
            memory=memory or None,
            limits_required=self.quotas.counts_on_limits(sandbox.workspace),
        )

    async def admit_start(self, sandbox: SandboxRecord, plan: Plan) -> None:
        require(_named(sandbox), await self._faults(sandbox, plan))

    async def admit_running(self, sandbox: SandboxRecord, plan: Plan) -> None:
        def of_view() -> list[Fault]:
            view = self._gateway.runtime.view(sandbox.id)
            return list(self.host.view(plan, view)) if view else []

        if plan.allowed or plan.private:
            require(_named(sandbox), await asyncio.to_thread(of_view))
        await self.admit_start(sandbox, plan)

    async def admit_change(self, view: View, sandbox: SandboxRecord) -> None:
        """One that a narrower list has stopped holds up no change that adds nothing to that."""
        gateway = self._gateway
        if faults := await self._faults(sandbox, (await planned(gateway, view, sandbox)).plan):
            with contextlib.suppress(Refusal, PolicyError):
                stored = await gateway.sandboxes.require(sandbox.workspace, sandbox.name)
                plan = (await planned(gateway, gateway.store, stored)).plan
                known = {fault.what for fault in await self._faults(stored, plan)}
                faults = [fault for fault in faults if fault.what not in known]
            require(_named(sandbox), faults)

    async def admit_global(self, change: Change, caller: Caller, policy: Policy) -> None:
        """A new global policy by itself, since there may be no sandbox yet."""
        config, claim = self._gateway.config, await _claim(change, "")
        if caller.guest:
            imaged = config.image or DRIVERS[config.driver].needs_image
            faults = await asyncio.to_thread(list, self.host.paths(() if imaged else policy.paths))
            faults += self.host.endpoints(e for rule in policy.rules for e in rule.endpoints)
            require("the global policy", faults)
            change.put(claim or Claim())
        elif claim:
            change.delete(claim)

    async def use(self, caller: Caller, workspace: str, name: str) -> None:
        """Before a call that gets into a sandbox, starts it or changes it."""
        if not (caller.guest and name):
            return
        gateway = self._gateway
        sandbox = await gateway.sandboxes.require(workspace, name)
        if not await self._is_guests(gateway.store, sandbox):
            async with gateway.lock:
                change = gateway.store.change()
                await self.claim(change, caller, [await gateway.sandboxes.require(workspace, name)])
                await change.commit()
            outcome = (await gateway.sandboxes.push([sandbox]).wait(_PUSH_SECONDS))[sandbox.id]
            if outcome.state == "pending":
                raise Unavailable(f"{_named(sandbox)} has not answered yet: try again")
        elif sandbox.status.quarantine:  # which nothing stops, and which can be inspected
            await self._admit_as_it_runs(gateway.store, sandbox)

    async def claim(self, change: Change, caller: Caller, users: Iterable[SandboxRecord]) -> None:
        """A guest may leave anything behind in a sandbox, so it is held from then on."""
        for sandbox in users if caller.guest else ():
            if not await self._is_guests(change, sandbox):
                change.put(Claim(parent=sandbox.id))
                await self._admit_as_it_runs(change, sandbox)
                what = f"first used by {caller.subject}: the host's allow-list now applies"
                self._gateway.events.emit(change, sandbox.id, "config", what)

    async def _admit_as_it_runs(self, view: View, sandbox: SandboxRecord) -> None:
        await self.admit_running(sandbox, (await planned(self._gateway, view, sandbox)).plan)

    async def _is_guests(self, view: View, sandbox: SandboxRecord) -> bool:
        return sandbox.spec.guest or bool(await _claim(view, sandbox.id))

    async def _faults(self, sandbox: SandboxRecord, plan: Plan) -> list[Fault]:
        if plan.policy.host_ports is None:
            return []
        faults = await asyncio.to_thread(list, self.host.plan(plan))
        if plan.allowed:
            image = None if sandbox.spec.default_image else plan.image
            named = (image.reference, image.anonymous) if image else ("", False)
            faults += self.host.placement(plan.driver, plan.gpu, *named)
        return faults


async def _claim(view: View, parent: str) -> Claim | None:
    return await view.get(Claim, "", "guest", parent)


def _named(sandbox: SandboxRecord) -> str:
    return f"sandbox '{sandbox.name}'"
