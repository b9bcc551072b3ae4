"""An image's name, taken apart."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from nacre._images.image import ImageError

_HOST = r"(?:[a-z0-9][a-z0-9.-]*|\[[0-9a-f:]+\])(?::[0-9]{1,5})?"
_WORD = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*"
_REST = rf"({_WORD}(?:/{_WORD})*)(?::(\w[\w.-]{{0,127}}))?(?:@(sha256:[0-9a-f]{{64}}))?"
_MAX_LENGTH = 512


class Name(NamedTuple):
    host: str
    repository: str
    version: str  # a tag or a digest

    @property
    def pinned(self) -> bool:
        return ":" in self.version

    def __str__(self) -> str:
        return f"{self.host}/{self.repository}{'@' if self.pinned else ':'}{self.version}"


def parse_name(reference: str, environ: Mapping[str, str]) -> Name:
    first, slash, rest = reference.partition("/")
    short = not (slash and (first == "localhost" or "." in first or ":" in first))
    found = re.fullmatch(_REST, (reference if short else rest)[:_MAX_LENGTH], re.ASCII)
    if not found or len(reference) > _MAX_LENGTH or not (short or _is_host(first)):
        raise ImageError(
            "this is not an image's name\n"
            "  write HOST/NAME[:TAG][@sha256:DIGEST], with NAME in lower case, or ./ARCHIVE"
        )
    host, repository = _usual_place(found[1], environ) if short else (first, found[1])
    return Name(host.lower(), repository, found[3] or found[2] or "latest")


def _is_host(text: str) -> bool:
    return bool(re.fullmatch(_HOST, text.lower()))


def _usual_place(repository: str, environ: Mapping[str, str]) -> tuple[str, str]:
    """As in Docker, a name of one word is in `library`."""
    setting = environ.get("NACRE_REGISTRY", "").strip().removeprefix("https://").rstrip("/")
    if not setting:
        raise ImageError(
            "the name has no registry in it, and Nacre assumes none\n"
            "  write HOST/NAME, or set NACRE_REGISTRY to the host for short names"
        )
    host, _, prefix = setting.partition("/")
    if not _is_host(host) or not re.fullmatch(rf"({_WORD}(/{_WORD})*)?", prefix):
        raise ImageError("NACRE_REGISTRY must be HOST[:PORT] or HOST[:PORT]/PREFIX")
    repository = repository if "/" in repository else f"library/{repository}"
    return host, f"{prefix}/{repository}".lstrip("/")
