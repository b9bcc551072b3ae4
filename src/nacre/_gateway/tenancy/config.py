"""`[host]` and `[quota]` in the gateway's settings."""

import os
from typing import Annotated

import msgspec

from nacre._drivers.limits import parse_limits
from nacre._drivers.spec import DriverError
from nacre._drivers.table import DRIVERS

_Port = Annotated[int, msgspec.Meta(ge=1, le=65535)]
_Count = Annotated[int, msgspec.Meta(ge=0)] | None
_Quantity = str | int | float | None


class HostAccess(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What guests may have, beyond what a default sandbox needs."""

    read_only: tuple[str, ...] = ()
    read_write: tuple[str, ...] = ()
    ports: tuple[_Port, ...] = ()
    drivers: tuple[str, ...] = ()
    gpus: bool = False
    images: tuple[str, ...] = ()  # fetched as the gateway's own user
    middleware: tuple[str, ...] = ()  # of installed packages
    aws_keys: bool = False  # those in the gateway's environment

    def __post_init__(self) -> None:
        for path in (*self.read_only, *self.read_write):
            if not path.startswith("/") or {"\0", "*"} & set(path) or ".." in path.split("/"):
                raise ValueError(f"{path!r} is not an absolute path without '..' and '*'")
        if "/" in map(os.path.realpath, self.read_write):
            raise ValueError("/ cannot be in `read_write`")
        if not set(self.drivers) <= set(DRIVERS):
            raise ValueError(f"each of `drivers` is one of {', '.join(DRIVERS)}")
        if not all(image and "*" not in image for image in self.images):
            raise ValueError("each of `images` is a name, or the start of names that ends in /")


class Quota(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    sandboxes: _Count = None
    running: _Count = None
    cpu: _Quantity = None
    memory: _Quantity = None
    gpus: _Count = None
    providers: _Count = None
    profiles: _Count = None
    templates: _Count = None
    default_cpu: _Quantity = None  # of a sandbox that states no limit, where `cpu` is set
    default_memory: _Quantity = None

    def __post_init__(self) -> None:
        for cpu, memory in (self.cpu, self.memory), (self.default_cpu, self.default_memory):
            try:
                parse_limits(*(None if n is None else str(n) for n in (cpu, memory, None)))
            except DriverError as error:
                raise ValueError(str(error).removeprefix("--")) from None


_USUAL = Quota(providers=1000, profiles=1000, templates=1000, default_cpu=1, default_memory="2Gi")


class Quotas(Quota, frozen=True):
    workspaces: dict[str, Quota] = {}

    def __post_init__(self) -> None:
        super().__post_init__()
        for total in ("cpu", "memory"):
            for layer in (self, *self.workspaces.values()):
                above_or_below = self.workspaces.values() if layer is self else [self]
                counted = any(getattr(each, total) for each in (layer, *above_or_below))
                if getattr(layer, f"default_{total}") and not counted:
                    raise ValueError(f"`default_{total}` has no effect without `{total}`")

    def of(self, workspace: str) -> Quota:
        """What belongs to no workspace has only the usual limits."""
        layers = [_USUAL, self, self.workspaces.get(workspace, Quota())] if workspace else [_USUAL]
        given = ((n, getattr(layer, n)) for layer in layers for n in Quota.__struct_fields__)
        return Quota(**{name: value for name, value in given if value is not None})
