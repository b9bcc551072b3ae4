"""Sightings from a trusted run: what passed only because the run was learning."""

import socket
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from nacre._audit.event import Event
from nacre._authoring.draft import Draft, draft
from nacre._authoring.effective import credentialed
from nacre._authoring.sightings import MAX_SIGHTINGS, Sighting, Sightings
from nacre._policy.learning import LEARNING, is_public
from nacre._prover.subject import Subject

_LOOK_UPS_AT_ONCE = 16


class Learner:
    """A sink. Run the sandbox under `policy`, and then ask for the draft."""

    def __init__(self, effective: Subject) -> None:
        endpoints = [endpoint for rule in effective.policy.rules for endpoint in rule.endpoints]
        names = {e.host for e in endpoints if e.protocol == "rest" and "*" not in e.host}
        internal = _not_public(names - {""})
        kept = [
            *credentialed(effective),
            *(e for e in endpoints if e.allowed_ips or e.host in internal),
            *(e for e in endpoints if e.inspected and e.protocol != "rest"),
        ]
        self.policy = effective.policy._replace(learning=tuple(kept))
        self._effective = effective._replace(policy=self.policy)
        self._sightings = Sightings()
        self._troubled: set[Sighting] = set()
        self._open = True

    def record(self, event: Event) -> None:
        if not self._open:
            return
        seen = Sighting.of(event)
        if event.outcome in ("allowed", "audited") and event.rule == LEARNING:
            self._sightings.add(seen._replace(detail=""))
        elif event.outcome in ("denied", "failed"):
            if len(self._troubled) < MAX_SIGHTINGS:
                self._troubled.add(Sighting(*seen[:3]))
            if event.outcome == "denied" or not event.method:
                self._sightings.leave_out(seen, event.reason)

    def flush(self) -> None:
        """Nothing is written before the end."""

    def draft(self) -> Draft:
        self._open = False
        sightings = self._sightings
        for connection in self._troubled:  # or one that never worked would get "any traffic"
            sightings.counts.pop(connection, None)
        # A rule that names a host reaches internal addresses too, and a connection is recorded
        # before its address is checked.
        places = {(seen.host, seen.port) for seen in list(sightings.counts)}
        internal = _not_public({host for host, _ in places})
        why = "it has no address, or one that is not public"
        sightings.drop({place: why for place in places if place[0] in internal})
        return draft(sightings, self._effective)


def _not_public(names: Collection[str]) -> set[str]:
    def public(name: str) -> bool:
        try:
            found = socket.getaddrinfo(name.encode(), None, type=socket.SOCK_STREAM)
        except (OSError, ValueError):
            return False
        return all(is_public(str(row[4][0])) for row in found)

    with ThreadPoolExecutor(_LOOK_UPS_AT_ONCE) as pool:
        return {name for name, ok in zip(names, pool.map(public, names), strict=True) if not ok}
