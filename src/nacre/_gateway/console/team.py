"""The console for everyone who can sign in at the identity provider.

The page asks where to go, comes back with a code, and hands that in. Nothing is kept meanwhile: the
state, the nonce and the PKCE verifier all follow from a cookie and a key that only this process
has. So strangers can fill no table, and a code is useless in another browser. No token ever
reaches the page.
"""

import asyncio
import contextlib
import hmac
import os
import secrets
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from nacre._api.oauth import OAuthClient, OAuthError
from nacre._gateway.config import TeamConsole
from nacre._gateway.console.logins import Login
from nacre._gateway.console.server import Answer, Site, body_of, json_reply, peer_of
from nacre._gateway.errors import (
    Denied,
    Exhausted,
    Refusal,
    SetupError,
    Unauthenticated,
    Unavailable,
)
from nacre._gateway.files import read_text
from nacre._gateway.oidc.config import origin
from nacre._gateway.oidc.tokens import display_name
from nacre._gateway.rpc import Caller

if TYPE_CHECKING:
    from nacre._gateway.state import Gateway

T = TypeVar("T")

PENDING_SECONDS = 600
_PENDING = "__Host-nacre_pending"
_MAX_WAITING = 32  # for the provider, on threads that other work does not need


class _Wish(msgspec.Struct):
    afresh: bool = False  # the provider must ask who it is, whatever it remembers


class _Returned(msgspec.Struct):
    code: str
    state: str


class TeamSite(Site):
    cookie = "__Host-nacre_console"

    def __init__(self, gateway: "Gateway", settings: TeamConsole) -> None:
        listeners, address = gateway.listeners, settings.address
        assert listeners.tokens and gateway.config.tcp
        self._tokens, self._redirect = listeners.tokens, f"{origin(settings.url)}/"
        named = settings.client_secret_file
        secret = read_text(gateway.folder / named).strip() if named else ""
        self._client = OAuthClient(
            self._tokens.issuer, settings.client_id, secret, settings.audience, settings.scopes
        )
        self._key = secrets.token_bytes()
        self._threads = ThreadPoolExecutor(4, "nacre-sign-in")
        self._waiting = asyncio.Semaphore(_MAX_WAITING)
        six = ":" in address.host
        try:
            family = socket.AF_INET6 if six else socket.AF_INET
            listener = socket.create_server(address, family=family, dualstack_ipv6=six)
        except OSError as error:
            raise SetupError(f"cannot listen on {address}: {error.strerror}") from None
        with open(os.memfd_create("pem"), "wb", 0) as pem:  # `ssl` reads a key only from a file
            pem.write(b"\n".join(listeners.server_pair(gateway.config.tcp)))
            path = f"/proc/self/fd/{pem.fileno()}"
            super().__init__(gateway, listener, [origin(settings.url)], path)

    def answers(self) -> dict[str, Answer]:
        return super().answers() | {"begin": self._begin}

    async def admit(self, request: Request) -> Login:
        returned = await body_of(request, _Returned, 16 << 10)
        try:
            return await self._redeem(request.cookies.get(_PENDING, ""), returned)
        except Refusal as error:
            logons = self.gateway.listeners.logons
            await logons.rejected(peer_of(request), "oidc", "console", str(error))
            raise

    async def renew(self, login: Login) -> None:
        """The roles are the new token's. While the provider is away, the sign-in waits for it."""
        async with login.renewing:
            if login.valid or not login.alive:
                return
            if login.refresh_token:
                with contextlib.suppress(Unauthenticated, Denied):
                    granted = await self._ask(partial(self._client.refresh, login.refresh_token))
                    login.refresh_token = granted.refresh_token or ""
                    caller = await self._user(granted.access_token)
                    if caller.subject == login.caller.subject:
                        login.caller = caller._replace(display_name=login.caller.display_name)
            if not login.valid:
                login.ended.set()

    async def dismiss(self, login: Login) -> None:
        if login.refresh_token:
            with contextlib.suppress(Refusal):  # nobody else ever had it
                await self._ask(partial(self._client.revoke, login.refresh_token))

    async def _begin(self, request: Request) -> Response:
        afresh = (await body_of(request, _Wish, 1024)).afresh
        pending = f"{int(time.time())}.{secrets.token_urlsafe()}"
        state, nonce, verifier = self._derived(pending)
        more = {"state": state, "nonce": nonce, "prompt": "login" * afresh}
        make = partial(self._client.authorization_url, self._redirect, verifier, **more)
        response = json_reply({"url": await self._ask(make)})
        self.set_cookie(response, _PENDING, pending, PENDING_SECONDS)
        return response

    def _derived(self, pending: str) -> list[str]:
        uses = "state", "nonce", "verifier"
        return [hmac.digest(self._key, f"{use} {pending}".encode(), "sha256").hex() for use in uses]

    async def _redeem(self, pending: str, returned: _Returned) -> Login:
        state, nonce, verifier = self._derived(pending)
        if not hmac.compare_digest(state.encode(), returned.state.encode()):
            raise Unauthenticated("this sign-in did not begin in this browser")
        if time.time() > int(pending.partition(".")[0]) + PENDING_SECONDS:
            raise Unauthenticated("this sign-in took too long")
        granted = await self._ask(
            partial(self._client.redeem, returned.code, self._redirect, verifier)
        )
        identity = await self._tokens.claims(granted.id_token or "", self._client.id)
        if identity.get("nonce") != nonce:
            raise Unauthenticated("the ID token is from another sign-in")
        caller = await self._user(granted.access_token)
        caller = caller._replace(display_name=display_name(identity) or caller.display_name)
        return self.logins.add(Login(caller, granted.refresh_token or ""))

    async def _user(self, token: str) -> Caller:
        caller = await self._tokens.caller(token)
        if caller.standing == "none":
            raise Denied(f"'{caller.subject}' has no role on this gateway")
        return caller

    async def _ask(self, work: Callable[[], T]) -> T:
        if self._waiting.locked():
            raise Exhausted("too many sign-ins are under way: try again")
        try:
            async with self._waiting:
                return await asyncio.get_running_loop().run_in_executor(self._threads, work)
        except OAuthError as error:
            raise (Unauthenticated if error.code else Unavailable)(str(error)) from None
