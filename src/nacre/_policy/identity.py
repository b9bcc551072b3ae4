"""Who is connecting: executables by path, each pinned to the hash it had when first seen."""

import re
from collections.abc import Sequence
from typing import NamedTuple

MAX_PINS = 16384
_LOADER = r"ld(64|-[^/]*)?\.so(\.[0-9]+)*"  # ld-linux-x86-64.so.2, ld-musl-aarch64.so.1, ld-2.31.so


class Program(NamedTuple):
    path: str
    sha256: str  # empty if the file is deleted, lives in memory or cannot be read


class Caller(NamedTuple):
    """A caller in doubt matches only rules that ask for no identity."""

    path: str
    ancestors: tuple[str, ...] = ()
    doubt: str = ""


class Pins:
    """Trust on first use. A pin is never evicted, since flooding could then free a listed path."""

    def __init__(self) -> None:
        self._hashes: dict[str, str] = {}

    def identify(self, programs: Sequence[Program]) -> Caller:
        """The connecting process comes first, then its ancestors, nearest first."""
        if not programs:
            return Caller("", doubt="the connecting program could not be identified")
        doubts = [self._check(program) for program in programs]
        path, *ancestors = (program.path for program in programs)
        if re.fullmatch(_LOADER, path.rpartition("/")[2]):
            doubts.append(f"{path} is the dynamic loader, which can run any program")
        return Caller(path, tuple(ancestors), next(filter(None, doubts), ""))

    def _check(self, program: Program) -> str:
        if not program.sha256:
            return f"{program.path} is deleted, in memory only or unreadable, so it has no hash"
        if program.path not in self._hashes and len(self._hashes) >= MAX_PINS:
            return f"{program.path} cannot be pinned: {MAX_PINS} programs have connected already"
        if self._hashes.setdefault(program.path, program.sha256) != program.sha256:
            return f"{program.path} has changed since its first connection"
        return ""
