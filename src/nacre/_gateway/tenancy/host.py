"""Judges by the allow-list. It reads the disk, and no answer tells what is outside the list."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from nacre._gateway.boundaries.limits import Exceeded
from nacre._gateway.boundaries.sides import sandbox_side
from nacre._gateway.config import Config
from nacre._gateway.errors import Denied
from nacre._gateway.runtime import Plan
from nacre._gateway.tenancy.config import HostAccess
from nacre._images.image import is_archive
from nacre._policy import hosts
from nacre._policy.flow import visible
from nacre._policy.model import Endpoint, PathGrant, Policy
from nacre._workspace.allowance import Allowance, allowance
from nacre._workspace.gpu import gpu_claims
from nacre._workspace.implicit import STANDARD_DEVICES, SYSTEM_FOLDERS
from nacre._workspace.paths import within, within_any
from nacre._workspace.places import NO_WORKDIR, SPARE_HOME, Places
from nacre._workspace.view import View, is_own

_MAX_SHOWN = 5
_SETTINGS = "/etc/nacre"
_MOUNTED_SECRETS = "/run/secrets", "/var/run/secrets"  # by an engine, and by Kubernetes


class Fault(NamedTuple):
    what: str
    setting: str  # that would allow it, if any
    origin: object = ""

    def __str__(self) -> str:
        fix = f"the setting host.{self.setting}" if self.setting else "no setting"
        where = f"{self.origin}: " if self.origin else ""
        return visible(f"{where}{self.what[:300]}: {fix} can allow that")


class Outside(Denied, Exceeded):
    def __init__(self, who: str, faults: Iterable[Fault]) -> None:
        lines = list(dict.fromkeys(map(str, faults)))
        if len(lines) > _MAX_SHOWN:
            lines[_MAX_SHOWN:] = [f"and {len(lines) - _MAX_SHOWN} more"]
        heading = f"{who} has more of the gateway's host than the gateway allows other people"
        super().__init__("HostNotAllowed", heading, lines)


def require(who: str, faults: Iterable[Fault]) -> None:
    if found := list(faults):
        raise Outside(who, found)


class AllowList:
    def __init__(self, config: Config, folder: Path) -> None:
        self.settings = given = config.host or HostAccess()
        self._drivers = {config.driver, *given.drivers}
        self._middleware = {"openshell/regex", *given.middleware}
        self._middleware |= {service.name for service in config.middleware}
        read_only, read_write = (
            ["/" + os.path.normpath(path).lstrip("/") for path in paths]
            for paths in (given.read_only, given.read_write)
        )
        self._files = allowance([*SYSTEM_FOLDERS, *read_only], [*STANDARD_DEVICES, *read_write])
        secrets = map(os.path.expanduser, (*_secret_files(config), *_MOUNTED_SECRETS))
        named = [str(folder / path) for path in secrets]
        self._secrets = sorted(set(map(_to_hide, named)))
        home = os.path.realpath(os.path.expanduser("~"))
        self._home = [] if any(within(path, home) for path in self._files.readable) else [home]

    def private(self, guests: bool) -> list[str]:
        """To hide. The account's home is, from guests, unless the list names something in it."""
        return list(filter(os.path.exists, (*self._secrets, *(self._home if guests else ()))))

    def files(self, gpu: bool) -> Allowance:
        readable, writable, links = self._files
        more = gpu_claims() if gpu else []
        readable += tuple(grant.path for grant in more)
        return Allowance(readable, (*writable, *(g.path for g in more if g.writable)), links)

    def lists_image(self, reference: str) -> bool:
        folder, slash, last = reference.partition("@")[0].rpartition("/")
        name = folder + slash + last.partition(":")[0]
        return any(
            entry in (reference, name) or (entry.endswith("/") and name.startswith(entry))
            for entry in self.settings.images
            if not is_archive(reference)
        )

    def placement(self, driver: str, gpu: bool, image: str, anonymous: bool) -> Iterator[Fault]:
        """`image` is empty if it is the gateway's own choice."""
        if driver not in self._drivers:
            yield Fault(f"the driver {driver}", "drivers")
        if gpu and not self.settings.gpus:
            yield Fault("GPUs", "gpus")
        if is_archive(image):
            yield Fault(f"the archive {image}", "")
        elif image and not (anonymous or self.lists_image(image)):
            yield Fault(f"the gateway's own copy of {image}", "images")

    def middleware(self, policy: Policy) -> Iterator[Fault]:
        """A package's code gets its config on the host, and may take that for a file or a URL."""
        for entry in policy.middlewares:
            if entry.middleware not in self._middleware:
                yield Fault(f"the middleware {entry.middleware}", "middleware", entry.origin)

    def endpoints(self, endpoints: Iterable[Endpoint]) -> Iterator[Fault]:
        """Any other name or address of the host is found out when it is dialled."""
        for endpoint in endpoints:
            for port in endpoint.ports if endpoint.host.lower() in hosts.HOST_ALIASES else ():
                if port not in self.settings.ports:
                    yield Fault(hosts.join(endpoint.host, port), "ports", endpoint.origin)

    def paths(self, grants: Iterable[PathGrant], places: Places | None = None) -> Iterator[Fault]:
        places, files = places or Places(NO_WORKDIR, SPARE_HOME, ""), self._files
        for path, writable, origin in grants:
            if is_own(path, places) or files.omits(path, writable):
                continue
            if not files.holds(path, writable):
                yield _path_fault(path, writable, origin)
            elif not files.admits(path, writable):
                yield Fault(f"following a link in {path}", "", origin)

    def plan(self, plan: Plan) -> Iterator[Fault]:
        """Its effective policy. Without `plan.allowed`, less what its owner gave it otherwise."""
        side = sandbox_side(plan._replace(gpu=False))
        policy, profiles = side.subject.policy, side.subject.profiles
        yield from self.endpoints(e for rule in policy.rules for e in rule.endpoints)
        grants = [g for g in (*policy.paths, *side.added) if plan.allowed or g in plan.policy.paths]
        yield from self.paths(grants, side.places)
        for profile in profiles if plan.allowed and plan.host else ():
            if any(item.stored or item.endpoints for item in profile.credentials):
                yield Fault("a login of the gateway's own user", "", f"provider {profile.id}")

    def view(self, plan: Plan, view: View) -> Iterator[Fault]:
        """What a sandbox was started with, perhaps under other settings."""
        for mount in view.beyond(plan.allowed) if plan.allowed else ():
            yield _path_fault(mount.path, mount.writable, "as it runs")
        for path in map(os.path.realpath, plan.private):
            inside = any(mount.from_host and within(mount.path, path) for mount in view.mounts)
            if (inside or view.shows(path)) and not within_any(path, view.hidden):
                yield Fault("a file that the gateway keeps to itself", "", "as it runs")


def _path_fault(path: str, writable: bool, origin: object) -> Fault:
    verb, setting = ("writing", "read_write") if writable else ("reading", "read_only")
    return Fault(f"{verb} {path}", setting, origin)


def _to_hide(secret: str) -> str:
    """A mask does not outlast a file that is replaced, so a folder that is only ours goes whole."""
    folder = os.path.dirname(secret)
    if os.path.islink(f"{folder}/..data"):  # a Kubernetes Secret
        return folder
    return _SETTINGS if within(secret, _SETTINGS) else secret


def _secret_files(settings: object) -> Iterator[str]:
    """Any table of the settings may have `secret_files`, named from the gateway's folder."""
    if isinstance(settings, msgspec.Struct):
        yield from filter(None, getattr(settings, "secret_files", ()))
        settings = msgspec.structs.astuple(settings)
    for part in settings if isinstance(settings, tuple | list) else ():
        yield from _secret_files(part)
