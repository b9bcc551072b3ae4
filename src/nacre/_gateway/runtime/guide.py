"""The advisor's guide inside a sandbox.

A folder of the sandbox's own is shown read-only, and links lead there from the places where agents
look. It is filled while the advisor is on, and until then the links lead nowhere.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from nacre._drivers.spec import RUNTIME_FOLDER, Spec
from nacre._workspace.view import Mount

GUIDE_FOLDER = "guide"
_INSIDE = f"{RUNTIME_FOLDER}/{GUIDE_FOLDER}"
_OPENSHELL = "/etc/openshell"
_GUIDE = "skills/policy_advisor.md"
_SKILL = f"""---
name: policy-advisor
description: Ask for network access when a request fails with policy_denied.
---

Read {_INSIDE}/{_GUIDE} and follow it.
"""
_AGENTS = f"""# This sandbox

Its network is limited by a policy. When a request that your task needs fails with `policy_denied`,
do not work around it: read {_INSIDE}/{_GUIDE} and ask for a rule.
"""


def with_guide(spec: Spec, source: str, open_etc: bool) -> tuple[Spec, str]:
    """Also gives the guide's path inside. `source` is the folder that `show_guide` fills."""
    if spec.image:  # an engine can neither add a link to one, nor show a folder in the runtime's
        texts = {f"{GUIDE_FOLDER}/{name}": text for name, text in _texts().items()}
        return spec._replace(texts=spec.texts | texts), f"{_INSIDE}/{_GUIDE}"
    view = spec.view
    mounts, etc = list(view.mounts), view.holder(_OPENSHELL)
    if etc and open_etc and (etc.kind, etc.path) == ("system", "/etc"):
        at, taken = mounts.index(etc), {_OPENSHELL, *(mount.path for mount in mounts)}
        mounts[at : at + 1] = (entry for entry in _entries(etc) if entry.path not in taken)
        etc = None
    if not etc:
        mounts.append(Mount("link", _OPENSHELL, _INSIDE))
    if not view.holder("/AGENTS.md"):
        mounts.append(Mount("link", "/AGENTS.md", f"{_INSIDE}/AGENTS.md"))
    spec = spec._replace(view=view._replace(mounts=tuple(mounts)))
    path = f"{_INSIDE if etc else _OPENSHELL}/{_GUIDE}"
    return spec._replace(files=spec.files | {GUIDE_FOLDER: source}), path


def _entries(folder: Mount) -> Iterator[Mount]:
    """Nothing can be added to a host's folder, but it can be shown entry by entry."""
    for entry in os.scandir(folder.source):
        path = f"{folder.path}/{entry.name}"
        if entry.is_symlink():
            yield Mount("link", path, os.readlink(entry.path))
        elif entry.is_dir() or entry.is_file():
            yield folder._replace(path=path, source=entry.path)


def _texts() -> dict[str, str]:
    return {
        _GUIDE: Path(__file__).with_suffix(".md").read_text(encoding="utf-8"),
        "skills/policy-advisor/SKILL.md": _SKILL,
        "AGENTS.md": _AGENTS,
    }


def show_guide(source: str, shown: bool) -> None:
    if os.path.exists(f"{source}/AGENTS.md") == shown:
        return
    for name, text in _texts().items():
        path = Path(source, name)
        if shown:
            path.parent.mkdir(exist_ok=True)
            path.parent.chmod(0o755)
            path.write_text(text, encoding="utf-8")
            path.chmod(0o644)
        else:
            path.unlink(missing_ok=True)
