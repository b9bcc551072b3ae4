"""The calls about which providers a sandbox has, and whether a change is in force."""

import asyncio
import time

from msgspec.structs import replace

from nacre._api import pb
from nacre._gateway import listing, wire
from nacre._gateway.errors import Conflict, Exhausted, FailedPrecondition, NotFound
from nacre._gateway.providers.keeper import PATIENCE, new_receipt, receipt_message, receipts_of
from nacre._gateway.providers.records import ProviderRecord
from nacre._gateway.providers.values import provider_message
from nacre._gateway.requests import workspace_of
from nacre._gateway.rpc import Call, Routes
from nacre._gateway.runtime.grants import compose
from nacre._gateway.sandboxes.messages import sandbox_message
from nacre._gateway.sandboxes.plans import planned
from nacre._gateway.sandboxes.record import AT_REST, MAX_PROVIDERS, Phase, SandboxRecord
from nacre._policy.report import quoted


async def attach(
    call: Call, request: pb.AttachSandboxProviderRequest
) -> pb.AttachSandboxProviderResponse:
    sandbox, changed, receipt = await _set(call, request, attached=True)
    return pb.AttachSandboxProviderResponse(sandbox=sandbox, attached=changed, receipt=receipt)


async def detach(
    call: Call, request: pb.DetachSandboxProviderRequest
) -> pb.DetachSandboxProviderResponse:
    sandbox, changed, receipt = await _set(call, request, attached=False)
    return pb.DetachSandboxProviderResponse(sandbox=sandbox, detached=changed, receipt=receipt)


async def _set(
    call: Call,
    request: pb.AttachSandboxProviderRequest | pb.DetachSandboxProviderRequest,
    attached: bool,
) -> tuple[pb.Sandbox, bool, pb.ProviderMutationReceipt]:
    gateway, workspace, name = call.gateway, workspace_of(request.workspace_scope), request.provider
    async with gateway.lock:
        change = gateway.store.change()
        sandbox = await change.require(SandboxRecord, workspace, request.sandbox)
        if request.expected_resource_version not in (0, sandbox.version):
            raise Conflict(f"sandbox '{sandbox.name}' is at resource version {sandbox.version}")
        if sandbox.status.phase == Phase.DELETING:
            raise FailedPrecondition(f"sandbox '{sandbox.name}' is being deleted")
        # Also to detach: a misspelt name must not pass for a revocation.
        provider = await change.require(ProviderRecord, workspace, name)
        if (name in sandbox.providers) == attached:
            receipt = receipt_message(sandbox, new_receipt(provider, "observe", ""))
            return sandbox_message(gateway.cipher, sandbox), False, receipt
        others = tuple(other for other in sandbox.providers if other != name)
        if len(others) >= MAX_PROVIDERS:
            raise Exhausted(f"a sandbox has at most {MAX_PROVIDERS} providers")
        sandbox = change.put(replace(sandbox, providers=(*others, name) if attached else others))
        how = "attached to" if attached else "detached from"
        what = f"provider {name} {how} sandbox {sandbox.name} by {call.caller.subject}"
        rolled = await gateway.providers.roll(
            change, [sandbox], provider, "attach" if attached else "detach", what
        )
    await rolled.rollout.wait(PATIENCE)
    return sandbox_message(gateway.cipher, sandbox), True, rolled.receipts[0]


async def list_(
    call: Call, request: pb.ListSandboxProvidersRequest
) -> pb.ListSandboxProvidersResponse:
    gateway, workspace = call.gateway, workspace_of(request.workspace_scope)
    sandbox = await gateway.sandboxes.require(workspace, request.sandbox)
    stored = await gateway.store.all(ProviderRecord, workspace)
    attached = (record for record in stored if record.name in sandbox.providers)
    found, token = listing.page(attached, request, sandbox.id)
    providers = [provider_message(gateway.cipher, record) for record in found]
    return pb.ListSandboxProvidersResponse(providers=providers, next_page_token=token)


async def status(
    call: Call, request: pb.GetSandboxProviderStatusRequest
) -> pb.GetSandboxProviderStatusResponse:
    gateway, workspace, name = call.gateway, workspace_of(request.workspace_scope), request.provider
    async with gateway.lock:  # so that a change which is seen here has begun its push
        sandbox = await gateway.sandboxes.require(workspace, request.sandbox)
        kept = (await receipts_of(gateway.store, sandbox)).items
    receipts = [receipt for receipt in kept if receipt.provider == name]
    if not receipts:
        provider = await gateway.store.require(ProviderRecord, workspace, name)
        receipts = [new_receipt(provider, "observe", "")]
    asked = [receipt for receipt in receipts if request.receipt_id in ("", receipt.id)]
    if not asked:
        raise NotFound(f"receipt {quoted(request.receipt_id)} not found")
    state, reason = "SUPERSEDED", "DESIRED_STATE_CHANGED"
    if asked[-1] is receipts[-1]:
        state, reason = await _readiness(call, sandbox, name)
    return pb.GetSandboxProviderStatusResponse(
        status=pb.ProviderReadinessStatus(
            receipt=receipt_message(sandbox, asked[-1]),
            state=pb.ProviderReadinessState.Value(f"PROVIDER_READINESS_STATE_{state}"),
            reason=pb.ProviderReadinessReason.Value(f"PROVIDER_READINESS_REASON_{reason}"),
            evaluated_time=wire.stamp(time.time()),
        )
    )


async def _readiness(call: Call, sandbox: SandboxRecord, name: str) -> tuple[str, str]:
    gateway, at_rest = call.gateway, sandbox.status.phase in AT_REST
    outcome = "idle" if at_rest else (await gateway.providers.outcome(sandbox)).state
    if outcome == "pending":
        return "PENDING", "WAITING_FOR_SUPERVISOR"
    if outcome == "failed":
        return "FAILED", "CREDENTIAL_INSTALL_FAILED"
    if name not in sandbox.providers:
        return "REVOKED", "UNSPECIFIED"
    if outcome == "idle":
        return "PERSISTED", "WAITING_FOR_PROCESS"
    grants = await asyncio.to_thread(compose, (await planned(gateway, gateway.store, sandbox)).plan)
    profile = next(profile for profile in grants.profiles if profile.id == name)
    variables = {item.env_vars[0] for item in profile.credentials if item.env_vars}
    keys = [key for key in grants.keys if key.credential.env_vars[0] in variables]
    if any(key.expired for key in keys):
        return "WITHHELD", "CREDENTIAL_EXPIRED"
    if not all(key.endpoints for key in keys):
        return "WITHHELD", "CREDENTIALS_WITHHELD"
    if not keys and any(item.required or item.refresh for item in profile.credentials):
        return "WITHHELD", "WAITING_FOR_CREDENTIALS"
    return "READY", "UNSPECIFIED"


ROUTES: Routes = {
    "AttachSandboxProvider": attach,
    "DetachSandboxProvider": detach,
    "ListSandboxProviders": list_,
    "GetSandboxProviderStatus": status,
}
