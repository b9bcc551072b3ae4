"""The JSON documents of an image, and the way from an index to this machine's layers."""

import hashlib
import os
from collections.abc import Callable
from typing import Annotated, TypeVar

import msgspec

from nacre._images.image import ImageError

MAX_LAYERS = 256
MEDIA_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_MAX_INDEXES = 4
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}

T = TypeVar("T")


class Platform(msgspec.Struct):
    os: str = ""
    architecture: str = ""

    def __str__(self) -> str:
        return f"{self.os}/{self.architecture}"

    @property
    def runs_here(self) -> bool:
        return self.os in ("", "linux") and self.architecture in ("", _here().architecture)


class Descriptor(msgspec.Struct):
    digest: Annotated[str, msgspec.Meta(pattern=r"\Asha256:[0-9a-f]{64}\Z")]
    size: Annotated[int, msgspec.Meta(ge=0)]
    platform: Platform = msgspec.field(default_factory=Platform)


class Manifest(msgspec.Struct):
    """An index has `manifests`, and an image the other two."""

    manifests: list[Descriptor] | None = None
    config: Descriptor | None = None
    layers: Annotated[list[Descriptor], msgspec.Meta(max_length=MAX_LAYERS)] = []


class Settings(msgspec.Struct, rename="pascal"):
    env: list[str] | None = None
    working_dir: str | None = None
    user: str | None = None


class Config(Platform):
    config: Settings | None = None


def decode(data: bytes, kind: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ImageError(f"{what} cannot be understood: {error}") from None


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def verify(found: str, digest: str) -> None:
    if found != digest:
        raise ImageError(f"what should be {digest} has another digest, {found}")


def choose(data: bytes, fetch: Callable[[str], bytes]) -> tuple[str, Descriptor, list[Descriptor]]:
    """The digest, configuration and layers of this machine's image in a manifest or an index."""
    for _ in range(_MAX_INDEXES):
        manifest = decode(data, Manifest, "its manifest")
        if manifest.config:
            return digest_of(data), manifest.config, manifest.layers
        if not manifest.manifests:
            break
        fitting = [entry for entry in manifest.manifests if entry.platform.runs_here]
        if not fitting:
            raise _foreign([entry.platform for entry in manifest.manifests])
        verify(digest_of(data := fetch(fitting[0].digest)), fitting[0].digest)
    raise ImageError("its manifest names no image")


def read_settings(data: bytes) -> Settings:
    config = decode(data, Config, "its configuration")
    if not config.runs_here:
        raise _foreign([config])
    return config.config or Settings()


def _here() -> Platform:
    machine = os.uname().machine
    return Platform("linux", _ARCHITECTURES.get(machine, machine))


def _foreign(platforms: list[Platform]) -> ImageError:
    names = ", ".join(sorted(set(map(str, platforms))))[:200]
    return ImageError(f"it is for {names!r}, and this machine is {_here()}")
