"""Keeps a supervisor's pod beside a workload's, and the gateway in contact with it."""

import asyncio
import contextlib
import logging
import math
from typing import NamedTuple

from nacre._channel.link import Link
from nacre._channel.message import ChannelError
from nacre._drivers.kubernetes import status
from nacre._drivers.kubernetes.pods import Pods, paced
from nacre._drivers.spec import DriverError
from nacre._gateway.runtime.contact import UNREACHED, Contact, Wires
from nacre._gateway.runtime.folder import Folder, Run
from nacre._gateway.runtime.supervision import Shared, Supervision
from nacre._supervisor.tripped import kept_trip
from nacre._supervisor.trust import read_roots

_SILENCE_SECONDS = 60.0  # after which a pod that runs and cannot be reached is replaced
_SETTLED_SECONDS = 10.0
_LONGEST_PAUSE = 10.0
_log = logging.getLogger("nacre._gateway.runtime")


class Reached(NamedTuple):
    contact: Contact
    run: Run


async def reach(wires: Wires, pods: Pods, folder: Folder) -> Reached | None:
    """However long the cluster takes to run a supervisor. Nothing, if the sandbox has ended."""
    silent_since, complaint = math.inf, ""
    async for passed in paced(math.inf):
        try:
            workload, supervisor = await pods.look()
            if not (workload and status.is_running(workload)):
                break
            if not supervisor:
                silent_since = math.inf
                await pods.add_supervisor(workload)
            elif cause := status.trouble(supervisor):
                await pods.dismiss_supervisor()
                raise DriverError(cause)
            elif passed > silent_since + _SILENCE_SECONDS:
                await pods.dismiss_supervisor()
            elif status.is_running(supervisor):
                silent_since = min(silent_since, passed)
                with contextlib.suppress(*UNREACHED), contextlib.ExitStack() as unless_reached:
                    contact = await Contact.make(wires, pods, supervisor)
                    unless_reached.callback(contact.close)
                    if contact.over:
                        await contact.follow(folder)
                        await pods.dismiss_supervisor()
                    elif run := folder.unseal((await contact.ask("describe")).get("run", str)):
                        unless_reached.pop_all()
                        return Reached(contact, run)
                    else:  # it never got its orders, or a controller has made the pod anew
                        break
        except DriverError as error:
            if complaint != (complaint := str(error)):
                _log.warning("the supervisor's pod of %s: %r", folder.id, complaint)
    return None


class PodSupervision(Supervision):
    def __init__(
        self, shared: Shared, folder: Folder, wires: Wires, pods: Pods, reached: Reached
    ) -> None:
        super().__init__(shared, folder)
        self.replaced = reached.contact.fresh
        self._wires, self._pods = wires, pods
        self._contact, self._run = reached
        self._settled = asyncio.Event()  # in contact, or never again

    async def begin(self) -> None:
        self._settled.set()
        await self._folder.store_spooled(self._shared.store)
        self._start_keeping().add_done_callback(lambda _: self._settled.set())

    def attach(self) -> Link:
        return self._contact.link.open_stream("attach")

    async def mended(self) -> bool:
        await self._settled.wait()
        return bool(self._keeping and not self._keeping.done())

    async def release(self) -> None:
        await super().release()
        self._contact.close()

    def _dismiss(self, stuck: bool) -> None:
        if stuck:
            self._contact.over = not self._contact.link.closed
            self._contact.close()
        else:
            self._contact.link.send("end")

    def _recorded(self, trip: str) -> None:
        self._contact.told.add(trip)
        super()._recorded(trip)

    async def _keep(self) -> None:
        pause, clock = 0.0, asyncio.get_running_loop().time
        while True:
            began, contact = clock(), self._contact
            talking = asyncio.create_task(self._talk(contact))
            try:
                await contact.follow(self._folder)
            finally:
                self._settled.clear()
                talking.cancel()
            pause = (
                min(2 * pause + 0.1, _LONGEST_PAUSE) if clock() < began + _SETTLED_SECONDS else 0
            )
            await asyncio.sleep(pause)
            if contact.over:
                with contextlib.suppress(DriverError):
                    await self._pods.dismiss_supervisor()
            if not (reached := await reach(self._wires, self._pods, self._folder)):
                return
            self._contact = reached.contact
            if reached.contact.epoch != contact.epoch:
                self.on_loss()
            self._settled.set()
            try:
                await self._folder.store_spooled(self._shared.store)
            except Exception:
                _log.exception("cannot store the events of %s", self._folder.id)

    async def _talk(self, contact: Contact) -> None:
        """TLS has proved who it is, so it needs no token."""
        if contact.fresh:
            contact.link.send(
                "start",
                sandbox=self._folder.id,
                token="",
                attach_token=self._run.tokens["supervisor"],
                roots=read_roots(self._run.trust.roots).decode(),
                trip=kept_trip(self._folder.path) or [],
            )
        link = contact.link.open_stream("link")
        with contextlib.closing(link), contextlib.suppress(ChannelError):
            await self.converse(link, await link.next(), contact.epoch)
