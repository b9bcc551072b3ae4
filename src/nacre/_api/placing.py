"""Where and how a sandbox runs, in the words of OpenShell's messages."""

import os
from typing import Any

from nacre._api import pb
from nacre._images.image import is_archive

NOT_STARTED = "CommandNotStarted"  # a reason for the phase Error


def driver_config(driver: str | dict[str, Any] | None) -> dict[str, Any] | None:
    """It is keyed by a driver's name, so its one key chooses the driver."""
    return ({driver: {}} if isinstance(driver, str) else driver) if driver else None


def driver_in(message: pb.SandboxTemplate | pb.SandboxWorkloadTemplateSpec) -> str:
    return next(iter(message.driver_config.fields), "")


def absolute(image: str | None) -> str:
    """The gateway does not know the caller's folder."""
    if image and is_archive(image):
        return os.path.join(os.getcwd(), os.path.expanduser(image).removeprefix("./"))
    return image or ""


def place(
    spec: pb.SandboxSpec, driver: str | dict[str, Any] | None, image: str | None, gpu: bool
) -> None:
    if image:
        spec.template.image = image
    if config := driver_config(driver):
        spec.template.driver_config.update(config)
    if gpu:
        spec.resource_requirements.gpu.SetInParent()


def not_started(sandbox: pb.Sandbox) -> bool:
    return any((c.type, c.reason) == ("Ready", NOT_STARTED) for c in sandbox.status.conditions)
