"""A stage that is a gRPC service: each thing that it is asked, and the check of its answer."""

import asyncio
import re
from collections.abc import Sequence
from typing import Any

import grpc

from nacre._extensions import middleware_pb as pb
from nacre._extensions.client import bearer
from nacre._policy.model import Middleware
from nacre._providers.inject import Headers
from nacre._supervisor.message import Reply, values
from nacre._supervisor.pipeline import Passage, Pipeline
from nacre._supervisor.remote.headers import REPLY, REQUEST, TRAILERS, mutated, shown
from nacre._supervisor.remote.session import Session, calls, failure
from nacre._supervisor.step import MAX_FINDINGS, WORD, Failure, Outcome, Step

MAX_NOTE_BYTES = 4 << 10  # of a context, a reason or a finding
MAX_TARGET_BYTES = 32 << 10
MAX_METADATA, MAX_METADATA_BYTES = 64, 32 << 10
HEADERS_ONLY = pb.HTTP_RESPONSE_BODY_MODE_HEADERS_ONLY
_PHASE = pb.SUPERVISOR_MIDDLEWARE_PHASE_PRE_CREDENTIALS
_FINDING = re.compile(r"[a-z][a-z0-9_.-]{0,63}")


class RemoteStage(Step):
    mode = HEADERS_ONLY  # in which it reads the reply
    session: Session | None = None  # of a WebSocket or else of a reply, while it reads that
    _units = 0

    def __init__(
        self, pipeline: Pipeline, passage: Passage, entry: Middleware, request_id: str
    ) -> None:
        self.entry = entry
        self._pipeline = pipeline
        self._passage = passage
        self._id = request_id
        self._remote = remote = pipeline.service.settings.remotes.services[entry.middleware]
        self.requests, self.replies = remote.requests, remote.replies
        self.sockets = remote.messages  # `messages` is set once it has chosen to inspect

    async def request(self, headers: Headers, body: bytes, seconds: float) -> Outcome:
        asked = pb.HttpRequestEvaluation(
            phase=_PHASE, headers=shown(headers, REQUEST), body=body, **self._about()
        )
        call = self._calls("SupervisorMiddleware").EvaluateHttpRequest
        try:
            async with self._pipeline.service.workers.place(seconds):
                result = await call(asked, timeout=seconds, metadata=self._token())
        except grpc.aio.AioRpcError as error:
            raise failure(error) from None
        if result is None:
            raise Failure("its answer is not an HttpRequestResult")
        outcome = _decided(result)
        if outcome.denial:
            return outcome
        headers = mutated(headers, result.header_mutations, REQUEST)
        return outcome._replace(body=result.body if result.has_body else None, headers=headers)

    async def upgrade(self, seconds: float) -> Outcome:
        offers = b",".join(values(self._passage.request.headers, b"sec-websocket-protocol"))
        offered = filter(None, map(str.strip, offers.decode(errors="replace").split(",")))
        preflight = pb.WebSocketPreflight(
            session_id=self._id, phase=_PHASE, requested_subprotocols=offered, **self._about()
        )
        preflight.target.scheme = preflight.target.scheme.replace("http", "ws")
        preflight.target.query = ""
        method = self._calls("SupervisorMiddleware").EvaluateWebSocketSession
        self.session = Session(method, self._token(), pb.WebSocketSessionEvent)
        result = await self._ask(seconds, "preflight_decision", preflight=preflight)
        outcome = _noted(result, result.action == pb.WEB_SOCKET_PREFLIGHT_ACTION_DENY)
        if result.action == pb.WEB_SOCKET_PREFLIGHT_ACTION_INSPECT:
            self.messages = self.sockets
        elif result.action == pb.WEB_SOCKET_PREFLIGHT_ACTION_SKIP:
            self.end("STAGE_SKIPPED")
        elif not outcome.denial:
            raise Failure("it chose no action")
        return outcome

    def upgraded(self, reply: Reply) -> None:
        if self.session:
            chosen = b",".join(values(reply.headers, b"sec-websocket-protocol"))
            self.session.tell(
                session_start={"selected_subprotocol": chosen.decode(errors="replace")}
            )

    async def message(self, sequence: int, body: bytes, text: bool, seconds: float) -> Outcome:
        message = pb.WebSocketMessage(sequence=sequence, text=body.decode())
        result = await self._ask(seconds, "message_result", message=message)
        if result.sequence != sequence or result.HasField("binary"):
            raise Failure("its result has another sequence number, or is not text")
        replacement = result.text.encode() if result.HasField("text") else None
        return _decided(result)._replace(body=replacement)

    async def head(self, reply: Reply, modes: Sequence[int], seconds: float) -> Outcome:
        assert self.replies
        length = [] if reply.length is None else [(b"content-length", b"%d" % reply.length)]
        preflight = pb.HttpResponsePreflight(
            status_code=reply.status,
            headers=shown([*reply.headers, *length], REPLY),
            max_payload_bytes=self.replies.size,
            permitted_body_modes=modes,
            **self._about(),
        )
        method = self._calls("HttpResponsePreReturn").Evaluate
        self.session = Session(method, self._token(), pb.HttpResponseEvent)
        result = await self._ask(seconds, "preflight_result", preflight=preflight)
        outcome = _noted(result, result.HasField("block_delivery"))
        if result.HasField("skip"):
            self.end("STAGE_SKIPPED")
        elif not outcome.denial:
            if result.inspect.body_mode not in modes:
                raise Failure("it chose no action, or a body mode that this reply does not permit")
            headers = mutated(reply.headers, result.inspect.header_mutations, REPLY)
            self.mode = result.inspect.body_mode
            return outcome._replace(headers=headers)
        return outcome

    async def unit(self, data: bytes, last: bool, seconds: float) -> Outcome:
        self._units += 1
        body = pb.HttpResponseBodyUnit(sequence=self._units, data=data, end_of_stream=last)
        result = await self._ask(seconds, "body_result", body=body)
        if result.sequence != self._units:
            raise Failure("its result has another sequence number")
        outcome = _noted(result, result.HasField("block_delivery"))
        action = result.skip_remaining if result.HasField("skip_remaining") else result
        if action.transform.HasField("data"):
            outcome = outcome._replace(body=action.transform.data)
        elif not (outcome.denial or action.HasField("pass_through")):
            raise Failure("it chose no action")
        if action is not result:
            self.end("NORMAL")
        return outcome

    async def trailers(self, trailers: Headers, seconds: float) -> Outcome:
        event = pb.HttpResponseTrailers(headers=shown(trailers, TRAILERS))
        result = await self._ask(seconds, "trailers_result", trailers=event)
        trailers = mutated(trailers, result.trailer_mutations, TRAILERS)
        return _noted(result, False)._replace(headers=trailers)

    def end(self, reason: str) -> None:
        if self.session:
            self.session.end(reason)
        self.session = self.messages = None

    async def _ask(self, seconds: float, expected: str, **event: object) -> Any:
        assert self.session
        session = self.session
        async with self._pipeline.service.workers.place(seconds), asyncio.timeout(seconds):
            return await session.ask(expected, **event)

    def _calls(self, service: str) -> Any:
        return calls(self._remote.endpoint, self._remote.ca, service)

    def _token(self) -> object:
        """The newest: a reply may come long after its request."""
        services = self._pipeline.service.settings.remotes.services
        return bearer(services.get(self.entry.middleware, self._remote).token)

    def _about(self) -> dict[str, Any]:
        pipeline, request = self._pipeline, self._passage.request
        flow, remotes = pipeline.flow, pipeline.service.settings.remotes
        ancestors = map(_text, pipeline.route.caller.ancestors)
        context = pb.RequestContext(
            request_id=self._id,
            sandbox_id=remotes.sandbox_id,
            sandbox=remotes.sandbox,
            workspace=remotes.workspace,
            originating_process=pb.Process(
                binary=_text(flow.binary), pid=flow.pid, ancestors=ancestors
            ),
        )
        while context.ByteSize() > MAX_NOTE_BYTES and context.originating_process.ancestors:
            context.originating_process.ancestors.pop()
        target = pb.HttpRequestTarget(
            scheme=pipeline.scheme,
            host=flow.host,
            port=flow.port,
            method=request.method,
            path=request.path,
            query=_text(self._passage.query or ""),
        )
        if context.ByteSize() > MAX_NOTE_BYTES or target.ByteSize() > MAX_TARGET_BYTES:
            raise Failure("the program's path or the request's target is too long")
        name, config = self.entry.middleware, dict(self.entry.config)
        return {"context": context, "target": target, "middleware_name": name, "config": config}


def _text(text: str) -> str:
    return text.encode(errors="replace").decode()


def _decided(result: Any) -> Outcome:
    if result.decision not in (pb.DECISION_ALLOW, pb.DECISION_DENY):
        raise Failure("it gave no decision")
    return _noted(result, result.decision == pb.DECISION_DENY)


def _noted(result: Any, denied: bool) -> Outcome:
    """What every result has. Of a service's text, only words go on."""
    findings, metadata = result.findings, result.metadata
    if result.reason_code and not WORD.fullmatch(result.reason_code):
        raise Failure("its reason_code is not a short word")
    if (
        len(findings) > MAX_FINDINGS
        or len(metadata) > MAX_METADATA
        or len(result.reason.encode()) > MAX_NOTE_BYTES
        or any(finding.ByteSize() > MAX_NOTE_BYTES for finding in findings)
        or len("".join(map("".join, metadata.items())).encode()) > MAX_METADATA_BYTES
    ):
        raise Failure("its reason, findings or metadata are over their limits")
    kinds = [one.type if _FINDING.fullmatch(one.type) else "a finding" for one in findings]
    return Outcome(findings=kinds, denial=(result.reason_code or "denied") if denied else "")
