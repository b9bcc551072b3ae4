"""Nacre's policy calls, in which a policy is text."""

from nacre._api import pb
from nacre._gateway.errors import Invalid
from nacre._gateway.policies import changes
from nacre._gateway.policies.history import GLOBAL, Revision, history_of
from nacre._gateway.policies.revisions import FULL_MARK
from nacre._gateway.requests import workspace_of
from nacre._gateway.rpc import Call, Routes
from nacre._gateway.sandboxes.record import SandboxRecord
from nacre._gateway.wire import stamp
from nacre._policy.compose import extend
from nacre._policy.dump import dump_policy
from nacre._policy.live import provider_rules
from nacre._policy.model import Rule

_WAIT_SECONDS = 60


async def addressed(
    call: Call, scope: pb.WorkspaceSelector, name: str, is_global: bool
) -> SandboxRecord | None:
    """None for the global policy, or the global settings."""
    if bool(name) == is_global:
        raise Invalid("name either one sandbox or the global scope")
    return None if is_global else await call.gateway.sandboxes.require(workspace_of(scope), name)


def revision_message(revision: Revision) -> pb.SandboxPolicyRevision:
    return pb.SandboxPolicyRevision(
        version=revision.number,
        policy_hash=revision.hash,
        status=pb.PolicyStatus.Value(f"POLICY_STATUS_{revision.status.upper()}"),
        load_error=revision.error,
        created_time=stamp(revision.created),
        loaded_time=stamp(revision.loaded),
    )


def _request(request: pb.SetPolicyRequest | pb.EditPolicyRequest) -> changes.Request:
    wait = (request.timeout_seconds or _WAIT_SECONDS) if request.wait else 0
    return changes.Request(workspace_of(request.workspace_scope), request.sandbox, wait)


def _reply(result: changes.Result) -> pb.SetPolicyResponse:
    return pb.SetPolicyResponse(
        revision=revision_message(result.revision),
        active_version=result.active,
        unchanged=result.unchanged,
        warnings=result.warnings,
        idle=result.idle,
        text=result.text,
    )


async def set_policy(call: Call, request: pb.SetPolicyRequest) -> pb.SetPolicyResponse:
    text, source = request.policy.text, request.policy.source
    if await addressed(call, request.workspace_scope, request.sandbox, request.global_policy):
        return _reply(await changes.set_policy(call, _request(request), text, source))
    return _reply(await changes.set_global(call, text, source))


async def edit_policy(call: Call, request: pb.EditPolicyRequest) -> pb.SetPolicyResponse:
    if request.dry_run and request.wait:
        raise Invalid("a dry run changes nothing, so there is nothing to wait for")
    asked = _request(request)._replace(dry_run=request.dry_run)
    return _reply(await changes.edit_policy(call, asked, request.operations))


async def delete_global(call: Call, _: pb.DeleteGlobalPolicyRequest) -> pb.SetPolicyResponse:
    return _reply(await changes.delete_global(call))


async def get_policy(call: Call, request: pb.GetPolicyRequest) -> pb.GetPolicyResponse:
    gateway, store = call.gateway, call.gateway.store
    async with gateway.lock:
        sandbox = await addressed(
            call, request.workspace_scope, request.sandbox, request.global_policy
        )
        history = await history_of(store, GLOBAL)
        overridden = bool(history.latest)
        if sandbox and not (overridden and request.full and not request.version):
            history = await history_of(store, sandbox.id)
        revision = history.revision(request.version)
        policy = (await gateway.policies.stored(store, history.parent, revision.number)).policy
        added: tuple[Rule, ...] = ()
        if sandbox and request.full:
            added = provider_rules(await gateway.sandboxes.effective(store, sandbox))
    text = dump_policy(extend(policy, added)._replace(paths=policy.paths))
    return pb.GetPolicyResponse(
        revision=revision_message(revision),
        active_version=history.active,
        text=f"{text}{FULL_MARK}\n" if added else text,
        global_policy=overridden or not sandbox,
    )


ROUTES: Routes = {
    "SetPolicy": set_policy,
    "EditPolicy": edit_policy,
    "DeleteGlobalPolicy": delete_global,
    "GetPolicy": get_policy,
}
