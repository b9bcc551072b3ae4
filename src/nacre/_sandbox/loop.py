"""pid 1's one thread: descriptors and timers, and what to call when they are ready."""

from __future__ import annotations

import select
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

READ, WRITE = select.EPOLLIN, select.EPOLLOUT
_LONGEST_WAIT = 86400.0


class Loop:
    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._handlers: dict[int, Callable[[int], None]] = {}
        self._timers: dict[Callable[[], None], float] = {}
        self._running = True

    def watch(self, fd: int, handler: Callable[[int], None], events: int = READ) -> None:
        """Call `handler(events)` while `fd` is ready or hung up."""
        known, self._handlers[fd] = fd in self._handlers, handler
        (self._epoll.modify if known else self._epoll.register)(fd, events)

    def mute(self, fd: int, muted: bool) -> None:
        """Report only a hang-up, or everything again."""
        self._epoll.modify(fd, 0 if muted else READ)

    def forget(self, fd: int) -> None:
        if self._handlers.pop(fd, None):
            self._epoll.unregister(fd)

    def later(self, seconds: float, action: Callable[[], None]) -> None:
        """An action has one time: this replaces any earlier one."""
        self._timers[action] = time.monotonic() + seconds

    def cancel(self, action: Callable[[], None]) -> None:
        self._timers.pop(action, None)

    def stop(self) -> None:
        self._running = False

    def run(self) -> None:
        while self._running:
            wait = -1.0
            if self._timers:
                action = min(self._timers, key=self._timers.__getitem__)
                if (wait := min(self._timers[action] - time.monotonic(), _LONGEST_WAIT)) <= 0:
                    del self._timers[action]
                    action()
                    continue
            # One at a time: a handler may close a descriptor and open another of its number.
            for fd, events in self._epoll.poll(wait, 1):
                self._handlers[fd](events)
