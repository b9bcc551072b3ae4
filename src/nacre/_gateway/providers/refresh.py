"""The calls about credentials that the gateway renews."""

import asyncio
import time
import uuid

from msgspec.structs import replace

from nacre._api import pb
from nacre._gateway import wire
from nacre._gateway.errors import FailedPrecondition, Invalid, NotFound
from nacre._gateway.providers import catalog, values
from nacre._gateway.providers.keeper import PATIENCE
from nacre._gateway.providers.minting import MintError, minter
from nacre._gateway.providers.records import ProviderRecord, Refresh, cited
from nacre._gateway.providers.renewal import due_after
from nacre._gateway.requests import workspace_of
from nacre._gateway.rpc import Call, Routes
from nacre._gateway.sandboxes.record import sealed
from nacre._providers.keys import safe_name
from nacre._providers.profile import MINTED, Profile, renewed_with

_STRATEGY = "PROVIDER_CREDENTIAL_REFRESH_STRATEGY_"
_ACTION = "PROVIDER_CREDENTIAL_REFRESH_RECOVERY_ACTION_"
_NUMBERS = {
    name: pb.ProviderCredentialRefreshStrategy.Value(_STRATEGY + name.upper()) for name in MINTED
}


async def configure(
    call: Call, request: pb.ConfigureProviderRefreshRequest
) -> pb.ConfigureProviderRefreshResponse:
    """All material is kept as a secret. Unless the present token is known to last, the first
    attempt is made before the answer."""
    gateway, workspace = call.gateway, workspace_of(request.workspace_scope)
    strategy = next((name for name, n in _NUMBERS.items() if n == request.strategy), None)
    if not strategy:
        raise Invalid(f"the gateway renews with one of {', '.join(MINTED)}")
    key, material = request.credential_key, dict(request.material)
    async with gateway.lock:
        change = gateway.store.change()
        provider = await change.require(ProviderRecord, workspace, request.provider)
        entry = await catalog.of_provider(change, provider)
        profile, reach = entry.profile, gateway.providers.renewal.reach(call.caller.guest, entry)
        credential = values.credential_for(profile, key)
        settings = credential.refresh or {}
        try:
            await asyncio.to_thread(minter, strategy, settings, material, reach)
        except MintError as error:
            raise Invalid(str(error)) from None
        due = time.time()
        if expires := values.milliseconds(request.expiration_time):
            provider = values.with_expiry(provider, {key: request.expiration_time})
            due += due_after(settings, expires / 1000 - due) if expires / 1000 > due else 0
        refresh = Refresh(
            id=str(uuid.uuid4()),
            strategy=strategy,
            material=sealed(gateway.cipher, material, provider.owner(key)),
            keys=(key, *(item.env_vars[0] for item in renewed_with(profile, credential)[1:])),
            due=due,
            guest=call.caller.guest,
        )
        others = {k: v for k, v in provider.refresh.items() if k not in credential.env_vars}
        provider = change.put(replace(provider, refresh=others | {key: refresh}))
        users = await gateway.providers.users(change, [provider])
        what = f"refresh of provider {cited(provider)} configured by {call.caller.subject}"
        await gateway.providers.commit(change, users, what)
    gateway.providers.renewal.changed.set()
    if due <= time.time():
        await gateway.providers.renewal.now(provider, key)
    return pb.ConfigureProviderRefreshResponse(status=_status(*await _find(call, request)))


async def status(
    call: Call, request: pb.GetProviderRefreshStatusRequest
) -> pb.GetProviderRefreshStatusResponse:
    provider, profile = await _provider(call, request.workspace_scope, request.provider)
    wanted = request.credential_key and _aliases(profile, request.credential_key)
    keys = [key for key in sorted(provider.refresh) if not wanted or key in wanted]
    return pb.GetProviderRefreshStatusResponse(credentials=[_status(provider, k) for k in keys])


async def rotate(
    call: Call, request: pb.RotateProviderCredentialRequest
) -> pb.RotateProviderCredentialResponse:
    await call.gateway.providers.renewal.now(*await _find(call, request))
    provider, key = await _find(call, request)
    if failure := provider.refresh[key].failure:
        raise FailedPrecondition(
            f"{key} was not renewed: {failure.message}\n  recovery action: {failure.action}"
        )
    return pb.RotateProviderCredentialResponse(status=_status(provider, key))


async def delete(
    call: Call, request: pb.DeleteProviderRefreshRequest
) -> pb.DeleteProviderRefreshResponse:
    """The tokens that it got go with it."""
    gateway = call.gateway
    async with gateway.lock:
        provider, profile = await _provider(call, request.workspace_scope, request.provider)
        try:
            _, key = await _find(call, request)
        except NotFound:
            if not request.allow_missing:
                raise
            return pb.DeleteProviderRefreshResponse(outcome=pb.DELETION_OUTCOME_ALREADY_ABSENT)
        held = [name for name in provider.refresh[key].keys if name in provider.keys]
        provider = values.with_secrets(gateway.cipher, provider, profile, dict.fromkeys(held, ""))
        change = gateway.store.change()
        others = {name: refresh for name, refresh in provider.refresh.items() if name != key}
        change.put(replace(provider, refresh=others))
        users = await gateway.providers.users(change, [provider])
        what = f"refresh of provider {cited(provider)} deleted by {call.caller.subject}"
        rollout = await gateway.providers.commit(change, users, what)
    await rollout.wait(PATIENCE)
    return pb.DeleteProviderRefreshResponse(outcome=pb.DELETION_OUTCOME_COMPLETED)


async def _provider(
    call: Call, scope: pb.WorkspaceSelector, name: str
) -> tuple[ProviderRecord, Profile]:
    provider = await call.gateway.store.require(ProviderRecord, workspace_of(scope), name)
    return provider, (await catalog.of_provider(call.gateway.store, provider)).profile


async def _find(
    call: Call,
    request: pb.ConfigureProviderRefreshRequest
    | pb.RotateProviderCredentialRequest
    | pb.DeleteProviderRefreshRequest,
) -> tuple[ProviderRecord, str]:
    """The provider, and the alias under which the key's refresh is kept."""
    provider, profile = await _provider(call, request.workspace_scope, request.provider)
    for key in _aliases(profile, request.credential_key):
        if key in provider.refresh:
            return provider, key
    name = safe_name(request.credential_key)
    raise NotFound(f"provider '{provider.name}' has no refresh for a credential {name}")


def _aliases(profile: Profile, key: str) -> tuple[str, ...]:
    return next((item.env_vars for item in profile.credentials if key in item.env_vars), (key,))


def _status(provider: ProviderRecord, key: str) -> pb.ProviderCredentialRefreshStatus:
    refresh = provider.refresh[key]
    message = pb.ProviderCredentialRefreshStatus(
        provider=provider.name,
        provider_id=provider.id,
        credential_key=key,
        strategy=_NUMBERS[refresh.strategy],
        status="refreshed" if refresh.renewed else "configured",
        expiration_time=wire.stamp(provider.expires.get(key, 0) / 1000),
        next_refresh_time=wire.stamp(refresh.due),
        last_refresh_time=wire.stamp(refresh.renewed),
    )
    if failure := refresh.failure:
        actions = pb.ProviderCredentialRefreshRecoveryAction
        message.status, message.last_error = "error", failure.message
        message.failure_code = failure.code
        message.recovery_action = actions.Value(_ACTION + failure.action.upper())
        message.last_error_time.FromMilliseconds(int(failure.time * 1000))
    return message


ROUTES: Routes = {
    "ConfigureProviderRefresh": configure,
    "GetProviderRefreshStatus": status,
    "RotateProviderCredential": rotate,
    "DeleteProviderRefresh": delete,
}
