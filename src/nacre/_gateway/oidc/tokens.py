"""Checks a token, and says who its bearer is."""

import ssl
import time
from typing import Any

import jwt

from nacre._api.oauth import MAX_TOKEN_BYTES, Issuer, is_token
from nacre._gateway.errors import Unauthenticated
from nacre._gateway.oidc.config import OWNER_PREFIX, Oidc
from nacre._gateway.oidc.keys import Keys
from nacre._gateway.rpc import Caller

_EARLY_SECONDS = 60  # by which the provider's clock may be ahead
_MAX_NAME_CHARS = 255
_REASONS = {  # PyJWT's own words could quote the token
    jwt.ExpiredSignatureError: "has expired",
    jwt.ImmatureSignatureError: "is not valid yet",
    jwt.InvalidAudienceError: "is for another audience",
    jwt.InvalidIssuerError: "is from another issuer",
    jwt.InvalidAlgorithmError: "does not use its key's algorithm",
    jwt.InvalidSignatureError: "has a wrong signature",
    jwt.MissingRequiredClaimError: "lacks one of the claims iss, aud, exp and sub",
}


class Tokens:
    def __init__(self, settings: Oidc, ca: str) -> None:
        """`ca` is in PEM, or empty for the system's."""
        self._settings = settings
        self.issuer = Issuer(settings.issuer, ssl.create_default_context(cadata=ca or None))
        self.keys = Keys(settings, self.issuer)

    async def claims(self, token: str, audience: str) -> dict[str, Any]:
        if not is_token(token):
            raise Unauthenticated(f"the token is not a JWT of at most {MAX_TOKEN_BYTES} bytes")
        issuer, reason = self._settings.issuer.rstrip("/"), "is signed with an unknown key"
        try:
            kid = jwt.get_unverified_header(token).get("kid")
        except (jwt.PyJWTError, RecursionError):
            raise Unauthenticated("the token is not a JWT") from None
        for key in await self.keys.named(kid):
            try:
                claims = jwt.decode(
                    token,
                    key,
                    [key.algorithm_name],
                    {"require": ["iss", "aud", "exp", "sub"]},
                    audience=audience,
                    issuer=[issuer, f"{issuer}/"],
                    leeway=_EARLY_SECONDS,
                )
                if (expires := float(claims["exp"])) <= time.time():
                    raise jwt.ExpiredSignatureError
                return claims | {"exp": expires}
            except (jwt.PyJWTError, TypeError, OverflowError, RecursionError) as error:
                reason = _REASONS.get(type(error), "is not a valid JWT")
        raise Unauthenticated(f"the token {reason}")

    async def caller(self, token: str) -> Caller:
        settings = self._settings
        claims = await self.claims(token, settings.audience)
        if not _is_name(subject := claims["sub"]) or subject.startswith(OWNER_PREFIX):
            raise Unauthenticated("the token's subject cannot name a user")
        roles = _words(claims, settings.roles_claim)
        least = "user" if settings.user_role in roles else settings.everyone
        scopes = " ".join(_words(claims, settings.scopes_claim)).split()
        return Caller(
            subject,
            local=False,
            standing="admin" if settings.admin_role in roles else least,
            provider="oidc",
            display_name=display_name(claims) or subject,
            roles=roles,
            scopes=tuple(scopes) if settings.scopes_claim else None,
            expires=claims["exp"],
        )


def display_name(claims: dict[str, Any]) -> str:
    names = map(claims.get, ("preferred_username", "email", "name"))
    return str(next(filter(_is_name, names), ""))


def _is_name(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) <= _MAX_NAME_CHARS and value.isprintable()


def _words(claims: dict[str, Any], path: str) -> tuple[str, ...]:
    """A claim may have dots in its own name, as in `https://example.org/roles`."""
    found: Any = claims
    for name in [path] if path in claims else path.split("."):
        found = found.get(name) if isinstance(found, dict) else None
    listed = found if isinstance(found, list) else [found]
    return tuple(word for word in listed if isinstance(word, str) and word.isprintable())
