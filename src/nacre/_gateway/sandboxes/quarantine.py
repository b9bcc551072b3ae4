"""Quarantines and releases a sandbox, with its descendants in the same commit."""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from msgspec.structs import replace

from nacre._gateway.errors import FailedPrecondition
from nacre._gateway.requests import qualified
from nacre._gateway.sandboxes.family import ancestors
from nacre._gateway.sandboxes.life import Life
from nacre._gateway.sandboxes.plans import Rollout
from nacre._gateway.sandboxes.record import Phase, Quarantine, SandboxRecord
from nacre._policy.flow import visible

if TYPE_CHECKING:
    from nacre._gateway.state import Gateway

MAX_REASON = 1000


async def quarantine(gateway: "Gateway", life: Life, by: str, reason: str) -> Rollout:
    """A sandbox that is quarantined on its own account keeps the first record."""
    own = Quarantine(visible(by[:MAX_REASON]), visible(reason[:MAX_REASON]), time.time())
    passed_on = Quarantine(f"parent {life.name}", own.reason, own.since, inherited=True)
    _freeze(gateway, life)
    async with gateway.lock:
        sandbox = await life.journal.record()
        below = await gateway.sandboxes.descendants(gateway.store, [sandbox])
        new = {each.id: passed_on for each in below if not each.status.quarantine}
        if not sandbox.status.quarantine or sandbox.status.quarantine.inherited:
            new[sandbox.id] = own
        return await _commit(gateway, [sandbox, *below], new, "")


async def release(gateway: "Gateway", life: Life, by: str) -> Rollout:
    """A descendant with a quarantine of its own stays, as do those below it."""
    async with gateway.lock:
        sandbox = await life.journal.record()
        for each in await ancestors(gateway.store, sandbox):
            if each.status.quarantine:
                raise FailedPrecondition(f"its parent '{each.name}' is quarantined: release that")
        freed = {sandbox.name: sandbox}
        for each in await gateway.sandboxes.descendants(gateway.store, [sandbox]):
            held = each.status.quarantine
            if each.spec.parent in freed and (not held or held.inherited):
                freed[each.name] = each
        new = {each.id: None for each in freed.values() if each.status.quarantine}
        return await _commit(gateway, list(freed.values()), new, by)


def _freeze(gateway: "Gateway", life: Life) -> None:
    life.spawn(life.freeze())
    for child in gateway.sandboxes.children(life):
        _freeze(gateway, child)


async def _commit(
    gateway: "Gateway", family: list[SandboxRecord], new: Mapping[str, Quarantine | None], by: str
) -> Rollout:
    """All of the family are pushed, so that asking again mends a push that has failed."""
    family = [each for each in family if each.status.phase != Phase.DELETING]
    change, written = gateway.store.change(), []
    for each in (each for each in family if each.id in new):
        held = new[each.id]
        status = replace(each.status, quarantine=held, lifting=not held)
        written.append(change.put(replace(each, status=status)))
        told = f"sandbox {qualified(each.workspace, each.name)} {held or f'released by {by}'}"
        for owner in ("", each.id):  # the gateway's log outlasts the sandbox's
            gateway.events.emit(change, owner, "lifecycle", told, failed=bool(held))
    await change.commit()
    for each in written:
        gateway.sandboxes.life(each.workspace, each.name).journal.written(each)
    return gateway.sandboxes.push(family)
