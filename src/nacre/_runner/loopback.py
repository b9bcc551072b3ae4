"""A connection to a server on a sandbox's loopback. pid 1 begins it, and passes its socket out."""

import asyncio
import contextlib
import socket
from collections.abc import Awaitable, Callable

from nacre._channel.message import Message

_ADDRESSES = ("127.0.0.1", "::1")  # a server on `localhost` may have chosen either


async def dial(ask: Callable[[str], Awaitable[Message]]) -> socket.socket | None:
    """`ask` gives pid 1's answer to a `dial` of that address. None if nothing listens."""
    for address in _ADDRESSES:
        with contextlib.closing(await ask(address)) as answer, contextlib.ExitStack() as unless_up:
            if answer.kind == "dialling":
                sock = unless_up.enter_context(socket.socket(fileno=answer.take_fd()))
                sock.setblocking(False)
                await ready(sock.fileno(), writable=True)
                if not sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                    unless_up.pop_all()
                    return sock
    return None


async def ready(fd: int, writable: bool) -> None:
    loop, event = asyncio.get_running_loop(), asyncio.Event()
    (loop.add_writer if writable else loop.add_reader)(fd, event.set)
    try:
        await event.wait()
    finally:
        (loop.remove_writer if writable else loop.remove_reader)(fd)
