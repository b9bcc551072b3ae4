"""From an effective policy to what exists inside: only granted paths do."""

import os
import stat
from collections.abc import Sequence

from nacre._hints import NamedTuple
from nacre._policy.model import PathGrant, Policy
from nacre._workspace.allowance import Allowance
from nacre._workspace.gpu import GPU
from nacre._workspace.paths import Sides, WorkspaceError, real_path, resolve, within, within_any
from nacre._workspace.places import Places

# Granting one of these gives the sandbox's own, never the host's.
_OWN = {
    "/tmp": "tmpfs",
    "/var/log": "tmpfs",
    "/sandbox": "tmpfs",
    "/dev/shm": "tmpfs",
    "/dev/pts": "devpts",
    "/proc": "proc",
}
_NOT_PART_OF_ROOT = ("/dev", "/run", "/sys", "/.nacre")  # left out of a grant of `/`
# Root's sandbox reads these with the rights of any user, not those of their owner.
_SYSTEM = ("/bin", "/boot", "/etc", "/lib", "/nix", "/opt", "/run", "/sbin", "/sys", "/usr", "/var")

UPPER, WORK = "upper", "work"  # in a layer's folder: what was written, and the overlay's scratch


class Mount(NamedTuple):
    kind: str  # system, user, device, image, home, tmpfs, devpts, proc or link
    path: str
    source: str = ""  # a host path, or a link's text
    writable: bool = False

    @property
    def from_host(self) -> bool:
        return self.kind in ("system", "user")


class View(NamedTuple):
    mounts: tuple[Mount, ...]  # parents first
    home: str
    shared: tuple[str, ...]  # each writable host path granted, even if another's mount covers it
    sealed: tuple[str, ...] = ()  # read-only within a writable mount
    pinned: tuple[str, ...] = ()  # cannot be renamed or removed
    hidden: tuple[str, ...] = ()
    denied: tuple[str, ...] = ()  # hidden because the policy says so
    sides: Sides = Sides()
    confined: bool = False  # to an allow-list

    @property
    def read_only_devices(self) -> list[str]:
        """Only Landlock keeps a device from being written."""
        return [
            mount.path
            for mount in self.mounts
            if mount.kind == "device" and not mount.writable
            if mount.path not in ("/dev/random", "/dev/urandom")  # anyone may stir these
        ]

    def beyond(self, allowed: Allowance) -> list[Mount]:
        """A mount's source has no link on the way, so its name is enough."""
        hosts = [mount for mount in self.mounts if mount.from_host or mount.kind == "device"]
        return [mount for mount in hosts if not allowed.holds(mount.source, mount.writable)]

    def holder(self, path: str) -> Mount | None:
        """The mount that `path` lies on."""
        for mount in reversed(self.mounts):
            if mount.path in path and within(path, mount.path):  # the first test is the quicker
                return mount
        return None

    def shows(self, path: str) -> bool:
        """Whether the host's `path` is there."""
        holder = self.holder(path)
        return holder is not None and holder.from_host

    def has(self, path: str) -> bool:
        """Whether `path` is there, from the host or from the image."""
        holder = self.holder(path)
        return holder is not None and (holder.from_host or holder.kind == "image")

    def can_write(self, path: str) -> bool:
        """Whether the host's `path` is on a writable mount."""
        holder = self.holder(path)
        return holder is not None and holder.from_host and holder.writable


def is_own(path: str, places: Places) -> bool:
    if path == places.work or (path == "/sandbox" and _image_has(path, places)):
        return False
    own_home = path == places.inner_home and places.has_own_home
    return own_home or path in _OWN or path == "/dev" or within(path, "/proc")


def is_hosts(path: str, places: Places) -> bool:
    return not is_own(path, places) and not places.sides.in_image(path)


def _image_has(path: str, places: Places) -> bool:
    return places.sides.in_image(path) and bool(places.sides.mode(path))


def plan_view(
    policy: Policy,
    flags: Sequence[PathGrant],
    places: Places,
    home_source: str,
    warnings: list[str],
) -> View:
    """`home_source` is the kept home, or empty for a home that ends with the run."""
    grants = [part for grant in policy.paths for part in _parts(grant, places)]
    agents = _agents_folders([grant for grant in grants if is_hosts(grant.path, places)], places)
    places = places._replace(private=tuple(map(real_path, places.private)))
    wanted: dict[str, Mount] = {}
    for grant in grants:
        for mount in _mounts(grant, places, home_source, agents, warnings):
            if mount.writable or mount.path not in wanted:
                wanted[mount.path] = mount
    shared = tuple(m.path for m in wanted.values() if m.from_host and m.writable)
    view = View((), places.inner_home, shared, sides=places.sides, confined=bool(places.allowed))
    for mount in sorted(wanted.values(), key=lambda mount: mount.path.split("/")):
        if not _is_covered(mount, view):
            view = view._replace(mounts=(*view.mounts, mount))
    for mount in view.beyond(places.allowed) if places.allowed else ():
        verb = "writing" if mount.writable else "reading"
        raise WorkspaceError(f"a grant leads to {verb} files outside the host's allow-list")
    _check_flags(flags, view, places, warnings)
    linted = [grant.path for grant in policy.paths if grant.origin.line and grant.writable]
    warnings += [
        f"{grant.origin}: {grant.path} is writable all the same, since grants add up\n"
        "  hide it with filesystem_policy.deny, or keep writes aside with --review"
        for grant in policy.paths
        if grant.origin.line and not within_any(grant.path, linted)
        if view.can_write(places.sides.resolve(grant.path).real)
    ]
    return view


def _is_covered(mount: Mount, view: View) -> bool:
    """Whether an earlier mount already shows the same, with no fewer rights."""
    holder = view.holder(mount.path)
    if holder is None or holder.writable < mount.writable:
        return False
    if holder.kind == "image":
        return mount.kind in ("image", "link") and view.sides.in_image(mount.path)
    return holder.from_host and (mount.from_host or mount.kind == "link")


def _agents_folders(grants: list[PathGrant], places: Places) -> list[str]:
    """Where the agent can write. Refuses a grant that leads out of there by a link in there."""
    resolved = [(grant, resolve(grant.path)) for grant in grants]
    writable = [found for grant, found in resolved if grant.writable]
    targets = [places.work, *(found.real for found in writable)]
    agents = [places.work, *(found.real for found in writable if not found.link_in(targets))]
    for grant, found in resolved:
        if (link := found.link_in(targets)) and not within_any(found.real, agents):
            raise WorkspaceError(
                f"{grant.origin}: {link} is a link that an agent could have written\n"
                f"  if you mean to grant {found.real}, name that path"
            )
    return agents


def _check_flags(
    flags: Sequence[PathGrant], view: View, places: Places, warnings: list[str]
) -> None:
    """The flags as given, since another grant of the same path replaces one in the policy."""
    for grant in flags:
        real = resolve(grant.path).real
        if is_own(real, places):
            warnings.append(_not_the_hosts(grant))
        elif not grant.writable and view.can_write(real):
            raise WorkspaceError(
                f"{grant.origin}: {grant.path} is in a writable folder, and grants only add up\n"
                "  making part of a writable folder read-only is not supported"
            )


def _not_the_hosts(grant: PathGrant) -> str:
    return (
        f"{grant.origin}: {grant.path} is the sandbox's own, not the host's\n"
        "  to share something in it, name that file or folder"
    )


def _parts(grant: PathGrant, places: Places) -> list[PathGrant]:
    """The root is always the sandbox's own, so a grant of `/` is one of what it holds."""
    if grant.path != "/":
        return [grant]
    paths = ["/" + name for name in places.sides.names_in("/")]
    return [
        grant._replace(path=path)
        for path in paths
        if path not in _NOT_PART_OF_ROOT and not is_own(path, places)
        if places.sides.in_image(path) == places.sides.in_image("/")
    ]


def _mounts(
    grant: PathGrant, places: Places, home_source: str, agents: list[str], warnings: list[str]
) -> list[Mount]:
    if is_own(grant.path, places):
        return _own_mounts(grant, places, home_source, warnings)
    if places.sides.in_image(grant.path):
        return _image_mounts(grant, places)
    if places.allowed and places.allowed.omits(grant.path, grant.writable):
        return []
    found = resolve(grant.path)
    links = [Mount("link", path, text) for path, text in found.links.items()]
    for folder in (places.state, *places.private):
        if within(found.real, folder):
            raise WorkspaceError(f"{grant.origin}: Nacre's state in {folder} cannot be granted")
    if found.link_in(agents) or found.real == "/" or is_own(found.real, places):
        return links
    try:
        mode = os.stat(found.real).st_mode
    except OSError:
        return []  # as in OpenShell, a missing path is skipped
    if stat.S_ISSOCK(mode) or stat.S_ISBLK(mode):
        raise WorkspaceError(
            f"{grant.origin}: granting a host's socket or disk ({grant.path}) is not supported"
        )
    if stat.S_ISCHR(mode):
        kind = "device"
    else:
        kind = "system" if within_any(found.real, _SYSTEM) and not grant.writable else "user"
    return [*links, Mount(kind, found.real, found.real, grant.writable)]


def _image_mounts(grant: PathGrant, places: Places) -> list[Mount]:
    """Wherever the image's links lead, they select nothing of the host's."""
    sides = places.sides
    found = sides.resolve(grant.path)
    mounts = [Mount("link", path, text) for path, text in found.links.items()]
    if found.real != "/" and sides.mode(found.real):
        mounts.append(Mount("image", found.real, sides.locate(found.real), grant.writable))
    return [
        mount
        for mount in mounts
        if sides.in_image(mount.path) and not is_own(mount.path, places)
        if not within_any(mount.path, ("/dev", "/.nacre"))
    ]


def _own_mounts(
    grant: PathGrant, places: Places, home_source: str, warnings: list[str]
) -> list[Mount]:
    path, origin = grant.path, grant.origin
    if origin.line and path in (places.inner_home, "/dev") and not places.sides.image:
        warnings.append(_not_the_hosts(grant))
    if path == places.inner_home:
        return [Mount("home" if home_source else "tmpfs", path, home_source, True)]
    if (path, origin) == ("/proc", GPU):
        return [Mount("proc", path, "", True)]
    if within(path, "/proc") and grant.writable:
        warnings.append(f"{origin}: {path} stays read-only, or programs could rewrite each other")
    if path not in _OWN:
        return []
    return [Mount(_OWN[path], path, "", grant.writable and path != "/proc")]
