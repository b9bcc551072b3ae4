"""One sandbox's proposals: filing, checking, deciding and waiting."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from nacre._gateway import settings
from nacre._gateway.advisor import checks, rules
from nacre._gateway.advisor.records import Proposal, Source, Status
from nacre._gateway.errors import Conflict, Exhausted, FailedPrecondition, NotFound, Refusal
from nacre._gateway.interceptors import proposals as intercept
from nacre._gateway.policies.history import GLOBAL, history_of
from nacre._gateway.sandboxes.record import Phase, SandboxRecord
from nacre._gateway.store import Change, View
from nacre._policy.model import PolicyError, Rule
from nacre._policy.report import quoted
from nacre._supervisor.bucket import Bucket

if TYPE_CHECKING:
    from nacre._gateway.rpc import Caller
    from nacre._gateway.state import Gateway

T = TypeVar("T")

MAX_PENDING = 32  # of each source, so that a storm of denials cannot shut the agent out
MAX_DECIDED = 100
MAX_AUTOMATIC_RULES = 128  # a policy with this many rules grows only by a person's decision
BURST, PER_SECOND = 40, 0.5


class Allowance(Bucket):
    def __init__(self) -> None:
        super().__init__(BURST, PER_SECOND)

    def spend(self, count: int = 1) -> None:
        if seconds := self.take(count):
            raise Exhausted(f"too many: try again in {seconds + 1:.0f} s")


class Inbox:
    def __init__(self, gateway: "Gateway", sandbox: SandboxRecord, prover: asyncio.Lock) -> None:
        self.gateway = gateway
        self.id, self.workspace, self.name = sandbox.id, sandbox.workspace, sandbox.name
        self.allowance = Allowance()
        self.holds: list[tuple[str, float]] = []  # a proposal, and when a request gives up on it
        # With both, a sandbox has one place in the queue for the prover, however much it asks.
        self.turn, self.prover = asyncio.Lock(), prover
        self._changed = asyncio.Event()
        self._reviews: dict[str, asyncio.Task[None]] = {}

    async def sandbox(self) -> SandboxRecord:
        found = await self.gateway.store.get(SandboxRecord, self.workspace, self.name)
        if not found or found.id != self.id or found.status.phase == Phase.DELETING:
            raise NotFound(f"sandbox '{self.name}' was deleted")
        return found

    async def basis(self) -> checks.Basis:
        return await checks.basis_of(self.gateway, await self.sandbox())

    async def all(self, status: str = "", view: View | None = None) -> list[Proposal]:
        found = await (view or self.gateway.store).all(Proposal, "", self.id)
        return [proposal for proposal in found if status in ("", proposal.status)]

    async def get(self, name: str) -> Proposal:
        return await self.gateway.store.require(Proposal, "", name, self.id)

    def held_until(self, name: str) -> float:
        return max((until for held, until in self.holds if held == name), default=0)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Work that goes on if its asker leaves, and ends with the sandbox."""
        return self.gateway.sandboxes.life(self.workspace, self.name).spawn(work)

    def stir(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def file(self, change: Change, rule: Rule, source: Source, **more: Any) -> Proposal:
        """Under the gateway's lock. An agent's proposal replaces older ones for the same places."""
        proposal = Proposal(
            name=secrets.token_hex(8),
            workspace="",
            parent=self.id,
            source=source,
            rule_name=rule.key,
            rule=rules.rule_text(rule),
            binary=rule.binaries[0].path,
            places=tuple(rules.places(rule)),
            **more,
        )
        pending = await self.all("pending", change)
        older = [
            other
            for other in (pending if source == "agent_authored" else ())
            if set(other.places) <= set(proposal.places)
            and not self.held_until(other.name)
            and await self.gateway.store.get(Proposal, "", other.name, self.id)
        ]
        if sum(other.source == source and other not in older for other in pending) >= MAX_PENDING:
            raise Exhausted(f"{MAX_PENDING} proposals are waiting already")
        for other in older:
            await self._decide(
                change, other, "rejected", "", f"superseded by chunk {proposal.name}"
            )
        if source == "agent_authored":
            self._log(change, proposal, "Proposed", f"proposed for {', '.join(proposal.places)}")
        return change.put(proposal)

    def review(self, name: str) -> asyncio.Task[None]:
        """Checks it if its inputs have changed, and approves it if that needs no person."""
        if not (task := self._reviews.get(name)):
            task = self._reviews[name] = self.spawn(self._review(name))
            task.add_done_callback(lambda _: self._reviews.pop(name))
        return task

    async def _review(self, name: str) -> None:
        with contextlib.suppress(Refusal, PolicyError):  # it stays pending, or it is gone
            proposal = await self.checked(name)
            mode = await self.gateway.advisor.mode(self.gateway.store, await self.sandbox())
            if mode == "auto" and not proposal.check.findings and not proposal.check.error:
                await self.approve(name, proposal.check.token, None)

    async def checked(self, name: str) -> Proposal:
        gateway = self.gateway
        async with self.turn:
            while (proposal := await self.get(name)).status == "pending":
                basis = await self.basis()
                if basis.token(proposal) == proposal.check.token:
                    break
                async with self.prover:
                    outcome = await checks.examine(gateway, await self.sandbox(), basis, proposal)
                if (await self.basis()).digest == basis.digest:
                    return await self._note(name, outcome)
        return proposal

    async def _note(self, name: str, outcome: checks.Outcome) -> Proposal:
        async with self.gateway.lock:
            proposal, change = await self.get(name), self.gateway.store.change()
            if proposal.status == "pending":
                first = proposal.first_token or outcome.check.token
                proposal = change.put(replace(proposal, check=outcome.check, first_token=first))
                if outcome.refusal:
                    proposal = await self._decide(change, proposal, "rejected", "", outcome.refusal)
            await change.commit()
        self.stir()
        return proposal

    async def approve(self, name: str, token: str, caller: "Caller | None") -> Proposal:
        """Returns when the rule is in force. With no caller it is automatic, if the mode is."""
        gateway, by = self.gateway, caller.subject if caller else ""
        proposal, sandbox = _pending(await self.checked(name)), await self.sandbox()
        trial = gateway.store.change()  # its proofs are remembered, so the lock need not wait
        await checks.stage(gateway, trial, sandbox, await self.basis(), proposal)
        await gateway.sandboxes.admit(trial, sandbox)
        await intercept.approving(self, proposal, caller)
        async with gateway.lock:
            proposal, change = _pending(await self.get(name)), gateway.store.change()
            sandbox, basis = await self.sandbox(), await self.basis()
            if not basis.token(proposal) == proposal.check.token == (token or proposal.first_token):
                raise Conflict("the policy, a provider or a boundary changed since it was reviewed")
            facts = {} if by else await self._automatic(sandbox, basis, proposal)
            number = await checks.stage(gateway, change, sandbox, basis, proposal)
            proposal = replace(proposal, policy_version=number)
            proposal = await self._decide(change, proposal, "approved", by, **facts)
            rollout = await gateway.sandboxes.reconfigure([sandbox], change)
        try:
            await rollout.in_force([sandbox])
        finally:
            self.stir()
            await intercept.approved(self, proposal, caller)
        return proposal

    async def _automatic(
        self, sandbox: SandboxRecord, basis: checks.Basis, proposal: Proposal
    ) -> dict[str, Any]:
        store = self.gateway.store
        mode = await self.gateway.advisor.mode(store, sandbox)
        crowded = len(basis.effective.policy.rules) >= MAX_AUTOMATIC_RULES
        if mode != "auto" or crowded or sandbox.status.quarantine:
            raise FailedPrecondition("a person must decide")
        everywhere = settings.APPROVAL_MODE in (await settings.stored(store, GLOBAL)).values
        level = "gateway" if everywhere else "sandbox"
        return {"auto": True, "prover_delta": "empty", "resolved_from": level}

    async def reject(self, name: str, reason: str, by: str) -> Proposal:
        async with self.gateway.lock:
            proposal, change = _pending(await self.get(name)), self.gateway.store.change()
            proposal = await self._decide(change, proposal, "rejected", by, reason)
            await change.commit()
        self.stir()
        return proposal

    async def clear(self, by: str) -> int:
        async with self.gateway.lock:
            change, pending = self.gateway.store.change(), await self.all("pending")
            for proposal in pending:
                change.delete(proposal)
                self._log(change, proposal, "Cleared", f"cleared by {by}")
            await change.commit()
        self.stir()
        return len(pending)

    async def decision(self, name: str, seconds: float) -> tuple[Proposal, bool]:
        """When it is rejected or in force, or else after that long. Also whether it is in force."""
        deadline = time.monotonic() + seconds
        while True:
            changed, proposal = self._changed, await self.get(name)
            loaded = await self.loaded(proposal)
            if loaded or proposal.status == "rejected" or time.monotonic() >= deadline:
                return proposal, loaded
            if proposal.status == "pending":
                self.review(name)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), deadline - time.monotonic())

    async def loaded(self, proposal: Proposal) -> bool:
        if proposal.status != "approved":
            return False
        async with self.gateway.lock:  # whoever stirred us may be about to commit
            own, everywhere = [await history_of(self.gateway.store, at) for at in (self.id, GLOBAL)]
        return own.active >= proposal.policy_version and not everywhere.latest

    async def _decide(
        self,
        change: Change,
        proposal: Proposal,
        status: Status,
        by: str,
        reason: str = "",
        **facts: Any,
    ) -> Proposal:
        decided = [other for other in await self.all("", change) if other.status != "pending"]
        # An agent can make the gateway decide at will, which must not push a person's decision out.
        alike = [other for other in decided if bool(other.decided_by) == bool(by)]
        for old in sorted(alike, key=lambda other: other.decided)[
            : max(0, len(alike) + 1 - MAX_DECIDED)
        ]:
            change.delete(old)
        what = f"{status} by {by or 'the gateway'}"
        what += f" as revision {proposal.policy_version}" if proposal.policy_version else ""
        self._log(
            change, proposal, status.title(), f"{what}: {reason}" if reason else what, **facts
        )
        now = time.time()
        return change.put(
            replace(proposal, status=status, decided=now, decided_by=by, reason=reason)
        )

    def _log(self, change: Change, proposal: Proposal, state: str, what: str, **facts: Any) -> None:
        facts = {"chunk_id": proposal.name, "source": proposal.source, **facts}
        self.gateway.events.config(
            change, self.id, state, f"rule {proposal.rule_name} {what}", facts
        )


def _pending(proposal: Proposal) -> Proposal:
    if proposal.status != "pending":
        why = f": {proposal.reason}" if proposal.reason else ""
        raise FailedPrecondition(f"proposal {quoted(proposal.name)} is {proposal.status}{why}")
    return proposal
