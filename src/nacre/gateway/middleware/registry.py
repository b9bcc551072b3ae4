"""The middleware services that the settings name."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nacre.gateway.state import Gateway


class Middlewares:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway

    async def open(self) -> None:
        pass

    async def close(self) -> None:
        pass
