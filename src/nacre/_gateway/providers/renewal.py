"""Renews each token when it is due, one attempt at a time, and stores what came of it."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from nacre._gateway.errors import Refusal, Unavailable
from nacre._gateway.providers import catalog, values
from nacre._gateway.providers.minting import Minted, MintError, Reach, minter, seconds
from nacre._gateway.providers.records import Action, Failure, ProviderRecord, Refresh, cited
from nacre._gateway.sandboxes.plans import Rollout
from nacre._gateway.sandboxes.record import sealed, unsealed
from nacre._policy.model import PolicyError
from nacre._providers.profile import Profile

if TYPE_CHECKING:
    from nacre._gateway.state import Gateway

_LEAD = 300
_WAKE_SECONDS = 15  # a timer stands still while the machine sleeps, and a token's life does not
_PAUSE = 5  # after the gateway's own failure
_ROLLOUT_SECONDS = 5

log = logging.getLogger(__name__)


def pause_after(action: Action, count: int) -> float | None:
    """Seconds until the next attempt, after `count` failures in a row."""
    waits = {"retry": min(2 ** min(count, 6), 60), "investigate": 60, "fix_configuration": 3600}
    return waits.get(action)


def due_after(settings: Mapping[str, Any], lifetime: float) -> float:
    """Seconds until a token is renewed. A lead time that it cannot have is half of its life."""
    lead = seconds(settings, "refresh_before")
    if lead is None:
        lead = min(_LEAD, lifetime / 2)
    return max(lifetime - lead if lead < lifetime else lifetime / 2, 1)


class Renewal:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        self._attempts: dict[str, asyncio.Task[None]] = {}  # by the refresh's id
        self._threads = ThreadPoolExecutor(8, "issuer")  # a slow one holds up no other work
        self.changed = asyncio.Event()

    async def run(self) -> None:
        try:
            while True:
                self.changed.clear()
                try:
                    pause = await self._begin_due()
                except Unavailable:
                    pause = _PAUSE
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await self.changed.wait()
        finally:
            # An issuer may have spent the old refresh token, so its answer must be stored.
            await asyncio.gather(*self._attempts.values(), return_exceptions=True)

    async def now(self, provider: ProviderRecord, key: str) -> None:
        """Returns when an attempt has ended: a new one, or the one that is under way."""
        await asyncio.shield(self._begin(provider, key))

    def reach(self, by_guest: bool, entry: catalog.Entry) -> Reach:
        """Whoever wrote the profile chose the URL."""
        allowed = self._gateway.tenancy.host.settings
        held = by_guest or (entry.record and entry.record.guest)
        return Reach(allowed.ports, allowed.aws_keys) if held else Reach()

    async def _begin_due(self) -> float | None:
        waits = []
        async with self._gateway.lock:  # or an attempt could end between the read and the look
            for provider in await self._gateway.store.all(ProviderRecord, None):
                for key, refresh in provider.refresh.items():
                    if refresh.due > time.time():
                        waits.append(min(refresh.due - time.time(), _WAKE_SECONDS))
                    elif refresh.due:
                        self._begin(provider, key)
        return min(waits, default=None)

    def _begin(self, provider: ProviderRecord, key: str) -> asyncio.Task[None]:
        refresh_id = provider.refresh[key].id

        async def attempt() -> None:
            try:
                await self._attempt(provider, key)
            except Exception:
                log.exception("a fault in the refresh of provider %s", provider.name)
                await asyncio.sleep(_PAUSE)
            finally:
                del self._attempts[refresh_id]
                self.changed.set()

        if refresh_id not in self._attempts:
            self._attempts[refresh_id] = asyncio.create_task(attempt())
        return self._attempts[refresh_id]

    async def _current(self, provider: ProviderRecord, key: str) -> ProviderRecord | None:
        """The provider as it is now, unless this refresh has been replaced or deleted."""
        found = await self._gateway.store.get(ProviderRecord, provider.workspace, provider.name)
        refresh = found.refresh.get(key) if found else None
        return found if refresh and refresh.id == provider.refresh[key].id else None

    async def _attempt(self, asked: ProviderRecord, key: str) -> None:
        gateway, began = self._gateway, time.time()
        if not (provider := await self._current(asked, key)):
            return
        refresh = provider.refresh[key]
        entry = await catalog.of_provider(gateway.store, provider)
        profile, reach = entry.profile, self.reach(refresh.guest, entry)
        result: Minted | MintError
        try:
            settings = values.credential_for(profile, key).refresh or {}
            material = unsealed(gateway.cipher, refresh.material, provider.owner(key))
            result = await asyncio.get_running_loop().run_in_executor(
                self._threads, lambda: minter(refresh.strategy, settings, material, reach)()
            )
        except MintError as error:
            result = error
        except Refusal as error:
            result = MintError("fix_configuration", "invalid_configuration", str(error))
        while True:
            try:
                async with gateway.lock:
                    provider = await self._current(asked, key)
                    rollout = provider and await self._store(provider, profile, key, result, began)
                break
            except Unavailable:  # a full disk: the only copy of a new refresh token is here
                if gateway.stopping.is_set():
                    raise
                await asyncio.sleep(_PAUSE)
        if rollout:
            await rollout.wait(_ROLLOUT_SECONDS)

    async def _store(
        self,
        provider: ProviderRecord,
        profile: Profile,
        key: str,
        result: Minted | MintError,
        began: float,
    ) -> Rollout | None:
        gateway, refresh = self._gateway, provider.refresh[key]
        rotated = (
            result.refresh_token
            if isinstance(result, MintError)
            else result.outputs.get("refresh_token")
        )
        if rotated and refresh.strategy == "oauth2_refresh_token":
            material = unsealed(gateway.cipher, refresh.material, provider.owner(key))
            material["refresh_token"] = rotated
            refresh = replace(
                refresh, material=sealed(gateway.cipher, material, provider.owner(key))
            )
        if isinstance(result, Minted):
            try:
                return await self._install(provider, profile, key, refresh, result, began)
            except Unavailable:
                raise
            except (PolicyError, Refusal) as error:
                result = MintError("fix_configuration", "refused_by_sandbox", str(error))
            except MintError as error:
                result = error
        now, count = time.time(), refresh.failure.count + 1 if refresh.failure else 1
        pause = pause_after(result.action, count)
        failure = Failure(result.action, result.code, str(result), now, count)
        refresh = replace(refresh, due=now + pause if pause else 0, failure=failure)
        change = gateway.store.change()
        change.put(replace(provider, refresh=provider.refresh | {key: refresh}))
        what = f"provider {cited(provider)} could not be renewed: {result}"
        gateway.events.emit(change, "", "config", what, failed=True)
        await change.commit()
        return None

    async def _install(
        self,
        provider: ProviderRecord,
        profile: Profile,
        key: str,
        refresh: Refresh,
        minted: Minted,
        began: float,
    ) -> Rollout:
        gateway, settings = self._gateway, values.credential_for(profile, key).refresh or {}
        secrets = {key: minted.token}
        variables = {item.name: item.env_vars for item in profile.credentials}
        for item in settings.get("additional_outputs", ()):
            if item["output"] not in minted.outputs:
                message = f"the issuer's answer has no {item['output']}"
                raise MintError("investigate", "invalid_response", message)
            secrets[variables[item["credential"]][0]] = minted.outputs[item["output"]]
        due = began + due_after(settings, minted.lifetime)
        renewed = replace(refresh, keys=tuple(secrets), due=due, renewed=time.time(), failure=None)
        provider = values.with_secrets(gateway.cipher, provider, profile, secrets)
        expires = provider.expires | dict.fromkeys(secrets, int((began + minted.lifetime) * 1000))
        change = gateway.store.change()
        change.put(replace(provider, expires=expires, refresh=provider.refresh | {key: renewed}))
        users = await gateway.providers.users(change, [provider])
        # After the first, a token only replaces another: no one sandbox may hold that up.
        what, first = f"provider {cited(provider)} renewed", not refresh.renewed
        return await gateway.providers.commit(change, users, what, check=first)
