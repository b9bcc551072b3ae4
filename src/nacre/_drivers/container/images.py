"""An image is in two places: unpacked in Nacre's cache, to plan by, and in the engine, to run.

A name is the engine's to find or pull, and is copied out once. An archive is copied in once.
"""

import base64
import functools
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from typing import IO, Any

from nacre._drivers.container.engine import Engine, EngineError, find_engine
from nacre._drivers.spec import DriverError
from nacre._images import cache as images
from nacre._images.image import Image, ImageError, is_archive, opened
from nacre._images.names import Name, parse_name
from nacre._images.progress import Progress

_IMPORTED = "localhost/nacre/{}"  # with no tag, since Podman ignores one
_LABEL = "LABEL nacre.image=true"  # to prune them by
_SHORT_NAMES = {"NACRE_REGISTRY": "engine.invalid"}  # it knows where those are, and we need not


def obtain(
    driver: str,
    reference: str,
    cache: str,
    environ: Mapping[str, str],
    progress: Progress,
    pull: bool = False,
) -> Image:
    """Like `nacre._images.cache.obtain`, for the engine that `driver` names."""
    engine = find_engine(driver, environ)
    try:
        if is_archive(reference):
            image = images.obtain(reference, cache, environ, progress)
        else:
            found = pulled(engine, reference, environ, progress, pull)
            save = functools.partial(_copy_out, engine, found, progress)
            image = images.obtain_from_engine(reference, found, save, cache, progress)
        if engine.distant:
            pulled(engine, engine.supervisor_image, environ, progress, pull=False)
        runnable(engine, image, cache, progress)
        return image
    except OSError as error:
        raise DriverError(f"image {reference}: {error}") from None
    finally:
        progress.end()


def runnable(engine: Engine, image: Image, cache: str, progress: Progress) -> str:
    """The engine's name for an image with exactly these files. It is a plain copy if the agent
    could not read them all, or if the image declares volumes, which would cover its own folders."""
    is_plain = not (is_archive(image.reference) or image.closed)
    found = _inspect(engine, image.reference) if is_plain else None
    if (
        found
        and not found["Config"].get("Volumes")
        and os.path.dirname(image.root) == images.engine_folder(found["Id"], cache)
    ):
        return str(found["Id"])
    name = _IMPORTED.format(hashlib.sha256(os.fsencode(image.root)).hexdigest()[:32])
    if not _inspect(engine, name):
        progress.step(f"importing the image into {engine.name}")
        with tempfile.TemporaryFile(dir=cache) as archive:
            _pack(image.root, archive)
            headers = {"Content-Type": "application/x-tar", "Content-Length": str(archive.tell())}
            archive.seek(0)
            _create(engine, archive, headers, progress, fromSrc="-", repo=name, changes=_LABEL)
    return name


def pulled(
    engine: Engine, reference: str, environ: Mapping[str, str], progress: Progress, pull: bool
) -> str:
    """The image's id, once the engine has it."""
    try:
        name = parse_name(reference, _SHORT_NAMES)
        if pull or not (found := _inspect(engine, reference)):
            progress.step(f"pulling {reference} with {engine.name}")
            repository = reference.partition("@")[0]
            if ":" in repository.rpartition("/")[2]:
                repository = repository.rpartition(":")[0]
            headers = _credentials(engine, name, environ)
            _create(engine, None, headers, progress, fromImage=repository, tag=name.version)
            found = engine.call("GET", f"/images/{reference}/json")
    except (ImageError, EngineError) as error:
        raise DriverError(f"image {reference}: {error}") from None
    return str(found["Id"])


def _inspect(engine: Engine, name: str) -> Any:
    try:
        return engine.call("GET", f"/images/{name}/json")
    except EngineError as error:
        if error.status != 404:
            raise
        return None


def _credentials(engine: Engine, name: Name, environ: Mapping[str, str]) -> dict[str, str]:
    """A short name gets the login for the engine's default registry, if it says which that is."""
    from nacre._images.logins import find_login, scope_of

    address = name.host
    if address == _SHORT_NAMES["NACRE_REGISTRY"]:
        address = str(engine.call("GET", "/info").get("IndexServerAddress") or "")
        name = name._replace(host=scope_of(address))
    if not address or not (login := find_login(name, environ)):
        return {}
    user, _, password = base64.b64decode(login).decode(errors="replace").partition(":")
    entry = json.dumps({"username": user, "password": password, "serveraddress": address})
    return {"X-Registry-Auth": base64.urlsafe_b64encode(entry.encode()).decode()}


def _create(
    engine: Engine,
    archive: IO[bytes] | None,
    headers: Mapping[str, str],
    progress: Progress,
    **query: str,
) -> None:
    """A failure may come in any line of the reply."""
    layers: dict[str, tuple[int, int]] = {}
    with engine.stream("POST", "/images/create", archive, headers, **query) as reply:
        for news in map(json.loads, filter(bytes.strip, reply)):
            if news.get("error"):
                raise EngineError(f"{engine.name}: {news['error']}")
            if (detail := news.get("progressDetail") or {}).get("total", 0) > 0:
                layers[news.get("id", "")] = (detail.get("current", 0), detail["total"])
                progress.count(*map(sum, zip(*layers.values(), strict=True)))


def _copy_out(engine: Engine, image_id: str, progress: Progress, path: str) -> None:
    progress.step(f"reading the image from {engine.name}")
    with (
        engine.stream("GET", f"/images/{image_id}/get", None, {}) as reply,
        open(path, "wb") as file,
    ):
        shutil.copyfileobj(reply, file, 1 << 20)


def _pack(root: str, file: IO[bytes]) -> None:
    import tarfile

    def as_roots(member: tarfile.TarInfo) -> tarfile.TarInfo:
        """Anyone may read it, as the agent may under the native driver, where it is the owner."""
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        member.mode = opened(member.mode)
        return member

    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.add(root, ".", filter=as_roots)
