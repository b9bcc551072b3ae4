"""Talks to an OpenID provider, for clients and for the gateway. Every call blocks.

It is all HTTPS, and follows no redirect. The browser's half of a sign-in is the caller's.
"""

import base64
import hashlib
import re
import ssl
import time
from collections.abc import Mapping
from typing import Annotated, TypeVar
from urllib.parse import urlencode

import msgspec

from nacre._audit.text import one_line
from nacre._providers.web import WebError, exchange, is_protected

T = TypeVar("T")

DEFAULT_CLIENT = "openshell-cli"  # and the default audience
DEFAULT_SCOPES = "profile offline_access"
MAX_TOKEN_BYTES = 16 << 10
TOKEN = rf"[!-~]{{1,{MAX_TOKEN_BYTES}}}\Z"

_Seconds = Annotated[float, msgspec.Meta(ge=0, le=2**32)]


class OAuthError(Exception):
    """`code` is the provider's word for a refusal, and empty if it gave no usable answer."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class Endpoints(msgspec.Struct):
    issuer: str
    jwks_uri: str = ""
    token_endpoint: str = ""
    authorization_endpoint: str = ""
    device_authorization_endpoint: str = ""
    revocation_endpoint: str = ""


class Granted(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(pattern=f"^{TOKEN}")]
    refresh_token: str | None = None
    id_token: str | None = None
    expires_in: _Seconds | None = None

    def expires_at(self) -> int | None:
        return None if self.expires_in is None else int(time.time() + self.expires_in)


class DeviceCode(msgspec.Struct):
    device_code: str
    user_code: str
    verification_uri: str
    expires_in: _Seconds
    verification_uri_complete: str = ""
    interval: _Seconds = 5


class _Refusal(msgspec.Struct):
    error: str
    error_description: str = ""


def is_https(url: str) -> bool:
    return url.startswith("https://") and is_protected(url)


def refusal(code: str, description: str) -> OAuthError:
    said = one_line(f"{code}: {description}" if description else code)[:300]
    return OAuthError(f"the identity provider refused: {said}", code)


class Issuer:
    def __init__(self, url: str, trust: ssl.SSLContext | None = None) -> None:
        self.url, self._trust = url, trust
        self._endpoints: Endpoints | None = None

    @property
    def endpoints(self) -> Endpoints:
        return self._endpoints or self.discover()

    def discover(self) -> Endpoints:
        found = self.fetch(f"{self.url.rstrip('/')}/.well-known/openid-configuration", Endpoints)
        if found.issuer.rstrip("/") != self.url.rstrip("/"):
            raise OAuthError(f"{self.url} says that its issuer is {found.issuer[:200]!r}")
        self._endpoints = found
        return found

    def endpoint(self, name: str) -> str:
        if not is_https(url := getattr(self.endpoints, name)):
            raise OAuthError(f"{self.url} has no {name} over HTTPS")
        return str(url)

    def fetch(self, url: str, kind: type[T], form: Mapping[str, str] | None = None) -> T:
        answer = self.send(url, form)
        try:
            return msgspec.json.decode(answer, type=kind, strict=False)
        except (ValueError, RecursionError):
            raise OAuthError(f"the answer from {url} is not the JSON that is expected") from None

    def send(self, url: str, form: Mapping[str, str] | None = None) -> bytes:
        if not is_https(url):
            raise OAuthError(f"{url[:200]!r} is not an https:// URL")
        body = None if form is None else urlencode({k: v for k, v in form.items() if v}).encode()
        headers = {"Accept": "application/json"}
        try:
            status, answer = exchange(url, body, headers, redirect=False, trust=self._trust)
        except WebError as error:
            raise OAuthError(str(error)) from None
        if status == 200:
            return answer
        try:
            refused = msgspec.json.decode(answer if status < 500 else b"", type=_Refusal)
        except (ValueError, RecursionError):
            raise OAuthError(f"{url} answered with HTTP status {status}") from None
        raise refusal(refused.error, refused.error_description)


class OAuthClient:
    def __init__(
        self, issuer: Issuer, client_id: str, secret: str = "", audience: str = "", scopes: str = ""
    ) -> None:
        self.issuer, self.id = issuer, client_id
        self._own = {"client_id": client_id, "client_secret": secret}
        self._audience, self._scopes = audience, scopes

    def with_secret(self, secret: str) -> "OAuthClient":
        return OAuthClient(self.issuer, self.id, secret, self._audience, self._scopes)

    @property
    def _for_a_person(self) -> dict[str, str]:
        scopes = dict.fromkeys(["openid", *(self._scopes or DEFAULT_SCOPES).split()])
        return {"scope": " ".join(scopes), "audience": self._audience}

    def authorization_url(self, redirect: str, verifier: str, **more: str) -> str:
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest())
        query = self._for_a_person | {
            "response_type": "code",
            "client_id": self.id,
            "redirect_uri": redirect,
            "code_challenge": challenge.decode().rstrip("="),
            "code_challenge_method": "S256",
            **more,
        }
        url = self.issuer.endpoint("authorization_endpoint")
        return (
            f"{url}{'&' if '?' in url else '?'}{urlencode({k: v for k, v in query.items() if v})}"
        )

    def redeem(self, code: str, redirect: str, verifier: str) -> Granted:
        more = {"code": code, "redirect_uri": redirect, "code_verifier": verifier}
        return self._grant("authorization_code", **more)

    def begin_device(self) -> DeviceCode:
        url = self.issuer.endpoint("device_authorization_endpoint")
        return self.issuer.fetch(url, DeviceCode, self._own | self._for_a_person)

    def poll_device(self, device: DeviceCode) -> Granted:
        kind = "urn:ietf:params:oauth:grant-type:device_code"
        return self._grant(kind, device_code=device.device_code)

    def as_itself(self) -> Granted:
        return self._grant("client_credentials", scope=self._scopes, audience=self._audience)

    def refresh(self, token: str) -> Granted:
        """A provider that does not rotate refresh tokens leaves the old one good."""
        granted = self._grant("refresh_token", refresh_token=token)
        granted.refresh_token = granted.refresh_token or token
        return granted

    def revoke(self, token: str) -> None:
        if self.issuer.endpoints.revocation_endpoint:
            form = self._own | {"token": token, "token_type_hint": "refresh_token"}
            self.issuer.send(self.issuer.endpoints.revocation_endpoint, form)

    def _grant(self, kind: str, **more: str) -> Granted:
        form = self._own | {"grant_type": kind, **more}
        return self.issuer.fetch(self.issuer.endpoint("token_endpoint"), Granted, form)


def is_token(text: str) -> bool:
    return bool(re.match(TOKEN, text))
