"""A reply on its way through the stages that read it, after its secrets are taken out.

To its exchange a `Review` is the upstream's side, and to that side it is the exchange. The body is
pulled through one generator for each stage, so nothing is read until the agent has taken the last.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, Callable
from functools import partial

from nacre._extensions import middleware_pb as pb
from nacre._providers.inject import Headers
from nacre._supervisor.chain import Chain
from nacre._supervisor.decoding import DecodingError
from nacre._supervisor.leg import Leg
from nacre._supervisor.message import (
    Driver,
    End,
    Event,
    Fault,
    Link,
    Reply,
    is_grpc,
    values,
    without,
)
from nacre._supervisor.refusal import Refusal
from nacre._supervisor.remote.headers import INTEGRITY
from nacre._supervisor.remote.stage import HEADERS_ONLY, RemoteStage
from nacre._supervisor.replies import ReplyFilter, filter_reply
from nacre._supervisor.step import size_text

MAX_UNIT_BYTES = 64 << 10
WHOLE_SECONDS = 120.0  # for a body to arrive that a stage wants whole
_WHOLE = pb.HTTP_RESPONSE_BODY_MODE_WHOLE_BODY_BYTES
_STREAM = pb.HTTP_RESPONSE_BODY_MODE_STREAM_BYTES
_ENDLESS = (b"text/event-stream", b"multipart/x-mixed-replace")

# The head goes to the agent with the first piece, which may be empty.
Pieces = AsyncGenerator[bytes, None]


class _Broken(Exception):
    """Holds the upstream's `Fault`."""


class Review:
    _reply: Reply
    _filter: ReplyFilter | None = None
    _held = 0
    _overdue = False  # a stage has waited too long for the whole body

    def __init__(
        self, chain: Chain, link: Link, exchange: Driver, give_up: Callable[[Refusal], None]
    ) -> None:
        self.events: deque[Event] = deque()
        self._chain = chain
        self._exchange = exchange
        self._give_up = give_up
        self._trailers: Headers = []
        self._changed = asyncio.Event()
        self._back = back = link.begin(chain.passage.request, self)
        self.send_data, self.send_end = back.send_data, back.send_end
        self._task = chain.pipeline.service.spawn(self._run())

    @property
    def congested(self) -> bool:
        return self._back.congested

    def flush(self) -> None:
        self._back.flush()
        self._changed.set()

    def finish(self) -> None:
        self._back.finish()

    def cut(self, code: int | None = None) -> None:
        self._task.cancel()
        self._back.cut(code)

    def take_over(self) -> Leg:
        return self._back.take_over()

    def advance(self) -> None:
        self._exchange.advance()  # which flushes

    def abort(self) -> None:
        self._exchange.abort()

    async def _run(self) -> None:
        try:
            if await self._head():
                await self._body()
        except Refusal as refusal:
            self._give_up(refusal)
        except _Broken as broken:
            self._pass(broken.args[0])
        except DecodingError as error:
            self._pass(Fault(str(error)))
        except Exception:  # or the agent would wait for ever
            self._pass(Fault("it could not be shown to middleware"))
            raise
        finally:
            self._hold(-self._held)

    def _pass(self, *events: Event) -> None:
        self.events += events
        self._exchange.advance()

    async def _wait(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    async def _next(self) -> Event:
        while not self._back.events:
            self._back.flush()
            if self._overdue:
                self._overdue = False
                return b""
            await self._wait()
        event = self._back.events.popleft()
        if isinstance(event, Fault):
            raise _Broken(event)
        return event

    async def _head(self) -> bool:
        """Returns whether a body follows, if only an empty one."""
        chain, passage = self._chain, self._chain.passage
        while True:
            reply = await self._next()
            assert isinstance(reply, Reply)
            if reply.fault:
                raise _Broken(Fault(reply.fault))
            if passage.forms:
                method = passage.request.method
                self._filter = filter_reply(passage.forms, reply, method, self._back.events)
                passage.filter = self._filter
            if reply.status >= 200:
                break
            self._pass(reply)
            if reply.status == 101:
                return False
        self._reply = reply
        chain.end("UPSTREAM_FAILURE")  # of a WebSocket that was not accepted
        chain.begin(passage.request.method, reply=True)
        modes = self._modes()  # of the reply as it came
        for stage in chain.remote:
            if stage.replies:
                fits = (reply.length or 0) <= stage.replies.size
                offered = [mode for mode in modes if fits or mode != _WHOLE]
                outcome = await chain.ask(stage, stage.replies, partial(stage.head, reply, offered))
                reply.headers = reply.headers if outcome.headers is None else outcome.headers
                if stage.mode == HEADERS_ONLY:
                    stage.end("NORMAL")
        return True

    def _modes(self) -> list[int]:
        reply = self._reply

        def header(name: bytes) -> bytes:
            return b",".join(values(reply.headers, name)).lower()

        if (
            not reply.has_body(self._chain.passage.request.method)
            or reply.status == 206
            or header(b"content-range")
            or header(b"content-encoding") not in (b"", b"identity")
            or b"no-transform" in map(bytes.strip, header(b"cache-control").split(b","))
        ):
            return [HEADERS_ONLY]
        if header(b"content-type").startswith(_ENDLESS) or is_grpc(reply.headers):
            return [HEADERS_ONLY, _STREAM]
        return [HEADERS_ONLY, _WHOLE, _STREAM]

    async def _body(self) -> None:
        reply, pieces = self._reply, self._source()
        unsent: list[Event] = [reply]
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(pieces.aclose)
            for stage in self._chain.remote:
                if stage.session:
                    pieces = (self._whole if stage.mode == _WHOLE else self._stream)(stage, pieces)
                    stack.push_async_callback(pieces.aclose)
            async for piece in pieces:
                self._pass(*unsent, *[piece] * bool(piece))
                unsent = []
                while self.events:
                    await self._wait()
                self._chain.begin(self._chain.passage.request.method, reply=True)
        self._pass(*unsent, End(self._trailers))

    async def _source(self) -> Pieces:
        waiting = self._back.events
        if not (waiting and isinstance(waiting[0], End)):  # gRPC's status may be in such a head
            yield b""
        try:
            while isinstance(event := await self._next(), bytes):
                data = bytearray(event)
                while waiting and isinstance(more := waiting[0], bytes):
                    if len(data) + len(more) > MAX_UNIT_BYTES:
                        break
                    data += more
                    waiting.popleft()
                piece, rest = self._filter.body(bytes(data)) if self._filter else (data, None)
                if rest is not None:
                    waiting.appendleft(rest)
                yield bytes(piece)
        except _Broken:
            self._chain.end("UPSTREAM_DISCONNECT")
            raise
        assert isinstance(event, End)
        tail, self._trailers = self._filter.end(event.trailers) if self._filter else (b"", event[0])
        if tail:
            yield tail

    async def _stream(self, stage: RemoteStage, pieces: Pieces) -> Pieces:
        assert stage.replies
        size = max(1, min(MAX_UNIT_BYTES, stage.replies.size // 2))  # a replacement may be longer
        async for piece in pieces:
            self._reframe(None)
            for at in range(0, len(piece) or 1, size):
                yield piece and await self._unit(stage, piece[at : at + size], last=False)
        if tail := await self._unit(stage, b"", last=True):
            self._reframe(None)
            yield tail

    async def _whole(self, stage: RemoteStage, pieces: Pieces) -> Pieces:
        assert stage.replies
        body, loop, problem = bytearray(), asyncio.get_running_loop(), ""
        deadline = loop.time() + WHOLE_SECONDS
        alarm = loop.call_later(WHOLE_SECONDS + 0.01, self._on_overdue)
        try:
            async for piece in pieces:
                self._hold(len(piece))
                body += piece
                if len(body) > stage.replies.size:
                    problem = f"the body is over {size_text(stage.replies.size)}"
                elif loop.time() > deadline:
                    problem = f"the body did not end in {WHOLE_SECONDS:g} s"
                if problem:
                    break
        finally:
            alarm.cancel()
        given = bytes(body)
        body.clear()
        if problem:
            self._chain.fail(stage, problem)
        whole = await self._unit(stage, given, last=True)
        if whole != given:
            self._reframe(len(whole))
        elif not problem:
            self._reply.length = len(whole)
        if self._trailers:  # which HTTP/1.1 has only after chunks
            self._reply.length = None
        if whole or problem:
            yield whole
        self._hold(-len(given))
        async for piece in pieces:  # if it has failed open
            yield piece

    def _on_overdue(self) -> None:
        self._overdue = True
        self._changed.set()

    async def _unit(self, stage: RemoteStage, data: bytes, last: bool) -> bytes:
        chain, limit = self._chain, stage.replies
        assert limit
        if stage.session:
            outcome = await chain.ask(stage, limit, partial(stage.unit, data, last))
            data = data if outcome.body is None else outcome.body
        if stage.session and last:
            outcome = await chain.ask(stage, limit, partial(stage.trailers, self._trailers))
            self._trailers = self._trailers if outcome.headers is None else outcome.headers
            stage.end("NORMAL")
        return data

    def _reframe(self, length: int | None) -> None:
        """The body may not be the one that the head describes."""
        self._reply.length = length
        self._reply.headers = without(self._reply.headers, *INTEGRITY)

    def _hold(self, size: int) -> None:
        self._chain.pipeline.hold(size)
        self._held += size
