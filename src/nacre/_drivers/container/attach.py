"""A container's stdin and stdout as one plain socket, through the engine's attach stream."""

import asyncio
import concurrent.futures
import contextlib
import socket
import struct
import threading

from nacre._drivers.container.engine import Engine, EngineError

_FRAME = struct.Struct("!B3xI")  # which stream, and how many bytes of it
_STDOUT = 1
_CHUNK = 1 << 16
_ANSWER_SECONDS = 120.0


def attach(engine: Engine, name: str) -> socket.socket:
    """Call it before the container starts. The stream ends when the socket is closed."""
    ours, theirs = socket.socketpair()
    begun: concurrent.futures.Future[None] = concurrent.futures.Future()

    def pump() -> None:
        try:
            with theirs:
                asyncio.run(_pump(engine, name, theirs, begun))
        except (OSError, EOFError, asyncio.LimitOverrunError, EngineError) as error:
            if not begun.done():
                begun.set_exception(EngineError(f"cannot attach to {name}: {error}"))

    threading.Thread(target=pump, daemon=True).start()
    begun.result()
    return ours


async def _pump(
    engine: Engine, name: str, near: socket.socket, begun: "concurrent.futures.Future[None]"
) -> None:
    target = engine.target(f"/containers/{name}/attach", stream="1", stdin="1", stdout="1")
    request = (
        f"POST {target} HTTP/1.1\r\nHost: engine\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n"
    )
    context, loop = engine.context(), asyncio.get_running_loop()
    near.setblocking(False)
    async with asyncio.timeout(_ANSWER_SECONDS):
        reader, writer = await asyncio.open_connection(
            sock=engine.dial(), ssl=context, server_hostname=context and engine.address[0]
        )
        writer.write(request.encode())
        status = (await reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")[0]
    if status.split()[1:2] not in ([b"101"], [b"200"]):
        raise EngineError(ascii(status))
    begun.set_result(None)

    async def send() -> None:
        with contextlib.suppress(OSError):
            while data := await loop.sock_recv(near, _CHUNK):
                writer.write(data)
                await writer.drain()
        writer.transport.abort()

    sending = asyncio.create_task(send())
    try:
        while True:
            stream, size = _FRAME.unpack(await reader.readexactly(_FRAME.size))
            while size:
                size -= len(data := await reader.readexactly(min(size, _CHUNK)))
                if stream == _STDOUT:
                    await loop.sock_sendall(near, data)
    finally:
        sending.cancel()
        writer.transport.abort()
