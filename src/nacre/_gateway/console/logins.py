"""One-time links, and the sign-ins that they or a provider's tokens become. All live in memory.

A sign-in has two halves. No script can read the cookie, but a browser sends it to every port of the
host. Only the console's own origin, port included, can read the key. A call needs both.
"""

import asyncio
import secrets
import time
from typing import NamedTuple

from nacre._gateway.rpc import Caller

LINK_SECONDS = 5 * 60
LOGIN_SECONDS = 12 * 3600
MAX_KEPT = 64  # of links, and of one user's sign-ins; the oldest gives way
MAX_LOGINS = 10_000


class Link(NamedTuple):
    caller: Caller
    same_user: bool
    expires: float


class Login:
    def __init__(self, caller: Caller, refresh_token: str = "") -> None:
        self.caller, self.refresh_token = caller, refresh_token
        self.cookie, self.key = secrets.token_urlsafe(), secrets.token_urlsafe()
        self.ended = asyncio.Event()
        self.renewing = asyncio.Lock()
        self._expires = time.time() + LOGIN_SECONDS

    @property
    def alive(self) -> bool:
        return time.time() < self._expires and not self.ended.is_set()

    @property
    def valid(self) -> bool:
        """Alive, and its token needs no renewing."""
        return self.alive and not 0 < self.caller.expires <= time.time()


class Logins:
    def __init__(self) -> None:
        self._links: dict[str, Link] = {}
        self._logins: dict[str, Login] = {}

    def invite(self, caller: Caller, same_user: bool) -> str:
        token = secrets.token_urlsafe()
        self._links[token] = Link(caller, same_user, time.time() + LINK_SECONDS)
        if len(self._links) > MAX_KEPT:
            del self._links[next(iter(self._links))]
        return token

    def redeem(self, token: str, by_same_user: bool) -> Login | None:
        link = self._links.get(token)
        if not link or link.expires <= time.time() or (link.same_user and not by_same_user):
            return None
        del self._links[token]
        return self.add(Login(link.caller))

    def add(self, login: Login) -> Login:
        kept = [*(each for each in self._logins.values() if each.alive), login]
        own = [each for each in kept if each.caller.subject == login.caller.subject]
        for oldest in own[:-MAX_KEPT] or kept[:-MAX_LOGINS]:
            oldest.ended.set()
        self._logins = {each.cookie: each for each in kept if each.alive}
        return login

    def find(self, cookie: str, key: str) -> Login | None:
        login = self._logins.get(cookie)
        fits = login and login.alive and secrets.compare_digest(login.key.encode(), key.encode())
        return login if fits else None

    def end_all(self) -> None:
        for login in self._logins.values():
            login.ended.set()
