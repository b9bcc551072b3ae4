"""Destinations that the supervisor answers itself. They need no rule, and nothing is dialled."""

from typing import TYPE_CHECKING

from nacre._policy.barred import Barred

if TYPE_CHECKING:
    from nacre._supervisor.exchange import Exchange

RELAY = "192.0.0.8", 4318  # the address is reserved as a dummy, and never routed


class Own(Barred):
    @property
    def exchange(self) -> "type[Exchange]":
        if (self.host, self.port) == RELAY:
            from nacre._supervisor.traces import Traces

            return Traces
        from nacre._supervisor.inquiry import Inquiry

        return Inquiry
