"""One sandbox's passage through its phases.

An intention is committed before it is acted on, and `recover` finishes any that it finds. One
transition runs at a time, under `_turn`, which is taken before the gateway's lock. Deleting waits
for no turn: it cancels whatever is under way.
"""

import asyncio
import contextlib
import logging
import time
import uuid
from typing import TYPE_CHECKING

from nacre._api.placing import NOT_STARTED
from nacre._gateway.boundaries.limits import Exceeded
from nacre._gateway.errors import DatabaseFailed, NotFound, Refusal
from nacre._gateway.runtime import NotStarted, Plan, Sandbox, SandboxError
from nacre._gateway.runtime.folder import LastOutput
from nacre._gateway.runtime.supervision import Unfinished, Unsupervised
from nacre._gateway.sandboxes.journal import Journal
from nacre._gateway.sandboxes.plans import Outcome, Planned, planned
from nacre._gateway.sandboxes.readers import Readers
from nacre._gateway.sandboxes.record import AT_REST, Phase, SandboxRecord, Status
from nacre._gateway.sandboxes.refusals import unless_quarantined, wrong_phase
from nacre._gateway.sandboxes.restarts import LONGEST_DELAY
from nacre._gateway.sandboxes.work import Work
from nacre._policy.compose import default_policy
from nacre._policy.model import PolicyError

if TYPE_CHECKING:
    from nacre._gateway.state import Gateway

_SUPERVISOR_LOST = "a new supervisor took over: open connections, and any unsent events, are lost"
_MENDING = "a step was cut short by the gateway's database, and is taken up again"

log = logging.getLogger(__name__)


class Life:
    def __init__(self, gateway: "Gateway", record: SandboxRecord) -> None:
        self._gateway = gateway
        self.id, self.workspace, self.name = record.id, record.workspace, record.name
        self.journal = Journal(gateway, record)
        self.box: Sandbox | None = None
        self.notes: list[str] = []  # the runtime's warnings at the last start
        self.readers = Readers()
        self._turn = asyncio.Lock()
        self._watcher: asyncio.Task[None] | None = None
        self._work = Work(gateway, record.name, self._mend, self._remove)
        self.spawn, self.delete = self._work.spawn, self._work.delete

    @property
    def status(self) -> Status:
        return self.journal.last.status

    def doubt(self) -> None:
        """The commit that creates it was cut off. It starts if that turns out to have been made."""
        self._work.mend_soon(of_database=True)

    async def exists(self) -> bool:
        await self._gateway.store.write(lambda _: None)  # after which no earlier write is in doubt
        try:
            return bool(await self.journal.record())
        except NotFound:
            return False

    async def _mend(self, of_database: bool) -> None:
        """Finishes what was cut short, as after a crash."""
        async with self._turn:
            if not await self.exists():  # until the database is back, all stays as it is
                return self._gateway.sandboxes.forget(self)
            if of_database:
                await self.journal.warn(_MENDING)  # or until the disk has room
            self._unwatch()
            self.box = None
        await self.recover()

    def _step(self, name: str) -> contextlib.AbstractContextManager[None]:
        return self._gateway.telemetry.step(name, self.journal.last)

    async def ready(self, *also: Phase, inspecting: bool = False) -> Sandbox:
        if not self.box:
            async with self._turn:  # it may be starting, or not yet found after a restart
                pass
        if not inspecting:
            unless_quarantined(self.journal.last, "use")
        if not self.box or self.status.phase not in (Phase.READY, *also):
            raise wrong_phase(self.journal.last, "use")
        return self.box

    async def last_output(self) -> tuple[LastOutput, int] | None:
        """And the exit code, of a main process whose sandbox has been cleared away."""
        if self.box:
            return None
        async with self._turn:
            unless_quarantined(self.journal.last, "use")
            code, ended = self.status.exit_code, self.status.phase in (Phase.COMPLETED, Phase.ERROR)
            if self.box or not ended or code is None:
                return None
            last = await asyncio.to_thread(self._gateway.runtime.last_output, self.id)
            return (last, code) if last else None

    async def exit_recorded(self, box: Sandbox) -> None:
        """So that whoever has seen the main process end finds the phase that follows from it."""
        code = await box.wait()
        async with self._turn:
            if self.box is box and self.status.phase in (Phase.READY, Phase.SUSPENDED):
                await self.journal.ended(code)

    async def provision(self, first: Planned) -> None:
        async with self._turn:
            await self._launch(first)

    async def start(self) -> None:
        async with self._turn:
            unless_quarantined(self.journal.last, "start")
            if self.status.phase == Phase.READY:
                return
            if self.status.phase not in (*AT_REST, Phase.STARTING, Phase.STOPPING):
                raise wrong_phase(self.journal.last, "start")
            with contextlib.suppress(PolicyError):  # the launch records that
                await self._admitted()
            self._unwatch()
            await self._release()
            await self.journal.enter(Phase.STARTING, restarts=0, quick_exits=0)
            await self._launch()

    async def stop(self) -> None:
        async with self._turn:
            if self.status.phase != Phase.STOPPED:
                await self._stop()

    async def suspend(self) -> None:
        async with self._turn:
            unless_quarantined(self.journal.last, "suspend")
            if not self.box or self.status.phase not in (Phase.READY, Phase.SUSPENDED):
                raise wrong_phase(self.journal.last, "suspend")
            await self.box.suspend()
            await self.journal.enter(Phase.SUSPENDED)

    async def resume(self, restart_if_lost: bool) -> None:
        async with self._turn:
            unless_quarantined(self.journal.last, "resume")
            if self.box and self.status.phase in (Phase.READY, Phase.SUSPENDED):
                await self.box.resume()
                await self.journal.enter(Phase.READY)
                return
            if not restart_if_lost or self.status.reason != "SandboxLost":
                raise wrong_phase(self.journal.last, "resume")
        await self.start()

    async def freeze(self) -> None:
        """Ahead of a quarantine's commit, which may wait for the lock. The push makes sure."""
        if self.box:
            with contextlib.suppress(SandboxError):
                await self.box.update(Plan(self.id, self.name, default_policy(), quarantined=True))

    async def push(self) -> Outcome:
        """Puts in force what is stored now, or stops a sandbox that is outside its limits."""
        async with self._turn:
            if not self.box or self.status.phase in AT_REST:
                return Outcome("idle")
            current, error = None, ""
            try:
                record = await self.journal.record()
                current = await planned(self._gateway, self._gateway.store, record)
                await self._admit_running(record, current)
                await self.box.update(current.plan)
                await self._lift(self.box, record)
            except Exceeded as exceeded:
                await self._stop(exceeded.reason, str(exceeded))
                return Outcome("idle")
            except Exception as fault:
                error = self._explain(fault)
                if isinstance(fault, Unsupervised):  # as on a full disk
                    self.spawn(self.push())
            if current:
                await self.journal.pushed(current, error)
            return Outcome("failed" if error else "applied", error)

    async def recover(self, due: asyncio.Event | None = None) -> None:
        """Takes over from an earlier gateway, wherever that one stopped."""
        async with self._turn:
            if due:
                await due.wait()
            record, runtime = await self.journal.record(), self._gateway.runtime
            phase = record.status.phase
            if phase in (Phase.STOPPING, Phase.STOPPED):
                await self._release()
                await self.journal.enter(Phase.STOPPED, record.status.reason, record.status.message)
            elif phase in AT_REST or record.status.next_restart:
                self.readers.expect(False)
                self._watcher = self.spawn(self._clear_away(record))
            else:
                try:
                    current = await planned(self._gateway, self._gateway.store, record)
                    await self._admit_running(record, current)
                    with self._step("recover"):
                        box = await runtime.recover(current.plan)
                    if box:
                        await self._lift(box, record)
                except Exceeded as exceeded:
                    await self._stop(exceeded.reason, str(exceeded))
                    return
                except (DatabaseFailed, Unfinished):
                    raise
                except Exception as error:
                    await self._fail("RecoveryFailed", error)
                    return
                if box:
                    await self._adopt(box, current)
                elif phase in (Phase.PROVISIONING, Phase.STARTING):
                    await self._launch(current)
                else:
                    self.readers.expect(False)
                    self._watcher = self.spawn(self._clear_away(await self.journal.ended(None)))

    async def _remove(self) -> None:
        gateway = self._gateway
        async with gateway.lock:
            await self.journal.condemn()
            self.box = None
            self._work.cancel()
        await self._work.over()
        with self._step("remove"):
            await gateway.runtime.remove(self.id)
        await asyncio.gather(*(child.delete() for child in gateway.sandboxes.children(self)))
        async with gateway.lock:
            await self.journal.erase()
            gateway.sandboxes.forget(self)

    async def _launch(self, current: Planned | None = None) -> None:
        try:
            current = await self._admitted(current)
            if held := self.status.quarantine:
                return await self._rest("Quarantined", f"it was not started, since it was {held}")
            with self._step("start"):
                box = await self._gateway.runtime.start(current.plan, self._waiting, current.grants)
        except Exceeded as exceeded:
            await self._fail(exceeded.reason, exceeded)
        except NotStarted as error:
            await self._give_up()
            await self.journal.enter(Phase.ERROR, NOT_STARTED, str(error), exit_code=error.code)
        except (DatabaseFailed, Unfinished):
            raise
        except Exception as error:
            invalid = isinstance(error, PolicyError | Refusal)
            await self._fail("ConfigurationInvalid" if invalid else "StartFailed", error, current)
        else:
            await self._adopt(box, current)

    async def _waiting(self, cause: str) -> None:
        await self.journal.enter(self.status.phase, cause and "Waiting", cause)

    async def _admitted(self, current: Planned | None = None) -> Planned:
        gateway, record = self._gateway, await self.journal.record()
        current = current or await planned(gateway, gateway.store, record)
        await gateway.sandboxes.limits.admit_start(gateway.store, record, current.plan)
        return current

    async def _admit_running(self, record: SandboxRecord, current: Planned) -> None:
        """A quarantine waits for no proof. The runtime cuts off a plan that cannot be used."""
        gateway = self._gateway
        if not current.plan.quarantined:
            with contextlib.suppress(PolicyError):
                await gateway.sandboxes.limits.admit_running(gateway.store, record, current.plan)

    async def _lift(self, box: Sandbox, record: SandboxRecord) -> None:
        if record.status.lifting and not self.status.quarantine:
            await box.lift()
            await self.journal.lifted()

    async def _stop(self, reason: str = "", message: str = "") -> None:
        await self.journal.enter(Phase.STOPPING, reason, message)
        self._unwatch()
        await self._rest(reason, message)

    async def _rest(self, reason: str, message: str) -> None:
        await self._release()
        await self.journal.enter(Phase.STOPPED, reason, message)

    async def _adopt(self, box: Sandbox, current: Planned) -> None:
        first = self.status.phase == Phase.PROVISIONING
        fresh = first or self.status.phase == Phase.STARTING
        run = {"instance": str(uuid.uuid4()), "started": time.time(), "exit_code": None}
        phase = Phase.SUSPENDED if box.suspended else Phase.READY
        loaded = None if box.cut_off else current
        record = await self.journal.enter(phase, "", "", loaded, **(run if fresh else {}))
        if box.cut_off:
            await self.journal.pushed(current, box.cut_off)
        self.box, self.notes = box, box.notes
        box.supervision.on_loss = lambda: self.spawn(self.journal.warn(_SUPERVISOR_LOST))
        if box.supervision.replaced:
            box.supervision.on_loss()
        self.readers.expect(first and record.spec.await_attachment)
        self._watcher = self.spawn(self._watch(box))

    async def _fail(self, reason: str, error: Exception, current: Planned | None = None) -> None:
        message = self._explain(error)
        await self._give_up()
        await self.journal.enter(Phase.ERROR, reason, message, current, exit_code=None)

    async def _give_up(self) -> None:
        await self._release()
        if not self.status.instance:  # it has never run
            await self._gateway.runtime.discard(self.id)

    async def _watch(self, box: Sandbox) -> None:
        await self.exit_recorded(box)
        await self._clear_away(self.journal.last)

    async def _clear_away(self, record: SandboxRecord) -> None:
        """After the main process: its last output, then the rest of the sandbox, then a restart."""
        await self.readers.gone()
        async with self._turn:
            await self._release()
        if record.status.next_restart:
            await asyncio.sleep(min(record.status.next_restart - time.time(), LONGEST_DELAY))
            async with self._turn:
                await self.journal.enter(Phase.STARTING, restarts=record.status.restarts + 1)
                await self._launch()
        elif not (record.spec.keep or self.status.quarantine or record.status.exit_code is None):
            self.delete()

    def _unwatch(self) -> None:
        if self._watcher:
            self._watcher.cancel()

    async def _release(self) -> None:
        self.box = None
        with self._step("stop"):
            await self._gateway.runtime.stop(self.id)

    def _explain(self, error: Exception) -> str:
        if isinstance(error, PolicyError | Refusal | SandboxError | OSError):
            return str(error)
        log.error("a fault in sandbox %s", self.name, exc_info=error)
        return "a fault in the gateway: its log has the details"
