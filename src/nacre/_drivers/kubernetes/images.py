"""A pod's image. A kubelet pulls it, and the gateway has only its name."""

from collections.abc import Collection

from nacre import _outbound
from nacre._drivers.spec import DriverError
from nacre._images.image import Image, ImageError, is_archive
from nacre._images.names import parse_name
from nacre._policy.addresses import parse_address

_NOWHERE = "/.nacre/none"  # as its root, so that no path of the image is taken for the host's


def unseen(reference: str, pull: bool, ports: Collection[int] | None) -> Image:
    """With `ports` it is anonymous, and cannot name another port of the node's loopback."""
    if is_archive(reference) or pull:
        what = "--pull" if pull else "an archive"
        raise DriverError(f"{what} with the kubernetes driver is not supported")
    try:  # where a short name leads is the node's to say
        registry = parse_name(reference, {"NACRE_REGISTRY": "any.invalid"}).host
    except ImageError as error:
        raise DriverError(f"{reference[:200]!r}: {error}") from None
    host, _, port = registry.rpartition(":")
    host, number = (host, int(port)) if port.isdigit() else (registry, 443)
    host = "127.0.0.1" if f".{host.rstrip('.')}".endswith(".localhost") else host.strip("[]")
    if (
        ports is not None
        and parse_address(host)
        and (why := _outbound.refusal(host, number, ports))
    ):
        raise DriverError(f"{reference}: {why}")
    return Image(reference, _NOWHERE, anonymous=ports is not None)
