"""An image that an engine saved as an archive: Docker's own form, or an OCI layout."""

import hashlib
import os
from typing import Annotated

import msgspec

from nacre._images import manifests
from nacre._images.image import ImageError
from nacre._images.tree import Tree


class _Saved(msgspec.Struct, rename="pascal"):
    config: str
    layers: Annotated[list[str], msgspec.Meta(max_length=manifests.MAX_LAYERS)]


def saved_image(tree: Tree) -> tuple[manifests.Settings, list[str]] | None:
    """The settings and the layers' host paths, unless the archive was a root folder itself."""
    if tree.find("oci-layout") and (index := tree.read("index.json")):
        listed = manifests.decode(index, manifests.Manifest, "its index.json").manifests or []
        _only_one(len([entry for entry in listed if not entry.platform.os]))
        _, config, layers = manifests.choose(index, lambda digest: _text(tree, _blob(tree, digest)))
        settings = manifests.read_settings(_text(tree, _blob(tree, config.digest)))
        return settings, [_file(tree, _blob(tree, layer.digest)) for layer in layers]
    try:
        first, *others = msgspec.json.decode(tree.read("manifest.json") or b"", type=list[_Saved])
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
    _only_one(1 + len(others))
    settings = manifests.read_settings(_text(tree, first.config))
    return settings, [_file(tree, layer) for layer in first.layers]


def _only_one(count: int) -> None:
    if count > 1:
        raise ImageError(f"it holds {count} images\n  save one alone")


def _blob(tree: Tree, digest: str) -> str:
    path = "blobs/" + digest.replace(":", "/")
    with open(_file(tree, path), "rb") as file:
        manifests.verify(f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}", digest)
    return path


def _file(tree: Tree, path: str) -> str:
    if not (found := tree.find(path)) or not os.path.isfile(found):
        raise ImageError(f"its part {path[:200]!r} is missing")
    return found


def _text(tree: Tree, path: str) -> bytes:
    _file(tree, path)
    return tree.read(path) or b""
