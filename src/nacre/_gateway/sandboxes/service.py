"""The calls that create, find, stop and delete sandboxes.

Each answers when the sandbox has settled, so that a client that polls never has to sleep.
"""

import asyncio
from collections.abc import AsyncIterator

from nacre._api import pb
from nacre._api.policies import policy_text
from nacre._gateway import listing
from nacre._gateway.errors import Invalid, NotFound, Unavailable
from nacre._gateway.requests import workspace_of, workspaces_of
from nacre._gateway.rpc import Call, Routes
from nacre._gateway.sandboxes import quarantine
from nacre._gateway.sandboxes.creation import new_record
from nacre._gateway.sandboxes.life import Life
from nacre._gateway.sandboxes.messages import sandbox_message
from nacre._gateway.sandboxes.plans import Rollout
from nacre._gateway.sandboxes.record import SandboxRecord
from nacre._policy.document import read_text
from nacre._runner.compose import image_policy

_PATIENCE = 20  # seconds; OpenShell's SDKs give each call 30


async def create(call: Call, request: pb.CreateSandboxRequest) -> pb.SandboxResponse:
    launched = await _launch(call, pb.LaunchSandboxRequest(create=request), _PATIENCE)
    return pb.SandboxResponse(sandbox=launched.sandbox)


async def launch(call: Call, request: pb.LaunchSandboxRequest) -> pb.LaunchSandboxResponse:
    return await _launch(call, request, None if request.wait else 0)


async def fetch_image(call: Call, request: pb.FetchImageRequest) -> AsyncIterator[pb.ImageProgress]:
    news: asyncio.Queue[pb.ImageProgress | None] = asyncio.Queue()
    fetching = asyncio.create_task(new_record(call, request.launch, news.put_nowait, request.pull))
    fetching.add_done_callback(lambda _: news.put_nowait(None))
    try:
        while (item := await news.get()) is not None:
            yield item
        await fetching
    finally:
        fetching.cancel()


async def _launch(
    call: Call, request: pb.LaunchSandboxRequest, patience: float | None
) -> pb.LaunchSandboxResponse:
    record = await new_record(call, request)
    doubts: list[str] = []
    text, source = None, request.policy.source or "policy"
    if request.create.spec.HasField("policy"):
        if request.HasField("policy"):
            raise Invalid("the request has a policy both as text and as a message")
        text = await asyncio.to_thread(policy_text, request.create.spec.policy)
    elif request.HasField("policy"):
        text = request.policy.text
    elif (image := record.spec.image) and image.policy:
        doubts += map(str, (await asyncio.to_thread(image_policy, image))[1])
        text = await asyncio.to_thread(read_text, image.root + image.policy)
        source = f"{image.reference}:{image.policy}"
        call.gateway.interceptors.image_policy(text, source)
    if record.spec.guest:
        parsed = await call.gateway.policies.parse(text, source)
        call.gateway.tenancy.admit_middleware(parsed.policy)
    life, starting, warnings = await call.gateway.sandboxes.create(
        record, text, source, request.approval_mode
    )
    sandbox = (await _settled(call, life, starting, patience)).sandbox
    return pb.LaunchSandboxResponse(
        sandbox=sandbox, warnings=dict.fromkeys([*warnings, *doubts, *life.notes])
    )


async def get(call: Call, request: pb.GetSandboxRequest) -> pb.SandboxResponse:
    life = _life(call, request.workspace_scope, request.name)
    await call.gateway.sandboxes.recovered()
    return pb.SandboxResponse(
        sandbox=sandbox_message(call.gateway.cipher, await life.journal.record())
    )


async def list_(call: Call, request: pb.ListSandboxesRequest) -> pb.ListSandboxesResponse:
    workspace, selector = workspaces_of(request.workspace_scope), request.label_selector
    await call.gateway.sandboxes.recovered()
    found = listing.selected(await call.gateway.store.all(SandboxRecord, workspace), selector)
    found, token = listing.page(found, request, workspace, selector)
    sandboxes = [sandbox_message(call.gateway.cipher, record) for record in found]
    return pb.ListSandboxesResponse(sandboxes=sandboxes, next_page_token=token)


async def delete(call: Call, request: pb.DeleteSandboxRequest) -> pb.DeleteSandboxResponse:
    workspace = workspace_of(request.workspace_scope)
    try:
        life = call.gateway.sandboxes.life(workspace, request.name)
    except NotFound:
        if not request.allow_missing:
            raise
        return pb.DeleteSandboxResponse(outcome=pb.DELETION_OUTCOME_ALREADY_ABSENT)
    await life.delete()
    return pb.DeleteSandboxResponse(outcome=pb.DELETION_OUTCOME_COMPLETED, sandbox_id=life.id)


async def start(call: Call, request: pb.StartSandboxRequest) -> pb.SandboxResponse:
    life = _life(call, request.workspace_scope, request.name)
    return await _settled(call, life, life.spawn(life.start()))


async def stop(call: Call, request: pb.StopSandboxRequest) -> pb.SandboxResponse:
    life = _life(call, request.workspace_scope, request.name)
    return await _settled(call, life, life.spawn(life.stop()))


async def suspend(call: Call, request: pb.SuspendSandboxRequest) -> pb.SandboxResponse:
    life = _life(call, request.workspace_scope, request.name)
    return await _settled(call, life, life.spawn(life.suspend()))


async def resume(call: Call, request: pb.ResumeSandboxRequest) -> pb.SandboxResponse:
    life = _life(call, request.workspace_scope, request.name)
    return await _settled(call, life, life.spawn(life.resume(request.restart_if_restore_fails)))


async def quarantine_(call: Call, request: pb.QuarantineSandboxRequest) -> pb.SandboxResponse:
    life, by = _life(call, request.workspace_scope, request.name), call.caller.subject
    rollout = await quarantine.quarantine(call.gateway, life, by, request.reason)
    return await _in_force(call, life, rollout, "quarantine")


async def release(call: Call, request: pb.ReleaseSandboxRequest) -> pb.SandboxResponse:
    life = _life(call, request.workspace_scope, request.name)
    rollout = await quarantine.release(call.gateway, life, call.caller.subject)
    return await _in_force(call, life, rollout, "release")


async def _in_force(call: Call, life: Life, rollout: Rollout, what: str) -> pb.SandboxResponse:
    for outcome in (await rollout.wait(_PATIENCE)).values():
        if outcome.state in ("failed", "pending"):
            why = outcome.error or "a sandbox has not answered yet"
            raise Unavailable(f"the {what} is stored, but is not in force: {why}")
    return pb.SandboxResponse(sandbox=sandbox_message(call.gateway.cipher, life.journal.last))


def _life(call: Call, scope: pb.WorkspaceSelector, name: str) -> Life:
    return call.gateway.sandboxes.life(workspace_of(scope), name)


async def _settled(
    call: Call, life: Life, work: asyncio.Task[None], patience: float | None = _PATIENCE
) -> pb.SandboxResponse:
    await asyncio.wait([work], timeout=patience)
    if work.cancelled():
        raise NotFound(f"sandbox '{life.name}' was deleted")
    if work.done():
        work.result()
    return pb.SandboxResponse(sandbox=sandbox_message(call.gateway.cipher, life.journal.last))


ROUTES: Routes = {
    "CreateSandbox": create,
    "LaunchSandbox": launch,
    "FetchImage": fetch_image,
    "GetSandbox": get,
    "ListSandboxes": list_,
    "DeleteSandbox": delete,
    "StartSandbox": start,
    "StopSandbox": stop,
    "SuspendSandbox": suspend,
    "ResumeSandbox": resume,
    "QuarantineSandbox": quarantine_,
    "ReleaseSandbox": release,
}
