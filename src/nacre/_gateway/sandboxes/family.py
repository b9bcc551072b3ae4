"""Subagents: who is above and below whom. A parent is older than its children and outlives them."""

from nacre._gateway.errors import FailedPrecondition
from nacre._gateway.sandboxes.record import Phase, SandboxRecord
from nacre._gateway.store import View

MAX_DEPTH = 4  # each ancestor costs a proof


async def ancestors(view: View, sandbox: SandboxRecord) -> list[SandboxRecord]:
    """The parent first."""
    if not sandbox.spec.parent:
        return []
    parent = await view.require(SandboxRecord, sandbox.workspace, sandbox.spec.parent)
    return [parent, *await ancestors(view, parent)]


async def check_parent(view: View, child: SandboxRecord) -> None:
    """For a sandbox that is not stored yet."""
    above = await ancestors(view, child)
    if len(above) > MAX_DEPTH:
        raise FailedPrecondition(f"subagents go at most {MAX_DEPTH} deep")
    for each in above:
        if each.status.phase == Phase.DELETING:
            raise FailedPrecondition(f"sandbox '{each.name}' is being deleted")
        if each.status.quarantine:
            raise FailedPrecondition(f"sandbox '{each.name}' is quarantined, so it gets no child")
