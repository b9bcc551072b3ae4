"""The calls that read the event log: as OCSF, and as OpenShell's log lines."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
from sqlalchemy import Row

from nacre._api import pb
from nacre._audit.line import line
from nacre._gateway.errors import Invalid
from nacre._gateway.events.chain import GATEWAY
from nacre._gateway.events.log import Wanted
from nacre._gateway.requests import workspace_of
from nacre._gateway.rpc import Call, Routes
from nacre._policy.report import quoted

if TYPE_CHECKING:
    from nacre._gateway.state import Gateway

_LEVEL = "OCSF"
_SEVERITIES = {"": 0, "trace": 0, "debug": 0, "info": 1, "warn": 2, "error": 4}
_SOURCES = ("gateway", "sandbox", "all")
_MAX_LINES = 2000  # in a reply that is one message


async def _log_of(call: Call, request: pb.ListEventsRequest | pb.VerifyEventsRequest) -> str:
    if request.gateway_log:
        if request.sandbox:
            raise Invalid("name a sandbox or ask for the gateway's own log, not both")
        return GATEWAY
    workspace = workspace_of(request.workspace_scope)
    return (await call.gateway.sandboxes.require(workspace, request.sandbox)).id


def _wanted(
    limit: int, since: pb.Timestamp, sources: Sequence[str], level: str, after: int = 0
) -> Wanted:
    if level.lower() not in _SEVERITIES:
        raise Invalid(f"{quoted(level)} is not a level: use error, warn, info, debug or trace")
    for source in set(sources) - set(_SOURCES):
        raise Invalid(f"{quoted(source)} is not a source: use gateway, sandbox or all")
    milliseconds = min(max(since.seconds, 0), 2**40) * 1000 + since.nanos // 1_000_000
    chosen = () if "all" in sources else tuple(set(sources))
    return Wanted(limit, milliseconds, chosen, _SEVERITIES[level.lower()], min(after, 2**62))


def _stored(row: Row[Any]) -> pb.StoredEvent:
    event = pb.StoredEvent(sequence=row.position, level=_LEVEL)
    try:
        event.time.FromMilliseconds(row.time)
        event.source = row.source
        event.message = line(msgspec.json.decode(row.body))
        event.ocsf = row.body.decode()
    except (ValueError, LookupError, TypeError, AttributeError):
        event.message = f"event {row.position} cannot be read: run `nacre logs --verify`"
    return event


def _log_line(sandbox_id: str, row: Row[Any]) -> pb.SandboxLogLine:
    event = _stored(row)
    return pb.SandboxLogLine(
        sandbox_id=sandbox_id,
        level=event.level,
        target="ocsf",
        message=event.message,
        source=event.source,
        event_time=event.time,
    )


async def list_events(call: Call, request: pb.ListEventsRequest) -> AsyncIterator[pb.EventBatch]:
    wanted = _wanted(
        request.limit, request.since, request.sources, request.min_level, request.after
    )
    pages = call.gateway.events.read(await _log_of(call, request), wanted, request.follow)
    async with contextlib.aclosing(pages):
        async for rows, missed in pages:
            if rows or missed:
                yield pb.EventBatch(events=map(_stored, rows), missed=missed)


async def verify_events(call: Call, request: pb.VerifyEventsRequest) -> pb.VerifyEventsResponse:
    head, problems = await call.gateway.events.verify(await _log_of(call, request))
    return pb.VerifyEventsResponse(
        checked=head.last - head.trimmed,
        problems=problems,
        trimmed=head.trimmed,
        dropped=head.dropped,
    )


async def get_logs(call: Call, request: pb.GetSandboxLogsRequest) -> pb.GetSandboxLogsResponse:
    gateway = call.gateway
    limit = min(request.lines or _MAX_LINES, _MAX_LINES)
    wanted = _wanted(limit, request.since_time, request.sources, request.min_level)
    workspace = workspace_of(request.workspace_scope)
    sandbox = await gateway.sandboxes.require(workspace, request.sandbox)
    pages = gateway.events.read(sandbox.id, wanted, follow=False)
    lines = [_log_line(sandbox.id, row) async for page in pages for row in page.rows]
    head = await gateway.events.head(sandbox.id)
    return pb.GetSandboxLogsResponse(logs=lines, buffer_total=head.last - head.trimmed)


async def watch_logs(
    gateway: "Gateway", sandbox_id: str, request: pb.WatchSandboxRequest
) -> AsyncGenerator[pb.SandboxStreamEvent, None]:
    """The part of WatchSandbox that `follow_logs` asks for."""
    cursor = request.resume_after_cursor
    if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 20):
        raise Invalid("the cursor is not one that this gateway gave")
    limit = 0 if cursor else request.log_tail_lines or 200
    wanted = _wanted(
        limit, request.since_time, request.log_sources, request.log_min_level, int(cursor or 0)
    )
    async with contextlib.aclosing(gateway.events.read(sandbox_id, wanted, follow=True)) as pages:
        async for rows, missed in pages:
            if missed:
                message = f"{missed} events were trimmed before they were read"
                yield pb.SandboxStreamEvent(warning=pb.SandboxStreamWarning(message=message))
            for row in rows:
                entry = _log_line(sandbox_id, row)
                yield pb.SandboxStreamEvent(log=entry, cursor=str(row.position))


ROUTES: Routes = {
    "ListEvents": list_events,
    "VerifyEvents": verify_events,
    "GetSandboxLogs": get_logs,
}
