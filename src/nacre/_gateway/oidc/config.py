"""`[oidc]` in the gateway's settings."""

from typing import Annotated, Literal

import msgspec

from nacre._providers.web import is_protected

ADMIN_ROLE, USER_ROLE = "openshell-admin", "openshell-user"
OWNER_PREFIX = "unix:"  # of the name of the gateway's own user, which no token may claim

_Text = Annotated[str, msgspec.Meta(min_length=1)]


class Oidc(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    issuer: str
    audience: _Text = "openshell-cli"
    ca: str = ""
    roles_claim: _Text = "realm_access.roles"
    admin_role: _Text = ADMIN_ROLE
    user_role: _Text = USER_ROLE
    everyone: Literal["none", "user"] = "none"  # what a token with neither role gets
    scopes_claim: str = ""
    jwks_ttl_seconds: Annotated[int, msgspec.Meta(ge=1, le=86400)] = 3600
    jwks_allowed_origins: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for url in (self.issuer, *self.jwks_allowed_origins):
            origin(url)
        if self.admin_role == self.user_role:
            raise ValueError("`admin_role` and `user_role` must differ")


def origin(url: str) -> str:
    """As a browser would spell it."""
    if not (url.startswith("https://") and is_protected(url)) or "?" in url or "#" in url:
        raise ValueError(f"{url!r} is not an https:// URL without a query")
    return "/".join(url.lower().split("/")[:3]).removesuffix(":443")
