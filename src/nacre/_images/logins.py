"""The logins that `docker login` and `podman login` keep."""

import base64
import os
from collections.abc import Mapping

import msgspec

from nacre._images.image import ImageError
from nacre._images.manifests import decode
from nacre._images.names import Name


class _Entry(msgspec.Struct):
    auth: str = ""


class _File(msgspec.Struct):
    auths: dict[str, _Entry] | None = None


def find_login(name: Name, environ: Mapping[str, str]) -> str | None:
    """`user:password` in base64, from the first file that has one for this repository."""
    for path in filter(os.path.isfile, _files(environ)):
        with open(path, "rb") as file:
            text = file.read().removeprefix(b"\xef\xbb\xbf").strip()
        entries = decode(text or b"{}", _File, path).auths or {}
        logins = {scope_of(key): entry.auth for key, entry in entries.items() if entry.auth}
        for scope in sorted(logins, key=len, reverse=True):
            if f"{name.host}/{name.repository}/".startswith(f"{scope}/"):
                try:
                    return base64.b64encode(base64.b64decode(logins[scope])).decode()
                except ValueError:
                    raise ImageError(f"the login for {scope} in {path} is not base64") from None
    return None


def scope_of(key: str) -> str:
    """A URL stands for its host. Any other key may go on to name a repository."""
    _, is_url, rest = key.lower().partition("://")
    return rest.partition("/")[0] if is_url else key.lower().rstrip("/")


def _files(environ: Mapping[str, str]) -> list[str]:
    if chosen := environ.get("REGISTRY_AUTH_FILE"):
        return [chosen]
    home = environ.get("HOME") or os.path.expanduser("~")
    podmans = (environ.get("XDG_RUNTIME_DIR"), environ.get("XDG_CONFIG_HOME") or f"{home}/.config")
    return [
        *(f"{folder}/containers/auth.json" for folder in podmans if folder),
        f"{environ.get('DOCKER_CONFIG') or f'{home}/.docker'}/config.json",
    ]
