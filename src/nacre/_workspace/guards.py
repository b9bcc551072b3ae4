"""Keeps an agent from what would widen its next run, or run its code on the host."""

import contextlib
import os
import re
import stat
import sys

from nacre._policy.model import Policy
from nacre._workspace.git import Repository, repository_in
from nacre._workspace.paths import Sides, parents, real_path, resolve, within, within_any
from nacre._workspace.places import Places
from nacre._workspace.view import View

_CREDENTIALS_IN_ETC = """
    shadow shadow- gshadow gshadow- security/opasswd sudoers sudoers.d krb5.keytab
    ssl/private pki/tls/private letsencrypt apt/auth.conf apt/auth.conf.d docker/key.json
    kubernetes rancher NetworkManager/system-connections wireguard wpa_supplicant openvpn
    ppp/chap-secrets ppp/pap-secrets ipsec.secrets mysql/debian.cnf credstore boto.cfg netrc
"""


def repositories(view: View) -> list[Repository]:
    """The repository at the top of each writable folder, whether or not there is one yet."""
    tops = {path.removesuffix("/.git") or "/" for path in view.shared}
    return [repository_in(top) for top in sorted(tops)]


def guard(view: View, policy: Policy, places: Places, inputs: list[str], notes: list[str]) -> View:
    """Seal `inputs` (the policy, profiles, the log), Nacre itself and git's control files."""
    hosts = [grant for grant in policy.paths if not places.sides.in_image(grant.path)]
    named = {grant.path: resolve(grant.path) for grant in hosts if grant.writable}
    named_writable = {found.real for found in named.values() if not found.link_in(view.shared)}
    git_paths = [
        path
        for repository in repositories(view)
        for path in repository.control_paths()
        if path not in named and resolve(path).real not in named_writable
    ]
    sealed, pinned = set[str](), set[str]()
    shared = [m.path for m in view.mounts if m.from_host and m.writable]
    for path in (*inputs, *_own_installation(places), *git_paths):
        found = resolve(path)
        inside = [folder for folder in shared if within(folder, found.real)]
        if inside and os.path.isdir(found.real):
            notes.append(f"{inside[0]} is writable, yet part of what the next run trusts")
        elif os.path.exists(found.real):
            pinned.update(found.links, parents(found.real), *map(parents, found.links))
            if view.can_write(found.real):
                sealed.add(found.real)
    hidden: list[str] = []
    for found in sorted(map(resolve, (places.state, *places.private)), key=lambda each: each.real):
        if os.path.exists(found.real):
            pinned.update(found.links, parents(found.real), *map(parents, found.links))
        hidden += (
            [found.real] if view.shows(found.real) and not within_any(found.real, hidden) else []
        )
    hidden += [*filter(view.has, _credential_files(view.sides)), *_host_sockets(view)]
    mount_points = {mount.path for mount in view.mounts}
    return view._replace(
        sealed=tuple(sorted(sealed)),
        pinned=tuple(sorted(path for path in pinned - mount_points if view.can_write(path))),
        hidden=tuple(hidden),
    )


def make_own_folders(view: View, places: Places) -> None:
    """Only what exists can be hidden, and the agent must not get to make its own."""
    if view.shows(places.state):
        places.make_state()
    for folder in filter(view.shows, map(real_path, places.private)):
        try:
            os.makedirs(folder, 0o700, exist_ok=True)
        except OSError:
            if view.can_write(folder) and not os.path.isfile(folder):
                raise


def make_missing_hooks(view: View) -> None:
    """Only what exists can be made read-only, and a repository may lack its `hooks` folder."""
    for repository in repositories(view):
        hooks = resolve(f"{repository.folder}/hooks").real
        if os.path.isfile(f"{repository.folder}/HEAD") and view.can_write(hooks):
            with contextlib.suppress(OSError):  # it is there, or the agent cannot make it either
                os.mkdir(hooks)
                owner = os.stat(repository.folder)
                os.chown(hooks, owner.st_uid, owner.st_gid, follow_symlinks=False)


def _own_installation(places: Places) -> list[str]:
    paths = [sys.executable, sys.argv[0], *sys.path]
    if sys.prefix != sys.base_prefix:
        whole = not within(places.work, real_path(sys.prefix))
        paths.append(sys.prefix if whole else f"{sys.prefix}/pyvenv.cfg")
    return paths


def _credential_files(sides: Sides) -> list[str]:
    keys = [name for name in sides.names_in("/etc/ssh") if name.endswith("_key")]
    return [f"/etc/{name}" for name in _CREDENTIALS_IN_ETC.split()] + [
        f"/etc/ssh/{name}" for name in keys
    ]


def _host_sockets(view: View) -> list[str]:
    """Before Linux 7.1, a socket file can be connected to through any mount, even a read-only
    one. The kernel lists those bound by full path in this network namespace."""
    with open("/proc/net/unix", "rb") as table:
        paths = map(os.fsdecode, set(re.findall(rb" (/.*)", table.read())))
    found = []
    # A name below /proc/self was its maker's, and would lead somewhere else for us.
    for path in (real_path(name) for name in paths if not name.startswith("/proc/self/")):
        with contextlib.suppress(OSError):
            if view.shows(path) and stat.S_ISSOCK(os.lstat(path).st_mode):
                found.append(path)
    return found
