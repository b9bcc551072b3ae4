"""The grants that Nacre adds to a policy so that ordinary programs run."""

import os
from collections.abc import Mapping, Sequence

from nacre._policy.model import Origin, PathGrant, Policy
from nacre._workspace.git import repository_in
from nacre._workspace.paths import resolve, within_any
from nacre._workspace.places import NO_WORKDIR, Places
from nacre._workspace.tools import Tools
from nacre._workspace.view import is_hosts, is_own

# reason, writable, paths. Each is added if it exists and the policy does not name it.
ALWAYS = (
    ("baseline", False, "/usr /lib /etc /var/log /proc /dev/urandom"),
    ("baseline", True, "/tmp /dev/null"),
    ("system programs and their loader", False, "/bin /sbin /lib32 /lib64 /libx32 /nix/store"),
    ("standard devices", False, "/dev/random"),
    ("standard devices", True, "/dev/zero /dev/full /dev/tty /dev/pts /dev/shm"),
)
SYSTEM_FOLDERS = tuple(
    path
    for _, _, paths in ALWAYS
    for path in paths.split()
    if not is_own(path, Places("", "", "")) and not path.startswith("/dev/")
)
STANDARD_DEVICES = tuple(f"/dev/{n}" for n in ("null", "zero", "full", "random", "urandom", "tty"))
WHOLE_IMAGE = Origin("the image")


def writable_folders(policy: Policy, places: Places) -> list[str]:
    """The host's folders in which an agent may have written."""
    named = [grant for grant in policy.paths if grant.writable and is_hosts(grant.path, places)]
    git = [repository_in(places.work).folder] if policy.include_workdir else []
    return [places.work, *(resolve(path).real for path in (*git, *(g.path for g in named)))]


def work_grants(policy: Policy, places: Places) -> list[PathGrant]:
    if not policy.include_workdir or places.work == NO_WORKDIR:
        return []
    grants = [PathGrant(places.work, True, Origin("work folder"))]
    repository = repository_in(places.work)
    if repository.folder != repository.dot_git:
        grants.append(PathGrant(repository.folder, True, Origin("the worktree's git folder")))
    return grants


def implicit_grants(
    policy: Policy,
    places: Places,
    commands: Sequence[str],
    environ: Mapping[str, str],
    toolchains: bool,
) -> list[PathGrant]:
    """`toolchains` is for the default policy, which has those on PATH, or all of an image."""
    named = {grant.path for grant in policy.paths}
    grants = [
        PathGrant(path, writable, Origin(reason))
        for reason, writable, paths in ALWAYS
        for path in paths.split()
        if path not in named and (is_own(path, places) or places.sides.mode(path))
    ]
    if places.has_own_home:
        grants.append(PathGrant(places.inner_home, True, Origin("the sandbox's own home folder")))
    grants += work_grants(policy, places)
    if places.sides.image:
        return grants + _image_grants(policy, places, toolchains)

    host = [grant for grant in (*policy.paths, *grants) if not is_own(grant.path, places)]
    visible = [resolve(grant.path).real for grant in host if grant.path != "/"]
    writable = [places.work, *(resolve(grant.path).real for grant in host if grant.writable)]
    tools = Tools(places.home, environ, visible, writable)
    wanted = [
        ("the command", path)
        for command in dict.fromkeys(filter(None, commands))
        for path in tools.for_command(command, places.work)
    ]
    if toolchains:
        wanted += [(f"{name} on PATH", path) for name, path in tools.toolchains()]
    for reason, path in sorted(wanted, key=lambda pair: pair[1]):
        found = resolve(path)
        seen = all(within_any(place, visible) for place in (found.real, *found.links))
        if os.path.exists(path) and not seen and not found.link_in(writable):
            grants.append(PathGrant(path, False, Origin(reason)))
            visible += [found.real, *found.links]
    return grants


def _image_grants(policy: Policy, places: Places, whole: bool) -> list[PathGrant]:
    work = places.image_work if policy.include_workdir else ""
    grants = [
        PathGrant("/", False, WHOLE_IMAGE)
        if whole
        else PathGrant("/app", False, Origin("baseline")),
        PathGrant(work, True, Origin("the image's WORKDIR")),
        PathGrant(places.image_home, True, Origin("the home of the image's USER")),
    ]
    sides = places.sides
    return [g for g in grants if g.path and sides.in_image(g.path) and sides.mode(g.path)]
