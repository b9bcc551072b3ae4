"""What programs were seen to ask for, counted and bounded. All of it is an agent's to choose."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from nacre._audit.event import Event
from nacre._authoring.paths import is_canonical, path_pattern
from nacre._policy import hosts
from nacre._policy.addresses import CONTROL_PLANE_PORTS
from nacre._policy.learning import is_public

MAX_SIGHTINGS = 20_000  # past it, as many again are kept if their ids are not all that is new
MAX_NOTES = 100
_MAX_SHOWN = 200
_MAX_BINARY = 1024


class Sighting(NamedTuple):
    binary: str
    host: str
    port: int
    method: str = ""  # empty for a connection
    path: str = ""
    detail: str = ""  # what a body asked for

    def __str__(self) -> str:
        words = self.method, hosts.join(self.host, self.port) + self.path, self.detail
        return f"{self.binary[:_MAX_SHOWN]} → {' '.join(filter(None, words))[:_MAX_SHOWN]}"

    @classmethod
    def of(cls, event: Event) -> "Sighting":
        flow = event.flow
        return cls(flow.binary, flow.host, flow.port, event.method, event.path, event.detail)


class Sightings:
    def __init__(self) -> None:
        self.counts: dict[Sighting, int] = {}
        self._shapes: set[Sighting] = set()
        self._notes: dict[str, None] = {}
        self._unlisted = False

    def add(self, sighting: Sighting) -> None:
        if sighting in self.counts:
            self.counts[sighting] += 1
        elif fault := _fault(sighting):
            self.leave_out(sighting, fault)
        else:
            shape = sighting._replace(path=path_pattern(sighting.path))
            if len(self.counts) < MAX_SIGHTINGS * (1 if shape in self._shapes else 2):
                self._shapes.add(shape)
                self.counts[sighting] = 1
            elif shape not in self._shapes:
                self.leave_out("the rest", f"there are over {MAX_SIGHTINGS} different requests")

    def leave_out(self, what: object, why: str) -> None:
        note = f"{what}: {why[:_MAX_SHOWN]}"
        if len(self._notes) < MAX_NOTES:
            self._notes[note] = None
        elif note not in self._notes:
            self._unlisted = True

    def drop(self, places: Mapping[tuple[str, int], str]) -> None:
        """Forget all that was seen at these hosts and ports, each for its reason."""
        for seen in list(self.counts):
            if why := places.get((seen.host, seen.port)):
                del self.counts[seen]
                self.leave_out(hosts.join(seen.host, seen.port), why)

    @property
    def left_out(self) -> list[str]:
        return [*self._notes, *(["and more"] if self._unlisted else [])]


def _fault(seen: Sighting) -> str:
    """Why no rule should be written for it, whatever the policy."""
    binary, host, port, method, path, _ = seen
    # A log has what is unprintable as an escape, so a backslash may stand for anything.
    if not (binary.startswith("/") and binary.isprintable() and "\\" not in binary):
        return "the program has no path that a rule can name"
    if len(binary) > _MAX_BINARY:
        return f"the program's path is over {_MAX_BINARY} characters long"
    if not 0 < port < 65536 or not (hosts.is_name(host) or hosts.literal(host) == host):
        return "this is not a host and port"
    if host in hosts.HOST_ALIASES or (hosts.literal(host) and not is_public(host)):
        return "this is not a public address"
    if port in CONTROL_PLANE_PORTS:
        return f"the port belongs to {CONTROL_PLANE_PORTS[port]}"
    if (method or path) and not (re.fullmatch("[A-Z][A-Z_-]{0,19}", method) and is_canonical(path)):
        return "this is not a method and a path"
    return ""
