"""The provider's public keys. One fetch runs at a time, on a thread, and strangers share it."""

import asyncio
import contextlib
import logging
import math
import time
from typing import Any, NamedTuple

import jwt
import msgspec

from nacre._api.oauth import Issuer, OAuthError
from nacre._gateway.errors import Unavailable
from nacre._gateway.oidc.config import Oidc, origin

_PAUSE_SECONDS = 1  # between fetches
_STALE_PERIODS = 3
_MIN_RSA_BITS = 2048
_ALGORITHMS = {
    *("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    *("ES256", "ES384", "EdDSA"),
}

log = logging.getLogger(__name__)


class _KeySet(msgspec.Struct):
    keys: list[dict[str, Any]]


class _Fetched(NamedTuple):
    keys: list[jwt.PyJWK]
    at: float


class Keys:
    def __init__(self, settings: Oidc, issuer: Issuer) -> None:
        self._settings, self._issuer = settings, issuer
        self._known = _Fetched([], -math.inf)
        self._fetching: asyncio.Task[None] | None = None
        self._tried = -math.inf
        self._failure = ""

    async def named(self, kid: str | None) -> list[jwt.PyJWK]:
        """A token that names no key may be any one's. A known key never waits for the provider."""
        if time.monotonic() - self._known.at > self._settings.jwks_ttl_seconds:
            self.refresh()
        if not self._usable(kid):
            await asyncio.shield(self.refresh())
        if not (found := self._usable(kid)) and self._failure:
            raise Unavailable("the gateway cannot get the identity provider's keys: see its log")
        return found

    def refresh(self) -> asyncio.Task[None]:
        if not self._fetching or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch())
        return self._fetching

    def _usable(self, kid: str | None) -> list[jwt.PyJWK]:
        if time.monotonic() - self._known.at > self._settings.jwks_ttl_seconds * _STALE_PERIODS:
            return []
        return [key for key in self._known.keys if kid in (None, key.key_id)]

    async def _fetch(self) -> None:
        """It waits out the pause, so that a new key is not refused because a stranger asked."""
        await asyncio.sleep(max(0, self._tried + _PAUSE_SECONDS - time.monotonic()))
        try:
            self._known = _Fetched(await asyncio.to_thread(self._download), time.monotonic())
            self._failure = ""
        except OAuthError as error:
            if str(error) != self._failure:
                log.warning("cannot get the identity provider's keys: %s", error)
            self._failure = str(error)
        self._tried = time.monotonic()

    def _download(self) -> list[jwt.PyJWK]:
        self._issuer.discover()
        url, settings = self._issuer.endpoint("jwks_uri"), self._settings
        at = origin(url.partition("?")[0].partition("#")[0])
        if at not in map(origin, (settings.issuer, *settings.jwks_allowed_origins)):
            raise OAuthError(f"they are at {at}, which is not in `oidc.jwks_allowed_origins`")
        return [key for each in self._issuer.fetch(url, _KeySet).keys if (key := _signing(each))]


def _signing(fields: dict[str, Any]) -> jwt.PyJWK | None:
    """Its algorithm is its `alg`, or else follows from its type. A token has no say in that."""
    with contextlib.suppress(jwt.PyJWTError, ValueError, TypeError, KeyError):
        key = jwt.PyJWK(fields)
        strong = key.key_type != "RSA" or key.key.key_size >= _MIN_RSA_BITS
        public = "d" not in fields and fields.get("use", "sig") == "sig"
        if key.algorithm_name in _ALGORITHMS and strong and public:
            return key
    return None
