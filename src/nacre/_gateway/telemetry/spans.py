"""A span for each call, and for the steps of a sandbox's life that follow from it."""

import contextlib
import os
import re
import time
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from nacre._api.methods import METHODS
from nacre._gateway.rpc import Call, Handler

_TRACEPARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}")


@dataclass
class Span:
    name: str
    attributes: dict[str, str]
    trace: bytes = field(default_factory=lambda: os.urandom(16))
    parent: bytes = b""
    id: bytes = field(default_factory=lambda: os.urandom(8))
    served: bool = False  # it is a call
    began: int = field(default_factory=time.time_ns)
    ended: int = 0
    failure: str = ""  # the kind of exception: its words could quote a request


_current: ContextVar[Span | None] = ContextVar("span", default=None)


@contextlib.contextmanager
def timed(span: Span) -> Iterator[None]:
    """A task inherits the span of whoever started it, and is its child while that one lasts."""
    outer = _current.get()
    if outer and not outer.ended:
        span.trace, span.parent = outer.trace, outer.id
    _current.set(span)
    try:
        yield
    except Exception as error:
        span.failure = type(error).__name__
        raise
    finally:
        span.ended = time.time_ns()
        _current.set(outer)


def traced(name: str, handler: Handler) -> Handler:
    method = METHODS[name]

    def span_of(call: Call, request: Any) -> Span:
        scope = getattr(request, "workspace_scope", None)
        attributes = {
            "rpc.system": "grpc",
            "rpc.service": method.service,
            "rpc.method": name,
            "enduser.id": call.caller.subject,
            "openshell.workspace": scope.workspace if scope else "",
        }
        span = Span(method.path.removeprefix("/"), attributes, served=True)
        if given := _TRACEPARENT.fullmatch(call.traceparent):
            span.trace, span.parent = map(bytes.fromhex, given.groups())
        return span

    async def once(call: Call, request: Any) -> Any:
        with call.gateway.telemetry.record(span_of(call, request)):
            return await handler(call, request)

    async def stream(call: Call, request: Any) -> AsyncIterator[Any]:
        with call.gateway.telemetry.record(span_of(call, request)):
            async with contextlib.aclosing(handler(call, request)) as replies:
                async for reply in replies:
                    yield reply

    def serve(call: Call, request: Any) -> Any:
        if not call.gateway.telemetry.traces:
            return handler(call, request)
        return (stream if method.descriptor.server_streaming else once)(call, request)

    return serve
