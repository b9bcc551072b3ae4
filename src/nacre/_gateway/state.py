"""What the parts of a running gateway share."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine, Mapping
from pathlib import Path
from typing import Any, TypeVar

from nacre._gateway.access.workspaces import Workspaces
from nacre._gateway.advisor.desk import Advisor
from nacre._gateway.cipher import Cipher
from nacre._gateway.config import Config
from nacre._gateway.console.service import Console
from nacre._gateway.events.log import Events
from nacre._gateway.interceptors.registry import Interceptors
from nacre._gateway.listeners import Listeners
from nacre._gateway.middleware.registry import Middlewares
from nacre._gateway.policies.revisions import Policies
from nacre._gateway.providers.keeper import Providers
from nacre._gateway.routes import ROUTES
from nacre._gateway.rpc import Tally
from nacre._gateway.runtime import Runtime
from nacre._gateway.sandboxes.fleet import Sandboxes
from nacre._gateway.store import Store
from nacre._gateway.telemetry.exports import Telemetry
from nacre._gateway.tenancy.keeper import Tenancy

T = TypeVar("T")

log = logging.getLogger(__name__)


class Gateway:
    def __init__(self, config: Config, folder: Path, store: Store, cipher: Cipher) -> None:
        self.config = config
        self.folder = folder
        self.store = store
        self.cipher = cipher
        self.lock = asyncio.Lock()  # held from reading records to committing what follows from them
        self.stopping = asyncio.Event()
        self.abandoned = False  # its database has been deleted
        self.tally = Tally()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._opened = contextlib.AsyncExitStack()
        self.listeners = Listeners(self, ROUTES)
        self.sandboxes = Sandboxes(self)
        self.policies = Policies(self)
        self.providers = Providers(self)
        self.events = Events(self)
        self.advisor = Advisor(self)
        self.console = Console(self)
        self.workspaces = Workspaces(self)
        self.tenancy = Tenancy(self)
        self.interceptors = Interceptors(self)
        self.middlewares = Middlewares(self)
        self.telemetry = Telemetry(self)
        self.runtime = Runtime(str(folder), cipher.sandbox_key, self.events.store, self._answer)

    async def _answer(
        self, sandbox_id: str, kind: str, fields: Mapping[str, Any]
    ) -> dict[str, Any]:
        if kind == "tripped":
            await self.sandboxes.tripped(sandbox_id, str(fields["wire"]), str(fields["reason"]))
            return {}
        if kind == "traces":
            sandbox = self.sandboxes.by_id(sandbox_id).journal.last
            return await self.telemetry.relay(sandbox, str(fields["body"]))
        return await self.advisor.answer(sandbox_id, kind, fields)

    async def open(self) -> None:
        """Supervisors are heard only once all that governs their questions is in place."""
        await self.listeners.bind()
        await self.events.open()
        await self.workspaces.open()
        for part in (self.telemetry, self.interceptors, self.middlewares):
            self._opened.push_async_callback(part.close)
            await part.open()
        self._opened.push_async_callback(self.events.close)
        await self.runtime.open()
        self._opened.push_async_callback(lambda: self.runtime.close(self.abandoned))
        await self.sandboxes.open()
        await self.providers.open()
        await self.listeners.start()

    async def close(self) -> None:
        """Sandboxes run on. The next gateway finishes what is cut short here."""
        await self.listeners.close()
        await self.console.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._opened.aclose()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Runs until the gateway stops. asyncio logs a failure that nobody has awaited."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
