"""A WebSocket whose messages matter: to rules, to middleware or to a credential.

Both directions are parsed and framed anew. A client's message is held whole only if something has
to read it. Without that, and from the server, it streams.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from wsproto.frame_protocol import CloseReason, Frame, FrameProtocol, Opcode, ParseFailed

from nacre._providers.inject import CredentialError
from nacre._providers.rewrite import rewrite_text
from nacre._providers.scrub import Scrubber, masked, scrubbed
from nacre._supervisor.chain import Chain
from nacre._supervisor.leg import Leg
from nacre._supervisor.message import Reply
from nacre._supervisor.pipeline import Passage, Pipeline
from nacre._supervisor.refusal import Refusal

MAX_MESSAGE_BYTES = 4 << 20
MAX_FRAGMENTS = 4096
_CLOSE_SECONDS = 1.0  # for the client to read why, before its connection ends
_CLOSE_CODES = {
    400: CloseReason.PROTOCOL_ERROR,
    413: CloseReason.MESSAGE_TOO_BIG,
    502: CloseReason.INTERNAL_ERROR,
    503: CloseReason.TRY_AGAIN_LATER,
}
_TEXT, _BINARY = "WEBSOCKET_TEXT", "WEBSOCKET_BINARY"


class _Peer:
    def __init__(self, leg: Leg, is_server: bool) -> None:
        self.leg = leg
        self.frames = FrameProtocol(client=is_server, extensions=[])
        self.said_close = False

    def send(self, frame: Frame) -> None:
        payload, frames = frame.payload, self.frames
        if isinstance(payload, tuple):
            code, reason = payload
            stated = code != CloseReason.NO_STATUS_RCVD
            data = frames.close(code, reason) if stated else frames.close()
        elif frame.opcode in (Opcode.PING, Opcode.PONG):
            assert not isinstance(payload, str)
            data = (frames.ping if frame.opcode == Opcode.PING else frames.pong)(payload)
        else:
            data = frames.send_data(payload, frame.message_finished)
        self.leg.write(bytes(data))


class WebSocket:
    def __init__(
        self, pipeline: Pipeline, passage: Passage, chain: Chain | None, client: Leg, server: Leg
    ) -> None:
        self._pipeline = pipeline
        self._passage = passage
        self._client, self._server = _Peer(client, False), _Peer(server, True)
        self._chain = chain
        endpoint = passage.endpoint
        self._judged = endpoint.protocol == "websocket"
        self._holds_text = self._judged or endpoint.websocket_credential_rewrite
        self._sequence = 1  # of the client's message in progress
        self._unread = False  # a binary message has passed a service by
        self._message = bytearray()
        self._fragments = 0
        self._method = _TEXT
        self._scrubber: Scrubber | None = None  # of the server's message in progress

    async def carry(self, accepted: Reply) -> None:
        client, server, chain = self._client, self._server, self._chain
        for stage in chain.remote if chain else ():
            stage.upgraded(accepted)
        pumps = [
            asyncio.create_task(self._pump(client, server, self._from_client)),
            asyncio.create_task(self._pump(server, client, self._from_server)),
        ]
        try:
            done, _ = await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
            for pump in pumps:
                pump.cancel()
            for error in [pump.exception() for pump in pumps if pump in done]:
                if error:  # the client's comes first, or a denial could go unrecorded
                    raise error
        except Refusal as refusal:
            request = self._passage.request
            if chain:
                chain.end(refusal)
            self._pipeline.report(request, refusal, self._method)
            code = _CLOSE_CODES.get(refusal.status, CloseReason.POLICY_VIOLATION)
            client.leg.write(bytes(client.frames.close(code, refusal.denial.reason)))
            server.leg.write(bytes(server.frames.close(CloseReason.GOING_AWAY)))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_CLOSE_SECONDS):
                    while await client.leg.receive():
                        pass
        finally:
            if chain:
                gone = "UPSTREAM" if client.leg.ended is None else "DOWNSTREAM"
                normal = client.said_close or server.said_close
                chain.end("NORMAL" if normal else f"{gone}_DISCONNECT")
            self._pipeline.hold(-len(self._message))
            for source, sink in ((client, server), (server, client)):
                sink.leg.cut() if source.leg.ended is False else sink.leg.close()

    async def _pump(
        self, source: _Peer, sink: _Peer, handle: Callable[[Frame], Awaitable[Frame | None]]
    ) -> None:
        while data := await source.leg.receive():
            if source.said_close:  # wsproto would keep all that follows
                continue
            source.frames.receive_bytes(data)
            try:
                for frame in source.frames.received_frames():
                    source.said_close |= frame.opcode == Opcode.CLOSE
                    if outgoing := await handle(frame):
                        sink.send(outgoing)
            except ParseFailed:
                status, whose = (400, "client") if source is self._client else (502, "server")
                reason = f"the {whose} broke the WebSocket protocol"
                raise self._pipeline.refusal(status, "invalid_websocket_frame", reason) from None
            await sink.leg.drain()

    async def _from_client(self, frame: Frame) -> Frame | None:
        if frame.opcode.iscontrol():
            return frame
        text = frame.opcode == Opcode.TEXT
        self._method = _TEXT if text else _BINARY
        if not text:
            self._check_binary()
        sequence = self._sequence
        self._sequence += frame.message_finished
        if not ((text and self._holds_text) or (self._chain and self._chain.reads(text))):
            return frame
        piece = _bytes(frame)
        self._fragments += frame.frame_finished
        if len(self._message) + len(piece) > MAX_MESSAGE_BYTES or self._fragments > MAX_FRAGMENTS:
            reason = f"a message is over {MAX_MESSAGE_BYTES >> 20} MiB or {MAX_FRAGMENTS} fragments"
            raise self._pipeline.refusal(413, "request_too_large", reason)
        self._pipeline.hold(len(piece))
        self._message += piece
        if not frame.message_finished:
            return None
        message = await self._pass(sequence, bytes(self._message), text)
        self._pipeline.hold(-len(self._message))
        self._message, self._fragments = bytearray(), 0
        return Frame(frame.opcode, message, True, True)

    def _check_binary(self) -> None:
        endpoint = self._passage.endpoint
        if endpoint.uses_graphql_rules:
            reason = "a binary message would hide an operation from the GraphQL rules"
            raise self._pipeline.refusal(403, "policy_denied", reason, "send it as text")
        if self._pipeline.binding.credentialed and not endpoint.allow_uninspected_credentials:
            reason = "a binary message cannot be inspected, and this endpoint has a credential"
            fix = "to allow it, add allow_uninspected_credentials: true to the endpoint"
            raise self._pipeline.refusal(403, "uninspected_credentials", reason, fix)
        if self._chain and not self._unread:
            self._unread = True
            self._chain.note_unread(_BINARY)

    async def _pass(self, sequence: int, message: bytes, text: bool) -> str | bytes:
        pipeline, passage = self._pipeline, self._passage
        request = passage.request
        verdict = None
        if text and self._judged:
            verdict = pipeline.route.websocket_text(request.path, passage.query, message.decode())
            pipeline.enforce(verdict)
        if self._chain:
            original = message
            message = await self._chain.filter_message(sequence, message, text, self._method)
            if verdict and message != original:
                verdict = pipeline.route.websocket_text(
                    request.path, passage.query, message.decode()
                )
                pipeline.enforce(verdict)
        if not text:
            return message
        outgoing = message.decode()
        if passage.endpoint.websocket_credential_rewrite:
            try:
                outgoing = rewrite_text(pipeline.binding, passage.path, outgoing)
            except CredentialError as error:
                raise pipeline.refusal(403, error.code, str(error)) from None
        if verdict:
            pipeline.record(request, _TEXT, verdict)
        return outgoing

    async def _from_server(self, frame: Frame) -> Frame:
        if not self._passage.forms:
            return frame
        text = frame.opcode == Opcode.TEXT
        forms = (*self._passage.forms, *self._pipeline.binding.forms())  # a rewrite may add some
        payload: bytes | str | tuple[int, str]
        if isinstance(frame.payload, tuple):
            code, reason = frame.payload
            payload = code, scrubbed(masked(forms), reason.encode()).decode()
        elif frame.opcode.iscontrol():
            payload = scrubbed(masked(forms), _bytes(frame))
        else:
            self._scrubber = self._scrubber or Scrubber(())
            self._scrubber.widen(forms if text else masked(forms))
            data = self._scrubber.feed(_bytes(frame))
            if frame.message_finished:
                data, self._scrubber = data + self._scrubber.finish(), None
            payload = data.decode() if text else data
        return frame._replace(payload=payload)


def _bytes(frame: Frame) -> bytes:
    assert not isinstance(frame.payload, tuple)
    return frame.payload.encode() if isinstance(frame.payload, str) else bytes(frame.payload)
