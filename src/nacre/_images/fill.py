"""Builds an image in a draft folder, and moves it into the store. Each way returns its ID."""

import json
import os
from collections.abc import Collection, Mapping

from nacre._images import manifests
from nacre._images.describe import describe
from nacre._images.image import ImageError
from nacre._images.names import Name
from nacre._images.progress import Progress
from nacre._images.registry import Registry
from nacre._images.saved import saved_image
from nacre._images.tree import Tree
from nacre._images.unpack import MAX_BYTES, Unpacker


def from_registry(
    name: Name,
    environ: Mapping[str, str],
    store: str,
    draft: str,
    progress: Progress,
    ports: Collection[int] | None,
) -> str:
    progress.step(f"pulling {name}")
    registry = Registry(name, environ, ports)
    digest, config, layers = manifests.choose(registry.manifest(name.version), registry.manifest)
    made = digest.replace(":", "-")
    if os.path.isdir(f"{store}/{made}"):
        return made
    if sum(layer.size for layer in layers) > MAX_BYTES:
        raise ImageError(f"it is over {MAX_BYTES >> 30} GiB")
    settings = manifests.read_settings(registry.config(config))
    tree = _new_tree(f"{draft}/image")
    unpacker = Unpacker(tree)
    for number, layer in enumerate(layers, 1):
        progress.step(f"fetching layer {number} of {len(layers)}, {layer.size / 1e6:,.1f} MB")
        with open(f"{draft}/layer", "wb") as file:
            registry.download(layer, file, progress.count)
        progress.step(f"unpacking layer {number} of {len(layers)}")
        unpacker.add(f"{draft}/layer", progress.count)
    return _keep(tree, settings, store, made)


def from_archive(path: str, store: str, draft: str, progress: Progress, made: str = "") -> str:
    progress.step(f"unpacking {os.path.basename(path)!r}")
    tree, settings = _new_tree(f"{draft}/archive"), manifests.Settings()
    digest = Unpacker(tree).add(path, progress.count, checked=False)
    if not os.listdir(tree.folder):
        raise ImageError("it holds no file")
    if saved := saved_image(tree):
        tree, (settings, layers) = _new_tree(f"{draft}/image"), saved
        unpacker = Unpacker(tree)
        for number, layer in enumerate(layers, 1):
            progress.step(f"unpacking layer {number} of {len(layers)}")
            unpacker.add(layer, progress.count)
    return _keep(tree, settings, store, made or f"file-{digest}")


def _new_tree(folder: str) -> Tree:
    os.makedirs(f"{folder}/root")
    os.chmod(f"{folder}/root", 0o755)
    return Tree(f"{folder}/root")


def _keep(tree: Tree, settings: manifests.Settings, store: str, made: str) -> str:
    folder = os.path.dirname(tree.folder)
    with open(f"{folder}/image.json", "w", encoding="ascii") as file:
        json.dump(describe(tree, settings)._asdict(), file)
    tree.sync()
    try:
        os.rename(folder, f"{store}/{made}")
    except OSError:
        if not os.path.isdir(f"{store}/{made}"):  # otherwise it has just come by another name
            raise
    return made
