"""Joins our standard streams, terminal and signals to a process in a sandbox."""

import contextlib
import os
import queue
import select
import signal
import termios
import threading
import tty
from collections.abc import Iterator
from typing import Any

from nacre._api import pb
from nacre._cli import output
from nacre._cli.notices import quarantine_notices
from nacre._runner.output import start_thread, write_all
from nacre._sdk.connection import Connection
from nacre._sdk.errors import NacreError

_CHUNK = 1 << 16
_CHUNKS_AHEAD = 4  # of input, read and not yet sent
_CTRL_C, _CTRL_D, _CTRL_P, _CTRL_Q = b"\x03", b"\x04", b"\x10", b"\x11"


class Detached(Exception):
    """The user left, and the process runs on."""


def window() -> tuple[int, int]:
    """Columns and rows."""
    for fd in (1, 0, 2):
        with contextlib.suppress(OSError):
            if all(size := os.get_terminal_size(fd)):
                return size.columns, size.lines
    return 80, 24


class DetachKeys:
    """Finds Ctrl-D, or Ctrl-P and then Ctrl-Q, in what is typed."""

    def __init__(self, *more: bytes) -> None:
        self._keys = (_CTRL_D, _CTRL_P + _CTRL_Q, *more)
        self._held = b""

    def feed(self, typed: bytes) -> tuple[bytes, bool]:
        """What to send on, and whether to detach after that."""
        typed = self._held + typed
        if found := [typed.index(key) for key in self._keys if key in typed]:
            return typed[: min(found)], True
        self._held = _CTRL_P if typed.endswith(_CTRL_P) else b""
        return typed.removesuffix(self._held), False


class Session:
    """The process of an `owner` gets our end of input and our interrupt. Anyone else is a visitor,
    whose leaving changes nothing."""

    def __init__(self, connection: Connection, owner: bool, detachable: bool) -> None:
        self._connection, self._owner, self._detachable = connection, owner, detachable
        self.started = False

    def run(self, first: pb.ProcessInput) -> pb.ProcessExit:
        self.started = self._detached = False
        self._outbox: queue.SimpleQueue[pb.ProcessInput | None] = queue.SimpleQueue()
        self._room = threading.Semaphore(_CHUNKS_AHEAD)
        self._outbox.put(first)
        self._replies = self._connection.rpc.RunProcess(self._requests())
        with contextlib.ExitStack() as held:
            held.callback(self._outbox.put, None)
            held.callback(self._replies.cancel)
            try:
                for reply in self._replies:
                    if reply.HasField("exit"):
                        return reply.exit
                    if reply.HasField("started"):
                        self._begin(reply.started, held)
                        name = first.exec.sandbox or first.attach.sandbox
                        held.enter_context(quarantine_notices(self._connection, name))
                    write_all(1, reply.stdout)
                    write_all(2, reply.stderr)
            except NacreError:
                if not self._detached:
                    raise
        if self._detached:
            raise Detached
        raise output.Failure("the gateway did not say how the process ended")

    def _requests(self) -> Iterator[pb.ProcessInput]:
        outbox, room = self._outbox, self._room
        while (message := outbox.get()) is not None:
            yield message
            if message.stdin:
                room.release()

    def _begin(self, started: pb.ProcessStarted, held: contextlib.ExitStack) -> None:
        self.started, self._read_only = True, started.read_only
        if started.read_only:
            output.note("Someone else has this process's input, so you can only watch.")
        handlers: dict[int, Any] = {signal.SIGTERM: _leave, signal.SIGHUP: _leave}
        if self._owner and not started.read_only:
            handlers[signal.SIGINT] = self._interrupt
        if started.tty and not started.read_only:
            handlers[signal.SIGWINCH] = self._resize
        for number, handler in handlers.items():
            if signal.getsignal(number) != signal.SIG_IGN:
                held.callback(signal.signal, number, signal.signal(number, handler))
        keys = None
        if started.tty and os.isatty(0):
            held.callback(_restore, termios.tcgetattr(0))
            tty.setraw(0, termios.TCSADRAIN)  # keeps what was typed ahead
            if self._detachable:
                keys = DetachKeys(_CTRL_C) if started.read_only else DetachKeys()
        over, end = os.pipe()
        held.callback(os.close, end)
        start_thread(lambda: self._copy_input(over, keys))

    def _interrupt(self, *_: object) -> None:
        """The first goes to the process, and the second ends us."""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        self._outbox.put(pb.ProcessInput(signal=signal.SIGINT))

    def _resize(self, *_: object) -> None:
        cols, rows = window()
        self._outbox.put(pb.ProcessInput(resize=pb.ExecSandboxWindowResize(cols=cols, rows=rows)))

    def _copy_input(self, over: int, keys: DetachKeys | None) -> None:
        """Until `over` is closed at its other end."""
        with open(over, "rb"):
            while over not in select.select([0, over], [], [])[0]:
                try:
                    data = os.read(0, _CHUNK)
                except BlockingIOError:
                    continue
                except OSError:  # such as a terminal, read from a background job
                    return self._end_input()
                if not data:
                    typed = os.isatty(0) and not self._owner
                    return self._detach() if typed else self._end_input()
                data, leave = keys.feed(data) if keys else (data, False)
                if data and not self._read_only:
                    self._room.acquire()
                    self._outbox.put(pb.ProcessInput(stdin=data))
                if leave:
                    return self._detach()

    def _end_input(self) -> None:
        if self._owner and not self._read_only:
            self._outbox.put(pb.ProcessInput(close_stdin=True))

    def _detach(self) -> None:
        for _ in range(_CHUNKS_AHEAD):  # what was typed first goes out first
            self._room.acquire(timeout=0.25)
        self._detached = True
        self._replies.cancel()


def _leave(number: int, _: object) -> None:
    raise output.Failure(f"ended by {signal.Signals(number).name}", 128 + number)


def _restore(modes: list[Any]) -> None:
    with contextlib.suppress(termios.error):  # it has hung up
        termios.tcsetattr(0, termios.TCSADRAIN, modes)
