"""Starts, finds again, stops and removes sandboxes."""

import asyncio
import contextlib
import hmac
import logging
import os
import resource
import weakref
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import TYPE_CHECKING, TypeVar

from nacre._channel.message import ChannelError
from nacre._drivers.kubernetes.config import Kubernetes
from nacre._drivers.limits import Limits, parse_limits
from nacre._drivers.native import diagnose
from nacre._drivers.spec import DriverError
from nacre._drivers.table import DRIVERS, KUBERNETES, NATIVE, remove_kept
from nacre._gateway.runtime import launch
from nacre._gateway.runtime.children import Child, Zygote
from nacre._gateway.runtime.folder import ID, Folder, LastOutput, Record, Run
from nacre._gateway.runtime.grants import Grants, compose
from nacre._gateway.runtime.local_supervision import LocalSupervision, end_processes
from nacre._gateway.runtime.plan import Answer, Gone, Plan, Refused, SandboxError, Store
from nacre._gateway.runtime.prepare import Prepared, prepare
from nacre._gateway.runtime.reception import Reception
from nacre._gateway.runtime.sandbox import Sandbox
from nacre._gateway.runtime.supervision import Shared, Supervision
from nacre._policy.model import Origin, PolicyError, Problem
from nacre._supervisor.tripped import Tripped, forget_trip, kept_trip
from nacre._supervisor.trust import TrustError
from nacre._workspace.paths import WorkspaceError, names_in
from nacre._workspace.view import View

if TYPE_CHECKING:
    from nacre._drivers.kubernetes.pods import Tell
    from nacre._gateway.runtime.cluster import InCluster

T = TypeVar("T")

_log = logging.getLogger("nacre._gateway.runtime")


class Runtime:
    def __init__(
        self, folder: str, key: Callable[[str], bytes], store: Store, answer: Answer
    ) -> None:
        """`key` gives the same for a sandbox's id in each gateway."""
        self._state = os.path.realpath(folder)
        self._key = key
        self._cluster: InCluster | None = None
        self._store = store
        self._answer = answer
        self._live: dict[str, Sandbox] = {}
        self._turns: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._reports: set[asyncio.Task[None]] = set()

    async def open(self) -> None:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)  # a sandbox takes four, or more
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        os.makedirs(f"{self._state}/sandboxes", 0o700, exist_ok=True)
        native = Zygote(
            "nacre._drivers.native.launcher", "nacre._sandbox.resident", libraries=False
        )
        self._launchers = {DRIVERS[NATIVE].package: native}
        supervisors = Zygote(
            "nacre._supervisor.resident", "nacre._supervisor.rehearsal", libraries=True
        )
        path = f"{self._state}/supervisors.sock"
        self._shared = Shared(path, self._keys(b"tokens"), self._store, supervisors, self._answer)
        self._reception = Reception(path, self._live.get)

    async def open_cluster(self, config: Kubernetes, gateway_id: str) -> None:
        from nacre._gateway.runtime.cluster import InCluster

        self._cluster = InCluster(
            config, gateway_id, self._state, self._shared, self._keys(b"pods")
        )
        await self._close_zygotes()  # most such gateways never need one
        await self._cluster.open()

    async def close(self, abandoned: bool = False) -> None:
        """The sandboxes go on, unless their records are gone, so that nobody could find them."""
        kept = [box.supervision for box in self._live.values() if abandoned]
        lost = [each.record for each in kept if isinstance(each, LocalSupervision)]
        for task in (reports := list(self._reports)):
            task.cancel()
        await asyncio.gather(self._reception.close(), *reports, return_exceptions=True)
        await asyncio.gather(*map(self._release, list(self._live)))
        await asyncio.gather(*map(end_processes, lost))
        await self._close_zygotes()

    async def _close_zygotes(self) -> None:
        zygotes = (*self._launchers.values(), self._shared.zygote)
        await asyncio.gather(*(zygote.close() for zygote in zygotes))

    def check(self, plan: Plan) -> Grants:
        """With the effective policy, less the paths that are added at the start."""
        _limits(plan)
        return compose(plan)

    def known(self) -> list[str]:
        ids = {
            *names_in(f"{self._state}/sandboxes"),
            *(self._cluster.known() if self._cluster else ()),
        }
        return sorted(filter(ID.fullmatch, ids))

    def is_live(self, sandbox_id: str) -> bool:
        return sandbox_id in self._live

    def view(self, sandbox_id: str) -> View | None:
        """Of its present run on this machine, which may be an earlier gateway's."""
        run = self._folder(sandbox_id).read().run
        return run.view if run else None

    def last_output(self, sandbox_id: str) -> LastOutput | None:
        return self._folder(sandbox_id).last_output()

    async def start(
        self, plan: Plan, tell: "Tell" = lambda _: asyncio.sleep(0), checked: Grants | None = None
    ) -> Sandbox:
        """Returns once the main command has been started. A failure leaves nothing running.
        `checked` is what `check` has just given for the plan."""
        folder = self._folder(plan.id)
        async with self._turn(plan.id):
            await self._stop(folder)
            if self._report_kept_trip(folder) or plan.quarantined:
                raise Refused("the sandbox is quarantined")
            try:
                if plan.driver == KUBERNETES:
                    return await self._start_in_pods(plan, folder, tell)
                return await self._start(plan, folder, checked)
            except BaseException as error:
                await self._stop(folder)
                if isinstance(error, DriverError | WorkspaceError | TrustError | OSError):
                    raise SandboxError(str(error)) from error
                if isinstance(error, ChannelError):
                    raise SandboxError("the sandbox ended while it was being built") from error
                raise

    async def recover(self, plan: Plan) -> Sandbox | None:
        """What an earlier gateway left running. If the plan cannot be put in force, the sandbox
        comes back with no network, and `cut_off` says why."""
        folder = self._folder(plan.id)
        async with self._turn(plan.id):
            await self._release(plan.id)
            if found := await self._find(plan, folder):
                box = self._adopt(folder, *found)
                with contextlib.suppress(OSError, ChannelError, Gone):
                    if await box.connect():
                        await box.supervision.begin()
                        await _update_or_cut_off(box, plan)
                        return box
            await self._stop(folder)
            self._report_kept_trip(folder)
            return None

    async def _find(self, plan: Plan, folder: Folder) -> tuple[Supervision, Run] | None:
        if plan.driver == KUBERNETES:
            return await self._in_cluster().find(folder)
        record = folder.read()
        if record.run and (init := Child.find(record.init)):
            return LocalSupervision(self._shared, folder, record, init), record.run
        return None

    def _in_cluster(self) -> "InCluster":
        if not self._cluster:
            raise SandboxError("the kubernetes driver needs [kubernetes] in the gateway's settings")
        return self._cluster

    def _report_kept_trip(self, folder: Folder) -> bool:
        """Of a sandbox that ended before any gateway had heard of it."""

        async def report(trip: Tripped) -> None:
            await self._answer(folder.id, "tripped", {"wire": trip.wire, "reason": trip.reason})
            forget_trip(folder.path, trip.id)

        if trip := kept_trip(folder.path):
            self._reports.add(task := asyncio.create_task(report(trip)))
            task.add_done_callback(self._reports.discard)
        return bool(trip)

    async def stop(self, sandbox_id: str) -> None:
        """Returns when no process is left and its events are stored. Its files are kept."""
        async with self._turn(sandbox_id):
            await self._stop(self._folder(sandbox_id))

    async def discard(self, sandbox_id: str) -> None:
        """The volume that a stopped sandbox has in a cluster."""
        if self._cluster:
            await self._cluster.remove_claim(self._folder(sandbox_id))

    async def remove(self, sandbox_id: str) -> None:
        folder = self._folder(sandbox_id)
        async with self._turn(sandbox_id):
            await self._stop(folder)
            await self.discard(sandbox_id)
            try:
                await _in_thread(lambda: remove_kept(f"{folder.path}/layer"))
            except DriverError as error:  # an engine that is gone must not keep it for ever
                _log.warning("removing %s: %s", sandbox_id, error)
            await _in_thread(folder.remove)

    async def _start(self, plan: Plan, folder: Folder, checked: Grants | None) -> Sandbox:
        system, limits, notes = os.uname(), _limits(plan), list[str]()
        diagnose.check_host(system.release, system.machine)

        def work_out() -> tuple[Grants, Prepared]:
            grants = checked or compose(plan)
            return grants, prepare(plan, grants, limits, folder, self._state, notes)

        native = plan.driver == NATIVE
        launcher, link = await self._zygote(plan.driver).fork()
        with contextlib.closing(launcher), contextlib.closing(link):
            if unlimited := native and not any(limits):
                link.send("begin")
            grants, prepared = await _in_thread(work_out)
            folder.write(record := Record(launcher.name, run=prepared.run))
            ours = limits if native else Limits()
            launch.begin(launcher, link, prepared, folder, ours, plan.limits_required, notes)
            folder.keep_output(None)
            root = await launch.told(link, "forked") if native else launcher
            record = record._replace(init=root.name) if native else record
            supervision = LocalSupervision(self._shared, folder, record, root)
            box = self._adopt(folder, supervision, prepared.run)
            box.notes += notes
            await supervision.begin()  # it starts beside the building
            if not native:  # whose building could outlast the time limit of orders
                supervision.built(await launch.told(link, "built"))
                await box.put_in_force(plan, grants)
                await box.begin(prepared.argv, plan, grants)
                return box
            async with (
                _beside(box.put_in_force(plan, grants)) as ordering,
                _beside(box.begin(prepared.argv, plan, grants)) as starting,
            ):
                (await launch.told(link, "built")).close()
                await ordering
                await starting
        if unlimited:
            launch.dismiss(launcher.name)
        return box

    async def _start_in_pods(self, plan: Plan, folder: Folder, tell: "Tell") -> Sandbox:
        cluster, notes = self._in_cluster(), list[str]()
        grants = await _in_thread(lambda: compose(plan))
        folder.keep_output(None)
        supervision, run, argv = await cluster.build(
            plan, grants, _limits(plan), folder, notes, tell
        )
        box = self._adopt(folder, supervision, run)
        box.notes += notes
        await supervision.begin()
        await box.put_in_force(plan, grants)
        await box.begin(argv, plan, grants)
        return box

    def _zygote(self, driver: str) -> Zygote:
        if (package := DRIVERS[driver].package) not in self._launchers:
            self._launchers[package] = Zygote(f"nacre._drivers.{package}.launcher", libraries=True)
        return self._launchers[package]

    def _adopt(self, folder: Folder, supervision: Supervision, run: Run) -> Sandbox:
        async def stop() -> None:
            async with self._turn(folder.id):
                if self._live.get(folder.id) is box:  # and not a later run
                    await self._stop(folder)

        box = Sandbox(run, folder, supervision, stop)
        self._live[folder.id] = box
        return box

    async def _release(self, sandbox_id: str) -> None:
        if sandbox_id in self._live:
            await self._live[sandbox_id].release()
            self._live.pop(sandbox_id, None)

    async def _stop(self, folder: Folder) -> None:
        """From the record alone, so that it is the same after a crash."""
        await self._release(folder.id)
        await end_processes(folder.read())
        if self._cluster:
            await self._cluster.stop(folder)
        try:
            await folder.store_spooled(self._store)
        except Exception:  # a full disk must not keep a sandbox from being removed
            _log.exception("cannot store the last events of %s", folder.id)
        folder.clear_run()

    def _turn(self, sandbox_id: str) -> asyncio.Lock:
        return self._turns.setdefault(sandbox_id, asyncio.Lock())

    def _folder(self, sandbox_id: str) -> Folder:
        return Folder(
            f"{self._state}/sandboxes", sandbox_id, self._keys(b"run records")(sandbox_id)
        )

    def _keys(self, purpose: bytes) -> Callable[[str], bytes]:
        return lambda sandbox_id: hmac.digest(self._key(sandbox_id), purpose, "sha256")


def _limits(plan: Plan) -> Limits:
    try:
        return parse_limits(plan.cpu, plan.memory, None)
    except DriverError as error:
        raise PolicyError(Problem(Origin(f"sandbox {plan.name}"), "", str(error))) from None


async def _update_or_cut_off(box: Sandbox, plan: Plan) -> None:
    try:
        await box.update(plan)
    except (PolicyError, SandboxError):
        if not box.cut_off:
            raise


@contextlib.asynccontextmanager
async def _beside(work: Coroutine[None, None, None]) -> AsyncIterator[asyncio.Task[None]]:
    """The work ends with the block."""
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


async def _in_thread(work: Callable[[], T]) -> T:
    """Even if the caller is cancelled, the work is over before the sandbox's next step."""
    running = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(running)
    finally:
        await asyncio.gather(running, return_exceptions=True)
