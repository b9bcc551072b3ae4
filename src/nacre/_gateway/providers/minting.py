"""Asks an issuer for a new token. Nothing that is raised here holds a secret."""

import json
import os
import re
import time
from collections.abc import Callable, Collection, Mapping
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

from nacre._gateway.providers.records import Action
from nacre._gateway.providers.values import MAX_SECRET_BYTES
from nacre._policy.report import quoted
from nacre._providers import web
from nacre._providers.keys import is_clean, safe_name
from nacre._providers.sigv4 import Account, sign

STS = "aws_sts_assume_role"
_LIFETIME = 3600
_ENTRA = "https://login.microsoftonline.com"
_FORM = {"Content-Type": "application/x-www-form-urlencoded"}
_AWS_KEYS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
_STS_SECONDS = (900, 43200)  # the least and the most that AssumeRole takes
# Each strategy's material: what it needs, and what else it takes.
_MATERIAL = {
    "oauth2_refresh_token": (("client_id", "refresh_token"), ("client_secret", "tenant_id")),
    "oauth2_client_credentials": (("client_id", "client_secret"), ("tenant_id",)),
    "google_service_account_jwt": (("client_email", "private_key"), ("subject", "sub")),
    STS: (("role_arn",), ("session_name", "external_id", "aws_region", *_AWS_KEYS)),
}
_PASSING = ("temporarily_unavailable", "server_error", "slow_down", "Throttling")
_NEEDS_A_PERSON = ("invalid_grant", "interaction_required", "login_required", "consent_required")


class MintError(Exception):
    def __init__(self, action: Action, code: str, message: str) -> None:
        super().__init__(message)
        self.action: Action = action
        self.code = code
        self.refresh_token = ""  # one that came with a reply that is otherwise of no use


class Minted(NamedTuple):
    token: str
    outputs: Mapping[str, str]  # what came with it, by the names that `additional_outputs` uses
    lifetime: float  # seconds

    def __repr__(self) -> str:
        return "a new token"


class Reach(NamedTuple):
    """What a refresh may use of the gateway's host."""

    ports: Collection[int] | None = None  # any
    aws_keys: bool = True


_OWNERS = Reach()


def seconds(settings: Mapping[str, Any], name: str) -> float | None:
    """A profile may say `refresh_before: 90s` or `refresh_before_seconds: 90`."""
    text = settings.get(name)
    return float(text[:-1]) if text else settings.get(f"{name}_seconds") or None


def minter(
    strategy: str, settings: Mapping[str, Any], material: Mapping[str, str], reach: Reach = _OWNERS
) -> Callable[[], Minted]:
    """Checks the material against the profile's `refresh` block. The result blocks when called."""
    if not settings.get("strategy") or (strategy == STS) != (settings["strategy"] == STS):
        raise _misconfigured(f"the profile has no refresh block that {strategy} can use")
    needed, optional = _MATERIAL[strategy]
    listed = settings.get("material", ()) if settings["strategy"] == strategy else ()
    for name in material.keys() - {*needed, *optional, *(item["name"] for item in listed)}:
        raise _misconfigured(
            f"{strategy} takes no material {safe_name(name)}: use {', '.join(needed + optional)}"
        )
    for name in (*needed, *(item["name"] for item in listed if item.get("required"))):
        if not material.get(name):
            raise _misconfigured(f"{strategy} needs the material {quoted(name)}")
    for name, value in material.items():
        if len(value.encode()) > MAX_SECRET_BYTES or not (is_clean(value) or name == "private_key"):
            raise _misconfigured(
                f"{name} is too long, or holds a control character or white space at an end"
            )
    longest = seconds(settings, "max_lifetime") or _LIFETIME
    return (_sts if strategy == STS else _oauth)(strategy, settings, material, longest, reach)


def _oauth(
    strategy: str,
    settings: Mapping[str, Any],
    material: Mapping[str, str],
    longest: float,
    reach: Reach,
) -> Callable[[], Minted]:
    url, scope = _token_url(settings, material), " ".join(settings.get("scopes", ()))
    if strategy == "google_service_account_jwt":
        form = {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer"}
        form["assertion"] = _assertion(url, scope, material)
    else:
        form = {"grant_type": strategy.removeprefix("oauth2_"), "scope": scope}
        form |= {n: material.get(n, "") for n in ("client_id", "client_secret", "refresh_token")}

    def mint() -> Minted:
        status, body = _post(url, _encoded(form), _FORM | {"Accept": "application/json"}, reach)
        try:
            reply = dict(json.loads(body))
        except (ValueError, TypeError, RecursionError):
            reply = {}
        if status != 200 or reply.get("error"):  # some issuers say 200 with an error
            error = _refusal(url, status, reply.get("error"), material)
            if strategy == "oauth2_refresh_token" and error.code in _NEEDS_A_PERSON:
                error.action = "reauthorize"
            raise error
        outputs = {name: value for name, value in reply.items() if _usable(value)}
        if "access_token" not in outputs:
            error = _unreadable(url)
            error.refresh_token = outputs.get("refresh_token", "")
            raise error
        stated = str(reply.get("expires_in"))
        lifetime = float(stated) if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", stated) else 0
        return Minted(outputs["access_token"], outputs, min(lifetime or longest, longest))

    return mint


def _token_url(settings: Mapping[str, Any], material: Mapping[str, str]) -> str:
    url = settings.get("token_url", "")
    if tenant := material.get("tenant_id"):
        url = url or f"{_ENTRA}/common/oauth2/v2.0/token"
        if not url.startswith(f"{_ENTRA}/") or not re.fullmatch(r"\w[\w.-]*", tenant, re.ASCII):
            raise _misconfigured(f"tenant_id is a tenant's id or domain, for a URL at {_ENTRA}")
        url = f"{_ENTRA}/{tenant}/{url.removeprefix(f'{_ENTRA}/').partition('/')[2]}"
    return _checked_url(url)


def _assertion(url: str, scope: str, material: Mapping[str, str]) -> str:
    """A JWT, as in RFC 7523."""
    import jwt
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    pem = material["private_key"].replace("\\n", "\n").strip()  # as it is copied out of JSON
    try:
        key = serialization.load_pem_private_key(pem.encode(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, rsa.RSAPrivateKey):
        raise _misconfigured("private_key is not an RSA key in PEM, without a password")
    now = int(time.time())
    claims = {"iss": material["client_email"], "aud": url, "iat": now, "exp": now + _LIFETIME}
    claims |= {"scope": scope, "sub": material.get("subject") or material.get("sub")}
    return jwt.encode({name: value for name, value in claims.items() if value}, key, "RS256")


def _sts(
    _: str, settings: Mapping[str, Any], material: Mapping[str, str], longest: float, reach: Reach
) -> Callable[[], Minted]:
    region = material.get("aws_region") or "us-east-1"
    if not re.fullmatch(r"[a-z]{2,4}(-[a-z]+)+-[0-9]+", region):
        raise _misconfigured("aws_region is not a region's name, such as eu-west-1")
    own = {name: os.environ.get(name.upper(), "") for name in _AWS_KEYS}
    keys = material if any(map(material.get, _AWS_KEYS)) else own
    if keys is own and not reach.aws_keys:
        raise _misconfigured(
            "give aws_access_key_id and aws_secret_access_key: "
            "the gateway's own AWS keys need its setting host.aws_keys"
        )
    key_id, secret, token = (keys.get(name, "") for name in _AWS_KEYS)
    if not (key_id and secret):
        raise _misconfigured(
            "give both aws_access_key_id and aws_secret_access_key, "
            "or neither if the gateway has AWS keys in its own environment"
        )
    domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
    url = _checked_url(settings.get("token_url") or f"https://sts.{region}.{domain}/")
    form = {"Action": "AssumeRole", "Version": "2011-06-15", "RoleArn": material["role_arn"]}
    form["RoleSessionName"] = material.get("session_name") or "nacre"
    form["ExternalId"] = material.get("external_id", "")
    form["DurationSeconds"] = str(sorted((*_STS_SECONDS, int(longest)))[1])

    def mint() -> Minted:
        place, body = urlsplit(url), _encoded(form)
        account = Account(key_id, secret, token, region, "sts")
        plain = [(name.encode(), value.encode()) for name, value in _FORM.items()]
        path = place.path or "/"
        *_, signed = sign(account, "POST", place.netloc.encode(), path, place.query, plain, body)
        headers = {name.decode(): value.decode() for name, value in signed}
        status, reply = _post(url, body, headers, reach)
        found = _elements(reply)
        if status != 200:
            raise _refusal(url, status, found.get("Code"), {**material, **keys})
        try:
            lifetime = datetime.fromisoformat(found["Expiration"]).timestamp() - time.time()
            values = [found[name] for name in ("AccessKeyId", "SecretAccessKey", "SessionToken")]
        except (KeyError, ValueError):
            raise _unreadable(url) from None
        if lifetime <= 0 or not all(map(_usable, values)):
            raise _unreadable(url)
        outputs = {"secret_access_key": values[1], "session_token": values[2]}
        return Minted(values[0], outputs, min(lifetime, longest))

    return mint


def _elements(document: bytes) -> dict[str, str]:
    from xml.etree import ElementTree

    try:
        elements = ElementTree.fromstring(document).iter()
    except (ElementTree.ParseError, ValueError, LookupError):
        return {}
    return {item.tag.rpartition("}")[2]: (item.text or "").strip() for item in elements}


def _post(url: str, body: bytes, headers: Mapping[str, str], reach: Reach) -> tuple[int, bytes]:
    try:
        return web.exchange(url, body, headers, ports=reach.ports)
    except web.WebError as error:
        raise MintError("retry", "unreachable", str(error)) from None


def _refusal(url: str, status: int, said: object, material: Mapping[str, str]) -> MintError:
    """An issuer's description of the error is left out: it may repeat what it was sent."""
    code = said if isinstance(said, str) and re.fullmatch(r"[A-Za-z_.]{1,64}", said) else ""
    if any(len(value) > 7 and value in code for value in material.values()):
        code = ""
    action: Action = "fix_configuration" if code else "investigate"
    if status >= 500 or status in (408, 429) or code in _PASSING:
        action = "retry"
    message = f"{urlsplit(url).hostname} answered {status} {code}".strip()
    return MintError(action, code or f"http_{status}", message)


def _unreadable(url: str) -> MintError:
    message = f"{urlsplit(url).hostname} answered with no token that can be used"
    return MintError("investigate", "invalid_response", message)


def _misconfigured(message: str) -> MintError:
    return MintError("fix_configuration", "invalid_configuration", message)


def _checked_url(url: str) -> str:
    if not web.is_protected(url):
        raise _misconfigured("the profile needs a token_url with https://, or http:// on loopback")
    return url


def _usable(value: object) -> bool:
    return (
        isinstance(value, str) and is_clean(value) and 0 < len(value.encode()) <= MAX_SECRET_BYTES
    )


def _encoded(form: Mapping[str, str]) -> bytes:
    return urlencode({name: value for name, value in form.items() if value}).encode()
