"""What a sandbox may use of the machine, and the quantities that say so."""

import re
from typing import NamedTuple

from nacre._drivers.spec import DriverError

COUNTED = "  the workspace's quota counts on that limit, so the sandbox is not started"

_DECIMAL = {suffix: 1000**power for power, suffix in enumerate(("", *"kMGTP"))}
_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTP", 1)}


class Limits(NamedTuple):
    """0 is no limit."""

    cpu: int = 0  # thousandths of a core
    memory: int = 0  # bytes
    pids: int = 0  # processes and threads


class _Kind(NamedTuple):
    units: dict[str, int]
    least: str
    most: str
    examples: str


# The kernel counts no less than 1 ms of CPU in each 100, and hands out at most 2**22 ids.
_KINDS = {
    "cpu": _Kind({"": 1000, "m": 1}, "10m", "100000", "a number of cores, such as 2, 2.5 or 500m"),
    "memory": _Kind(_DECIMAL | _BINARY | {"K": 1000}, "4Mi", "1Pi", "a size, such as 512Mi or 8G"),
    "pids": _Kind({"": 1}, "1", "4194304", "a whole number, such as 512"),
}


def parse_limits(cpu: str | None, memory: str | None, pids: str | None) -> Limits:
    return Limits(_limit("cpu", cpu), _limit("memory", memory), _limit("pids", pids))


def _limit(name: str, given: str | None) -> int:
    if given is None:
        return 0
    kind = _KINDS[name]
    value = _quantity(given.strip(), kind)
    if value < 0:
        raise DriverError(f"--{name} {given}: give {kind.examples}")
    if not _quantity(kind.least, kind) <= value <= _quantity(kind.most, kind):
        raise DriverError(f"--{name} {given}: the limit must be from {kind.least} to {kind.most}")
    return value


def _quantity(text: str, kind: _Kind) -> int:
    """Rounded down, or negative if it is none."""
    found = re.fullmatch(r"(?=\.?[0-9])([0-9]{0,30})(?:\.([0-9]{1,30}))?([A-Za-z]*)", text)
    if not found or found[3] not in kind.units or (found[2] and kind.units[found[3]] == 1):
        return -1
    fraction = found[2] or ""
    return int(found[1] + fraction) * kind.units[found[3]] // int("1" + "0" * len(fraction))
