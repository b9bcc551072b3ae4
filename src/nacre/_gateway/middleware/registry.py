"""The middleware services that the settings name."""

import asyncio
import logging
import time
from typing import TYPE_CHECKING

from nacre._gateway import extensions
from nacre._gateway.errors import NotFound
from nacre._gateway.sandboxes.record import SandboxRecord
from nacre._policy.model import Policy
from nacre._supervisor.stages import BUILT_IN, NO_REMOTES, Remotes, installed

if TYPE_CHECKING:
    from nacre._gateway.middleware.peer import Peer
    from nacre._gateway.state import Gateway

_LOOK_SECONDS = 10.0  # at the clock, which runs on while the machine sleeps
_PUSH_SECONDS = 1.0  # after which the next sandbox gets its turn

log = logging.getLogger(__name__)


class Middlewares:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        self._peers: dict[str, Peer] = {}

    async def open(self) -> None:
        for service in self._gateway.config.middleware:
            from nacre._gateway.middleware.peer import Peer

            if service.name in self._peers:
                raise service.unusable("another service has the same name")
            self._peers[service.name] = peer = Peer(self._gateway, service)
            await peer.describe()
        if self._peers:
            self._gateway.spawn(self._rotate())

    async def close(self) -> None:
        for peer in self._peers.values():
            await peer.close()

    async def validate(self, policy: Policy) -> None:
        """Of a policy that a caller gives. It waits for services: do not hold the lock."""
        for entry in policy.middlewares:
            if peer := self._peers.get(entry.middleware):
                await peer.validate(entry)
            elif entry.middleware != BUILT_IN:
                await asyncio.to_thread(installed, entry)

    def remotes(self, policy: Policy, sandbox: SandboxRecord) -> Remotes:
        """What its supervisor is told."""
        if not self._peers:
            return NO_REMOTES
        services = {name: peer.given_to(sandbox.id) for name, peer in self._named(policy).items()}
        places = [place for peer in self._peers.values() for place in peer.places]
        return Remotes(services, places, sandbox.id, sandbox.name, sandbox.workspace)

    def _named(self, policy: Policy) -> "dict[str, Peer]":
        names = (entry.middleware for entry in policy.middlewares)
        return {name: self._peers[name] for name in names if name in self._peers}

    async def _rotate(self) -> None:
        """Supervisors get each new token long before the last one expires."""
        period = extensions.ROTATE_SECONDS
        renewed = time.time() // period
        while True:
            await asyncio.sleep(min(period, _LOOK_SECONDS))
            try:
                if renewed != (now := time.time() // period):
                    await self._renew()
                    renewed = now
            except Exception:
                log.exception("cannot give supervisors their new tokens for middleware")

    async def _renew(self) -> None:
        gateway = self._gateway
        moved = any([await peer.locate() for peer in self._peers.values()])
        records = await gateway.store.all(SandboxRecord, None)
        for sandbox in filter(gateway.sandboxes.running, records):
            try:
                current = await gateway.policies.current(gateway.store, sandbox)
            except NotFound:  # deleted meanwhile
                continue
            if moved or self._named(current.policy):
                await gateway.sandboxes.push([sandbox]).wait(_PUSH_SECONDS)
