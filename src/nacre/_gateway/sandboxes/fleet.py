"""Every sandbox of the gateway: adding one, finding one, and changing what several enforce."""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from nacre._drivers.spec import DriverError
from nacre._gateway.boundaries.limits import Exceeded, Limits
from nacre._gateway.boundaries.record import boundaries_of
from nacre._gateway.errors import AlreadyExists, NotFound, SetupError
from nacre._gateway.requests import qualified
from nacre._gateway.runtime.grants import compose
from nacre._gateway.sandboxes.family import check_parent
from nacre._gateway.sandboxes.life import Life
from nacre._gateway.sandboxes.plans import Outcome, Planned, Rollout, planned
from nacre._gateway.sandboxes.quarantine import quarantine
from nacre._gateway.sandboxes.record import GatewayId, Phase, SandboxRecord
from nacre._gateway.store import Change, View
from nacre._gateway.store.database import Unreachable
from nacre._policy.model import Policy, PolicyError, Problem
from nacre._policy.report import quoted
from nacre._prover.subject import Subject, effective

if TYPE_CHECKING:
    from nacre._gateway.state import Gateway

_RECOVERY_SECONDS = 10
_WAVE, _WAVE_SECONDS = 32, 1

log = logging.getLogger(__name__)


class Sandboxes:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        self.limits = Limits(gateway)
        self._lives: dict[tuple[str, str], Life] = {}
        self._by_id: dict[str, Life] = {}
        self._below: defaultdict[tuple[str, str], dict[str, Life]] = defaultdict(dict)  # by parent
        self._recovery: asyncio.Task[object] | None = None

    async def open(self) -> None:
        """Finds each sandbox again, in the background."""
        gateway = self._gateway
        work = []
        if cluster := gateway.config.kubernetes:
            own = await gateway.store.get(GatewayId, "", "own")
            own = own or await gateway.store.put(GatewayId(name="own", workspace=""))
            try:
                await gateway.runtime.open_cluster(cluster, own.id)
            except DriverError as error:
                raise SetupError(f"[kubernetes]: {error}") from None
        records = await gateway.store.all(SandboxRecord, None)
        for stray in set(gateway.runtime.known()) - {record.id for record in records}:
            log.warning("sandboxes/%s has no record: it is stopped, and its files are kept", stray)
            work.append(gateway.spawn(gateway.runtime.stop(stray)))
        waves = []
        for at in range(0, len(records), _WAVE):
            due = asyncio.Event()
            tasks = [
                life.delete()
                if life.status.phase == Phase.DELETING
                else life.spawn(life.recover(due))
                for life in map(self._add, records[at : at + _WAVE])
            ]
            waves.append((due, tasks))
            work += tasks
        if work:
            gateway.spawn(_one_by_one(waves))
            self._recovery = gateway.spawn(asyncio.wait(work, timeout=_RECOVERY_SECONDS))

    async def recovered(self) -> None:
        """Until then, a stored phase may be stale. One stuck sandbox delays it only so long."""
        if self._recovery:
            await self._recovery

    async def require(self, workspace: str, name: str) -> SandboxRecord:
        return await self._gateway.store.require(SandboxRecord, workspace, name)

    def life(self, workspace: str, name: str) -> Life:
        if life := self._lives.get((workspace, name)):
            return life
        raise NotFound(f"sandbox {quoted(name)} not found")

    def by_id(self, sandbox_id: str) -> Life:
        if life := self._by_id.get(sandbox_id):
            return life
        raise NotFound("the sandbox was deleted")

    def children(self, parent: Life | SandboxRecord) -> list[Life]:
        return list(self._below.get((parent.workspace, parent.name), {}).values())

    async def descendants(self, view: View, above: Iterable[SandboxRecord]) -> list[SandboxRecord]:
        """Each after its parent, and none of `above` themselves."""
        family = list(above)
        given = {each.id for each in family}
        for parent in family:  # which grows
            for life in self.children(parent):
                child = await view.get(SandboxRecord, life.workspace, life.name)
                if child and child.id == life.id and child.id not in given:
                    family.append(child)
        return [each for each in family if each.id not in given]

    def running(self, sandbox: SandboxRecord) -> bool:
        return sandbox.status.phase in (Phase.READY, Phase.SUSPENDED)

    async def create(
        self, record: SandboxRecord, policy: str | None, source: str, approval_mode: str = ""
    ) -> tuple[Life, asyncio.Task[None], list[str]]:
        """Gives the sandbox, the task that starts it, and the policy's warnings."""
        gateway = self._gateway

        async def draft() -> tuple[Change, SandboxRecord, Planned, list[str]]:
            if (known := self._lives.get((record.workspace, record.name))) and await known.exists():
                raise AlreadyExists(f"sandbox '{record.name}' already exists")
            await check_parent(gateway.store, record)
            await gateway.tenancy.quotas.admit_sandbox(record, new=True)
            change = gateway.store.change()
            new = change.put(record)
            warnings = await gateway.policies.first(change, new, policy, source)
            gateway.events.emit(change, new.id, "lifecycle", f"sandbox {new.name} created")
            if approval_mode:
                await gateway.advisor.begin(change, new, approval_mode)
            first = await planned(gateway, change, new)
            grants = await asyncio.to_thread(gateway.runtime.check, first.plan)
            await self.limits.admit_start(change, new, first.plan)
            return change, new, first._replace(grants=grants), warnings

        await gateway.middlewares.validate((await gateway.policies.parse(policy, source)).policy)
        if record.spec.parent or await boundaries_of(gateway.store, record.workspace):
            await draft()  # proofs are remembered, so the lock need not wait for them
        async with gateway.lock:
            change, new, first, warnings = await draft()
            try:
                await change.commit()
            except Unreachable:
                self._add(new).doubt()
                raise
            life = self._add(new)
            return life, life.spawn(life.provision(first)), warnings

    async def effective(self, view: View, sandbox: SandboxRecord) -> Policy:
        current = await planned(self._gateway, view, sandbox)
        return (await asyncio.to_thread(self._gateway.runtime.check, current.plan)).policy

    async def subject(self, view: View, sandbox: SandboxRecord) -> Subject:
        """Its effective policy, with its credentials."""
        current = await planned(self._gateway, view, sandbox)
        grants = await asyncio.to_thread(compose, current.plan)
        return effective(grants.policy, grants.profiles)

    async def admit(self, view: View, sandbox: SandboxRecord) -> None:
        """Raises what `reconfigure` would. Call it before taking the gateway's lock: its proofs
        are remembered, and `reconfigure` then needs none unless something has changed."""
        await self.effective(view, sandbox)
        await self.limits.admit_change(view, sandbox)

    async def reconfigure(
        self, sandboxes: Iterable[SandboxRecord], change: Change, *, check: bool = True
    ) -> Rollout:
        """Under the gateway's lock. Commits the change if each sandbox can take it, and pushes."""
        sandboxes = [each for each in sandboxes if each.status.phase != Phase.DELETING]
        if check:
            await self.limits.admit_global(change)
        ids = [each.id for each in sandboxes]
        for sandbox in sandboxes if check else ():
            try:
                changed = await change.require(SandboxRecord, sandbox.workspace, sandbox.name)
                await self.effective(change, changed)
                await self.limits.admit_change(change, changed, ids)
            except Exceeded:
                before = await self.require(sandbox.workspace, sandbox.name)
                if not set(changed.providers) < set(before.providers):
                    raise
                await self.limits.end_excuse(change, changed)  # detached, and stopped by the push
            except PolicyError as error:
                if len(sandboxes) == 1:
                    raise
                name = qualified(sandbox.workspace, sandbox.name)
                where = Problem(error.problems[0].origin, "", f"found in sandbox '{name}'")
                raise PolicyError(*error.problems, where) from None
        below = await self.descendants(change, sandboxes)
        await change.commit()
        return self.push([*sandboxes, *below])

    def push(self, sandboxes: Iterable[SandboxRecord]) -> Rollout:
        pushes: dict[str, asyncio.Task[Outcome]] = {}
        for sandbox in sandboxes:
            life = self._lives.get((sandbox.workspace, sandbox.name))
            if life and life.id == sandbox.id:
                pushes[sandbox.id] = life.spawn(life.push())
            else:
                pushes[sandbox.id] = self._gateway.spawn(asyncio.sleep(0, Outcome("idle")))
        return Rollout(pushes)

    async def tripped(self, sandbox_id: str, wire: str, reason: str) -> None:
        """A tripwire has quarantined the sandbox. It may be told more than once."""
        if life := self._by_id.get(sandbox_id):
            work = quarantine(self._gateway, life, f"tripwire {wire}", reason)
            with contextlib.suppress(NotFound):
                await asyncio.shield(self._gateway.spawn(work))

    def forget(self, life: Life) -> None:
        if self._by_id.pop(life.id, None):
            del self._lives[life.workspace, life.name]
            siblings = self._below[place := (life.workspace, life.journal.last.spec.parent)]
            del siblings[life.id]
            if not siblings:
                del self._below[place]

    def _add(self, record: SandboxRecord) -> Life:
        if unstored := self._lives.get((record.workspace, record.name)):
            self.forget(unstored)
        life = self._lives[record.workspace, record.name] = Life(self._gateway, record)
        self._by_id[life.id] = self._below[life.workspace, record.spec.parent][life.id] = life
        return life


async def _one_by_one(waves: list[tuple[asyncio.Event, list[asyncio.Task[None]]]]) -> None:
    """All at once, supervisors would wait so long to be heard that they would pass for stuck."""
    for due, tasks in waves:
        due.set()
        await asyncio.wait(tasks, timeout=_WAVE_SECONDS)
