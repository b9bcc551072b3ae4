"""Streaming calls: reading replies, sending requests without running ahead, and cancelling."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, Generic, Self, TypeVar

import grpc

T = TypeVar("T")
_QUEUED_REQUESTS = 4

# A thread that works for an asyncio task tells this function how to end each wait for a stream.
on_cancel: ContextVar[Callable[[Callable[[], None]], None] | None] = ContextVar(
    "on_cancel", default=None
)


class Replies:
    def __init__(self, call: Any, explain: Callable[[Any], Exception]) -> None:
        self._call, self._explain = call, explain

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        self._may_block()
        try:
            return next(self._call)
        except grpc.RpcError as error:
            failure = self._explain(error)
        raise failure

    def cancel(self) -> None:
        self._call.cancel()

    def _may_block(self) -> None:
        if register := on_cancel.get():
            register(self.cancel)


class _Requests:
    """A short queue, which gRPC empties on a thread of its own."""

    def __init__(self) -> None:
        self._waiting: deque[Any] = deque()
        self._changed = threading.Condition()
        self._ended = False

    def put(self, request: Any) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._ended or len(self._waiting) < _QUEUED_REQUESTS)
            if not self._ended:
                self._waiting.append(request)
                self._changed.notify_all()
            return not self._ended

    def end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def __iter__(self) -> Iterator[Any]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._ended or self._waiting)
                if not self._waiting:
                    return
                request = self._waiting.popleft()
                self._changed.notify_all()
            yield request


class Dialogue(Replies):
    def __init__(self, begin: Callable[[Any], Any], explain: Callable[[Any], Exception]) -> None:
        self._requests = _Requests()
        super().__init__(begin(iter(self._requests)), explain)
        if not self._call.add_callback(self._requests.end):
            self._requests.end()

    def send(self, request: Any) -> bool:
        """Waits for room. False if the call is over, and then the replies say why."""
        self._may_block()
        return self._requests.put(request)

    def finish(self) -> None:
        self._requests.end()

    def cancel(self) -> None:
        super().cancel()
        self._requests.end()


class Stream(Generic[T]):
    """An iterator that any thread may close. Closing ends the iteration without an error."""

    def __init__(self, items: Iterator[T], cancel: Callable[[], None]) -> None:
        self._items, self._cancel = items, cancel
        self._reading = threading.Lock()
        self._closed = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        with self._reading:
            try:
                if not self._closed:
                    return next(self._items)
            except Exception:
                if not self._closed:
                    raise
            raise StopIteration

    def close(self) -> None:
        self._closed = True
        self._cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
