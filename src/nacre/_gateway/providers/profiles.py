"""The calls about profiles: `nacre.v1`'s carry text, and `openshell.v1`'s carry messages."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from nacre._api import pb
from nacre._api.profiles import profile_message, profile_text
from nacre._gateway import listing
from nacre._gateway.errors import AlreadyExists, Conflict, FailedPrecondition, Invalid, NotFound
from nacre._gateway.providers import catalog
from nacre._gateway.providers.records import PLATFORM, ProfileRecord, cited
from nacre._gateway.requests import checked_name, workspace_of
from nacre._gateway.rpc import Call, Routes
from nacre._policy.model import Origin, PolicyError, Problem
from nacre._policy.report import quoted
from nacre._providers.catalog import builtin_ids, builtin_text
from nacre._providers.load import parse_profile
from nacre._providers.profile import Profile

_MAX_BYTES = 1 << 20
_MAX_PROFILES = 1000  # in a request
_ROLLOUT_SECONDS = 20


class Draft(NamedTuple):
    """A profile on its way in. With an error among its problems, there is none."""

    source: str
    text: str
    profile: Profile | None
    problems: Sequence[Problem]


async def put(call: Call, request: pb.PutProfilesRequest) -> pb.PutProfilesResponse:
    workspace, drafts = _scope(request.workspace_scope), await _drafts(request.profiles)
    problems = [problem for draft in drafts for problem in draft.problems]
    if not _valid(drafts):
        raise PolicyError(*problems)
    if not request.dry_run:
        await _store(call, workspace, drafts, request.replace)
    ids = [draft.profile.id for draft in drafts if draft.profile]
    return pb.PutProfilesResponse(ids=ids, warnings=map(str, problems))


async def get_text(call: Call, request: pb.GetProfileTextRequest) -> pb.GetProfileTextResponse:
    _, record = await catalog.find(call.gateway.store, _scope(request.workspace_scope), request.id)
    text = record.text if record else builtin_text(request.id)
    return pb.GetProfileTextResponse(
        profile=pb.Document(text=text, source=f"profile {request.id}"),
        resource_version=record.version if record else 0,
        built_in=not record,
    )


async def get(call: Call, request: pb.GetProviderProfileRequest) -> pb.ProviderProfileResponse:
    message = await _message(call, _scope(request.workspace_scope), request.id)
    return pb.ProviderProfileResponse(profile=message)


async def list_(
    call: Call, request: pb.ListProviderProfilesRequest
) -> pb.ListProviderProfilesResponse:
    workspace = _scope(request.workspace_scope)
    ids = await catalog.ids(call.gateway.store, workspace)
    ids, token = listing.page_by(lambda name: (0, name), ids, request, workspace)
    profiles = [await _message(call, workspace, profile_id) for profile_id in ids]
    return pb.ListProviderProfilesResponse(profiles=profiles, next_page_token=token)


async def lint(
    call: Call, request: pb.LintProviderProfilesRequest
) -> pb.LintProviderProfilesResponse:
    _scope(request.workspace_scope)
    drafts = await _drafts(request.profiles)
    return pb.LintProviderProfilesResponse(
        diagnostics=_diagnostics(request.profiles, drafts),
        valid=_valid(drafts),
        supports_stable_placeholder=True,
    )


async def import_(
    call: Call, request: pb.ImportProviderProfilesRequest
) -> pb.ImportProviderProfilesResponse:
    workspace, drafts = _scope(request.workspace_scope), await _drafts(request.profiles)
    reply = pb.ImportProviderProfilesResponse(diagnostics=_diagnostics(request.profiles, drafts))
    if _valid(drafts):
        await _store(call, workspace, drafts)
        reply.imported = True
        for item in request.profiles:
            reply.profiles.append(await _message(call, workspace, item.profile.id))
    return reply


async def update(
    call: Call, request: pb.UpdateProviderProfilesRequest
) -> pb.UpdateProviderProfilesResponse:
    workspace, drafts = _scope(request.workspace_scope), await _drafts([request.profile])
    reply = pb.UpdateProviderProfilesResponse(diagnostics=_diagnostics([request.profile], drafts))
    if _valid(drafts):
        profile_id = request.id or request.profile.profile.id
        await _store(call, workspace, drafts, profile_id, request.expected_resource_version)
        reply.updated = True
        reply.profile.CopyFrom(await _message(call, workspace, profile_id))
    return reply


async def delete(
    call: Call, request: pb.DeleteProviderProfileRequest
) -> pb.DeleteProviderProfileResponse:
    gateway, workspace = call.gateway, _scope(request.workspace_scope)
    async with gateway.lock:
        change = gateway.store.change()
        try:
            record = await _imported(call, workspace, request.id)
        except NotFound:
            if not request.allow_missing:
                raise
            return pb.DeleteProviderProfileResponse(outcome=pb.DELETION_OUTCOME_ALREADY_ABSENT)
        if providers := await catalog.providers_of(change, record):
            names = ", ".join(map(cited, providers))
            raise FailedPrecondition(f"profile '{record.name}' is in use: first delete {names}")
        change.delete(record)
        what = f"profile {cited(record)} deleted by {call.caller.subject}"
        await gateway.providers.commit(change, [], what)
    return pb.DeleteProviderProfileResponse(outcome=pb.DELETION_OUTCOME_COMPLETED)


def _scope(scope: pb.WorkspaceSelector) -> str:
    return workspace_of(scope) if scope.WhichOneof("selection") else PLATFORM


async def _drafts(given: Sequence[pb.Document | pb.ProviderProfileImportItem]) -> list[Draft]:
    if not 0 < len(given) <= _MAX_PROFILES:
        raise Invalid(f"a request has from 1 to {_MAX_PROFILES} profiles")
    seen: dict[str, str] = {}
    return [await asyncio.to_thread(_draft, item, seen) for item in given]


def _draft(item: pb.Document | pb.ProviderProfileImportItem, seen: dict[str, str]) -> Draft:
    source = item.source[:256] or "profile"
    try:
        text = item.text if isinstance(item, pb.Document) else profile_text(item.profile)
        if len(text.encode()) > _MAX_BYTES:
            raise PolicyError(Problem(Origin(source), "", "the profile is larger than 1 MiB"))
        profile, warnings = parse_profile(text, source)
        if profile.id in seen:
            message = f"{seen[profile.id]} has the id {quoted(profile.id)} too"
            raise PolicyError(Problem(profile.origin, "id", message, "keep one of the two"))
    except PolicyError as error:
        return Draft(source, "", None, error.problems)
    seen[profile.id] = source
    for feature in profile.unsupported:
        message = f"{feature} is not supported, so no provider can be made from this profile"
        warnings.append(Problem(profile.origin, "", message, warning=True))
    return Draft(source, text, profile, warnings)


def _valid(drafts: Sequence[Draft]) -> bool:
    return all(draft.profile for draft in drafts)


def _diagnostics(
    items: Sequence[pb.ProviderProfileImportItem], drafts: Sequence[Draft]
) -> list[pb.ProviderProfileDiagnostic]:
    return [
        pb.ProviderProfileDiagnostic(
            source=item.source,
            profile_id=item.profile.id,
            field=problem.field,
            message=": ".join(filter(None, (problem.message, problem.fix))),
            severity="warning" if problem.warning else "error",
        )
        for item, draft in zip(items, drafts, strict=True)
        for problem in draft.problems
    ]


async def _store(
    call: Call, workspace: str, drafts: Sequence[Draft], replacing: str = "", expected: int = 0
) -> None:
    """All or none. Returns when running sandboxes have the change."""
    gateway, local, guest = call.gateway, call.caller.local, call.caller.guest
    async with gateway.lock:
        change, providers, names = gateway.store.change(), [], []
        await gateway.tenancy.quotas.admit(
            ProfileRecord, workspace, 0 if replacing else len(drafts)
        )
        for source, text, profile, _ in drafts:
            assert profile
            name = checked_name("profile", profile.id)
            if replacing:
                old = await _imported(call, workspace, replacing)
                _check_replacement(old, name, expected or profile.resource_version)
                record = replace(old, text=text, source=source, local=local, guest=guest)
            elif await change.get(ProfileRecord, workspace, name):
                raise AlreadyExists(
                    f"profile '{name}' already exists\n"
                    f"  to change it: nacre profile export {name}, and then nacre profile update"
                )
            else:
                record = ProfileRecord(
                    name=name,
                    workspace=workspace,
                    text=text,
                    source=source,
                    local=local,
                    guest=guest,
                )
            providers += await catalog.providers_of(change, change.put(record))
            names.append(cited(record))
        users = await gateway.providers.users(change, providers)
        await gateway.tenancy.claim(change, call.caller, users)
        how = "updated" if replacing else "imported"
        what = f"profile {', '.join(names)} {how} by {call.caller.subject}"
        rollout = await gateway.providers.commit(change, users, what)
    await rollout.in_force(users, _ROLLOUT_SECONDS)


def _check_replacement(old: ProfileRecord, name: str, version: int) -> None:
    if name != old.name:
        raise Invalid(f"the new profile's id is '{name}', and not '{old.name}'")
    if version != old.version:
        has = f"resource_version {version}" if version else "no resource_version"
        raise Conflict(
            f"profile '{name}' is at resource version {old.version}, and the new one has {has}\n"
            f"  start from what `nacre profile export {name}` prints"
        )


async def _imported(call: Call, workspace: str, profile_id: str) -> ProfileRecord:
    store = call.gateway.store
    found = await catalog.record_of(store, workspace, profile_id)
    if found and found.workspace != workspace:
        raise FailedPrecondition(f"profile '{profile_id}' is of all workspaces: add --global")
    if not found and profile_id in builtin_ids():
        raise FailedPrecondition(
            f"profile '{profile_id}' is built in: to replace it, import one with the same id"
        )
    return await store.require(ProfileRecord, workspace, profile_id)


async def _message(call: Call, workspace: str, profile_id: str) -> pb.ProviderProfile:
    profile, record = await catalog.find(call.gateway.store, workspace, profile_id)
    message = profile_message(profile)
    message.source = "user" if record else "builtin"
    message.scope = "workspace" if record and record.workspace else "platform"
    message.resource_version = record.version if record else 0
    return message


ROUTES: Routes = {
    "PutProfiles": put,
    "GetProfileText": get_text,
    "GetProviderProfile": get,
    "ListProviderProfiles": list_,
    "LintProviderProfiles": lint,
    "ImportProviderProfiles": import_,
    "UpdateProviderProfiles": update,
    "DeleteProviderProfile": delete,
}
