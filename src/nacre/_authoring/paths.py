"""From a path that was seen to a pattern that takes it, and the same path with other ids."""

import re

from nacre._policy.automaton import GlobSet
from nacre._policy.globs import escape, path_glob
from nacre._policy.target import MASKED, TargetError, canonical_target

_EXTENSION = re.compile(r"(.+?)((?:\.[A-Za-z]{1,8})*)")
_NUMBER = re.compile(r"[0-9]{1,19}")
_OPAQUE = re.compile(
    r"(?i:[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})"  # a UUID
    r"|(?i:(?:sha[0-9]+[:-])?(?=.*[0-9])[0-9a-f]{8,})"  # a hash
    r"|(?:[A-Za-z0-9]{1,16}[_:-]){0,2}(?=(?:[A-Za-z]*[0-9]){2})[A-Za-z0-9]{16,}"  # as in msg_01Xa…
)
_FOREIGN = "\0"  # in no path, so only a wildcard can match it


def is_canonical(path: str) -> bool:
    plain = path.replace(MASKED, "x")
    try:
        return plain.isascii() and canonical_target(plain.encode(), True).path == plain
    except TargetError:
        return False


def exact_pattern(path: str) -> str:
    return "?CREDENTIAL?".join(map(escape, path.split(MASKED)))


def path_pattern(path: str) -> str:
    return "/".join(wild + exact_pattern(rest) for wild, rest in _segments(path))


def takes_any_ids(pattern: str, path: str) -> bool:
    """Whether a rule's pattern takes all that `path_pattern(path)` does."""
    if set(pattern) & {"?", "[", _FOREIGN}:
        return False
    probe = "/".join((_FOREIGN if wild else "") + rest for wild, rest in _segments(path))
    return bool(GlobSet([path_glob(pattern)]).matches(probe))


def _segments(path: str) -> list[tuple[str, str]]:
    """Each as the glob for its id, if it is one, and the text that stays."""
    segments = []
    for position, segment in enumerate(path.split("/")):
        found = _EXTENSION.fullmatch(segment) if len(segment) <= 256 else None
        stem, extension = found.groups() if found else ("", "")
        if _NUMBER.fullmatch(stem):
            is_version = position == 1 and len(stem) <= 2  # as in /2/tweets
            segments.append(("", segment) if is_version else ("[0-9]*", extension))
        else:
            is_id = _OPAQUE.fullmatch(stem)  # the digit keeps out words, such as admin
            segments.append(("*[0-9]*", extension) if is_id else ("", segment))
    return segments
