"""What each kind of pattern in a policy means, as a `Glob`, and one-off matching against it.

A malformed pattern matches nothing, unless the caller says otherwise: one in a deny rule must
match everything.
"""

from functools import lru_cache

from nacre._policy.automaton import GlobSet
from nacre._policy.grammar import (
    DOTTED,
    EVERYTHING,
    NOTHING,
    PATH,
    SHELL,
    Choice,
    Dialect,
    Glob,
    GlobError,
    parse,
)


def _parsed(pattern: str, dialect: Dialect, malformed: Glob = NOTHING) -> Glob:
    try:
        return parse(pattern, dialect)
    except GlobError:
        return malformed


def host_glob(pattern: str) -> Glob:
    """Matches lower-case hosts."""
    pattern = pattern.lower()
    return _parsed(pattern, DOTTED) if "*" in pattern else (pattern,)


def binary_glob(pattern: str) -> Glob:
    return _parsed(pattern, PATH) if "*" in pattern else (pattern,)


def path_glob(pattern: str, malformed: Glob = NOTHING) -> Glob:
    """The `path` of a request rule."""
    return _parsed(pattern, PATH, malformed)


def value_glob(pattern: str, malformed: Glob = NOTHING) -> Glob:
    """A query value, an MCP tool or method, a GraphQL name or field."""
    return _parsed(pattern, DOTTED, malformed)


def selector_glob(pattern: str) -> Glob:
    """An endpoint's `path`, as it chooses the endpoint and binds a credential."""
    if pattern in ("", "**", "/**"):
        return EVERYTHING
    if pattern.endswith("/**"):
        return (pattern.removesuffix("/**"), Choice(((), ("/", *EVERYTHING))))
    return (Choice(((pattern,), _parsed(pattern, SHELL))),)


def specificity(selector: str) -> int:
    return len(selector) - selector.count("*")


def escape(text: str) -> str:
    """A path or value pattern that matches only this text."""
    return "".join(f"[{char}]" if char in "*?[{}\\" else char for char in text)


@lru_cache(maxsize=256)
def _host(pattern: str) -> GlobSet:
    return GlobSet([host_glob(pattern)])


@lru_cache(maxsize=256)
def _selector(pattern: str) -> GlobSet:
    return GlobSet([selector_glob(pattern)])


def host_matches(pattern: str, host: str) -> bool:
    if "*" not in pattern:
        return pattern.lower() == host.lower()
    return bool(_host(pattern).matches(host.lower()))


def selects_path(pattern: str, path: str) -> bool:
    return not pattern or bool(_selector(pattern).matches(path))
