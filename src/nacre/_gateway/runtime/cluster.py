"""Starts, finds again and ends sandboxes in pods. The gateway's folder need hold nothing of them:
pods are found by label, keys are derived, and the steward keeps the run's record, sealed."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterator

import msgspec

from nacre import __version__
from nacre._drivers.kubernetes import status
from nacre._drivers.kubernetes.api import Api, Object
from nacre._drivers.kubernetes.config import Kubernetes
from nacre._drivers.kubernetes.pods import Cluster, Pods, Tell
from nacre._drivers.limits import Limits
from nacre._drivers.spec import DriverError
from nacre._gateway.runtime import pod_layout
from nacre._gateway.runtime.contact import UNREACHED, Contact, Wires
from nacre._gateway.runtime.fence import prove_fence
from nacre._gateway.runtime.folder import Folder, Run
from nacre._gateway.runtime.grants import Grants
from nacre._gateway.runtime.plan import Plan
from nacre._gateway.runtime.pod_supervision import PodSupervision, Reached, reach
from nacre._gateway.runtime.supervision import Shared, Unfinished

_LAST_EVENTS_SECONDS = 15.0


class InCluster:
    def __init__(
        self,
        config: Kubernetes,
        gateway: str,
        state: str,
        shared: Shared,
        key: Callable[[str], bytes],
    ) -> None:
        """`key` gives a sandbox's, from which those of its runs are derived."""
        kubeconfig = config.kubeconfig and os.path.join(
            state, os.path.expanduser(config.kubeconfig)
        )
        self._claimed: set[str] = set()  # the sandboxes that may have a claim
        self._placed: set[str] = set()  # and those that may have any other object
        self._cluster = Cluster(Api(config, kubeconfig), config, gateway)
        self._state, self._shared, self._key = state, shared, key
        self._wires = Wires()

    async def open(self) -> None:
        self._claimed = await self._cluster.having("PersistentVolumeClaim")
        self._placed = await self._cluster.having("NetworkPolicy", "Pod")

    def known(self) -> set[str]:
        return self._claimed | self._placed

    async def build(
        self,
        plan: Plan,
        grants: Grants,
        limits: Limits,
        folder: Folder,
        notes: list[str],
        tell: Tell,
    ) -> tuple[PodSupervision, Run, list[str]]:
        """Also gives the main command. pid 1 has its orders only once the fence is proved."""
        pods, needs = self._pods(folder), pod_layout.needs(plan, grants.policy, limits)
        self._claimed.add(folder.id)
        self._placed.add(folder.id)
        await pods.create(needs, notes)
        contact, workload, supervisor = await self._first_contact(pods, tell)
        with contextlib.ExitStack() as unless_built:
            unless_built.callback(contact.close)
            await prove_fence(contact, workload, supervisor)
            image = (await contact.ask("describe")).get("image", dict)
            facts = msgspec.convert(image, pod_layout.Facts)
            run, argv, files, pid_1 = await asyncio.to_thread(
                pod_layout.lay_out, plan, grants, limits, facts, self._state, notes
            )
            await contact.ask("orders", files=files, pid_1=pid_1, run=folder.seal(run))
            unless_built.pop_all()
        supervision = PodSupervision(self._shared, folder, self._wires, pods, Reached(contact, run))
        supervision.replaced = False
        return supervision, run, argv

    async def _first_contact(self, pods: Pods, tell: Tell) -> tuple[Contact, Object, Object]:
        async for workload, supervisor in pods.starting(tell):
            with contextlib.suppress(*UNREACHED):
                contact = await Contact.make(self._wires, pods, supervisor)
                if contact.version == __version__:
                    return contact, workload, supervisor
                contact.close()
                raise DriverError(
                    f"nacre_image in [kubernetes] has Nacre {contact.version!a}, "
                    f"and this is {__version__!a}"
                )
        raise AssertionError

    async def find(self, folder: Folder) -> tuple[PodSupervision, Run] | None:
        pods = self._pods(folder)
        if not (reached := await reach(self._wires, pods, folder)):
            return None
        return PodSupervision(self._shared, folder, self._wires, pods, reached), reached.run

    async def stop(self, folder: Folder) -> None:
        """The supervisor goes first, which freezes the agent, so that its last events are all."""
        if folder.id not in self._placed:
            return
        pods = self._pods(folder)
        with _or_unfinished():
            if (supervisor := (await pods.look()).supervisor) and status.is_running(supervisor):
                with contextlib.suppress(*UNREACHED):
                    async with asyncio.timeout(_LAST_EVENTS_SECONDS):
                        contact = await Contact.make(self._wires, pods, supervisor)
                        contact.link.send("end")
                        await contact.follow(folder)
            await pods.end()
        self._placed.discard(folder.id)

    async def remove_claim(self, folder: Folder) -> None:
        if folder.id in self._claimed:
            with _or_unfinished():
                await self._pods(folder).remove_claim()
            self._claimed.discard(folder.id)

    def _pods(self, folder: Folder) -> Pods:
        os.makedirs(folder.path, 0o700, exist_ok=True)
        return Pods(self._cluster, folder.id, self._key(folder.id))


@contextlib.contextmanager
def _or_unfinished() -> Iterator[None]:
    try:
        yield
    except DriverError as error:
        raise Unfinished(str(error)) from None
