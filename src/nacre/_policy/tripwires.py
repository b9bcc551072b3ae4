"""What sets off the tripwires of a policy's `quarantine` section. No I/O, and no clock."""

from collections import deque
from ipaddress import ip_network
from typing import NamedTuple

from nacre._policy import addresses, hosts
from nacre._policy.model import Quarantine

METADATA_NAMES = ("metadata.google.internal", "metadata.goog", "instance-data.ec2.internal")
METADATA_NETWORKS = (
    ip_network("169.254.0.0/16"),  # most clouds', and their containers' credential services
    ip_network("100.100.100.200/32"),  # Alibaba
    ip_network("fd00:ec2::/32"),  # AWS
    ip_network("fd20:ce::254/128"),  # Google
)


class Trip(NamedTuple):
    wire: str  # the field's name
    reason: str


def is_metadata(host: str) -> bool:
    """Whether a name or an address is that of a cloud's metadata service."""
    address = addresses.parse_address(hosts.literal(host) or "")
    if address is None:
        return host.lower().removesuffix(".") in METADATA_NAMES
    return any(addresses.reached(address) in network for network in METADATA_NETWORKS)


def destination_trip(wires: Quarantine, host: str, resolved: str = "") -> Trip | None:
    """For a connection to `host`, allowed or not, and again for each address that it leads to."""
    if not (wires.metadata_address and is_metadata(resolved or host)):
        return None
    place = f"{host} resolves to {resolved}, which" if resolved else host
    return Trip("metadata_address", f"{place} is a metadata address")


def placeholder_trip(provider: str, place: str) -> Trip:
    reason = f"the placeholder of provider '{provider}' was sent to {place}, where it is not bound"
    return Trip("misdirected_placeholder", reason)


class Denied:
    """The times of the latest denials."""

    def __init__(self) -> None:
        self._times: deque[float] = deque()

    def add(self, wires: Quarantine, now: float) -> Trip | None:
        if not wires.denial_burst:
            return None
        (count, seconds), times = wires.denial_burst, self._times
        times.append(now)
        while len(times) > count or now - times[0] > seconds:
            times.popleft()
        if len(times) < count:
            return None
        reason = f"{count} denials came within {seconds} s" if count > 1 else "something was denied"
        return Trip("denial_burst", reason)
