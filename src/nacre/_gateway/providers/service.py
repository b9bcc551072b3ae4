"""The calls that store, find, change and delete providers."""

from msgspec.structs import replace

from nacre._api import pb
from nacre._gateway import listing
from nacre._gateway.errors import Conflict, FailedPrecondition, Invalid, NotSupported
from nacre._gateway.providers import attachments, catalog, profiles, refresh, values
from nacre._gateway.providers.keeper import PATIENCE
from nacre._gateway.providers.records import PLATFORM, ProfileRecord, ProviderRecord, cited
from nacre._gateway.requests import (
    checked_annotations,
    checked_labels,
    checked_name,
    only,
    workspace_of,
    workspaces_of,
)
from nacre._gateway.rpc import Call, Routes


async def create(call: Call, request: pb.CreateProviderRequest) -> pb.ProviderResponse:
    gateway, given, workspace = call.gateway, request.provider, _workspace(request)
    name = checked_name("provider", given.metadata.name)
    async with gateway.lock:
        change = gateway.store.change()
        await gateway.tenancy.quotas.admit(ProviderRecord, workspace)
        shared = not given.profile_workspace and await change.get(
            ProfileRecord, PLATFORM, given.type
        )
        record = ProviderRecord(
            name=name,
            workspace=workspace,
            labels=checked_labels(given.metadata.labels),
            annotations=checked_annotations(given.metadata.annotations),
            profile=given.type,
            profile_workspace=PLATFORM if shared else workspace,
            local=call.caller.local,
            guest=call.caller.guest,
        )
        profile = (await catalog.of_provider(change, record)).profile
        if profile.unsupported:
            raise NotSupported(f"the {', '.join(profile.unsupported)} of profile {profile.id}")
        if values.REDACTED in given.credentials.values():
            raise Invalid(f"{values.REDACTED} only stands for a secret: give the secret itself")
        record = values.with_secrets(gateway.cipher, record, profile, given.credentials)
        record = values.with_expiry(record, given.credential_expiration_times)
        record = values.with_config(gateway.cipher, record, profile, given.config)
        values.check_required(record, profile)
        record = change.put(record)
        what = f"provider {cited(record)} created by {call.caller.subject}"
        await gateway.providers.commit(change, [], what)
    return pb.ProviderResponse(provider=values.provider_message(gateway.cipher, record))


async def get(call: Call, request: pb.GetProviderRequest) -> pb.ProviderResponse:
    workspace = workspace_of(request.workspace_scope)
    record = await call.gateway.store.require(ProviderRecord, workspace, request.name)
    return pb.ProviderResponse(provider=values.provider_message(call.gateway.cipher, record))


async def list_(call: Call, request: pb.ListProvidersRequest) -> pb.ListProvidersResponse:
    workspace, selector = workspaces_of(request.workspace_scope), request.label_selector
    found = listing.selected(await call.gateway.store.all(ProviderRecord, workspace), selector)
    found, token = listing.page(found, request, workspace, selector)
    providers = [values.provider_message(call.gateway.cipher, record) for record in found]
    return pb.ListProvidersResponse(providers=providers, next_page_token=token)


async def update(call: Call, request: pb.UpdateProviderRequest) -> pb.ProviderResponse:
    """What the request leaves out stays, as does what it repeats from a reply."""
    gateway, given, workspace = call.gateway, request.provider, _workspace(request)
    secrets = {key: text for key, text in given.credentials.items() if text != values.REDACTED}
    async with gateway.lock:
        change = gateway.store.change()
        old = await change.require(ProviderRecord, workspace, given.metadata.name)
        if given.metadata.resource_version not in (0, old.version):
            raise Conflict(f"provider '{old.name}' is at resource version {old.version}")
        moved = given.profile_workspace not in ("", old.profile_workspace)
        if moved or given.type not in ("", old.profile):
            raise Invalid("a provider's profile cannot be changed: create another provider")
        times = {
            key: time
            for key, time in given.credential_expiration_times.items()
            if values.milliseconds(time) != old.expires.get(key)
        } | dict(request.credential_expiration_times)
        cleared = request.clear_credential_expiration_keys
        profile = (await catalog.of_provider(change, old)).profile
        values.check_not_renewed(old, profile, [*secrets, *times, *cleared])
        record = values.with_secrets(gateway.cipher, old, profile, secrets)
        record = values.with_expiry(record, times, cleared)
        record = values.with_config(gateway.cipher, record, profile, given.config)
        values.check_required(record, profile)
        record = replace(
            record,
            labels=checked_labels(old.labels | dict(given.metadata.labels)),
            annotations=checked_annotations(old.annotations | dict(given.metadata.annotations)),
            local=old.local and (call.caller.local or not given.config),
            guest=old.guest or (call.caller.guest and bool(given.config)),
        )
        record = change.put(record)
        users = await gateway.providers.users(change, [record])
        await gateway.tenancy.claim(change, call.caller, users if given.config else ())
        what = f"provider {cited(record)} updated by {call.caller.subject}"
        rolled = await gateway.providers.roll(change, users, record, "update", what)
    await rolled.rollout.wait(PATIENCE)
    return pb.ProviderResponse(
        provider=values.provider_message(gateway.cipher, record),
        target_receipts=rolled.receipts,
        mutation_id=rolled.mutation_id,
    )


async def delete(call: Call, request: pb.DeleteProviderRequest) -> pb.DeleteProviderResponse:
    gateway, workspace = call.gateway, workspace_of(request.workspace_scope)
    async with gateway.lock:
        change = gateway.store.change()
        if request.allow_missing and not await change.get(ProviderRecord, workspace, request.name):
            return pb.DeleteProviderResponse(outcome=pb.DELETION_OUTCOME_ALREADY_ABSENT)
        record = await change.require(ProviderRecord, workspace, request.name)
        if users := [sandbox.name for sandbox in await gateway.providers.users(change, [record])]:
            raise FailedPrecondition(
                f"provider '{record.name}' is attached to {', '.join(users)}\n"
                f"  detach it first: nacre sandbox provider detach {users[0]} {record.name}"
            )
        change.delete(record)
        what = f"provider {cited(record)} deleted by {call.caller.subject}"
        await gateway.providers.commit(change, [], what)
    return pb.DeleteProviderResponse(outcome=pb.DELETION_OUTCOME_COMPLETED)


def _workspace(request: pb.CreateProviderRequest | pb.UpdateProviderRequest) -> str:
    given, workspace = request.provider, workspace_of(request.workspace_scope)
    honoured = "credentials", "config", "profile_workspace", "credential_expiration_times"
    only(given, "metadata", "type", *honoured)
    if {given.metadata.workspace, given.profile_workspace} - {"", workspace}:
        raise NotSupported("a provider or a profile of another workspace than the request's")
    return workspace


ROUTES: Routes = {
    "CreateProvider": create,
    "GetProvider": get,
    "ListProviders": list_,
    "UpdateProvider": update,
    "DeleteProvider": delete,
    **attachments.ROUTES,
    **profiles.ROUTES,
    **refresh.ROUTES,
}
