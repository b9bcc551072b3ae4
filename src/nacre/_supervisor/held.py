"""A request's body, held whole in its side's queue so that it can be read before it is sent."""

import asyncio

from nacre._supervisor.message import End, Fault, Front, Reply, Request, values, without
from nacre._supervisor.pipeline import Pipeline


class HeldBody:
    def __init__(self, pipeline: Pipeline, request: Request, front: Front) -> None:
        self._pipeline = pipeline
        self._request = request
        self._front = front
        self._size = 0  # counted against the supervisor's budget
        self.arrival: asyncio.Event | None = None  # while it waits for more

    async def read(self, limit: int) -> bytes | None:
        """The whole body, or None if it is over the limit. Either way it stays in the queue."""
        request, front = self._request, self._front
        if (request.length or 0) > limit:
            return None
        if values(request.headers, b"expect"):
            request.headers = without(request.headers, b"expect")
            front.send_reply(Reply(100, b"Continue", []))
        events, body, self.arrival = front.events, bytearray(), asyncio.Event()
        while True:
            while events and isinstance(data := events[0], bytes):
                self._pipeline.hold(len(data))
                self._size += len(data)
                body += data
                events.popleft()
            if events or len(body) > limit:
                break
            front.flush()
            self.arrival.clear()
            await self.arrival.wait()
        self.arrival = None
        if events and isinstance(events[0], Fault):
            raise self._pipeline.malformed(events[0])
        whole = bytes(body)
        if whole:
            events.appendleft(whole)
        return whole if len(whole) <= limit else None

    def replace(self, body: bytes) -> None:
        """Only what has been read whole."""
        request, events = self._request, self._front.events
        while isinstance(events[0], bytes):
            events.popleft()
        end = events[0]
        if body:
            events.appendleft(body)
        if (request.has_body or body) and not (isinstance(end, End) and end.trailers):
            request.length, request.streamed = len(body), False
        elif body:
            request.length, request.streamed = None, True

    def give_back(self) -> None:
        self._pipeline.hold(-self._size)
        self._size = 0
