"""The call that opens the console."""

import asyncio
import importlib
from typing import TYPE_CHECKING

from nacre._api import pb
from nacre._gateway.console.logins import LINK_SECONDS
from nacre._gateway.errors import Denied
from nacre._gateway.rpc import Call, Routes
from nacre._gateway.sandboxes.record import SandboxRecord

if TYPE_CHECKING:
    from nacre._gateway.console.own import OwnSite
    from nacre._gateway.console.team import TeamSite
    from nacre._gateway.state import Gateway

_PUSH_SECONDS = 10


class Console:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        self._opening = asyncio.Lock()
        self._site: OwnSite | None = None
        self._team: TeamSite | None = None

    @property
    def ports(self) -> list[int]:
        return [self._site.port] if self._site else []

    async def start(self) -> None:
        if settings := self._gateway.config.console:
            from nacre._gateway.console.team import TeamSite

            self._team = TeamSite(self._gateway, settings)

    async def open(self) -> "OwnSite":
        gateway = self._gateway
        async with self._opening:
            if not self._site:
                # It loads a web framework, and other calls should not wait for that.
                own = await asyncio.to_thread(importlib.import_module, f"{__package__}.own")
                self._site = own.OwnSite(gateway)
                everyone = await gateway.store.all(SandboxRecord, None)
                await gateway.sandboxes.push(everyone).wait(_PUSH_SECONDS)
        assert self._site
        return self._site

    async def close(self) -> None:
        for site in filter(None, (self._site, self._team)):
            await site.close()


async def open_console(call: Call, request: pb.OpenConsoleRequest) -> pb.OpenConsoleResponse:
    if not call.caller.local:
        if team := call.gateway.config.console:
            return pb.OpenConsoleResponse(url=team.url)
        raise Denied(
            "the console is served only on the gateway's own machine\n"
            "  run `nacre console --tunnel` there, as the gateway's user"
        )
    site = await call.gateway.console.open()
    token = site.logins.invite(call.caller, request.same_user)
    url, tunnel_url = (f"{origin}/#login={token}" for origin in site.origins)
    return pb.OpenConsoleResponse(url=url, tunnel_url=tunnel_url, expires_in_seconds=LINK_SECONDS)


ROUTES: Routes = {"OpenConsole": open_console}
