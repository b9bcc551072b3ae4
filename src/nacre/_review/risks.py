"""Which changes the host would run without being asked to run the project's own code.

This is a list of known habits, so it helps a review and cannot replace one.
"""

import os
import re
import stat
from collections.abc import Sequence

from nacre._review.layer import Layer
from nacre._review.scan import Change
from nacre._review.tree import is_folder, join, parents
from nacre._workspace.paths import read_start, within

# A reason, and the names that have it at any depth and in any letter case. `*` stays within one
# name. What is in a matching folder matches too. The first row that matches is given.
_KNOWN = (
    ("git runs it, or what it names", ".git .gitconfig .gitmodules .gitattributes .lfsconfig"),
    ("a git hook", ".githooks .husky .pre-commit-config.y*ml lefthook*.y*ml .lefthook*"),
    ("a version control tool runs what it names", ".hg .jj .sl"),
    ("installed programs", "node_modules site-packages .venv pyvenv.cfg *.pth bin/activate*"),
    (
        "run on entering the folder",
        ".envrc .direnv .autoenv* .mise* mise*.toml mise/config.toml .tool-versions flake.nix "
        "shell.nix devenv.nix devbox.json",
    ),
    (
        "a shell runs it",
        ".bashrc .bash_* .profile .zshrc .zshenv .zprofile .zlogin .config/fish .gdbinit "
        ".lldbinit .rprofile .irbrc .pryrc .ssh .config/autostart .config/systemd",
    ),
    (
        "an editor runs it, or what it names",
        ".vscode *.code-workspace .devcontainer* .idea .run .zed .helix .exrc .vimrc .nvim.lua "
        ".nvimrc .lazy.lua .dir-locals*.el *.sublime-project",
    ),
    (
        "an agent runs what it names",
        ".claude .codex .cursor .gemini .opencode opencode.json* .mcp.json",
    ),
    (
        "a package manager runs it, or what it names",
        "package.json .npmrc .yarnrc* .yarn .pnpmfile.*js .pnp.*js bunfig.toml binding.gyp "
        "setup.py pyproject.toml pip.conf uv.toml sitecustomize.py usercustomize.py build.rs "
        ".cargo rust-toolchain* gemfile *.gemspec composer.json requirements*.txt "
        "package-lock.json yarn.lock pnpm-lock.yaml uv.lock poetry.lock cargo.toml",
    ),
    (
        "a build tool runs it",
        "makefile gnumakefile justfile .justfile taskfile.y*ml rakefile cmakelists.txt *.gradle "
        "*.gradle.kts gradlew gradle/wrapper mvnw .mvn tox.ini noxfile.py vagrantfile "
        "pom.xml dockerfile containerfile *compose.y*ml conftest.py *.config.*js *.config.ts",
    ),
    (
        "CI runs it",
        ".github/workflows .github/actions .gitlab-ci.yml .circleci .buildkite jenkinsfile",
    ),
)
_NAMES = re.compile(
    "(?:^|/)(?:{})(?:/|\\Z)".format(
        "|".join(
            "({})".format("|".join(map(re.escape, names.split())).replace(r"\*", "[^/]*"))
            for _, names in _KNOWN
        )
    ),
    re.IGNORECASE,
)
# What git only reads. A submodule's name may hold slashes, so its part is matched more closely.
_GIT_DATA = re.compile(
    r"\.git/(?:(?:objects|refs|logs|reftable|rr-cache|lfs/objects)(?:/.*)?"
    r"|(?:modules/.+/)?(?:[A-Z_]*HEAD|[A-Z_]*MSG|MERGE_(?:MODE|RR)|AUTO_MERGE|index|packed-refs"
    r"|shallow|description|info/(?:exclude|refs)|hooks/[a-z-]+\.sample"
    r"|objects/[0-9a-f]{2}/[0-9a-f]{38,62}))",
    re.DOTALL,
)
_GIT_CONTROL = ("config", "config.worktree", "hooks", "commondir")
_NAMED_BY_GIT = re.compile(r'^\s*(?:hookspath|path|fsmonitor)\s*=\s*"?([^"\n#;]+)', re.I | re.M)
_MAX_LINKS = 40


def is_git_data(change: Change) -> bool:
    """Commits, branches and the index of the work folder's own repository."""
    plain = change.new is None or change.new.form in (stat.S_IFREG, stat.S_IFDIR)
    if is_folder(change.new or change.old) and change.path.startswith(".git/"):
        return plain and (change.old is None or is_folder(change.old))
    return plain and bool(_GIT_DATA.fullmatch(change.path))


def flags(layer: Layer, changes: Sequence[Change]) -> dict[str, str]:
    """The reason to read each of these changes that has one."""
    indirect = _run_under_another_name(layer)
    links = {change.path: change.target for change in changes if change.target}
    heads = {c.path for c in changes if c.new} | layer.baseline.nodes.keys()
    found = {}
    for change in changes:
        places = (change.path, *parents(change.path))
        if any(place in layer.sealed for place in places) and not is_folder(change.new):
            found[change.path] = "a run relied on it: it can widen the next"
        elif change.new is None or is_folder(change.new) or change.special or is_git_data(change):
            continue
        elif reason := (
            _by_name(change.path)
            or next((indirect[place] for place in places if place in indirect), "")
            or _in_bare_repository(places, heads)
            or _as_link(change, layer.work, links)
        ):
            found[change.path] = reason
    return found


def _by_name(path: str) -> str:
    match = _NAMES.search(path)
    return _KNOWN[match.lastindex - 1][0] if match and match.lastindex else ""


def _in_bare_repository(places: Sequence[str], existing: set[str]) -> str:
    """To git, any folder with a `HEAD` in it may be a repository, with its own hooks."""
    for place in places:
        folder, _, name = place.rpartition("/")
        if (name in _GIT_CONTROL and join(folder, "HEAD") in existing) or (
            name == "HEAD" and any(join(folder, other) in existing for other in _GIT_CONTROL)
        ):
            return "git may take its folder for a repository"
    return ""


def _as_link(change: Change, work: str, new_links: dict[str, str]) -> str:
    if not change.target:
        return ""
    if _by_name(f"{change.path}/workflows"):
        return "a link in place of a folder whose files are run"
    place, names, hops = os.path.dirname(f"{work}/{change.path}"), [change.target], 0
    while names and hops <= _MAX_LINKS:  # as it will resolve once the other links are applied
        text = names.pop()
        if "/" in text:
            place = "/" if text.startswith("/") else place
            names += filter(None, reversed(text.split("/")))
            continue
        step = os.path.normpath(os.path.join(place, text))
        target = new_links.get(step.removeprefix(f"{work}/")) or (
            os.readlink(step) if os.path.islink(step) else ""
        )
        if target:
            names.append(target)
            hops += 1
        else:
            place = step
    return "" if within(place, work) else "a link that leads out of the work folder"


def _run_under_another_name(layer: Layer) -> dict[str, str]:
    """Where the host's own links and git configuration lead from the places that are run."""
    leads = {
        path: reason
        for path, node in layer.baseline.nodes.items()
        if node.form == stat.S_IFLNK and (reason := _by_name(path))
    }
    for value in _NAMED_BY_GIT.findall(read_start(f"{layer.work}/.git/config", 1 << 20)):
        for start in ("", ".git"):
            leads[os.path.join(start, value.strip())] = "git's configuration names it"
    found = {}
    for path, reason in leads.items():
        if "\0" not in path:
            real = os.path.realpath(os.path.join(layer.work, path))
            if within(real, layer.work):
                found[os.path.relpath(real, layer.work)] = reason
    return found
