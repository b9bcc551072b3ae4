"""Runs the middleware that selects a host, in order, before any credential goes in."""

import os
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

from nacre._policy.barred import Barred
from nacre._policy.decide import Denial
from nacre._supervisor.decoding import DecodingError, decode_whole
from nacre._supervisor.hosted import Hosted
from nacre._supervisor.message import is_grpc, values, without
from nacre._supervisor.pipeline import Passage, Pipeline, ReadBody
from nacre._supervisor.refusal import Refusal
from nacre._supervisor.stages import MOST_SECONDS, Limit
from nacre._supervisor.step import Failure, Outcome, Step, size_text
from nacre._supervisor.workers import MAX_RUNNING, MAX_WAITING

if TYPE_CHECKING:
    from nacre._supervisor.remote.stage import RemoteStage

_ENDINGS = {  # what a service is told of a refusal; of any other, POLICY_DENIAL
    "middleware_denied": "MIDDLEWARE_DENIAL",
    "middleware_failed": "MIDDLEWARE_FAILURE",
    "response_delivery_failed": "MIDDLEWARE_FAILURE",
    "policy_changed": "POLICY_RELOAD",
    "upstream_unreachable": "UPSTREAM_FAILURE",
    "invalid_websocket_frame": "PROTOCOL_ERROR",
    "request_too_large": "CANCELLATION",
    "overloaded": "CANCELLATION",
}


class Chain:
    """For one request, and its reply or its WebSocket."""

    _method = ""  # for the log, of what is going through
    _replying = False
    _left = MOST_SECONDS  # for all the stages to take over it

    def __init__(self, pipeline: Pipeline, passage: Passage) -> None:
        self.pipeline = pipeline
        self.passage = passage
        self.remote: list[RemoteStage] = []
        self._steps: list[Step] = []
        request_id = os.urandom(16).hex()
        for entry in pipeline.route.middlewares:
            if entry.middleware in pipeline.service.settings.remotes.services:
                from nacre._supervisor.remote import stage

                self.remote.append(stage.RemoteStage(pipeline, passage, entry, request_id))
                self._steps.append(self.remote[-1])
            else:
                self._steps.append(Hosted(pipeline, passage, entry))

    @property
    def awaits_reply(self) -> bool:
        return any(stage.replies or stage.session for stage in self.remote)

    def reads(self, text: bool) -> bool:
        """Whether any stage wants such a WebSocket message."""
        return any(step.messages and (text or step.reads_binary) for step in self._steps)

    def begin(self, method: str, reply: bool = False) -> None:
        """For each request, message or piece of a reply."""
        self._method, self._replying, self._left = method, reply, MOST_SECONDS

    async def filter_request(self, body: bytes | None, read: ReadBody) -> bytes | None:
        """The body to send, or None to send it as it comes."""
        request = self.passage.request
        self.begin(request.method)
        if readers := [(step, step.requests) for step in self._steps if step.requests]:
            body = await self._show(readers, body, read)
        for stage in self.remote:
            if stage.sockets and request.upgrade == "websocket":
                await self.ask(stage, stage.sockets, stage.upgrade)
            if stage.replies:  # or the agent could have them compressed, and so unread
                plain = b"Accept-Encoding", b"identity"
                accepts = b"accept-encoding", b"grpc-accept-encoding"
                request.headers = [*without(request.headers, *accepts), plain]
        return body

    async def _show(
        self, readers: list[tuple[Step, Limit]], body: bytes | None, read: ReadBody
    ) -> bytes | None:
        request, most = self.passage.request, max(limit.size for _, limit in readers)
        try:
            if body is None and is_grpc(request.headers):
                raise Failure("a gRPC stream cannot be held whole")
            body = await read(most) if body is None else body
            if body is None or len(body) > most:
                raise Failure(f"the body is over {size_text(most)}")
            encodings = b",".join(values(request.headers, b"content-encoding"))
            latest = plain = decode_whole(encodings, body, most)
        except (Failure, DecodingError) as failure:
            for step, _ in readers:
                self.fail(step, str(failure))
            return body
        for step, limit in readers:
            call = partial(step.request, request.headers, latest)
            room = 0 if request.upgrade else limit.size  # an upgrade can be given no body
            outcome = await self.ask(step, limit._replace(size=room), call, len(latest))
            request.headers = request.headers if outcome.headers is None else outcome.headers
            latest = latest if outcome.body is None else outcome.body
        if latest == plain:
            return body
        request.headers = without(request.headers, b"content-encoding")
        return latest

    async def filter_message(self, sequence: int, body: bytes, text: bool, method: str) -> bytes:
        self.begin(method)
        for step in self._steps:
            if step.messages and (text or step.reads_binary):
                call = partial(step.message, sequence, body, text)
                outcome = await self.ask(step, step.messages, call, len(body))
                body = body if outcome.body is None else outcome.body
        return body

    async def ask(
        self, step: Step, limit: Limit, call: Callable[[float], Awaitable[Outcome]], size: int = 0
    ) -> Outcome:
        """The outcome of a stage that has failed open changes nothing."""
        pipeline, entry = self.pipeline, step.entry
        if pipeline.service.workers.full:
            reason = f"{MAX_RUNNING} calls of middleware are running, and {MAX_WAITING} waiting"
            raise pipeline.refusal(503, "middleware_failed", reason, "send fewer at once")
        seconds, began = min(limit.seconds, self._left), pipeline.service.loop.time()
        try:
            if seconds <= 0:
                raise Failure(f"the stages before it took all of {MOST_SECONDS:g} s")
            if size > limit.size:
                raise Failure(f"the body is over {size_text(limit.size)}")
            outcome = await call(seconds)
            if len(outcome.body or b"") > limit.size and not outcome.denial:
                raise Failure(f"its replacement is over {size_text(limit.size)}")
        except (Failure, TimeoutError) as failure:
            self.fail(step, str(failure) or f"it gave no answer in {seconds:.3g} s")
            return Outcome()
        finally:
            self._left -= pipeline.service.loop.time() - began
        if outcome.findings:
            found = ", ".join(outcome.findings) + " in the reply" * self._replying
            self._note("middleware_finding", f"middleware '{entry.key}' reported {found}")
        if code := outcome.denial:
            did = f"denied {'the reply' if self._replying else 'it'}: {code}"
            reason = f"middleware '{entry.key}' {did}"
            explanation = f"middleware '{entry.key}' ({entry.origin}) {did}"
            denied = Denial("middleware_denied", reason, pipeline.route.rule, explanation)
            raise Refusal(403, denied, middleware=entry.key, reason_code=code)
        return outcome

    def note_unread(self, method: str) -> None:
        self.begin(method)
        for stage in self.remote:
            if stage.messages:
                reason = f"middleware '{stage.entry.key}' is not shown binary messages"
                self._note("unsupported_message_type", reason)

    def _note(self, code: str, reason: str) -> None:
        finding = Refusal(200, Denial(code, reason, self.pipeline.route.rule))
        self.pipeline.report(self.passage.request, finding, self._method, "finding")

    def fail(self, step: Step, cause: str) -> None:
        """If it fails open, a stage sees no more of that reply or WebSocket."""
        entry, replying = step.entry, self._replying
        step.end("MIDDLEWARE_FAILURE")
        reason = f"middleware '{entry.key}' failed{' on the reply' * replying}: {cause}"
        fix = f"on_error is {entry.on_error} in that entry ({entry.origin})"
        status, error = (
            (502, "response_delivery_failed") if replying else (403, "middleware_failed")
        )
        denial = Denial(error, reason, self.pipeline.route.rule, fix=fix)
        refusal = Refusal(status, denial, middleware=entry.key)
        if entry.on_error != "fail_open":
            raise refusal
        self.pipeline.report(self.passage.request, refusal, self._method, "audited")

    def end(self, why: str | Refusal) -> None:
        """Tells each service that still has a session."""
        if isinstance(why, Refusal):
            why = _ENDINGS.get(why.denial.error, "POLICY_DENIAL")
        elif isinstance(self.pipeline.route, Barred):  # new settings have cut the connection
            why = "POLICY_RELOAD"
        for stage in self.remote:
            stage.end(why)
