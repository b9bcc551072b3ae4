"""The events of every sandbox, as one stream of rows."""

import asyncio
import contextlib
import json
from collections.abc import AsyncGenerator
from typing import Annotated

import msgspec

from nacre._api import pb
from nacre._gateway.console.calls import Json, Visit
from nacre._gateway.console.logins import Login
from nacre._gateway.errors import NotFound

BACKLOG = 500  # of each sandbox

_SCAN_SECONDS = 1  # between looks for new sandboxes
_OUTCOMES = {
    "Allowed": "allowed",
    "Logged": "audited",
    "Blocked": "denied",
    "Error": "failed",
    "Detected": "finding",
}


class Wanted(msgspec.Struct, forbid_unknown_fields=True):
    sandbox: str = ""
    problems: bool = False  # alone, so that allowed requests do not crowd them out
    after: dict[str, Annotated[int, msgspec.Meta(ge=0, le=2**62)]] = {}  # by sandbox id


def row(event: pb.StoredEvent) -> Json:
    """What is not a decision, such as a new revision, is a `note`."""
    record = json.loads(event.ocsf or "{}")
    facts = record.get("evidences", [record])[0]
    shown = {
        "sequence": event.sequence,
        "time": event.time.ToMilliseconds(),
        "outcome": "note",
        "message": record.get("message", event.message),
    }
    if not (place := facts.get("dst_endpoint")):
        return shown
    request = facts.get("http_request", {})
    return shown | {
        "outcome": _OUTCOMES.get(record.get("disposition"), "note"),
        "program": facts.get("actor", {}).get("process", {}).get("name", ""),
        "method": request.get("http_method", record["activity_name"]) if request else "",
        "host": place.get("domain") or place.get("ip", ""),
        "port": place.get("port", 0),
        "path": request.get("url", {}).get("path", ""),
        "operation": record.get("unmapped", {}).get("operation", ""),
        "rule": record.get("firewall_rule", {}).get("name", "-").removeprefix("-"),
        "reason": record.get("status_detail", ""),
    }


async def follow(visit: Visit, login: Login, wanted: Wanted) -> AsyncGenerator[Json, None]:
    """Until the sign-in ends. An empty batch shows that the stream is alive."""
    batches: asyncio.Queue[Json] = asyncio.Queue(4)  # a slow browser holds the readers back
    readers: dict[str, asyncio.Task[None]] = {}

    async def read(about: pb.ObjectMeta) -> None:
        events = visit.begin(
            "ListEvents",
            sandbox=about.name,
            limit=BACKLOG,
            after=wanted.after.get(about.id, 0),
            min_level="warn" if wanted.problems else "",
            follow=True,
        )
        with contextlib.suppress(NotFound):
            async with contextlib.aclosing(events):
                async for batch in events:
                    rows = list(map(row, batch.events))
                    await batches.put({"id": about.id, "sandbox": about.name, "rows": rows})

    async def scan() -> None:
        try:
            while login.valid:
                for sandbox in await visit.every("ListSandboxes", "sandboxes"):
                    about = sandbox.metadata
                    if about.id not in readers and wanted.sandbox in ("", about.name):
                        readers[about.id] = visit.call.gateway.spawn(read(about))
                for reader in filter(asyncio.Task.done, readers.values()):
                    reader.result()  # a failure ends the stream, and the page asks again
                await batches.put({"rows": []})
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(login.ended.wait(), _SCAN_SECONDS)
        finally:
            if batches.empty():
                batches.put_nowait({})  # wakes the loop below

    scanner = visit.call.gateway.spawn(scan())
    try:
        while (batch := await batches.get()) and login.valid and not scanner.done():
            yield batch
    finally:
        for task in (scanner, *readers.values()):
            task.cancel()
