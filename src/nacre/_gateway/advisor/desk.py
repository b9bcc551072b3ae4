"""What the rest of the gateway, and its supervisors, ask of the advisor."""

import asyncio
import contextlib
import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from nacre._gateway import settings
from nacre._gateway.advisor import local
from nacre._gateway.advisor.drafts import Drafter
from nacre._gateway.advisor.inbox import Inbox
from nacre._gateway.errors import FailedPrecondition, NotFound, NotSupported
from nacre._gateway.sandboxes.record import SandboxRecord
from nacre._gateway.store import Change, View

if TYPE_CHECKING:
    from nacre._gateway.state import Gateway


class Advisor:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        self._drafters: dict[str, Drafter] = {}
        self._prover = asyncio.Lock()  # of the prover's two places, agents together get one

    async def mode(self, view: View, sandbox: SandboxRecord) -> str:
        """manual, auto or ask; or empty while the advisor is off."""
        values = await settings.effective(view, sandbox.id)
        mode = str(values.get(settings.APPROVAL_MODE, "manual"))
        return mode if values.get(settings.PROPOSALS) else ""

    async def begin(self, change: Change, sandbox: SandboxRecord, mode: str) -> None:
        """Stores the `--approval-mode` of a new sandbox, which also turns the advisor on."""
        wanted: dict[str, settings.Value] = {
            settings.PROPOSALS: True,
            settings.APPROVAL_MODE: settings.mode(mode),
        }
        for key, value in (await settings.stored(change, "")).values.items():
            if wanted.get(key, value) != value:
                raise FailedPrecondition(
                    f"{key} is {str(value).lower()} globally, which overrides --approval-mode\n"
                    f"  to lift that: nacre settings delete --global --key {key}"
                )
        change.put(replace(await settings.stored(change, sandbox.id), values=wanted))

    def drafter(self, sandbox: SandboxRecord) -> Drafter:
        if sandbox.id not in self._drafters:
            self._drafters[sandbox.id] = Drafter(Inbox(self._gateway, sandbox, self._prover))
        return self._drafters[sandbox.id]

    async def _find(self, sandbox_id: str) -> Drafter:
        if sandbox_id in self._drafters:
            return self._drafters[sandbox_id]
        for sandbox in await self._gateway.store.all(SandboxRecord, None):
            if sandbox.id == sandbox_id:
                return self.drafter(sandbox)
        raise NotFound("the sandbox was deleted")

    async def denied(self, sandbox_id: str, lines: Sequence[str]) -> None:
        with contextlib.suppress(NotFound):
            (await self._find(sandbox_id)).notice(lines)

    def revised(self, sandbox_id: str) -> None:
        """Its policy has been pushed, which may be all that a waiting agent needs."""
        if drafter := self._drafters.get(sandbox_id):
            drafter.inbox.stir()

    def forget(self, sandbox_id: str) -> None:
        self._drafters.pop(sandbox_id, None)

    async def answer(self, sandbox_id: str, kind: str, fields: Mapping[str, Any]) -> dict[str, Any]:
        drafter = await self._find(sandbox_id)
        mode = await self.mode(self._gateway.store, await drafter.inbox.sandbox())
        if kind == "hold" and mode == "ask":
            return await drafter.hold(fields)
        if kind == "hold":
            return {"status": "rejected", "id": "", "reason": "the approval mode is not ask"}
        if kind != "route":
            raise NotSupported(kind)
        if mode:
            status, body = await local.serve(drafter, msgspec.convert(fields, local.Request))
        else:
            status, body = local.failure(404, "feature_disabled", f"{settings.PROPOSALS} is off")
        return {"status": status, "body": json.dumps(body)}
