"""Writes a sandbox's status, each change in one commit with the event that tells of it."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from nacre._gateway.errors import FailedPrecondition, NotFound, Unavailable
from nacre._gateway.sandboxes.plans import Planned
from nacre._gateway.sandboxes.record import AT_REST, Phase, SandboxRecord, Status
from nacre._gateway.sandboxes.restarts import after_exit

if TYPE_CHECKING:
    from nacre._gateway.state import Gateway


class Journal:
    def __init__(self, gateway: "Gateway", record: SandboxRecord) -> None:
        self._gateway = gateway
        self._id, self._workspace, self._name = record.id, record.workspace, record.name
        self.last = record  # as last written here; only its status is sure to be current
        self.changed = asyncio.Event()  # set, and replaced, at the next change

    async def record(self) -> SandboxRecord:
        found = await self._gateway.store.get(SandboxRecord, self._workspace, self._name)
        if not found or found.id != self._id:
            raise NotFound(f"sandbox '{self._name}' was deleted")
        return found

    async def enter(
        self,
        phase: Phase,
        reason: str = "",
        message: str = "",
        tried: Planned | None = None,
        **more: Any,
    ) -> SandboxRecord:
        """`tried` is a plan that is now in force, or that failed with `message`."""
        fields = {"phase": phase, "reason": reason, "message": message, "next_restart": 0, **more}
        if phase == Phase.STARTING:  # a new run has no tripwire to lift
            fields["lifting"] = False
        return await self._write(lambda record: replace(record.status, **fields), tried, message)

    async def ended(self, code: int | None) -> SandboxRecord:
        return await self._write(
            lambda record: after_exit(record.status, record.spec.restart, code, time.time())
        )

    async def pushed(self, tried: Planned, error: str) -> None:
        await self._write(lambda record: record.status, tried, error)

    async def lifted(self) -> None:
        await self._write(lambda record: replace(record.status, lifting=False))

    def written(self, record: SandboxRecord) -> None:
        """Under the gateway's lock, for a status that was committed together with others."""
        if self.last.status.phase != Phase.DELETING:
            self.last = record
            self._announce()

    async def warn(self, message: str) -> None:
        async with self._gateway.lock:
            change = self._gateway.store.change()
            self._gateway.events.emit(change, self._id, "lifecycle", message, failed=True)
            await change.commit()

    async def condemn(self) -> None:
        """Under the gateway's lock. No other status is written after this one."""
        record = await self.record()
        self.last = replace(record, status=Status(phase=Phase.DELETING, since=time.time()))
        with contextlib.suppress(Unavailable):  # on a full disk, deleting is how room is made
            await self._gateway.store.put(self.last)
        self._announce()

    async def erase(self) -> None:
        """Under the gateway's lock."""
        change, events = self._gateway.store.change(), self._gateway.events
        change.delete(await self.record())
        events.forget(change, self._id)
        events.emit(change, "", "lifecycle", f"sandbox {self._name} ({self._id}) deleted")
        await change.commit()
        self._announce()

    def _announce(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()

    async def _write(
        self, edit: Callable[[SandboxRecord], Status], tried: Planned | None = None, error: str = ""
    ) -> SandboxRecord:
        gateway = self._gateway
        async with gateway.lock:
            if self.last.status.phase == Phase.DELETING:
                raise FailedPrecondition(f"sandbox '{self._name}' is being deleted")
            record, change = await self.record(), gateway.store.change()
            status = edit(record)
            if record.status.phase in AT_REST and status.phase == Phase.STARTING:
                await gateway.tenancy.quotas.admit_sandbox(record, new=False)
            if tried:
                await gateway.policies.settled(change, record, tried.policy, error)
                if not error:
                    status = replace(status, policy_version=tried.policy.revision)
            if status.phase != record.status.phase:
                status = replace(status, since=time.time())
                told = ": ".join(filter(None, (f"sandbox is {status.phase}", status.message)))
                failed = status.phase == Phase.ERROR
                gateway.events.emit(change, self._id, "lifecycle", told, failed=failed)
            if differs := status != record.status:
                record = change.put(replace(record, status=status))
            await change.commit()
            self.last = record
            if differs:
                self._announce()
        return record
