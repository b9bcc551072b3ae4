"""Each image is unpacked once, and then never changed.

ID/root, ID/image.json    an image, by its manifest's or its archive's digest, or an engine's id
names/KEY                 a link to the ID that a name, or a file, last stood for
drafts/KEY, KEY.lock      work in progress, which becomes an ID by one rename
anonymous/                the same again, for a gateway's guests
"""

import contextlib
import fcntl
import json
import os
import stat
from _blake2 import blake2s
from collections.abc import Callable, Collection, Iterator, Mapping

from nacre._images.image import Image, ImageError, is_archive
from nacre._images.names import parse_name
from nacre._images.progress import Progress


def obtain(
    reference: str,
    cache: str,
    environ: Mapping[str, str],
    progress: Progress,
    pull: bool = False,
    ports: Collection[int] | None = None,
) -> Image:
    """`cache` is Nacre's cache folder. With `pull`, a tag is looked up even if it is known.

    With `ports` it is anonymous: fetched with no login, from only those ports of this machine, and
    kept apart from the others.
    """
    store = _store(cache) + ("" if ports is None else "/anonymous")
    image = _load(
        reference, progress, lambda: _obtain(reference, store, environ, progress, pull, ports)
    )
    return image._replace(anonymous=ports is not None)


def obtain_from_engine(
    reference: str, image_id: str, save: Callable[[str], None], cache: str, progress: Progress
) -> Image:
    """On a miss, `save` is to write the image as an archive at the path that it is given."""

    def find() -> str:
        store, made = os.path.split(folder := engine_folder(image_id, cache))
        if not os.path.isdir(folder):
            from nacre._images import fill

            with _draft(store, made, progress) as draft:
                if not os.path.isdir(folder):
                    save(archive := f"{draft}/image.tar")
                    fill.from_archive(archive, store, draft, progress, made)
        return folder

    return _load(reference, progress, find)


def engine_folder(image_id: str, cache: str) -> str:
    return f"{_store(cache)}/engine-{_key(image_id)}"


def _store(cache: str) -> str:
    return os.path.realpath(f"{cache}/images")


def _load(reference: str, progress: Progress, find: Callable[[], str]) -> Image:
    try:
        folder = find()
        with open(f"{folder}/image.json", encoding="ascii") as file:
            return Image(**json.load(file) | {"reference": reference, "root": f"{folder}/root"})
    except ImageError as error:
        raise ImageError(f"image {reference}: {error}") from None
    except OSError as error:
        where = f"{error.filename}: " if error.filename not in (None, reference) else ""
        raise ImageError(f"image {reference}: {where}{error.strerror}") from None
    finally:
        progress.end()


def _obtain(
    reference: str,
    store: str,
    environ: Mapping[str, str],
    progress: Progress,
    pull: bool,
    ports: Collection[int] | None,
) -> str:
    archive = os.path.expanduser(reference) if is_archive(reference) and ports is None else ""
    name = None if archive else parse_name(reference, environ)
    key = _key(str(name) if name else _identity(archive))
    known = f"{store}/names/{key}"
    stale = bool(pull and name and not name.pinned)
    if stale or not os.path.isdir(known):
        from nacre._images import fill

        with _draft(store, key, progress) as draft:
            if stale or not os.path.isdir(known):  # unless it came while we waited
                if name:
                    made = fill.from_registry(name, environ, store, draft, progress, ports)
                else:
                    made = fill.from_archive(archive, store, draft, progress)
                os.symlink(f"../{made}", f"{draft}/name")
                os.replace(f"{draft}/name", known)
    return os.path.realpath(known)


def _key(text: str) -> str:
    return blake2s(os.fsencode(text), digest_size=16).hexdigest()


def _identity(archive: str) -> str:
    """Reading a large archive at each start would take too long, and ctime cannot be set back."""
    info = os.stat(archive)
    if not stat.S_ISREG(info.st_mode):
        raise ImageError("this is not a file\n  to use a folder, pack it: tar -C FOLDER -cf FILE .")
    return ascii((os.path.realpath(archive), info.st_ino, info.st_size, info.st_ctime_ns))


@contextlib.contextmanager
def _draft(store: str, key: str, progress: Progress) -> Iterator[str]:
    """An empty folder, held by one process at a time. What killed ones left is removed."""
    import shutil

    drafts = f"{store}/drafts"
    for folder in (store.removesuffix("/anonymous"), store, drafts, f"{store}/names"):
        os.makedirs(folder, 0o700, exist_ok=True)
    with open(f"{drafts}/{key}.lock", "wb") as lock:
        if not _try_lock(lock.fileno()):
            progress.step("waiting for another process, which is fetching the same image")
            fcntl.flock(lock, fcntl.LOCK_EX)
        for left in (name for name in os.listdir(drafts) if "." not in name):
            with open(f"{drafts}/{left}.lock", "wb") as other:
                if left == key or _try_lock(other.fileno()):
                    shutil.rmtree(f"{drafts}/{left}", ignore_errors=True)
        os.mkdir(draft := f"{drafts}/{key}")
        try:
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _try_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
