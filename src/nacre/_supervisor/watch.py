"""Holds what happens against the policy's tripwires."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from nacre._audit.event import Event, Flow
from nacre._policy.decide import Denial
from nacre._policy.tripwires import Denied, Trip, destination_trip

if TYPE_CHECKING:
    from nacre._supervisor.service import Service

QUARANTINED = Denial("quarantined", "the sandbox is quarantined")


class Watch:
    def __init__(self, service: "Service") -> None:
        self.trip: Trip | None = None
        self.on_trip: Callable[[], None] = lambda: None  # cuts the sandbox off before it returns
        self.alert = True  # what a change of settings refuses is not the agent's doing
        self._service = service
        self._denied = Denied()

    @property
    def isolated(self) -> bool:
        return bool(self.trip) or self._service.settings.quarantined

    def lift(self) -> None:
        self.trip, self._denied = None, Denied()

    def destination(self, flow: Flow, resolved: str = "") -> None:
        wires = self._service.settings.policy.quarantine
        self.spring(destination_trip(wires, flow.host, resolved), Event(flow, "denied"))

    def record(self, event: Event) -> None:
        """Records something that was refused."""
        self._service.record(event)
        if event.outcome == "denied" and self.alert and not self.isolated:
            wires = self._service.settings.policy.quarantine
            self.spring(self._denied.add(wires, time.monotonic()), event)

    def spring(self, trip: Trip | None, cause: Event) -> None:
        if not trip or self.isolated:
            return
        self.trip = trip
        explanation = f"{trip.reason}, which trips quarantine.{trip.wire}"
        self._service.record(
            cause._replace(
                outcome="quarantined",
                rule="quarantine",
                error=trip.wire,
                reason=trip.reason,
                explanation=explanation,
                fix="",
            )
        )
        self.on_trip()
