"""A command in a sandbox, as a viewer of pid 1's console for it sees it."""

import asyncio
import binascii
import contextlib
from collections.abc import AsyncIterator

from nacre._channel.link import Link
from nacre._channel.message import ChannelError
from nacre._gateway.runtime.plan import Gone, Output, Refused, SandboxError

_CHUNK = 1 << 16
_MAX_UNREAD = 8 << 20  # twice what an honest pid 1 sends ahead
_SILENCE_SECONDS = 10.0  # after a time-out, which a paused pid 1 cannot report
_TIMED_OUT = 124
_LOST = "the sandbox has ended, or this attachment fell too far behind"


class Process:
    """One task may read its output while another writes."""

    def __init__(self, link: Link, owner: bool, seconds: float) -> None:
        self._link = link
        self._owner = owner
        self._output: asyncio.Queue[Output | None] = asyncio.Queue()
        self._unread = 0
        self._taken = asyncio.Event()
        self._writing = asyncio.Lock()
        self._code: int | None = None
        self.over = asyncio.Event()  # all that will come has come
        self._stirred = False
        self._reader = asyncio.create_task(self._read())
        if seconds > 0:
            watch = asyncio.create_task(self._give_up(seconds))
            self._reader.add_done_callback(lambda _: watch.cancel())

    @classmethod
    async def begin(cls, link: Link, owner: bool = True, seconds: float = 0) -> "Process":
        """`seconds` is the command's time limit, if it has one."""
        with contextlib.ExitStack() as unless_viewing:
            unless_viewing.callback(link.close)
            try:
                async with asyncio.timeout(seconds + _SILENCE_SECONDS if seconds > 0 else None):
                    answer = await link.next()
                if answer.kind != "viewing":
                    raise Refused(answer.get("reason", str))
            except ChannelError:
                raise Gone("the sandbox has ended") from None
            except TimeoutError:
                raise SandboxError("the sandbox does not answer") from None
            unless_viewing.pop_all()
        return cls(link, owner, seconds)

    async def output(self) -> AsyncIterator[Output]:
        """The command is held up while this is not read."""
        while piece := await self._output.get():
            self._unread -= len(piece.data)
            self._stirred = True
            self._link.send("seen", size=len(piece.data))
            yield piece
        self._output.put_nowait(None)

    async def wait(self) -> int:
        """128 and the number for a signal, and 124 after a time-out."""
        await self.over.wait()
        if self._code is None:
            raise Gone(_LOST)
        return self._code

    async def write(self, data: bytes) -> None:
        """Returns when the command's input has taken it, or never will."""
        async with self._writing:
            for at in range(0, len(data), _CHUNK):
                if self.over.is_set():
                    return
                self._taken.clear()
                text = binascii.b2a_base64(data[at : at + _CHUNK], newline=False).decode()
                self._act("input", data=text)
                await self._taken.wait()

    async def close_stdin(self) -> None:
        if self._owner:
            async with self._writing:
                self._act("eof")

    async def resize(self, rows: int, columns: int) -> None:
        if self._owner:
            self._act("resize", rows=min(rows, 0xFFFF), columns=min(columns, 0xFFFF))

    async def signal(self, number: int) -> None:
        if not 0 < number <= 64:
            raise Refused(f"there is no signal {number}")
        self._act("signal", number=number)

    def close(self) -> None:
        """Leaves the main process, and ends any other that is still running."""
        self._link.close()

    def _act(self, kind: str, **fields: object) -> None:
        if not self._owner:
            raise Refused("this attachment is read-only")
        self._link.send(kind, **fields)

    async def _give_up(self, seconds: float) -> None:
        """But not while output moves or waits to be read, since the status comes after it."""
        await asyncio.sleep(seconds)
        while True:
            self._stirred = False
            await asyncio.sleep(_SILENCE_SECONDS)
            if not (self._stirred or self._unread):
                self._code = _TIMED_OUT
                self._reader.cancel()
                return

    async def _read(self) -> None:
        try:
            while self._code is None and self._unread < _MAX_UNREAD:
                message = await self._link.next()
                message.close()
                if message.kind == "output":
                    data = binascii.a2b_base64(message.get("data", str))
                    self._unread += len(data) or _CHUNK
                    self._output.put_nowait(Output(2 if message.get("fd", int) == 2 else 1, data))
                elif message.kind == "taken":
                    self._taken.set()
                else:
                    self._code = message.get("code", int) & 0xFF
        except (ChannelError, ValueError):
            pass  # `wait` says so
        finally:
            self._link.close()
            self._output.put_nowait(None)
            self._taken.set()
            self.over.set()
