"""Which gateway to call: the registrations in the user's configuration, laid out as OpenShell's.

    active_gateway
    gateways/NAME/metadata.json
    gateways/NAME/mtls/{ca.crt,tls.crt,tls.key}
    gateways/NAME/oidc_token.json

`local`, the per-user gateway, needs no registration.
"""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from nacre._api.local import SOCKET, gateway_folder, xdg_folder
from nacre._sdk.errors import NacreError

LOCAL = "local"
MTLS_FILES = ("ca.crt", "tls.key", "tls.crt")  # in the order that gRPC takes them


class Oidc(NamedTuple):
    """In `metadata.json`, each name begins with `oidc_`."""

    issuer: str
    client_id: str
    audience: str
    scopes: str


class Target(NamedTuple):
    name: str
    endpoint: str  # https://HOST:PORT, or unix:PATH for the local gateway
    folder: Path  # of its registration, which for the local gateway may not exist
    oidc: Oidc | None = None

    @property
    def is_local(self) -> bool:
        return self.name == LOCAL


def variable(environ: Mapping[str, str], name: str) -> str | None:
    """`NACRE_<name>`, or else `OPENSHELL_<name>`."""
    return environ.get(f"NACRE_{name}", environ.get(f"OPENSHELL_{name}"))


def switched_on(environ: Mapping[str, str], name: str) -> bool:
    return (variable(environ, name) or "0").lower() not in ("0", "false", "no", "off")


def config_folder(environ: Mapping[str, str]) -> Path:
    return xdg_folder(environ, "XDG_CONFIG_HOME", ".config") / "nacre"


def registration_folder(environ: Mapping[str, str], name: str) -> Path:
    if not re.fullmatch(r"\w[\w.-]{0,252}", name, re.ASCII):
        message = f"{name!r} cannot name a gateway: use letters, digits, '.', '_' and '-'"
        raise NacreError(message, "INVALID_ARGUMENT")
    return config_folder(environ) / "gateways" / name


def active_name(environ: Mapping[str, str]) -> str:
    path = config_folder(environ) / "active_gateway"
    return (_text(path).strip() if path.exists() else "") or LOCAL


def registered_names(environ: Mapping[str, str]) -> list[str]:
    found = config_folder(environ).glob("gateways/*/metadata.json")
    return [LOCAL, *sorted({path.parent.name for path in found} - {LOCAL})]


def registered(environ: Mapping[str, str], name: str) -> Target:
    folder = registration_folder(environ, name)
    if name == LOCAL:
        return Target(name, f"unix:{gateway_folder(environ) / SOCKET}", folder)
    path = folder / "metadata.json"
    if not path.exists():
        message = f"no gateway is registered as '{name}'; `nacre gateway list` shows those that are"
        raise NacreError(message, "NOT_FOUND")
    try:
        endpoint = str((fields := json.loads(_text(path)))["gateway_endpoint"])
    except (ValueError, KeyError, TypeError):
        raise NacreError(f"{path} must be a JSON object with a gateway_endpoint") from None
    oidc = Oidc(*(str(fields.get(f"oidc_{key}") or "") for key in Oidc._fields))
    return Target(name, endpoint, folder, oidc if fields.get("auth_mode") == "oidc" else None)


def find_target(
    environ: Mapping[str, str], name: str | None = None, endpoint: str | None = None
) -> Target:
    """An argument beats a variable, and an endpoint a name. An endpoint takes its certificates
    from the registration that has the same address, or else from the named or active one."""
    endpoint = endpoint or (None if name else variable(environ, "GATEWAY_ENDPOINT"))
    target = registered(environ, name or variable(environ, "GATEWAY") or active_name(environ))
    if not endpoint or endpoint == target.endpoint:
        return target
    wanted = address(endpoint)
    remote = [registered(environ, other) for other in registered_names(environ)[1:]]
    for candidate in sorted(remote, key=lambda candidate: candidate != target):
        if address(candidate.endpoint) == wanted:
            return candidate
    if target.is_local:
        raise NacreError(f"no certificates for {endpoint}: register it with `nacre gateway add`")
    if target.oidc:
        raise NacreError(
            f"the token of gateway '{target.name}' is not sent to {endpoint}: "
            "register that with `nacre gateway add`"
        )
    return target._replace(endpoint=endpoint)


def address(endpoint: str) -> str:
    """The `host:port` of an https URL."""
    try:
        url = urlsplit(endpoint)
        host, port = url.hostname, url.port or 443
    except ValueError:
        host = None
    if not host or url.scheme != "https":
        message = f"{endpoint!r} is not supported: a gateway's endpoint is https://HOST[:PORT]"
        raise NacreError(message, "INVALID_ARGUMENT")
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def certificates(target: Target, required: bool) -> list[bytes | None]:
    paths = (target.folder / "mtls" / name for name in MTLS_FILES)
    return [_text(path).encode() if required or path.exists() else None for path in paths]


def write(path: Path, content: bytes) -> None:
    """Whole or not at all, and for the user alone."""
    import tempfile

    descriptor, spare = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    with open(descriptor, "wb") as file:
        file.write(content)
    os.replace(spare, path)


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", "replace")
    except OSError as error:
        raise NacreError(f"cannot read {path}: {error.strerror}") from None
