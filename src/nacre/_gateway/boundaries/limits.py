"""Proves a sandbox inside its limits. Anything but a proof is a refusal.

An answer is remembered by its whole question. So whoever asks before taking the gateway's lock
gets the answer at once under it, and a new proof if anything has changed in between.
"""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from nacre._gateway.boundaries.record import GATEWAY, Boundary, boundaries_of
from nacre._gateway.boundaries.sides import Side, boundary_side, pair, sandbox_side
from nacre._gateway.errors import FailedPrecondition, Refusal
from nacre._gateway.policies.history import GLOBAL, history_of
from nacre._gateway.requests import qualified
from nacre._gateway.runtime import Plan
from nacre._gateway.sandboxes.family import ancestors
from nacre._gateway.sandboxes.plans import planned
from nacre._gateway.sandboxes.record import SandboxRecord
from nacre._gateway.store import Change, View
from nacre._policy.flow import visible
from nacre._policy.model import PolicyError
from nacre._prover.findings import Comparison
from nacre._prover.isolated import check_boundary
from nacre._prover.output import example, one_per_rule, why
from nacre._prover.remembered import Remembered

if TYPE_CHECKING:
    from nacre._gateway.state import Gateway

_MAX_SHOWN = 5
_REMEMBERED = 1024


class Exceeded(FailedPrecondition):
    """`reason` is for the status of a sandbox that this stops."""

    def __init__(self, reason: str, heading: str, faults: Sequence[str]) -> None:
        super().__init__("\n  ".join([heading, *faults]))
        self.reason = reason


class Limits:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        self._answers = Remembered[tuple[str, ...]](_REMEMBERED)

    async def admit_start(self, view: View, sandbox: SandboxRecord, plan: Plan) -> None:
        await self._gateway.tenancy.admit_start(sandbox, plan)  # first: a proof reads the host
        for boundary in await boundaries_of(view, sandbox.workspace):
            await self._within_boundary(plan, boundary)
        for ancestor in await ancestors(view, sandbox):
            await self._within_ancestor(view, plan, ancestor)

    async def admit_running(self, view: View, sandbox: SandboxRecord, plan: Plan) -> None:
        """For each push: an ancestor may have changed, or a setting or login on the host."""
        await self._gateway.tenancy.admit_running(sandbox, plan)
        for boundary in await boundaries_of(view, sandbox.workspace):
            if sandbox.id not in boundary.excused:
                await self._within_boundary(await self._running(view, sandbox, plan), boundary)
        for ancestor in await ancestors(view, sandbox):
            await self._within_ancestor(view, await self._running(view, sandbox, plan), ancestor)

    async def admit_change(
        self, view: View, sandbox: SandboxRecord, also_changed: Sequence[str] = ()
    ) -> None:
        """A sandbox that is outside already may be narrowed. An ancestor whose id is in
        `also_changed` refuses nothing: the push stops those that it no longer covers."""
        await self._gateway.tenancy.admit_change(view, sandbox)
        boundaries = await boundaries_of(view, sandbox.workspace)
        above = [each for each in await ancestors(view, sandbox) if each.id not in also_changed]
        if not (boundaries or above):
            return
        plan = (await planned(self._gateway, view, sandbox)).plan
        try:
            for boundary in boundaries:
                await self._within_boundary(plan, boundary)
            for ancestor in above:
                await self._within_ancestor(view, plan, ancestor)
        except Exceeded:
            if not await self._narrows(sandbox, plan):
                raise

    async def admit_global(self, change: Change) -> None:
        """A new global policy by itself, since there may be no sandbox yet."""
        policies, history = self._gateway.policies, await history_of(change, GLOBAL)
        if history.latest and history != await history_of(self._gateway.store, GLOBAL):
            policy = (await policies.stored(change, GLOBAL, history.latest.number)).policy
            for boundary in await boundaries_of(change, GATEWAY):
                await self._within_boundary(Plan("", "", policy, True), boundary)

    async def end_excuse(self, change: Change, sandbox: SandboxRecord) -> None:
        for boundary in await boundaries_of(change, sandbox.workspace):
            rest = tuple(each for each in boundary.excused if each != sandbox.id)
            change.put(replace(boundary, excused=rest))

    async def excess(self, view: View, sandbox: SandboxRecord, boundary: Boundary) -> str:
        """Why it is not proven inside, as it is stored or as it runs. Empty if it is."""
        try:
            plan = (await planned(self._gateway, view, sandbox)).plan
            await self._within_boundary(plan, boundary)
            await self._within_boundary(await self._running(view, sandbox, plan), boundary)
        except Exceeded as error:
            return str(error)
        except (Refusal, PolicyError) as error:
            name = qualified(sandbox.workspace, sandbox.name)
            return f"the policy of sandbox '{name}' cannot be used\n  {error}"
        return ""

    async def _running(self, view: View, sandbox: SandboxRecord, plan: Plan) -> Plan:
        """With the files and identity that it started with."""
        gateway, policy = self._gateway, plan.policy
        text = (await history_of(view, sandbox.id)).started_with
        if not (text and gateway.sandboxes.running(sandbox)):
            return plan
        fixed = (await gateway.policies.parse(text, "the policy at its start")).policy
        if not await gateway.policies.waiting_for_a_start(view, sandbox, policy, fixed):
            return plan
        names = "include_workdir", "paths", "hidden", "landlock", "run_as_user", "run_as_group"
        return plan._replace(policy=policy._replace(**{n: getattr(fixed, n) for n in names}))

    async def _within_boundary(self, plan: Plan, boundary: Boundary) -> None:
        ours = await asyncio.to_thread(sandbox_side, plan)
        theirs = await asyncio.to_thread(boundary_side, boundary, ours)
        if faults := await self._faults(ours, theirs):
            name = qualified(plan.workspace, plan.name)
            who = f"sandbox '{name}'" if plan.name else "the global policy"
            raise Exceeded("BoundaryExceeded", f"{who} is not within the {boundary.title}", faults)

    async def _within_ancestor(self, view: View, plan: Plan, ancestor: SandboxRecord) -> None:
        try:
            theirs = (await planned(self._gateway, view, ancestor)).plan
            limit = await asyncio.to_thread(sandbox_side, theirs)
        except (Refusal, PolicyError) as error:
            faults = [f"the parent's policy cannot be used: {error}"]
        else:
            faults = _more_providers(plan, theirs) or [
                fault.replace("the boundary", "the parent")
                for fault in await self._faults(await asyncio.to_thread(sandbox_side, plan), limit)
            ]
        if faults:
            heading = f"sandbox '{plan.name}' is not within its parent '{ancestor.name}'"
            raise Exceeded("ParentExceeded", heading, faults)

    async def _narrows(self, sandbox: SandboxRecord, plan: Plan) -> bool:
        """Whether the plan gives nothing that what is stored does not."""
        store = self._gateway.store
        with contextlib.suppress(Refusal, PolicyError):
            stored = await store.require(SandboxRecord, sandbox.workspace, sandbox.name)
            before = (await planned(self._gateway, store, stored)).plan
            new, old = [await asyncio.to_thread(sandbox_side, each) for each in (plan, before)]
            if stored.id == sandbox.id and not _more_providers(plan, before):
                return new == old or not await self._faults(new, old)
        return False

    async def _faults(self, sandbox: Side, limit: Side) -> tuple[str, ...]:
        sides = await asyncio.to_thread(pair, sandbox, limit)

        async def prove() -> tuple[tuple[str, ...], bool]:
            answer = await check_boundary(*sides)
            return _worded(answer), answer.result != "inconclusive"

        return await self._answers.answer(sides, prove)


def _more_providers(plan: Plan, limit: Plan) -> list[str]:
    """Two providers of one profile look alike to the prover, and hold different keys."""
    held = {provider.name for provider in limit.providers}
    names = [provider.name for provider in plan.providers if provider.name not in held]
    return [f"provider {name} is not attached to '{limit.name}'" for name in names]


def _worded(answer: Comparison) -> tuple[str, ...]:
    faults = [
        f"{visible(f'{finding.origin}: {why(finding)}')}\n    counterexample: {example(finding)}"
        for finding in one_per_rule(answer.findings)
    ]
    faults += [visible(f"it cannot be proven: {each.reason}") for each in answer.undecided]
    if len(faults) > _MAX_SHOWN:
        faults[_MAX_SHOWN:] = [f"and {len(faults) - _MAX_SHOWN} more"]
    return tuple(faults)
