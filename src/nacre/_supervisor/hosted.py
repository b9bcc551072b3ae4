"""A stage that is a Python function in this process."""

import re
from functools import partial

from nacre._policy.model import Middleware
from nacre._providers.inject import Headers
from nacre._supervisor.message import HOP_HEADERS, without
from nacre._supervisor.pipeline import Passage, Pipeline
from nacre._supervisor.stages import MAX_PAYLOAD_BYTES, Limit
from nacre._supervisor.step import MAX_FINDINGS, WORD, Failure, Outcome, Step, holds_placeholder
from nacre.middleware import Deny, Message, Result

MAX_ADDED = 32  # headers
_HEADER = re.compile(r"[A-Za-z0-9-]{1,64}: [ -~]{0,4096}")
# They choose the server, frame the body, carry a credential or have already been judged.
_RESERVED = re.compile(
    r"host|authorization|cookie|expect|content-.*|mcp-.*|x-amz-.*|x-.*method.*|sec-websocket-.*"
)
_HIDDEN = (b"authorization", b"cookie", b"x-api-key", b"x-amz-security-token", b"content-encoding")


class Hosted(Step):
    reads_binary = True

    def __init__(self, pipeline: Pipeline, passage: Passage, entry: Middleware) -> None:
        self.entry = entry
        self._pipeline = pipeline
        self._passage = passage
        self._handle, seconds = pipeline.service.settings.middleware[entry.key]
        self.requests = self.messages = Limit(MAX_PAYLOAD_BYTES, seconds)

    async def request(self, headers: Headers, body: bytes, seconds: float) -> Outcome:
        return await self._call("request", headers, body, seconds)

    async def message(self, sequence: int, body: bytes, text: bool, seconds: float) -> Outcome:
        """The upgrade's headers are left out: by now they hold the credential."""
        return await self._call("text" if text else "binary", [], body, seconds)

    async def _call(self, kind: str, headers: Headers, body: bytes, seconds: float) -> Outcome:
        flow, request = self._pipeline.flow, self._passage.request
        message = Message(
            kind=kind,
            program=flow.binary,
            host=flow.host,
            port=flow.port,
            method=request.method,
            path=request.path,
            query=self._passage.query or "",
            headers=tuple(
                (name.decode("latin-1").lower(), value.decode("latin-1"))
                for name, value in without(headers, *_HIDDEN)
                if not holds_placeholder(value)
            ),
            body=body,
        )
        given = await self._pipeline.service.workers.call(partial(self._handle, message), seconds)
        if isinstance(given, Deny):
            return Outcome(denial=given.code if _is_word(given.code) else "denied")
        if isinstance(given, BaseException):  # its text may quote the body
            raise Failure(f"it raised {type(given).__name__}")
        result = _checked(given, kind)
        added = [(name.encode(), value.encode()) for name, value in result.headers]
        plain = None if result.body is None else bytes(memoryview(result.body))  # of a subclass
        return Outcome(plain, [*headers, *added], result.findings)


def _is_word(value: object) -> bool:
    return isinstance(value, str) and bool(WORD.fullmatch(value))


def _checked(result: object, kind: str) -> Result:
    if result is None:
        return Result()
    if not isinstance(result, Result):
        raise Failure("it returned neither None nor a Result")
    body = result.body
    if body is not None and not isinstance(body, bytes):
        raise Failure("its body is not bytes")
    if body and kind == "text" and body.decode(errors="replace").encode() != body:
        raise Failure("it replaced a text message with bytes that are not UTF-8")
    if not _few(result.findings, MAX_FINDINGS) or not all(map(_is_word, result.findings)):
        raise Failure(f"its findings are not a list of at most {MAX_FINDINGS} short words")
    if not _few(result.headers, MAX_ADDED) or not all(map(_may_add, result.headers)):
        raise Failure("it added a header that is reserved or malformed")
    if result.headers and kind != "request":
        raise Failure("it added a header to a WebSocket message")
    return result


def _few(items: object, most: int) -> bool:
    return isinstance(items, list | tuple) and len(items) <= most


def _may_add(header: object) -> bool:
    match header:
        case (str(name), str(value)) if ":" not in name and _HEADER.fullmatch(f"{name}: {value}"):
            if holds_placeholder(value.strip().encode()):
                return False
            return not (name.lower().encode() in HOP_HEADERS or _RESERVED.fullmatch(name.lower()))
    return False
