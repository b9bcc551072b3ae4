"""WatchSandbox: a sandbox's status as it changes, and its log lines, in one stream."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator

from nacre._api import pb
from nacre._gateway.errors import NotFound, NotSupported
from nacre._gateway.events.service import watch_logs
from nacre._gateway.requests import workspace_of
from nacre._gateway.rpc import Call, Routes
from nacre._gateway.sandboxes.life import Life
from nacre._gateway.sandboxes.messages import sandbox_message
from nacre._gateway.sandboxes.record import AT_REST, Phase
from nacre._gateway.sandboxes.streams import Send, sent


async def watch(
    call: Call, request: pb.WatchSandboxRequest
) -> AsyncIterator[pb.SandboxStreamEvent]:
    """The first message is the status. The stream ends when the sandbox is deleted."""
    if request.follow_events:
        raise NotSupported("following platform events")
    gateway = call.gateway
    life = gateway.sandboxes.life(workspace_of(request.workspace_scope), request.sandbox)
    await gateway.sandboxes.recovered()

    async def pass_on_logs(send: Send[pb.SandboxStreamEvent]) -> None:
        async with contextlib.aclosing(watch_logs(gateway, life.id, request)) as lines:
            async for line in lines:
                await send(line)

    async def pass_on_statuses(send: Send[pb.SandboxStreamEvent]) -> None:
        async for status in statuses:
            if request.follow_status:
                await send(status)

    statuses = _statuses(call, life, request.stop_on_terminal)
    async for first in statuses:
        yield first
        break
    if request.follow_status or request.follow_logs:
        logs = [pass_on_logs] if request.follow_logs else []
        async with contextlib.aclosing(sent(pass_on_statuses, *logs)) as events:
            async for event in events:
                yield event


async def _statuses(
    call: Call, life: Life, stop_at_rest: bool
) -> AsyncGenerator[pb.SandboxStreamEvent, None]:
    """A slow reader skips to the newest."""
    with contextlib.suppress(NotFound):
        while True:
            changed, record = life.journal.changed, await life.journal.record()
            yield pb.SandboxStreamEvent(sandbox=sandbox_message(call.gateway.cipher, record))
            phase = record.status.phase
            if phase == Phase.DELETING or (stop_at_rest and phase in AT_REST):
                return
            await changed.wait()


ROUTES: Routes = {"WatchSandbox": watch}
