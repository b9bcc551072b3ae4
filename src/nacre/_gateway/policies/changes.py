"""The changes that a caller can make: set, edit, and delete the global policy."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from nacre._api import pb
from nacre._gateway.errors import Conflict
from nacre._gateway.policies.history import GLOBAL, History, Revision, add_revision, history_of
from nacre._gateway.policies.operations import edited
from nacre._gateway.policies.revisions import refuse_provided
from nacre._gateway.requests import qualified
from nacre._gateway.rpc import Call
from nacre._gateway.sandboxes.record import SandboxRecord
from nacre._gateway.store import Change
from nacre._policy.dump import dump_policy
from nacre._policy.live import Parsed, provider_rules
from nacre._policy.model import PolicyError, Problem


class Request(NamedTuple):
    workspace: str
    sandbox: str
    wait: float = 0  # seconds
    dry_run: bool = False
    expected_version: int = 0  # of the sandbox's record


class Result(NamedTuple):
    revision: Revision
    active: int
    warnings: list[str]
    unchanged: bool = False
    idle: bool = False
    text: str = ""


# From the sandbox, its latest policy and the next number: the new policy, and warnings.
_Make = Callable[[SandboxRecord, Parsed, int], Awaitable[tuple[Parsed, list[str]]]]


async def _parsed(call: Call, text: str, source: str) -> Parsed:
    new = await call.gateway.policies.parse(text, source)
    if call.caller.guest:  # first, since validating runs the middleware's code
        call.gateway.tenancy.admit_middleware(new.policy)
    await call.gateway.middlewares.validate(new.policy)
    return new


async def set_policy(call: Call, request: Request, text: str, source: str) -> Result:
    policies, new = call.gateway.policies, await _parsed(call, text, source)

    async def make(sandbox: SandboxRecord, old: Parsed, _: int) -> tuple[Parsed, list[str]]:
        warnings = [str(warning) for warning in new.warnings]
        warnings += await policies.check_fixed(call.gateway.store, sandbox, new, old.policy)
        return new, warnings + await policies.check_provided(call.gateway.store, sandbox, new)

    return await _revise(call, request, make)


async def edit_policy(
    call: Call, request: Request, operations: Sequence[pb.PolicyMergeOperation]
) -> Result:
    gateway = call.gateway

    async def make(sandbox: SandboxRecord, old: Parsed, number: int) -> tuple[Parsed, list[str]]:
        editor = await asyncio.to_thread(edited, old.policy, operations)
        new = await gateway.policies.parse(dump_policy(editor.policy), f"revision {number}")
        known = {(warning.field, warning.message) for warning in old.warnings}
        warnings = [str(w) for w in new.warnings if (w.field, w.message) not in known]
        try:
            provided = provider_rules(await gateway.sandboxes.effective(gateway.store, sandbox))
        except PolicyError:  # the edit may be what mends it
            provided = ()
        return new, editor.notes + warnings + editor.still_open(provided)

    return await _revise(call, request, make)


async def _revise(call: Call, request: Request, make: _Make) -> Result:
    gateway = call.gateway
    async with gateway.lock:
        sandbox = await gateway.sandboxes.require(request.workspace, request.sandbox)
        if request.expected_version not in (0, sandbox.version):
            raise Conflict(f"sandbox '{sandbox.name}' is at resource version {sandbox.version}")
        change = gateway.store.change()
        history = await gateway.policies.editable(change, sandbox)
        latest = history.revision(0)
        old = await gateway.policies.stored(change, sandbox.id, latest.number)
        new, warnings = await make(sandbox, old, latest.number + 1)
        unchanged = new.hash == old.hash and latest.status != "failed"
        if not unchanged:
            history = await _submit(call, change, history, new)
        result = Result(history.revision(0), history.active, warnings, unchanged)
        if request.dry_run:
            await gateway.sandboxes.admit(change, sandbox)
            return result._replace(text=dump_policy(new.policy))
        if unchanged and latest.status == "loaded":
            return result
        rollout = await gateway.sandboxes.reconfigure([sandbox], change)
    if not request.wait:
        return result
    outcome = (await rollout.wait(request.wait)).get(sandbox.id)
    history = await history_of(gateway.store, sandbox.id)
    revision = history.revision(result.revision.number)
    if outcome and outcome.state == "failed" and revision.status == "pending":
        revision = replace(revision, status="failed", error=outcome.error)
    idle = not outcome or outcome.state == "idle"
    return result._replace(revision=revision, active=history.active, idle=idle)


async def _submit(call: Call, change: Change, history: History, new: Parsed) -> History:
    history = await add_revision(change, history, new)
    what = f"{'' if history.parent else 'global '}policy revision {history.revision(0).number}"
    message = f"{what} submitted by {call.caller.subject} [hash:{new.hash}]"
    call.gateway.events.emit(change, history.parent, "config", message)
    return history


async def set_global(call: Call, text: str, source: str) -> Result:
    gateway = call.gateway
    new = await _parsed(call, text, source)
    refuse_provided(list(new.provided))
    for endpoint in (e for rule in new.policy.rules for e in rule.endpoints):
        if endpoint.credential_binding:
            message = "a global policy cannot use credential_binding"
            raise PolicyError(Problem(endpoint.origin, "", message, "remove it"))

    async def write(change: Change, history: History) -> tuple[History, int]:
        await gateway.tenancy.admit_global(change, call.caller, new.policy)
        if not history.latest or history.latest.hash != new.hash:
            history = await _submit(call, change, history, new)
            history = change.put(history.marked(history.revision(0).number, "loaded"))
        return history, history.active

    result = await _everywhere(call, write)
    return result._replace(warnings=[*map(str, new.warnings), *result.warnings])


async def delete_global(call: Call) -> Result:
    async def write(change: Change, history: History) -> tuple[History, int]:
        number = history.revision(0).number
        message = f"global policy revision {number} deleted by {call.caller.subject}"
        call.gateway.events.emit(change, GLOBAL, "config", message)
        return change.put(history.marked(number, "superseded")), number

    return await _everywhere(call, write)


async def _everywhere(
    call: Call, write: Callable[[Change, History], Awaitable[tuple[History, int]]]
) -> Result:
    """Files that a running sandbox keeps do not hold up a change to every sandbox's network."""
    gateway, warnings = call.gateway, []
    async with gateway.lock:
        change = gateway.store.change()
        before = await history_of(change, GLOBAL)
        history, number = await write(change, before)
        sandboxes = await change.all(SandboxRecord, None)
        what = f"global policy revision {number} {'applies' if history.latest else 'is lifted'}"
        for sandbox in sandboxes:
            old = await gateway.policies.current(gateway.store, sandbox)
            new = await gateway.policies.current(change, sandbox)
            found = await gateway.policies.waiting_for_a_start(change, sandbox, new[0], old[0])
            if found:
                name = qualified(sandbox.workspace, sandbox.name)
                warnings.append(
                    f"sandbox '{name}' keeps the files and identity that it started with "
                    "until it is stopped and started"
                    + "".join(f"\n  {field}: {what}" for field, what, _ in found[:5])
                )
            if history != before:
                gateway.events.emit(change, sandbox.id, "config", what)
        rollout = await gateway.sandboxes.reconfigure(sandboxes, change)
    await rollout.in_force(sandboxes)
    return Result(history.revision(number), history.active, warnings, history == before)
