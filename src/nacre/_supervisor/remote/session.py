"""The connections to services, and a stream on one in which each question awaits its answer."""

import asyncio
from collections.abc import AsyncIterator
from functools import cache
from typing import Any

import grpc

from nacre._extensions import middleware_pb as pb
from nacre._extensions.client import open_channel, stub
from nacre._supervisor.stages import MAX_PAYLOAD_BYTES
from nacre._supervisor.step import Failure

_MAX_RESULT_BYTES = MAX_PAYLOAD_BYTES + (320 << 10)  # with the most headers, findings and metadata
_PARTING_SECONDS = 5.0  # for a service to take the last event, and end its side


@cache
def _channel(endpoint: str, ca: str) -> grpc.aio.Channel:
    return open_channel(endpoint, ca, _MAX_RESULT_BYTES)


@cache
def calls(endpoint: str, ca: str, service: str) -> Any:
    found = pb.POOL.FindServiceByName(f"openshell.middleware.v1.{service}")
    return stub(_channel(endpoint, ca), found)


def failure(error: grpc.aio.AioRpcError) -> Exception:
    """Without the service's words, which may quote the traffic."""
    if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
        return TimeoutError()
    return Failure(f"the call ended with {error.code().name}")


class Session:
    def __init__(self, method: Any, metadata: object, event: Any) -> None:
        """`event` is the class of what is sent."""
        self._event = event
        self._events: asyncio.Queue[Any] = asyncio.Queue()
        self._call = method(self._sent(), metadata=metadata)

    async def _sent(self) -> AsyncIterator[object]:
        while event := await self._events.get():
            yield event

    def tell(self, **event: object) -> None:
        self._events.put_nowait(self._event(**event))

    async def ask(self, expected: str, **event: object) -> Any:
        self.tell(**event)
        result = await asyncio.shield(self._read())  # or there could be no last event
        if isinstance(result, grpc.aio.AioRpcError):
            raise failure(result)
        if not result or not result.HasField(expected):  # the end of the stream is false
            raise Failure(f"it gave no {expected}")
        return getattr(result, expected)

    async def _read(self) -> Any:
        try:
            return await self._call.read()
        except grpc.aio.AioRpcError as error:
            return error

    def end(self, reason: str) -> None:
        number = pb.MiddlewareSessionEndReason.Value(f"MIDDLEWARE_SESSION_END_REASON_{reason}")
        error = {"web_socket": pb.WebSocketProtocolError()} if reason == "PROTOCOL_ERROR" else None
        self.tell(session_end={"reason": number, "protocol_error": error})
        self._events.put_nowait(None)
        asyncio.get_running_loop().call_later(_PARTING_SECONDS, self._call.cancel)
