"""What the caller is told, on its descriptors or as a status, and the threads that write."""

import contextlib
import os
import select
from collections.abc import Callable

from nacre._audit.text import printable
from nacre._hints import TYPE_CHECKING

if TYPE_CHECKING:
    from threading import Thread

OWN_FAILURE = 125


class StartError(Exception):
    """The command did not start. `status` is what `env` would exit with."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def write_all(fd: int, data: bytes) -> None:
    """The caller may have handed us a non-blocking descriptor, whose mode is not ours to change."""
    while data:
        try:
            data = data[os.write(fd, data) :]
        except BlockingIOError:
            select.select([], [fd], [])


def let_go(fd: int) -> None:
    """Close what `fd` refers to, but keep the number, which other threads may still use."""
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, fd)
    os.close(null)


def to_stderr(text: str) -> None:
    with contextlib.suppress(OSError):  # with stderr gone, the exit status must still be right
        write_all(2, text.encode())


def say(message: str) -> None:
    to_stderr(f"nacre: {printable(message)}\n")


def start_thread(work: Callable[[], None]) -> "Thread":
    """With signals blocked: only the main thread can run their handlers, so it must get them."""
    import _signal as signal  # type: ignore[import-not-found]  # `signal` makes an enum of each
    import threading

    thread = threading.Thread(target=work, daemon=True)
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    thread.start()
    signal.pthread_sigmask(signal.SIG_SETMASK, before)
    return thread
