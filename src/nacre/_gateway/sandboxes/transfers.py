"""The calls that carry bytes to and from a sandbox: files, and a port on its loopback."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from nacre._api import pb
from nacre._api.methods import CHUNK_BYTES
from nacre._gateway.errors import Invalid, Unavailable
from nacre._gateway.requests import only, workspace_of
from nacre._gateway.rpc import Call, Routes
from nacre._gateway.sandboxes.spec import checked_path
from nacre._gateway.sandboxes.streams import Send, sent

_LOOPBACK = ("", "127.0.0.1", "localhost", "::1")


async def upload(call: Call, inputs: AsyncIterator[pb.UploadInput]) -> pb.UploadResponse:
    first = await anext(inputs, pb.UploadInput())
    if not first.HasField("start"):
        raise Invalid("the first message must be `start`")
    start = first.start
    life = call.gateway.sandboxes.life(workspace_of(start.workspace_scope), start.sandbox)

    async def archive() -> AsyncIterator[bytes]:
        async for message in inputs:
            only(message, "data")
            yield message.data

    box = await life.ready()
    done = await box.upload(checked_path(start.destination), archive(), start.single_file)
    return pb.UploadResponse(skipped=done.skipped)


async def download(call: Call, request: pb.DownloadRequest) -> AsyncIterator[pb.DownloadOutput]:
    life = call.gateway.sandboxes.life(workspace_of(request.workspace_scope), request.sandbox)
    box, path = await life.ready(inspecting=True), checked_path(request.path)

    async def fetch(send: Send[pb.DownloadOutput]) -> None:
        done = await box.download(path, lambda data: send(pb.DownloadOutput(data=data)))
        for entry in done.skipped:
            await send(pb.DownloadOutput(skipped=entry))

    async with contextlib.aclosing(sent(fetch)) as outputs:
        async for output in outputs:
            yield output


async def forward(
    call: Call, frames: AsyncIterator[pb.TcpForwardFrame]
) -> AsyncIterator[pb.TcpForwardFrame]:
    """The caller's half-close is passed on. The call ends when the sandbox's side does."""
    init = (await anext(frames, pb.TcpForwardFrame())).init
    only(init, "sandbox", "workspace", "tcp")
    if not 0 < init.tcp.port < 65536 or init.tcp.host not in _LOOPBACK:
        raise Invalid("the first message must be `init`, with a port on the sandbox's loopback")
    workspace = workspace_of(pb.WorkspaceSelector(workspace=init.workspace))
    box = await call.gateway.sandboxes.life(workspace, init.sandbox).ready()
    reader, writer = await asyncio.open_connection(sock=await box.dial(init.tcp.port))

    async def inward(_: object) -> None:
        with contextlib.suppress(OSError):  # it stopped reading, and may have more to say
            async for frame in frames:
                only(frame, "data")
                if writer.is_closing():
                    return
                writer.write(frame.data)
                await writer.drain()
            if not writer.is_closing():
                writer.write_eof()

    async def outward(send: Send[pb.TcpForwardFrame]) -> None:
        try:
            while data := await reader.read(CHUNK_BYTES):
                await send(pb.TcpForwardFrame(data=data))
        except OSError as error:
            raise Unavailable(f"the connection broke: {error.strerror}") from None

    try:
        async with contextlib.aclosing(sent(outward, inward)) as outputs:
            async for output in outputs:
                yield output
    finally:
        writer.transport.abort()


ROUTES: Routes = {"Upload": upload, "Download": download, "ForwardTcp": forward}
