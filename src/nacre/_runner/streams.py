"""The command's standard streams, where they are not a terminal.

A pipe is handed over as it is. Anything else is relayed through a new pipe: a socket would be a
way out of the network namespace, and a file's descriptor would let the agent change that file.
"""

import contextlib
import fcntl
import functools
import os
import select
import stat
import sys
import termios
import threading

from nacre._runner.output import let_go, say, start_thread, write_all

_CHUNK = 1 << 16


class Streams:
    def __init__(self) -> None:
        self.kinds: list[str] = []  # for each of the three: terminal, null or given
        self.given: list[int] = []
        self.output_lost = False
        self._input: _Input | None = None
        self._outputs: list[tuple[int, int, int]] = []  # the caller's descriptor, and a pipe
        self._threads: list[threading.Thread] = []
        for fd in range(3):
            self.kinds.append(self._arrange(fd))

    def _arrange(self, fd: int) -> str:
        info = os.fstat(fd)
        if os.isatty(fd):
            return "terminal"
        if os.path.samestat(info, os.stat(os.devnull)):
            return "null"
        if os.readlink(f"/proc/self/fd/{fd}").startswith("pipe:"):
            given = fd
        elif fd == 0:
            self._input = _Input(stat.S_ISREG(info.st_mode))
            given = self._input.pipe_out
        elif self._outputs and os.path.samestat(info, os.fstat(1)):
            given = self._outputs[0][2]  # `2>&1`: one pipe keeps the order
        else:
            reader, given = os.pipe()
            self._outputs.append((fd, reader, given))
        if os.geteuid() == 0:  # root's agent is another user, who must be able to open /dev/stdout
            access = stat.S_IWOTH if fd else stat.S_IROTH
            with contextlib.suppress(PermissionError):
                os.fchmod(given, stat.S_IMODE(os.fstat(given).st_mode) | access)
        self.given.append(given)
        return "given"

    def start(self) -> None:
        """The command has its ends now."""
        if self._input:
            start_thread(self._input.copy)
        for fd, reader, writer in self._outputs:
            os.close(writer)
            self._threads.append(start_thread(functools.partial(self._copy_output, reader, fd)))
        for fd in {0, 1}.intersection(self.given):
            let_go(fd)  # so that the pipe's other end sees it when the command closes this one

    def finish(self) -> None:
        """The sandbox has ended: deliver what it wrote, and never wait for more input."""
        for thread in self._threads:
            thread.join()
        if self._input:
            self._input.give_back()

    def _copy_output(self, pipe: int, fd: int) -> None:
        try:
            while data := os.read(pipe, _CHUNK):
                write_all(fd, data)
        except OSError as error:
            if not isinstance(error, ConnectionError):
                self.output_lost = True
                say(f"the command's output is lost: {error.strerror}")
        os.close(pipe)  # a further write fails inside, too


class _Input:
    def __init__(self, seekable: bool) -> None:
        self.pipe_out, self._pipe_in = os.pipe()
        os.set_blocking(self._pipe_in, False)
        self._start = os.lseek(0, 0, os.SEEK_CUR) if seekable else None
        self._written = 0
        self._lock = threading.Lock()

    def copy(self) -> None:
        with contextlib.suppress(OSError):  # unreadable input is no input
            while data := self._read():
                while data:
                    select.select([], [self._pipe_in], [])
                    with self._lock:
                        count = os.write(self._pipe_in, data)
                        self._written += count
                    data = data[count:]
        os.close(self._pipe_in)

    def _read(self) -> bytes:
        if self._start is not None:
            return os.pread(0, _CHUNK, self._start + self._written)
        select.select([0], [], [])
        return os.read(0, _CHUNK)

    def give_back(self) -> None:
        """Leave a file just past what the command read, as `while read …; done < file` needs."""
        if self._start is not None:
            with self._lock:
                unread = fcntl.ioctl(self.pipe_out, termios.FIONREAD, bytes(4))
                consumed = self._written - int.from_bytes(unread, sys.byteorder)
            os.lseek(0, self._start + consumed, os.SEEK_SET)
