"""The user's own instructions and skills: what to grant for them, and what to hide in that."""

import os
import re
from collections.abc import Iterator, Sequence

from nacre._workspace.paths import WorkspaceError, names_in, resolve, within_any

MAX_ENTRIES = 20000
MAX_SEARCHED_BYTES = 2**18  # a larger file is judged by its name alone
_NOT_SEARCHED = ("node_modules", "site-packages", "__pycache__")
_SECRET_NAME = (
    r"(?i)\.env(\.(?!example$|sample$|template$).*)?|.*\.(env|pem|key|p12|pfx)|\.envrc"
    r"|id_(rsa|ecdsa|ed25519)|\.(netrc|npmrc|pypirc|git-credentials)"
    r"|\.?(auth|credentials|secrets?|tokens?)(\.(json|toml|ya?ml))?"
)
_SECRET_TEXTS = (
    rb"PRIVATE KEY-----\s+[A-Za-z0-9+/]{60}",
    rb"sk-(ant|proj|or)-[\w-]{40}",
    rb"gh[pousr]_[A-Za-z0-9]{36}",
    rb"github_pat_\w{80}",
)


def shared_paths(path: str, writable: Sequence[str]) -> list[str]:
    """The real path first, then the links in it that lead to a skill or to Markdown.

    Nothing, if the path is missing or an agent could have chosen where it leads.
    """
    found = resolve(path)
    same_kind = os.path.splitext(found.real)[1] == os.path.splitext(path)[1]
    usable = os.path.isdir(found.real) or (os.path.isfile(found.real) and same_kind)
    if not usable or found.link_in(writable):
        return []
    paths = [found.real]
    for name in names_in(found.real):
        link = resolve(f"{found.real}/{name}")
        is_text = link.real.endswith(".md") and os.path.isfile(link.real)
        wanted = is_text or os.path.isfile(f"{link.real}/SKILL.md")
        if link.links and wanted and not link.link_in(writable):
            paths.append(f"{found.real}/{name}")
    return paths


def secrets_in(path: str, secrets: Sequence[bytes], skip: Sequence[str]) -> Iterator[str]:
    """The files at or under `path` that hold one of `secrets` or seem to hold another, and git's
    folders, whose remotes and history may. No link is followed, and `skip` is left out."""
    waiting, count = [path], 0
    while waiting:
        at = waiting.pop()
        name = os.path.basename(at)
        if (count := count + 1) > MAX_ENTRIES:
            raise WorkspaceError(
                f"{path} has over {MAX_ENTRIES} entries, too many to search for secrets\n"
                "  move out of it what is neither an instruction nor a skill"
            )
        if os.path.islink(at) or name in _NOT_SEARCHED or within_any(at, skip):
            continue
        if os.path.isdir(at) and name != ".git":
            waiting += [f"{at}/{child}" for child in names_in(at)]
        elif name == ".git" or re.fullmatch(_SECRET_NAME, name) or _holds_secret(at, secrets):
            yield at


def _holds_secret(path: str, secrets: Sequence[bytes]) -> bool:
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > MAX_SEARCHED_BYTES:
            return False
        with open(path, "rb") as file:
            data = file.read(MAX_SEARCHED_BYTES)
    except OSError:
        return False  # then the agent cannot read it either
    return any(secret in data for secret in secrets) or any(
        re.search(pattern, data) for pattern in _SECRET_TEXTS
    )
