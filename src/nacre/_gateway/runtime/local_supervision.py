"""Keeps a supervisor's process beside a sandbox that the gateway's machine has started."""

import asyncio
import contextlib
import hmac
import logging
import os
import signal
import time

from nacre._channel.link import Link, connect_to
from nacre._channel.message import Message
from nacre._gateway.runtime.children import Child
from nacre._gateway.runtime.folder import Folder, Record
from nacre._gateway.runtime.plan import SandboxError
from nacre._gateway.runtime.supervision import Shared, Supervision

_SETTLED_SECONDS = 1.0  # one that ends sooner is replaced after a growing pause
_LONGEST_PAUSE = 5.0
_LAUNCHER_SECONDS = 60.0  # the kernel may take long to end a large sandbox
_SUPERVISOR_SECONDS = 5.0
_log = logging.getLogger("nacre._gateway.runtime")


class LocalSupervision(Supervision):
    def __init__(self, shared: Shared, folder: Folder, record: Record, root: Child) -> None:
        """`root` ends with the sandbox: its pid 1, or else its launcher until it is `built`."""
        super().__init__(shared, folder)
        self._record = record
        self._root = root
        self._child = Child.find(record.supervisor)

    @property
    def record(self) -> Record:
        return self._record

    async def begin(self) -> None:
        """Has written the record when it returns."""
        if self._child:
            self._child.signal(signal.SIGUSR1)
        else:
            self.replaced = bool(self._record.supervisor)
            await self._replace()
            await self._folder.store_spooled(self._shared.store)
        self._start_keeping()

    def built(self, init: Child) -> None:
        self._root, self._record = init, self._record._replace(init=init.name)
        self._folder.write(self._record)

    def attach(self) -> Link:
        return Link(connect_to(self._folder.attach))

    async def release(self) -> None:
        await super().release()
        if self._child:
            self._child.close()
        self._root.close()

    def admits(self, hello: Message) -> bool:
        given = hello.get("token", str).encode(errors="replace")
        return hmac.compare_digest(given, self._token().encode())

    def _dismiss(self, stuck: bool) -> None:
        if self._child:
            self._child.signal(signal.SIGKILL if stuck else signal.SIGTERM)

    def _token(self) -> str:
        claim = f"supervisor {self._folder.id} {self._record.epoch}"
        return hmac.new(self._shared.key(self._folder.id), claim.encode(), "sha256").hexdigest()

    async def _replace(self) -> None:
        assert self._record.run
        run = self._record.run
        far = {"elsewhere": self._folder.elsewhere, "roots": run.trust.roots}
        self._child, link = await self._shared.zygote.fork()
        with contextlib.closing(link):
            epoch = os.urandom(8).hex()
            self._record = self._record._replace(supervisor=self._child.name, epoch=epoch)
            self._folder.write(self._record)
            link.send(
                "start",
                sandbox=self._folder.id,
                epoch=epoch,
                token=self._token(),
                gateway=self._shared.socket,
                folder=self._folder.path,
                attach=self._folder.attach,
                attach_token=run.tokens["supervisor"],
                **(far if run.elsewhere else {}),
            )

    async def _keep(self) -> None:
        pause = 0.0
        while True:
            began = time.monotonic()
            if self._child:
                await self._child.ended.wait()
            quick = time.monotonic() - began < _SETTLED_SECONDS
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._root.ended.wait(), pause if quick else 0)
            pause = min(2 * pause + 0.01, _LONGEST_PAUSE) if quick else 0.0
            if self._root.ended.is_set():
                return
            try:
                await self._replace()
                self.on_loss()
                await self._folder.store_spooled(self._shared.store)
            except Exception:
                _log.exception("cannot replace the supervisor of %s", self._folder.id)


async def end_processes(record: Record) -> None:
    """A paused container's pid 1 can outlast SIGKILL, until its launcher has it removed."""
    if init := Child.find(record.init):
        init.signal(signal.SIGKILL)
    await _terminate(record.launcher, _LAUNCHER_SECONDS)
    if init:
        await _await_end(init)
    await _terminate(record.supervisor, _SUPERVISOR_SECONDS)


async def _terminate(name: str, seconds: float) -> None:
    if child := Child.find(name):
        child.signal(signal.SIGTERM)
        child.signal(signal.SIGCONT)
        await child.end_within(seconds)


async def _await_end(init: Child) -> None:
    try:
        async with asyncio.timeout(_LAUNCHER_SECONDS):
            await init.ended.wait()
    except TimeoutError:
        raise SandboxError(
            "the sandbox's processes do not end\n  if its container is paused, unpause it"
        ) from None
    finally:
        init.close()
