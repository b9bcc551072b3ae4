"""The socket that this machine's supervisors call. Each proves which sandbox it is for."""

import asyncio
import contextlib
from collections.abc import Callable

from nacre._channel.link import Link, listen_at
from nacre._channel.message import ChannelError
from nacre._gateway.runtime.local_supervision import LocalSupervision
from nacre._gateway.runtime.sandbox import Sandbox

_HELLO_SECONDS = 15.0
_HELLO_BYTES = 1024


class Reception:
    def __init__(self, path: str, find: Callable[[str], Sandbox | None]) -> None:
        self._find = find
        self._listener = listen_at(path)
        self._tasks = {asyncio.create_task(self._accept())}

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._listener.close()

    async def _accept(self) -> None:
        while True:
            try:
                sock, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            except OSError:
                await asyncio.sleep(0.1)  # out of descriptors
                continue
            self._tasks.add(task := asyncio.create_task(self._greet(Link(sock.detach()))))
            task.add_done_callback(self._tasks.discard)

    async def _greet(self, link: Link) -> None:
        with contextlib.closing(link), contextlib.suppress(ChannelError, TimeoutError):
            usual, link.limit = link.limit, _HELLO_BYTES
            async with asyncio.timeout(_HELLO_SECONDS):
                hello = await link.next()
            hello.close()
            box = self._find(hello.get("sandbox", str))
            local = box and box.supervision
            if isinstance(local, LocalSupervision) and local.admits(hello):
                link.limit = usual
                await local.converse(link, hello, local.record.epoch)
