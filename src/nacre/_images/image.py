"""What a sandbox needs to know of an image."""

from collections.abc import Mapping

from nacre._hints import NamedTuple

DEFAULT = "ubuntu:24.04"


class ImageError(Exception):
    """The image cannot be had. The message names the cause and, if known, one fix."""


class Image(NamedTuple):
    """Its paths are the image's own, and have no link in them."""

    reference: str  # as the user gave it: a name, or an archive's path
    root: str = ""  # the host folder that it is unpacked in
    env: Mapping[str, str] = {}
    workdir: str = ""  # empty for `/`, as is `home`
    uid: int = 0  # of its USER; 0 also if it has none
    gid: int = 0
    policy: str = ""  # its policy file, if it has one
    home: str = ""  # if its USER is not root, and has a folder
    passwd: str = ""  # the text of those two files
    group: str = ""
    closed: bool = False  # whether it has entries that not everyone may read or run
    anonymous: bool = False  # whether it was fetched with nothing of this user's


def default_reference(environ: Mapping[str, str]) -> str:
    """For the drivers that cannot do without an image."""
    return environ.get("NACRE_IMAGE") or DEFAULT


def opened(mode: int) -> int:
    """The mode that lets anyone read and run what the owner may."""
    return mode | (mode >> 6 & 0o5) * 0o11


def is_archive(reference: str) -> bool:
    """By its spelling alone: a file that an agent wrote must not stand in for an image's name."""
    endings = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")
    return reference.startswith(("/", ".", "~")) or reference.lower().endswith(endings)
