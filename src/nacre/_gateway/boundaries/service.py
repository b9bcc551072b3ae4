"""The calls about the gateway's boundary, and each workspace's."""

import asyncio
import time

from msgspec.structs import replace

from nacre._api import pb
from nacre._gateway import wire
from nacre._gateway.boundaries.record import GATEWAY, NAME, Boundary, Permitted
from nacre._gateway.boundaries.sides import boundary_subject
from nacre._gateway.errors import Denied, Invalid, NotFound
from nacre._gateway.policies.revisions import MAX_TEXT_BYTES
from nacre._gateway.providers import catalog
from nacre._gateway.requests import workspace_of
from nacre._gateway.rpc import Call, Routes
from nacre._gateway.sandboxes.record import Phase, SandboxRecord
from nacre._prover.coverage import unsupported
from nacre._providers.load import parse_profile
from nacre._workspace.places import SPARE_HOME

_MAX_PROFILES = 64

Request = pb.SetBoundaryRequest | pb.GetBoundaryRequest | pb.DeleteBoundaryRequest


async def set_(call: Call, request: pb.SetBoundaryRequest) -> pb.BoundaryResponse:
    gateway, documents = call.gateway, [request.policy, *request.profiles]
    if sum(len(document.text.encode()) for document in documents) > MAX_TEXT_BYTES:
        raise Invalid("a boundary and its profiles are at most 1 MiB together")
    profiles, local = await _permitted(call, request)
    new = Boundary(
        name=NAME,
        workspace=_place(request),
        text=request.policy.text,
        source=request.policy.source[:256] or NAME,
        profiles=profiles,
        local=local,
        set_by=call.caller.subject,
        set_at=time.time(),
        locked=call.caller.standing == "admin",
    )
    subject = await asyncio.to_thread(boundary_subject, new, SPARE_HOME)
    if faults := [fault.reason for fault in unsupported(subject, NAME)]:
        raise Invalid("\n  ".join(["nothing could be proven within this boundary", *faults]))
    await _exceeding(call, new)  # so that few proofs are left for under the lock
    async with gateway.lock:
        change, exceeding = gateway.store.change(), await _exceeding(call, new)
        if old := await change.get(Boundary, new.workspace, NAME):
            _require_unlocked(call, old)
            new = replace(new, id=old.id, version=old.version, created=old.created)
        new = change.put(replace(new, excused=tuple(each.id for each in exceeding)))
        gateway.events.emit(change, "", "config", f"{new.title} set by {call.caller.subject}")
        for each in exceeding:
            gateway.events.emit(change, each.id, "config", each.reason, failed=True)
        await change.commit()
    return _reply(new, exceeding)


async def get(call: Call, request: pb.GetBoundaryRequest) -> pb.BoundaryResponse:
    boundary = await _stored(call, request)
    return _reply(boundary, await _exceeding(call, boundary) if request.list_exceeding else [])


async def delete(call: Call, request: pb.DeleteBoundaryRequest) -> pb.BoundaryResponse:
    gateway = call.gateway
    async with gateway.lock:
        change, boundary = gateway.store.change(), await _stored(call, request)
        _require_unlocked(call, boundary)
        change.delete(boundary)
        told = f"{boundary.title} deleted by {call.caller.subject}"
        gateway.events.emit(change, "", "config", told)
        await change.commit()
    return _reply(boundary, [])


def _place(request: Request) -> str:
    return workspace_of(request.workspace_scope) if request.of_workspace else GATEWAY


async def _stored(call: Call, request: Request) -> Boundary:
    if boundary := await call.gateway.store.get(Boundary, place := _place(request), NAME):
        return boundary
    raise NotFound(f"workspace '{place}' has no boundary" if place else "no boundary is set")


def _require_unlocked(call: Call, boundary: Boundary) -> None:
    if boundary.locked and call.caller.standing != "admin":
        raise Denied(f"a platform admin set the {boundary.title}, so only one can change it")


async def _permitted(
    call: Call, request: pb.SetBoundaryRequest
) -> tuple[tuple[Permitted, ...], bool]:
    """Also whether the gateway's own user wrote them all."""
    if len(request.profile_ids) + len(request.profiles) > _MAX_PROFILES:
        raise Invalid(f"a boundary permits at most {_MAX_PROFILES} profiles")
    workspace, local, permitted = workspace_of(request.workspace_scope), call.caller.local, []
    for name in request.profile_ids:
        record = (await catalog.find(call.gateway.store, workspace, name)).record
        permitted.append(Permitted(name, record.text if record else ""))
        local = local and (not record or record.local)
    for given in request.profiles:
        profile, _ = await asyncio.to_thread(parse_profile, given.text, given.source[:256])
        permitted.append(Permitted(profile.id, given.text))
    return tuple(dict.fromkeys(permitted)), local


async def _exceeding(call: Call, boundary: Boundary) -> list[pb.ExceedingSandbox]:
    store, limits = call.gateway.store, call.gateway.sandboxes.limits
    return [
        pb.ExceedingSandbox(id=each.id, workspace=each.workspace, name=each.name, reason=reason)
        for each in await store.all(SandboxRecord, boundary.workspace or None)
        if each.status.phase != Phase.DELETING
        and (reason := await limits.excess(store, each, boundary))
    ]


def _reply(boundary: Boundary, exceeding: list[pb.ExceedingSandbox]) -> pb.BoundaryResponse:
    return pb.BoundaryResponse(
        policy=pb.Document(text=boundary.text, source=boundary.source),
        profile_ids=[profile.id for profile in boundary.profiles],
        set_by=boundary.set_by,
        set_time=wire.stamp(boundary.set_at),
        exceeding=exceeding,
        workspace=boundary.workspace,
        locked=boundary.locked,
    )


ROUTES: Routes = {"SetBoundary": set_, "GetBoundary": get, "DeleteBoundary": delete}
