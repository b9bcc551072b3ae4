"""Which driver runs a new sandbox, and on which image."""

import asyncio
import concurrent.futures
import contextlib
import os
import threading
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from google.protobuf import json_format

from nacre._api import pb
from nacre._api.placing import driver_in
from nacre._drivers import table
from nacre._drivers.kubernetes.config import PodChoices
from nacre._drivers.spec import DriverError
from nacre._gateway.errors import Denied, FailedPrecondition, Invalid, NotSupported
from nacre._gateway.requests import only
from nacre._gateway.rpc import Call
from nacre._gateway.sandboxes.spec import checked_path
from nacre._images.image import Image, is_archive
from nacre._images.progress import Progress

_MAX_CONFIG_BYTES = 1 << 16
Tell = Callable[[pb.ImageProgress], object]


class Placement(msgspec.Struct, frozen=True):
    """As it was asked for. What is empty is left to the gateway's settings."""

    driver: str = ""
    image: str = ""
    gpu: bool = False
    pod: PodChoices | None = None


class _OfKubernetes(msgspec.Struct, forbid_unknown_fields=True):
    pod: PodChoices | None = None


def driver_words(driver: str, pod: PodChoices | None) -> str | dict[str, Any]:
    """For `driver_config`, as they were asked for."""
    return {driver: {"pod": msgspec.json.decode(msgspec.json.encode(pod))}} if pod else driver


def checked_placement(
    call: Call,
    holder: pb.SandboxTemplate | pb.SandboxWorkloadTemplateSpec,
    image: str,
    resources: pb.ResourceRequirements | pb.SandboxResources,
) -> Placement:
    try:
        driver, entries = driver_in(holder), json_format.MessageToDict(holder.driver_config)
    except ValueError:
        raise Invalid("driver_config holds a number that is not finite") from None
    pod = _pod_choices(call, entries.pop(driver)) if driver == table.KUBERNETES else None
    if len(holder.driver_config.fields) > 1 or any(entry != {} for entry in entries.values()):
        raise NotSupported('a driver_config that does more than name a driver, as {"vm": {}} does,')
    only(resources.gpu)
    if is_archive(checked_path(image)):
        if not call.caller.local:
            raise Denied("only a caller on the gateway's Unix socket can name an archive")
        if not os.path.isabs(image):
            raise Invalid("an archive must be named by its absolute path")
    asked = Placement(driver, image, resources.HasField("gpu"), pod)
    _require(asked.driver or table.NATIVE, asked.gpu)
    return asked


def _pod_choices(call: Call, given: object) -> PodChoices | None:
    if not (config := call.gateway.config.kubernetes):
        raise FailedPrecondition(
            "the kubernetes driver needs [kubernetes] in the gateway's settings"
        )
    if len(msgspec.json.encode(given)) > _MAX_CONFIG_BYTES:
        raise Invalid(f"driver_config is over {_MAX_CONFIG_BYTES} bytes")
    try:
        config.admit(pod := msgspec.convert(given, _OfKubernetes, strict=False).pod)
    except msgspec.ValidationError as error:
        raise Invalid(f"driver_config.kubernetes: {error}") from None
    except DriverError as error:
        raise Denied(str(error)) from None
    return pod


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
