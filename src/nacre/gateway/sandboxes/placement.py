"""Which driver runs a new sandbox, and on which image."""

import asyncio
import concurrent.futures
import contextlib
import os
import threading
from collections.abc import Callable, Mapping

import msgspec

from nacre.api import pb
from nacre.api.placing import driver_in
from nacre.drivers import table
from nacre.drivers.spec import DriverError
from nacre.gateway.errors import Denied, FailedPrecondition, Invalid, NotSupported
from nacre.gateway.requests import only
from nacre.gateway.rpc import Call
from nacre.gateway.sandboxes.spec import checked_path
from nacre.images.image import Image, is_archive
from nacre.images.progress import Progress

Tell = Callable[[pb.ImageProgress], object]


class Placement(msgspec.Struct, frozen=True):
    """As it was asked for. What is empty is left to the gateway's settings."""

    driver: str = ""
    image: str = ""
    gpu: bool = False


def checked_placement(
    call: Call,
    holder: pb.SandboxTemplate | pb.SandboxWorkloadTemplateSpec,
    image: str,
    resources: pb.ResourceRequirements | pb.SandboxResources,
) -> Placement:
    entries = list(holder.driver_config.fields.values())
    if len(entries) > 1 or any(not e.HasField("struct_value") or e.struct_value for e in entries):
        raise NotSupported('a driver_config that does more than name a driver, as {"vm": {}} does,')
    only(resources.gpu)
    if is_archive(checked_path(image)):
        if not call.caller.local:
            raise Denied("only a caller on the gateway's Unix socket can name an archive")
        if not os.path.isabs(image):
            raise Invalid("an archive must be named by its absolute path")
    asked = Placement(driver_in(holder), image, resources.HasField("gpu"))
    _require(asked.driver or table.NATIVE, asked.gpu)
    return asked


async def settled(
    call: Call,
    asked: Placement,
    caller: Mapping[str, str],
    tell: Tell | None,
    pull: bool,
    ports: tuple[int, ...] | None,
) -> tuple[str, Image | None]:
    """The driver, and the image, which is in the cache from then on. With `ports`, anonymous."""
    config = call.gateway.config
    driver, reference = asked.driver or config.driver, asked.image or config.image
    _require(driver, asked.gpu)
    if not (reference or table.DRIVERS[driver].needs_image):
        return driver, None
    if is_archive(reference):
        reference = os.path.join(call.gateway.folder, os.path.expanduser(reference))
    found: concurrent.futures.Future[Image | None] = concurrent.futures.Future()
    environ, progress = {**os.environ, **caller}, _Relay(tell)

    def fetch() -> None:
        try:
            image = table.find_image(driver, reference or None, environ, progress, pull, ports)
            found.set_result(image)
        except Exception as error:
            found.set_exception(error)

    # It outlasts a caller who gives up, and holds up neither the gateway's threads nor its end.
    found.set_running_or_notify_cancel()
    threading.Thread(target=fetch, daemon=True).start()
    try:
        return driver, await asyncio.wrap_future(found)
    except DriverError as error:
        raise FailedPrecondition(str(error)) from None


def _require(driver: str, gpu: bool) -> None:
    try:
        table.require(driver, gpu)
    except DriverError as error:
        raise Invalid(str(error)) from None


class _Relay(Progress):
    """From the fetching thread to the loop."""

    def __init__(self, tell: Tell | None) -> None:
        super().__init__(lambda _: None)
        self._tell, self._loop, self._percent = tell, asyncio.get_running_loop(), 0

    def step(self, text: str) -> None:
        self._send(pb.ImageProgress(step=text))

    def count(self, done: int, total: int) -> None:
        if (percent := min(100 * done // max(total, 1), 100)) != self._percent:
            self._send(pb.ImageProgress(percent=percent))

    def _send(self, news: pb.ImageProgress) -> None:
        self._percent = news.percent
        with contextlib.suppress(RuntimeError):  # the gateway is ending
            if self._tell:
                self._loop.call_soon_threadsafe(self._tell, news)
