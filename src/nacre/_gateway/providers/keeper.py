"""Gives sandboxes their providers, and carries each change to those that it concerns."""

import time
import uuid
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from nacre._api import pb
from nacre._gateway import wire
from nacre._gateway.errors import FailedPrecondition
from nacre._gateway.providers import catalog
from nacre._gateway.providers.records import Mutation, ProviderRecord, Receipt, Receipts
from nacre._gateway.providers.renewal import Renewal
from nacre._gateway.providers.values import config_of, secrets_of
from nacre._gateway.runtime import Provider
from nacre._gateway.sandboxes.life import Life
from nacre._gateway.sandboxes.plans import Outcome, Rollout
from nacre._gateway.sandboxes.record import Phase, SandboxRecord
from nacre._gateway.store import Change, View
from nacre._policy.report import quoted
from nacre._providers.attachment import without_host_files

if TYPE_CHECKING:
    from nacre._gateway.state import Gateway

PATIENCE = 5  # seconds that a call waits for its change to be in force; a receipt tells the rest
_STATUS_SECONDS = 1
_MAX_RECEIPTS = 128  # of a sandbox


class Rolled(NamedTuple):
    rollout: Rollout
    mutation_id: str
    receipts: list[pb.ProviderMutationReceipt]


class Providers:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        self.renewal = Renewal(gateway)
        # A push carries all that is stored, so a sandbox's last one answers for every change.
        self._last: WeakKeyDictionary[Life, Rollout] = WeakKeyDictionary()

    async def open(self) -> None:
        self._gateway.spawn(self.renewal.run())

    async def attached(self, view: View, workspace: str, names: Sequence[str]) -> list[Provider]:
        cipher, providers = self._gateway.cipher, []
        for name in names:
            if not (record := await view.get(ProviderRecord, workspace, name)):
                fix = "`nacre provider list` shows those that there are"
                raise FailedPrecondition(f"provider {quoted(name)} not found\n  {fix}")
            profile, imported = await catalog.of_provider(view, record)
            if not record.local or (imported and not imported.local):
                profile = without_host_files(profile)  # a caller elsewhere chose the paths
            secrets, config = secrets_of(cipher, record), config_of(cipher, record)
            guest = record.guest or bool(imported and imported.guest)
            providers.append(Provider(name, profile, secrets, record.expires, config, guest))
        return providers

    async def users(self, view: View, providers: Iterable[ProviderRecord]) -> list[SandboxRecord]:
        wanted = {(provider.workspace, provider.name) for provider in providers}
        return [
            sandbox
            for sandbox in await view.all(SandboxRecord, None)
            if sandbox.status.phase != Phase.DELETING
            and any((sandbox.workspace, name) in wanted for name in sandbox.providers)
        ]

    async def commit(
        self, change: Change, sandboxes: Sequence[SandboxRecord], what: str, *, check: bool = True
    ) -> Rollout:
        """Under the gateway's lock. `what` goes into the gateway's log, and each sandbox's."""
        gateway = self._gateway
        for owner in ("", *(sandbox.id for sandbox in sandboxes)):
            gateway.events.emit(change, owner, "config", what)
        rollout = await gateway.sandboxes.reconfigure(sandboxes, change, check=check)
        for sandbox in sandboxes:
            self._last[gateway.sandboxes.life(sandbox.workspace, sandbox.name)] = rollout
        return rollout

    async def roll(
        self,
        change: Change,
        sandboxes: Sequence[SandboxRecord],
        provider: ProviderRecord,
        mutation: Mutation,
        what: str,
    ) -> Rolled:
        """As `commit`, with a receipt for each sandbox."""
        mutation_id, messages = str(uuid.uuid4()), []
        for sandbox in sandboxes:
            receipt = new_receipt(provider, mutation, mutation_id)
            kept = await receipts_of(change, sandbox)
            change.put(replace(kept, items=(*kept.items, receipt)[-_MAX_RECEIPTS:]))
            messages.append(receipt_message(sandbox, receipt))
        return Rolled(await self.commit(change, sandboxes, what), mutation_id, messages)

    async def outcome(self, sandbox: SandboxRecord) -> Outcome:
        """Whether what is stored is in force. If no push vouches for that, it is pushed again."""
        life = self._gateway.sandboxes.life(sandbox.workspace, sandbox.name)
        rollout = self._last.get(life)
        if not rollout or (await rollout.wait(0))[sandbox.id].state in ("idle", "failed"):
            rollout = self._last[life] = self._gateway.sandboxes.push([sandbox])
        return (await rollout.wait(_STATUS_SECONDS))[sandbox.id]


async def receipts_of(view: View, sandbox: SandboxRecord) -> Receipts:
    found = await view.get(Receipts, sandbox.workspace, "providers", sandbox.id)
    return found or Receipts(name="providers", workspace=sandbox.workspace, parent=sandbox.id)


def new_receipt(provider: ProviderRecord, mutation: Mutation, mutation_id: str) -> Receipt:
    """With no mutation's id, it stands for the present state, and is not kept."""
    return Receipt(
        id=mutation_id and str(uuid.uuid4()),
        mutation_id=mutation_id,
        mutation=mutation,
        provider=provider.name,
        provider_id=provider.id,
        provider_version=provider.version,
        time=time.time(),
    )


def receipt_message(sandbox: SandboxRecord, receipt: Receipt) -> pb.ProviderMutationReceipt:
    return pb.ProviderMutationReceipt(
        receipt_id=receipt.id,
        mutation_id=receipt.mutation_id,
        provider=receipt.provider,
        workspace=sandbox.workspace,
        kind=pb.ProviderMutationKind.Value(f"PROVIDER_MUTATION_KIND_{receipt.mutation.upper()}"),
        desired=pb.ProviderDesiredIdentity(
            sandbox_id=sandbox.id,
            sandbox=sandbox.name,
            provider_id=receipt.provider_id,
            provider_resource_version=receipt.provider_version,
        ),
        persisted_time=wire.stamp(receipt.time),
    )
