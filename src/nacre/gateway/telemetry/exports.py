"""What is sent to the collector."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nacre.gateway.state import Gateway


class Telemetry:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway

    async def open(self) -> None:
        pass

    async def close(self) -> None:
        pass
