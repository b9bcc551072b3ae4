"""Relays the user's terminal to a fresh one inside, which is all that the agent can touch.

With input and output both on the terminal, the command has it to itself: ours goes raw, and the
inner one edits lines and raises signals. In a pipeline, a pager may need it too. Then ours keeps
editing lines and takes on the command's modes only once the command sets any.
"""

import contextlib
import fcntl
import os
import select
import termios
import threading
import time
import tty
from typing import Any

from nacre._runner.output import let_go, start_thread, write_all

_EXTPROC = 0o200000  # the far side edits lines and echoes, so this terminal does not
_TIOCGPTPEER = 0x5441
_LINE_MODES = termios.ICANON | termios.ECHO | termios.ISIG
_RECHECK_SECONDS = 0.1  # nothing tells a running job that it has come to the foreground
_CHUNK = 1 << 16

Modes = list[Any]


class Terminal:
    def __init__(self, streams: list[int]) -> None:
        """`streams` are those of the standard three that are a terminal."""
        self._fd = streams[0]
        self._screen = next((fd for fd in streams if fd), 0)
        self.exclusive = streams[:2] == [0, 1]
        self._original: Modes = termios.tcgetattr(self._fd)
        self._applied: Modes | None = None
        self._master = -1
        self._lock = threading.RLock()
        self._released = False

    def request(self) -> dict[str, object]:
        """How the inner terminal starts."""
        modes = [*self._original]
        modes[tty.CC] = [ord(c) if isinstance(c, bytes) else c for c in modes[tty.CC]]
        if not self.exclusive:
            modes[tty.LFLAG] |= _EXTPROC
            modes[tty.OFLAG] &= ~termios.OPOST
        return {"modes": modes, "size": termios.tcgetwinsize(self._fd)}

    def start(self, master: int) -> None:
        self._master = master
        self.resume()
        start_thread(self._copy_input)
        self._output = start_thread(self._copy_output)

    def resize(self) -> None:
        with contextlib.suppress(termios.error):
            termios.tcsetwinsize(self._master, termios.tcgetwinsize(self._fd))

    def resume(self) -> None:
        with self._lock:
            self._released = False
            self._follow()
        self.resize()

    def release(self) -> None:
        """Give the terminal back as it was."""
        with self._lock:
            self._released = True
            self._apply(None)

    def drain(self) -> None:
        self._output.join()

    def _in_foreground(self) -> bool:
        try:
            return os.tcgetpgrp(self._fd) == os.getpgrp()
        except OSError:
            return True  # it is not our controlling terminal, so it has no job control for us

    def _follow(self) -> bool:
        """Set the modes that the command needs. Returns whether typing is meant for it."""
        with self._lock:
            if self._released or not self._in_foreground():
                return False
            try:
                self._apply(self._raw() if self.exclusive else self._mirrored())
                cooked = termios.tcgetattr(self._fd)[tty.LFLAG] & termios.ICANON
            except termios.error:
                return True  # hung up, as the next read will find
            return self._applied is not None or (self._fd == 0 and bool(cooked))

    def _raw(self) -> Modes:
        modes: Modes = [*self._original[: tty.CC], [*self._original[tty.CC]]]
        modes[tty.IFLAG] &= ~(termios.ICRNL | termios.INLCR | termios.IGNCR | termios.IXON)
        modes[tty.OFLAG] &= ~termios.OPOST
        modes[tty.LFLAG] &= ~(_LINE_MODES | termios.IEXTEN)
        modes[tty.CC][termios.VMIN], modes[tty.CC][termios.VTIME] = 1, 0
        return modes

    def _mirrored(self) -> Modes | None:
        modes: Modes = termios.tcgetattr(self._master)
        if modes[tty.LFLAG] & _LINE_MODES == self._original[tty.LFLAG] & _LINE_MODES:
            return None
        mirrored = self._raw() if not modes[tty.LFLAG] & termios.ICANON else [*self._original]
        mirrored[tty.LFLAG] = mirrored[tty.LFLAG] & ~_LINE_MODES | modes[tty.LFLAG] & _LINE_MODES
        mirrored[tty.IFLAG], mirrored[tty.OFLAG] = modes[tty.IFLAG], self._original[tty.OFLAG]
        return mirrored

    def _apply(self, modes: Modes | None) -> None:
        if modes != self._applied:
            self._applied = modes
            with contextlib.suppress(termios.error):
                termios.tcsetattr(self._fd, termios.TCSADRAIN, modes or self._original)

    def _copy_input(self) -> None:
        with contextlib.suppress(OSError):  # either terminal has gone
            while True:
                while not self._follow():
                    time.sleep(_RECHECK_SECONDS)
                select.select([self._fd], [], [])
                if not self._follow():
                    continue
                data = os.read(self._fd, _CHUNK)
                if data:
                    write_all(self._master, data)
                elif os.isatty(self._fd):
                    self._end_input()
                else:
                    return

    def _end_input(self) -> None:
        """Where lines are edited outside, Ctrl-D ends the input only if it is read alone."""
        self._wait_until_read()
        write_all(self._master, self._original[tty.CC][termios.VEOF])
        self._wait_until_read()

    def _wait_until_read(self) -> None:
        while True:
            inner = fcntl.ioctl(self._master, _TIOCGPTPEER, os.O_RDONLY | os.O_NOCTTY)
            unread = select.select([inner], [], [], 0)[0]
            os.close(inner)  # while we hold it, the output would never end
            if not unread:
                return
            time.sleep(_RECHECK_SECONDS)

    def _copy_output(self) -> None:
        events = select.poll()
        events.register(self._master, select.POLLIN)
        events.register(self._fd, select.POLLHUP)
        with contextlib.suppress(OSError):  # EIO: nothing inside has the terminal open any more
            while self._fd not in dict(events.poll()) and (data := os.read(self._master, _CHUNK)):
                if not self.exclusive:
                    self._follow()  # a prompt comes after the modes in which it is to be answered
                with contextlib.suppress(OSError):  # hung up; the command must not block on us
                    write_all(self._screen, data)
            let_go(self._master)  # ours has hung up, so the inner one does too
