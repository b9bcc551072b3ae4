"""OpenShell's calls on policies and settings, in which a policy is a message."""

import contextlib

from nacre._api import pb
from nacre._api.policies import policy_message, policy_text
from nacre._gateway import settings
from nacre._gateway.errors import Invalid
from nacre._gateway.listing import page_by
from nacre._gateway.policies import changes
from nacre._gateway.policies.history import GLOBAL, history_of
from nacre._gateway.policies.service import addressed, revision_message
from nacre._gateway.requests import only, workspace_of
from nacre._gateway.rpc import Call, Routes
from nacre._gateway.sandboxes.record import SandboxRecord
from nacre._policy.live import fingerprint
from nacre._policy.model import PolicyError

_ADDRESS = ("sandbox", "global", "workspace_scope")
_POLICY_KEY = "policy"  # deleting this global "setting" lifts the global policy


async def update_config(call: Call, request: pb.UpdateConfigRequest) -> pb.UpdateConfigResponse:
    gateway, is_global = call.gateway, getattr(request, "global")
    parts = (request.HasField("policy"), bool(request.merge_operations), bool(request.setting_key))
    if sum(parts) != 1:
        raise Invalid("give exactly one of policy, merge_operations and setting_key")
    sandbox = await addressed(call, request.workspace_scope, request.sandbox, is_global)
    if not sandbox and request.setting_key == _POLICY_KEY and request.delete_setting:
        only(request, *_ADDRESS, "setting_key", "delete_setting")
        await changes.delete_global(call)
        return pb.UpdateConfigResponse(deleted=True)
    if request.setting_key:
        only(request, *_ADDRESS, "setting_key", "setting_value", "delete_setting")
        async with gateway.lock:  # looked up again, so that a deleted sandbox gets no settings
            sandbox = await addressed(call, request.workspace_scope, request.sandbox, is_global)
            change, owner = gateway.store.change(), sandbox.id if sandbox else GLOBAL
            reply = await settings.update(gateway, change, owner, request, call.caller.subject)
            told = [sandbox] if sandbox else await change.all(SandboxRecord, None)
            told = told if request.setting_key in settings.LIVE else []
            rollout = await gateway.sandboxes.reconfigure(told, change, check=False)
        await rollout.in_force(told)
        return reply
    if not sandbox:
        only(request, *_ADDRESS, "policy")
        result = await changes.set_global(call, policy_text(request.policy), "policy")
    else:
        only(request, *_ADDRESS, "policy", "merge_operations", "expected_resource_version")
        expected = request.expected_resource_version
        asked = changes.Request(sandbox.workspace, sandbox.name, expected_version=expected)
        if request.merge_operations:
            result = await changes.edit_policy(call, asked, request.merge_operations)
        else:
            result = await changes.set_policy(call, asked, policy_text(request.policy), "policy")
    return pb.UpdateConfigResponse(version=result.revision.number, policy_hash=result.revision.hash)


async def get_status(
    call: Call, request: pb.GetSandboxPolicyStatusRequest
) -> pb.GetSandboxPolicyStatusResponse:
    gateway, is_global = call.gateway, getattr(request, "global")
    sandbox = await addressed(call, request.workspace_scope, request.sandbox, is_global)
    history = await history_of(gateway.store, sandbox.id if sandbox else GLOBAL)
    revision = revision_message(history.revision(request.version))
    parsed = await gateway.policies.stored(gateway.store, history.parent, revision.version)
    with contextlib.suppress(PolicyError):  # the status is given even if the wire lacks its fields
        revision.policy.CopyFrom(policy_message(parsed.policy))
    return pb.GetSandboxPolicyStatusResponse(revision=revision, active_version=history.active)


async def list_policies(
    call: Call, request: pb.ListSandboxPoliciesRequest
) -> pb.ListSandboxPoliciesResponse:
    is_global = getattr(request, "global")
    sandbox = await addressed(call, request.workspace_scope, request.sandbox, is_global)
    history = await history_of(call.gateway.store, sandbox.id if sandbox else GLOBAL)
    shown, token = page_by(lambda r: (-r.number, ""), history.revisions, request, history.parent)
    revisions = map(revision_message, shown)
    return pb.ListSandboxPoliciesResponse(revisions=revisions, next_page_token=token)


async def get_sandbox_config(
    call: Call, request: pb.GetSandboxConfigRequest
) -> pb.GetSandboxConfigResponse:
    gateway, store = call.gateway, call.gateway.store
    async with gateway.lock:
        sandbox = await gateway.sandboxes.require(
            workspace_of(request.workspace_scope), request.name
        )
        current = await gateway.policies.current(store, sandbox)
        latest = (await history_of(store, sandbox.id)).revision(0)
        effective = await gateway.sandboxes.effective(store, sandbox)
        own, everywhere = [await settings.stored(store, owner) for owner in (sandbox.id, GLOBAL)]
    digest = fingerprint(effective)
    failed = latest.status == "failed" and not current.is_global
    reply = pb.GetSandboxConfigResponse(
        version=latest.number,
        policy_hash=digest,
        settings=settings.sandbox_message(own, everywhere),
        config_revision=(int(digest[:12], 16) + own.version + everywhere.version),
        policy_source=pb.POLICY_SOURCE_GLOBAL if current.is_global else pb.POLICY_SOURCE_SANDBOX,
        global_policy_version=current.revision if current.is_global else 0,
        workspace=sandbox.workspace,
        policy_validation_failure_mode="fail_closed",
        configuration_admitted=not failed,
        configuration_error=latest.error if failed else "",
        settings_revision=own.version + everywhere.version,
    )
    with contextlib.suppress(PolicyError):  # likewise: no policy, rather than one that allows more
        reply.policy.CopyFrom(policy_message(effective))
    return reply


async def get_gateway_config(
    call: Call, _: pb.GetGatewayConfigRequest
) -> pb.GetGatewayConfigResponse:
    everywhere = await settings.stored(call.gateway.store, GLOBAL)
    return pb.GetGatewayConfigResponse(
        settings=settings.global_message(everywhere), settings_revision=everywhere.version
    )


ROUTES: Routes = {
    "UpdateConfig": update_config,
    "GetSandboxPolicyStatus": get_status,
    "ListSandboxPolicies": list_policies,
    "GetSandboxConfig": get_sandbox_config,
    "GetGatewayConfig": get_gateway_config,
}
