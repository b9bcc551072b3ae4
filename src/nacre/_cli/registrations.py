"""Writes gateway registrations: Nacre's own, and the one that OpenShell's SDKs read."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nacre._cli import output
from nacre._sdk import registry

_ACTIVE = "active_gateway"
_METADATA = "metadata.json"
_EXPORTED = {"exported_by": "nacre"}


def metadata(folder: Path) -> dict[str, Any]:
    try:
        found = json.loads((folder / _METADATA).read_text("utf-8-sig"))
    except (OSError, ValueError):
        return {}
    return found if isinstance(found, dict) else {}


def register(
    folder: Path, endpoint: str, certificates: Mapping[str, bytes], extra: Mapping[str, Any]
) -> None:
    """The metadata goes last, since it is what makes a registration."""
    port = int(registry.address(endpoint).rpartition(":")[2])
    folder.mkdir(0o700, parents=True, exist_ok=True)
    (folder / "mtls").mkdir(0o700, exist_ok=True)
    for name, content in certificates.items():
        registry.write(folder / "mtls" / name, content)
    fields = {"name": folder.name, "gateway_endpoint": endpoint, "is_remote": False}
    fields |= {"gateway_port": port, "auth_mode": "mtls", **extra}
    registry.write(folder / _METADATA, json.dumps(fields, indent=2).encode() + b"\n")


def activate(config: Path, name: str) -> None:
    config.mkdir(0o700, parents=True, exist_ok=True)
    registry.write(config / _ACTIVE, name.encode())


def read_certificates(folder: Path) -> dict[str, bytes]:
    """As `issue-certificate` writes them, or as OpenShell does, with the client's in `client/`."""
    found = {}
    for name in registry.MTLS_FILES:
        nested = folder / "client" / name
        path = nested if nested.exists() else folder / name
        found[name] = read_pem(path)
    return found


def read_pem(path: Path) -> bytes:
    if b"-----BEGIN " not in (content := path.read_bytes()):
        raise output.Failure(f"{path} is not in PEM form")
    return content


def export(config: Path, endpoint: str, certificates: Mapping[str, bytes]) -> tuple[Path, str]:
    """Into OpenShell's `config`, under the first name that is free or is from an earlier export.
    Returns the registration's folder and the active name."""
    folder, number = config / "gateways/nacre", 1
    while os.path.lexists(folder) and not _EXPORTED.items() <= metadata(folder).items():
        folder = folder.with_name(f"nacre-{(number := number + 1)}")
    register(folder, endpoint, certificates, _EXPORTED)
    return folder, _offer(config, folder.name)


def share(config: Path, ours: Path) -> tuple[Path, str]:
    """As `export`, but a link: two copies of a refresh token would undo each other."""
    folder = config / "gateways" / ours.name
    if folder.resolve() != ours.resolve():
        if os.path.lexists(folder):
            raise output.Failure(f"{folder} is another registration: remove that first")
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder.symlink_to(ours)
    return folder, _offer(config, folder.name)


def _offer(config: Path, name: str) -> str:
    pointer = config / _ACTIVE
    if not (active := pointer.exists() and pointer.read_text("utf-8-sig", "replace").strip()):
        activate(config, active := name)
    return active
