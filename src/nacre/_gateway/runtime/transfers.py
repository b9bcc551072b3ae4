"""The gateway's end of a tar stream to or from a sandbox. It never looks inside."""

import asyncio
import contextlib
from collections.abc import AsyncIterable, Awaitable, Callable

import msgspec

from nacre._audit.text import one_line
from nacre._gateway.runtime.plan import Gone, Refused, SandboxError, Transferred
from nacre._gateway.runtime.process import Process

_MAX_REPORT_BYTES = 4 << 20


class _Report(msgspec.Struct):
    files: int = 0
    size: int = 0
    skipped: list[str] = []
    error: str = ""


async def upload(process: Process, tar: AsyncIterable[bytes]) -> Transferred:
    async def feed() -> None:
        try:
            async for piece in tar:
                await process.write(piece)
        except Exception as error:
            faults.append(error)
            process.close()
        await process.close_stdin()

    async def no_output(_data: bytes) -> None:
        raise SandboxError("the sandbox answered an upload with data")

    faults: list[Exception] = []
    feeding = asyncio.create_task(feed())
    try:
        return await download(process, no_output)
    except Gone as error:
        raise (faults or [error])[0] from None
    finally:
        feeding.cancel()


async def download(process: Process, write: Callable[[bytes], Awaitable[None]]) -> Transferred:
    text = b""
    with contextlib.closing(process):
        async for fd, data in process.output():
            if fd == 1:
                await write(data)
            elif len(text) < _MAX_REPORT_BYTES:
                text += data
        code = await process.wait()
    try:
        report = msgspec.json.decode(text, type=_Report)
    except ValueError:
        said = one_line(text[:500].decode(errors="replace").strip())
        raise SandboxError(f"the transfer ended with code {code}: {said or 'no reason'}") from None
    if report.error:
        raise Refused(one_line(report.error))
    return Transferred(report.files, report.size, list(map(one_line, report.skipped)))
