"""Settings and checks that the tests of databases, backups and keys share."""

import base64
import os
from pathlib import Path

import grpc

from nacre._api import pb
from nacre._api.methods import METHODS


def new_key() -> str:
    return base64.b64encode(os.urandom(32)).decode()


def settings(user, more: str = "", **secrets: str) -> str:
    """TOML that names each of `url`, `key` and `previous_key`, saved as Windows would."""
    (folder := user.home / "secrets").mkdir(exist_ok=True)
    lines = ["version = 1", more, "[database]"]
    for name, content in secrets.items():
        if content:
            (folder / name).write_bytes(f"\ufeff{content}\r\n".encode())
            lines.append(f"{name}_file = '{folder / name}'")
    return "\n".join(lines)


def command(user, text: str, *arguments, **options):
    """`nacre gateway ARGUMENTS` with these settings."""
    (path := user.home / "other.toml").write_text(text)
    return user.cli("gateway", *arguments, "--config", path, **options)


def caller(address: str, certificates: Path) -> str:
    """Who the gateway takes the holder of these three files for, or nothing."""
    pems = [(certificates / name).read_bytes() for name in ("ca.crt", "tls.key", "tls.crt")]
    options = [("grpc.use_local_subchannel_pool", 1)]
    with grpc.secure_channel(address, grpc.ssl_channel_credentials(*pems), options) as channel:
        method = METHODS["GetCurrentUser"]
        try:
            return method.response.FromString(channel.unary_unary(method.path)(b"", 60)).subject
        except grpc.RpcError:
            return ""


def add_provider(user, name: str, secret: str) -> None:
    metadata = pb.ObjectMeta(name=name)
    provider = pb.Provider(metadata=metadata, type="github", credentials={"GITHUB_TOKEN": secret})
    user.call("CreateProvider", provider=provider)


def providers(user) -> list[str]:
    return [each.metadata.name for each in user.call("ListProviders", page_size=1000).providers]
