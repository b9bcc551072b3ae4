"""The drivers that `--driver` names, and all that their callers do differently for each."""

import functools
import os
from collections.abc import Collection, Iterator, Mapping

from nacre._drivers.spec import KEPT_ELSEWHERE, DriverError, Spec
from nacre._hints import NamedTuple
from nacre._images.image import Image, ImageError, default_reference
from nacre._images.progress import Progress
from nacre._workspace.places import cache_folder


class Driver(NamedTuple):
    package: str  # in `nacre._drivers`
    needs_image: bool
    has_gpus: bool


NATIVE = "native"  # the only one whose limits and GPU devices its caller prepares
KUBERNETES = "kubernetes"  # the only one that needs a gateway, and has no launcher
DRIVERS = {
    NATIVE: Driver("native", needs_image=False, has_gpus=True),
    "docker": Driver("container", needs_image=True, has_gpus=True),
    "podman": Driver("container", needs_image=True, has_gpus=True),
    "vm": Driver("vm", needs_image=False, has_gpus=False),
    KUBERNETES: Driver("kubernetes", needs_image=True, has_gpus=True),
}


def require(driver: str, gpu: bool = False) -> None:
    if driver not in DRIVERS:
        raise DriverError(f"the driver {driver!r} is not supported: use {', '.join(DRIVERS)}")
    if gpu and not DRIVERS[driver].has_gpus:
        raise DriverError(f"--gpu with the {driver} driver is not supported")


def find_image(
    driver: str,
    reference: str | None,
    environ: Mapping[str, str],
    progress: Progress,
    pull: bool = False,
    ports: Collection[int] | None = None,
) -> Image | None:
    """With `ports` it is anonymous, as in `images.cache.obtain`, and so never an engine's own."""
    if reference is None and not DRIVERS[driver].needs_image:
        return None
    reference = default_reference(environ) if reference is None else reference
    if driver == KUBERNETES:
        from nacre._drivers.kubernetes.images import unseen

        return unseen(reference, pull, ports)
    from nacre._images.cache import obtain

    get = functools.partial(obtain, ports=ports)
    if DRIVERS[driver].package == "container" and ports is None:
        from nacre._drivers.container import images

        get = functools.partial(images.obtain, driver)
    try:
        return get(reference, cache_folder(environ), environ, progress, pull)
    except ImageError as error:
        raise DriverError(str(error)) from None


def more_layout(driver: str, spec: Spec, environ: Mapping[str, str]) -> dict[str, object]:
    """What this driver's launcher is told beside the native layout."""
    require(driver, spec.gpu)
    if DRIVERS[driver].package == "container":
        from nacre._drivers.container.settings import container_field

        field = container_field(driver, spec, environ)
        return {"container": field, "elsewhere": "supervisor_image" in field}
    if DRIVERS[driver].package == "vm":
        from nacre._drivers.limits import Limits
        from nacre._drivers.vm.machine import machine_field

        return {"machine": machine_field(spec, spec.limits or Limits(), environ)}
    return {}


def require_limits(driver: str, spec: Spec, environ: Mapping[str, str]) -> None:
    """Refuses those that an engine would ignore."""
    if DRIVERS[driver].package == "container" and spec.limits:
        from nacre._drivers.container import settings

        settings.require_limits(driver, spec.limits, environ)


def remove_kept(layer: str) -> None:
    """What a driver keeps on another machine for the sandbox that has this layer."""
    if os.path.exists(f"{layer}/{KEPT_ELSEWHERE}"):
        from nacre._drivers.container import volumes

        volumes.remove_kept(layer)


def check(driver: str, environ: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """(ok, warn or FAIL; a line) for each thing that it needs beyond the native driver."""
    if DRIVERS[driver].package == "container":
        from nacre._drivers.container import settings

        yield from settings.check(driver, environ)
    if DRIVERS[driver].package == "vm":
        from nacre._drivers.vm import machine

        yield from machine.check(environ)
