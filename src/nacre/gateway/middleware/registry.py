"""The middleware services that the settings name."""

import asyncio
import logging
import time
from typing import TYPE_CHECKING

from nacre.gateway import extensions
from nacre.gateway.errors import NotFound
from nacre.gateway.sandboxes.record import SandboxRecord
from nacre.policy.model import Policy
from nacre.supervisor.stages import NO_REMOTES, Remotes, load_stages

if TYPE_CHECKING:
    from nacre.gateway.middleware.peer import Peer
    from nacre.gateway.state import Gateway

_PUSH_SECONDS = 1.0  # after which the next sandbox gets its turn

log = logging.getLogger(__name__)


class Middlewares:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        self._peers: dict[str, Peer] = {}

    async def open(self) -> None:
        for service in self._gateway.config.middleware:
            from nacre.gateway.middleware.peer import Peer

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
        named = {name: peer.remote for name, peer in self._named(policy).items()}
        if policy.middlewares:
            await asyncio.to_thread(load_stages, policy, Remotes(named))
        for entry in policy.middlewares:
            if entry.middleware in named:
                await self._peers[entry.middleware].validate(entry)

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
        while True:
            await asyncio.sleep(extensions.ROTATE_SECONDS - time.time() % extensions.ROTATE_SECONDS)
            try:
                await self._renew()
            except Exception:
                log.exception("cannot give supervisors their new tokens for middleware")

    async def _renew(self) -> None:
        gateway = self._gateway
        moved = any([await peer.locate() for peer in self._peers.values()])
        for sandbox in filter(
            gateway.sandboxes.running, await gateway.store.all(SandboxRecord, None)
        ):
            try:
                current = await gateway.policies.current(gateway.store, sandbox)
            except NotFound:  # deleted meanwhile
                continue
            if moved or self._named(current.policy):
                await gateway.sandboxes.push([sandbox]).wait(_PUSH_SECONDS)
