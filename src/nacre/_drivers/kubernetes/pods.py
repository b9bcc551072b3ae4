"""Makes, finds and removes one sandbox's objects. All is found by label, so nothing is noted."""

import asyncio
import contextlib
import os
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple

from nacre._channel.tls import pinned
from nacre._drivers.kubernetes import places, status
from nacre._drivers.kubernetes.api import Api, Object, Unknown
from nacre._drivers.kubernetes.config import Kubernetes
from nacre._drivers.kubernetes.keys import Identity, identity
from nacre._drivers.kubernetes.objects import (
    GATEWAY,
    ROLE,
    RUN,
    SANDBOX,
    SUPERVISOR,
    WORKLOAD,
    Needs,
    Objects,
)
from nacre._drivers.spec import DriverError

_CLAIM = "PersistentVolumeClaim"
_CONTROLLER_SECONDS = 15.0
_END_SECONDS = 90.0
_NO_CONTROLLER = (
    "the cluster has the Sandbox resource, but no controller answered, so the pod is a plain one\n"
    "  start that controller, or set agent_sandbox = false in [kubernetes] to skip the wait"
)
_ANONYMOUS = (
    "\n  an image that the gateway's host.images does not list is always pulled, with no login"
)


Tell = Callable[[str], Awaitable[object]]  # what a start is waiting for


class Cluster(NamedTuple):
    api: Api
    config: Kubernetes
    gateway: str  # its id

    async def having(self, *kinds: str) -> set[str]:
        """The sandboxes that have an object of any of these kinds."""
        own = {GATEWAY: self.gateway}
        return {each for kind in kinds for each in await self.api.values(kind, own, SANDBOX)}


class Found(NamedTuple):
    """Neither is being deleted."""

    workload: Object | None
    supervisor: Object | None


async def paced(seconds: float) -> AsyncIterator[float]:
    """The time that has passed, ever less often, until it is over."""
    began = time.monotonic()
    while (passed := time.monotonic() - began) < seconds:
        yield passed
        await asyncio.sleep(min(0.15 + passed / 20, 5))


class Pods:
    def __init__(self, cluster: Cluster, sandbox: str, secret: bytes) -> None:
        self._cluster, self._api, self._secret = cluster, cluster.api, secret
        self._labels = {GATEWAY: cluster.gateway, SANDBOX: sandbox}
        self._anonymous = False

    async def create(self, needs: Needs, notes: list[str]) -> None:
        """The fence is made first, and removed last."""
        self._cluster.config.admit(needs.choices)
        self._anonymous = needs.image.anonymous
        api, run = self._api, os.urandom(4).hex()
        objects = self._objects(run)
        claim = await self._claim() or await api.create(objects.claim())
        objects.owner = claim["metadata"]["uid"]
        await api.create(objects.fence())
        await api.create(objects.supervisors_policy())
        service = (await api.create(objects.service()))["spec"]["clusterIP"].encode()
        gateway, supervisor, workload = self._identities(run)
        files = {"own": workload.own, SUPERVISOR: supervisor.certificate}
        await api.create(objects.secret(WORKLOAD, files))
        files = {"gateway": gateway.certificate, WORKLOAD: workload.certificate}
        await api.create(
            objects.secret(SUPERVISOR, files | {"own": supervisor.own, "service": service})
        )
        await api.create(objects.supervisor())
        if not (
            self._cluster.config.agent_sandbox and await self._by_controller(objects, needs, notes)
        ):
            await api.create(objects.workload(needs))

    async def _by_controller(self, objects: Objects, needs: Needs, notes: list[str]) -> bool:
        try:
            await self._api.create(objects.sandbox(needs))
        except Unknown:
            return False
        async for _ in paced(_CONTROLLER_SECONDS):
            if (await self.look()).workload:
                return True
        for sandbox in await self._api.find("Sandbox", self._labels):
            if sandbox.get("status"):
                raise DriverError(f"the Sandbox controller makes no pod: {status.delay(sandbox)}")
        await self._api.delete("Sandbox", self._labels)
        notes.append(_NO_CONTROLLER)
        return False

    async def starting(self, tell: Tell) -> AsyncIterator[tuple[Object, Object]]:
        """Both pods, again and again while they run. It ends by raising why that was in vain."""
        seconds, pods = self._cluster.config.start_seconds, dict[str, Object]()
        told = ""
        async for _ in paced(seconds):
            for role, pod in (await self.look())._asdict().items():
                if cause := status.trouble(pod) if pod else "it was deleted":
                    if self._anonymous and role == WORKLOAD and "ImagePull" in cause:
                        cause += _ANONYMOUS
                    raise DriverError(f"the {role}'s pod did not start: {cause}")
                pods[role] = pod
            if told != (told := next(filter(None, map(status.unscheduled, pods.values())), "")):
                await tell(told)
            if all(map(status.is_running, pods.values())):
                yield pods[WORKLOAD], pods[SUPERVISOR]
        for role, pod in pods.items():
            if not status.is_running(pod):
                cause = (
                    status.unscheduled(pod) or await self._last_warning(pod) or status.delay(pod)
                )
                raise DriverError(f"the {role}'s pod did not start in {seconds} s: {cause}")
        raise DriverError(
            f"the supervisor's pod did not answer in {seconds} s\n"
            f"  the gateway must reach its port {places.SUPERVISOR_PORT}, and it must reach "
            f"port {places.WORKLOAD_PORT} of the workload's Service"
        )

    async def _last_warning(self, pod: Object) -> str:
        about = f"type=Warning,involvedObject.uid={pod['metadata']['uid']}"
        events = await self._api.find("Event", {}, fieldSelector=about)
        return str(events[-1].get("message", "")) if events else ""

    async def look(self) -> Found:
        pods = {
            pod["metadata"]["labels"].get(ROLE): pod
            for pod in await self._api.find("Pod", self._labels)
            if "deletionTimestamp" not in pod["metadata"]
        }
        return Found(pods.get(WORKLOAD), pods.get(SUPERVISOR))

    def context(self, supervisor: Object) -> ssl.SSLContext:
        """For calling that pod."""
        ours, theirs, _ = self._identities(supervisor["metadata"]["labels"].get(RUN, ""))
        return pinned(ours.own, theirs.certificate, server=False)

    async def dismiss_supervisor(self) -> None:
        await self._api.delete("Pod", self._labels | {ROLE: SUPERVISOR})

    async def add_supervisor(self, workload: Object) -> None:
        if claim := await self._claim():
            objects = self._objects(workload["metadata"]["labels"][RUN])
            objects.owner = claim["metadata"]["uid"]
            await self._api.create(objects.supervisor())

    async def end(self) -> None:
        """All but the claim. The fence stays for as long as a pod does."""
        if self._cluster.config.agent_sandbox or await self._has_controller():
            with contextlib.suppress(Unknown):
                await self._api.delete("Sandbox", self._labels)
        async for _ in paced(_END_SECONDS):
            if not (pods := await self._api.find("Pod", self._labels)):
                break
            if not all("deletionTimestamp" in pod["metadata"] for pod in pods):
                await self._api.delete("Pod", self._labels)
        else:
            raise DriverError("the sandbox's pods do not end\n  see whether their node is up")
        for kind in ("Service", "Secret", "NetworkPolicy"):
            await self._api.delete(kind, self._labels)

    async def _has_controller(self) -> bool:
        """As after a start under other settings."""
        pods = await self._api.find("Pod", self._labels)
        owners = (owner for pod in pods for owner in pod["metadata"].get("ownerReferences", ()))
        return any(owner["kind"] == "Sandbox" for owner in owners)

    async def remove_claim(self) -> None:
        await self._api.delete(_CLAIM, self._labels)
        async for _ in paced(_END_SECONDS):  # the next start could not make another
            if not await self._claim():
                return

    async def _claim(self) -> Object | None:
        return next(iter(await self._api.find(_CLAIM, self._labels)), None)

    def _objects(self, run: str) -> Objects:
        return Objects(self._cluster.config, self._cluster.gateway, self._labels[SANDBOX], run)

    def _identities(self, run: str) -> list[Identity]:
        name = f"{self._labels[SANDBOX]} {run}"
        return [identity(self._secret, name, role) for role in ("gateway", SUPERVISOR, WORKLOAD)]
