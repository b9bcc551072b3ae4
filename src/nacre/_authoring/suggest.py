"""Sightings from a run's denials. No name is looked up: a query would carry it to its author."""

from collections.abc import Iterable

from nacre._audit.event import Event
from nacre._authoring.sightings import Sighting, Sightings
from nacre._policy import hosts
from nacre._policy.denials import POLICY_DENIED, SSRF_DENIED

MAX_REFUSED_PLACES = 10_000


def denials(events: Iterable[Event]) -> Sightings:
    sightings, internal = Sightings(), set[tuple[str, int]]()
    for event in events:
        if event.outcome != "denied":
            continue
        seen = Sighting.of(event)
        if event.error == SSRF_DENIED and len(internal) < MAX_REFUSED_PLACES:
            internal.add((seen.host, seen.port))
        if event.error != POLICY_DENIED or event.reason.endswith("blocked by deny rule"):
            sightings.leave_out(seen, event.reason)
        elif hosts.is_private_name(seen.host):  # a rule that names it reaches internal addresses
            sightings.leave_out(seen, "this is not a public name")
        else:
            sightings.add(seen)
    sightings.drop(dict.fromkeys(internal, "its address was refused"))
    return sightings
