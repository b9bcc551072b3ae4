"""Where a `deny` pattern starts, read alike by what hides files and what proves them hidden."""

import re


def split_hidden(pattern: str, workdir: str) -> tuple[str, str]:
    """The path that it names outright, and the pattern for what is below that."""
    if "/" not in pattern:
        return workdir, f"**/{pattern}"
    names = [name for name in pattern.split("/") if name not in ("", ".")]
    while names[-1:] == ["**"]:  # all that a folder holds: hiding it covers later files too
        names.pop()
    wild = next((at for at, name in enumerate(names) if re.search(r"[*?[{\\]", name)), len(names))
    start = "" if pattern.startswith("/") else workdir.rstrip("/")
    return "/".join([start, *names[:wild]]) or "/", "/".join(names[wild:])
