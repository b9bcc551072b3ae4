"""Find a profile: one of those built in, or a file."""

import os

from nacre._policy.document import read_text
from nacre._policy.model import Origin, PolicyError, Problem
from nacre._policy.report import Report, quoted, suggest
from nacre._providers.load import load_profile, read_profile
from nacre._providers.profile import Profile

BUILTIN_FOLDER = os.path.join(os.path.dirname(__file__), "profiles")
# The built-in profile of each agent's command.
AGENTS = {
    "claude": "claude-code",
    "codex": "codex",
    "copilot": "copilot",
    "cursor-agent": "cursor",
    "opencode": "opencode",
}


def builtin_ids() -> list[str]:
    names = os.listdir(BUILTIN_FOLDER)
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))


def builtin_text(profile_id: str) -> str:
    return read_text(os.path.join(BUILTIN_FOLDER, f"{profile_id}.yaml"))


def find_profile(id_or_path: str) -> tuple[Profile, list[Problem]]:
    """A profile and its warnings.

    A bare word is never a file: one that an agent left in the work folder must not be able to stand
    in for a built-in profile and redirect its credential.
    """
    if "/" in id_or_path or id_or_path.endswith((".yaml", ".yml", ".json")):
        return load_profile(id_or_path)
    ids = builtin_ids()
    if id_or_path not in ids:
        message = f"no built-in profile is named {quoted(id_or_path)}; there are {', '.join(ids)}"
        fix = suggest(id_or_path, ids)
        if not fix.endswith("?"):
            fix = "use one of those, or the path of a profile file, as in ./my-api.yaml"
        raise PolicyError(Problem(Origin(f"--provider {id_or_path}"), "", message, fix))
    report = Report(f"provider {id_or_path}", numbered=False)
    profile = read_profile(builtin_text(id_or_path), report)
    return profile._replace(builtin=True), report.finish()
