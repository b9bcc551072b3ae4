"""Gives a package-registry profile its endpoints, logins and variables."""

import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from nacre._policy import hosts
from nacre._policy.model import Endpoint, Matcher, PolicyError, Problem
from nacre._providers import registry_settings as tools
from nacre._providers.attachment import Host
from nacre._providers.profile import Credential, Profile, ProfileFile
from nacre._providers.registry_settings import SettingsError

_LOOPBACK = ("localhost", "127.0.0.1")
_READS = (("GET", "/**"), ("HEAD", "/**"))
_NPM_AUDIT = tuple(
    ("POST", f"/**/-/npm/v1/security/{report}") for report in ("advisories/bulk", "audits/quick")
)


class _Place:
    """A registry as the sandbox reaches it. Not a tuple, so that no `repr` shows its login."""

    def __init__(self, url: str, login: tuple[str, str] = ("", "")) -> None:
        self.style, self.secret = login
        try:
            parts = urlsplit(url)
            self.host = parts.hostname or ""
            self.port = parts.port or {"http": 80, "https": 443}[parts.scheme]
            named = bool(hosts.is_name(self.host) or hosts.literal(self.host))
        except (ValueError, KeyError):
            named = False
        if not (named and re.fullmatch(r"https?://[^\s{}?#]+", url, re.IGNORECASE)):
            # It is not quoted back: it may hold a password.
            raise SettingsError("a registry's address is not a plain http:// or https:// URL")
        if "@" in parts.netloc:
            self.style = "basic"
            self.secret = unquote(f"{parts.username or ''}:{parts.password or ''}")
        self.host = hosts.HOST_ALIAS if self.host in _LOOPBACK else self.host
        self.path = parts.path
        authority = hosts.join(self.host, self.port)
        authority = authority if parts.port else authority.rpartition(":")[0]
        self.url = f"{parts.scheme}://{authority}{parts.path}"


class _Tool(NamedTuple):
    places: list[_Place]
    environment: dict[str, str]
    requests: tuple[tuple[str, str], ...]
    files: tuple[ProfileFile, ...] = ()


def with_registry(profile: Profile, host: Host) -> Profile:
    try:
        read = _pip if profile.setup.registry == "pip" else _npm
        tool = read(profile.config.get("url", ""), host)
        for name in profile.config.get("file_hosts", "").replace(",", " ").split():
            tool.places.append(_Place(name if "://" in name else f"https://{name}"))
    except SettingsError as error:
        fix = f"correct that, or name one with --provider-config {profile.id}.url=URL"
        raise PolicyError(Problem(profile.origin, "", str(error), fix)) from None
    endpoints = {
        (place.host, place.port): Endpoint(
            profile.origin,
            place.host,
            (place.port,),
            protocol="rest",
            enforcement="enforce",
            rules=tuple(Matcher(profile.origin, method, path) for method, path in tool.requests),
            allow_encoded_slash=True,  # as in @scope%2Fname; for pip too, which may share the host
        )
        for place in tool.places
    }
    return profile._replace(
        endpoints=(*profile.endpoints, *endpoints.values()),
        credentials=(*profile.credentials, *_logins(profile.id, tool.places, endpoints)),
        files=(*profile.files, *tool.files),
        setup=profile.setup._replace(environment={**tool.environment, **profile.setup.environment}),
    )


def _logins(
    provider: str, places: list[_Place], endpoints: dict[tuple[str, int], Endpoint]
) -> list[Credential]:
    """A login is for its whole host, unless that has several: then each is for its own path."""
    private = sorted((place for place in places if place.secret), key=lambda p: -len(p.path))
    credentials = []
    for number, place in enumerate(private, 1):
        endpoint = endpoints[place.host, place.port]
        if len({p.secret for p in private if endpoints[p.host, p.port] is endpoint}) > 1:
            endpoint = endpoint._replace(
                path=place.path.rstrip("/").removesuffix("/simple") + "/**"
            )
        credentials.append(
            Credential(
                f"login_{number}",
                (f"NACRE_{provider.upper().replace('-', '_')}_LOGIN_{number}",),
                auth_style=place.style,
                header_name="authorization",
                read=place.secret.strip,
                endpoints=(endpoint,),
            )
        )
    return credentials


def _pip(url: str, host: Host) -> _Tool:
    settings = {} if url else tools.pip_settings(host)
    default, file_host = tools.pip_default(host)
    if not (url := url or settings.get("index-url") or default):
        raise SettingsError("no index is set, and no pip is installed outside the work folder")
    index, *extras = places = [
        _Place(u) for u in (url, *settings.get("extra-index-url", "").split())
    ]
    environment = dict.fromkeys(("PIP_INDEX_URL", "UV_DEFAULT_INDEX"), index.url)
    environment["PIP_EXTRA_INDEX_URL"] = " ".join(place.url for place in extras)
    environment["PIP_TRUSTED_HOST"] = " ".join(p.host for p in places if p.url.startswith("http:"))
    if any(place.host == urlsplit(default).hostname for place in places):
        places.append(_Place(f"https://{file_host}"))
    return _Tool(places, environment, _READS)


def _npm(url: str, host: Host) -> _Tool:
    settings = tools.npm_settings(host)
    urls = {"registry": url or settings.get("registry") or tools.npm_default(host)}
    if not urls["registry"]:
        raise SettingsError("no registry is set, and no npm is installed outside the work folder")
    urls |= {key: u for key, u in settings.items() if re.fullmatch(r"@[\w.~-]+:registry", key)}
    places = {key: _Place(u, tools.npm_login(settings, u)) for key, u in urls.items()}
    # A scope's name cannot be part of a variable's, so scopes need a file.
    text = "".join(f"{key}={place.url}\n" for key, place in places.items())
    return _Tool(
        list(places.values()),
        {"npm_config_registry": places["registry"].url},
        _READS + _NPM_AUDIT,
        (ProfileFile("npmrc", text, "npm_config_globalconfig"),),
    )
