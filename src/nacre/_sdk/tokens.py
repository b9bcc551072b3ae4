"""Bearer tokens for a gateway that uses OIDC: a stored sign-in's, or a program's own."""

import contextlib
import fcntl
import os
import threading
import time
from collections.abc import Iterator, Mapping

import msgspec

from nacre._api.oauth import DEFAULT_CLIENT, Granted, Issuer, OAuthClient, OAuthError
from nacre._sdk import registry
from nacre._sdk.errors import NacreError

_EARLY_SECONDS = 30  # before its end, a token is renewed


class Stored(msgspec.Struct, omit_defaults=True):
    """OpenShell's `oidc_token.json`."""

    access_token: str = ""
    refresh_token: str | None = None
    expires_at: int | None = None
    issuer: str = ""
    client_id: str = ""
    by_secret: bool = False  # ours: the secret is sent again only where a login sent it

    def lasts(self, seconds: float) -> bool:
        ends = self.expires_at
        return bool(self.access_token) and (ends is None or time.time() + seconds < ends)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except OAuthError as error:
        raise NacreError(str(error), "UNAUTHENTICATED" if error.code else "UNAVAILABLE") from None


class ClientCredentials:
    """A `token` for a `Client`: signs in as a program, and again before the token ends."""

    def __init__(
        self, issuer: str, client_id: str, secret: str, *, audience: str = "", scopes: str = ""
    ) -> None:
        self._client = OAuthClient(Issuer(issuer), client_id, secret, audience, scopes)
        self._lock, self._held = threading.Lock(), Stored()

    def __call__(self) -> str:
        with self._lock, explained():
            if not self._held.lasts(_EARLY_SECONDS):
                granted = self._client.as_itself()
                self._held = Stored(granted.access_token, None, granted.expires_at() or 0)
            return self._held.access_token


class SignIn:
    """A registration's token. The file is read for each call, as any process may renew it."""

    def __init__(self, target: registry.Target, environ: Mapping[str, str]) -> None:
        if not target.oidc:
            raise NacreError(f"gateway '{target.name}' was not added with --oidc-issuer")
        self.target, self._path = target, target.folder / "oidc_token.json"
        self.secret = (registry.variable(environ, "OIDC_CLIENT_SECRET") or "").strip()
        oidc = target.oidc
        self.client = OAuthClient(
            Issuer(oidc.issuer), oidc.client_id or DEFAULT_CLIENT, "", oidc.audience, oidc.scopes
        )

    def __call__(self) -> str:
        if (stored := self.read()).lasts(_EARLY_SECONDS):
            return stored.access_token
        with self.locked(), explained():
            if (stored := self.read()).lasts(_EARLY_SECONDS):
                return stored.access_token
            try:
                return self.keep(self._renew(stored), stored.by_secret)
            except OAuthError as error:
                if stored.lasts(0):
                    return stored.access_token
                if not error.code:
                    raise
                raise NacreError(self.advise(str(error)), "UNAUTHENTICATED") from None

    def advise(self, problem: str) -> str:
        return f"{problem}\n  sign in with `nacre gateway login {self.target.name}`"

    def as_a_program(self) -> Granted:
        return self.client.with_secret(self.secret).as_itself()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """A refresh token that is used twice may end the sign-in."""
        folder = os.open(self.target.folder, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            fcntl.flock(folder, fcntl.LOCK_UN)  # closing is not enough if another thread forked
            os.close(folder)

    def read(self) -> Stored:
        """A file that is damaged, or from another issuer, is as good as none."""
        with contextlib.suppress(FileNotFoundError, ValueError, RecursionError):
            stored = msgspec.json.decode(self._path.read_text("utf-8-sig"), type=Stored)
            if stored.issuer.rstrip("/") in ("", self.client.issuer.url.rstrip("/")):
                return stored
        return Stored()

    def keep(self, granted: Granted, by_secret: bool) -> str:
        token, client = granted.access_token, self.client
        kept = Stored(
            token, granted.refresh_token, granted.expires_at(), client.issuer.url, client.id
        )
        kept.by_secret = by_secret
        registry.write(self._path, msgspec.json.encode(kept))
        return token

    def forget(self) -> None:
        self._path.unlink(missing_ok=True)

    def _renew(self, stored: Stored) -> Granted:
        name = self.target.name
        if stored.refresh_token:
            try:
                return self.client.refresh(stored.refresh_token)
            except OAuthError as error:
                state = "has expired" if error.code else "cannot be renewed"
                message = f"the sign-in to gateway '{name}' {state}: {error}"
                raise OAuthError(message, error.code) from None
        if self.secret and stored.by_secret:
            return self.as_a_program()
        if stored.access_token:
            raise OAuthError(f"the sign-in to gateway '{name}' has expired", "login_required")
        raise OAuthError(f"you are not signed in to gateway '{name}'", "login_required")
