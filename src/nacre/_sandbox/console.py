"""A command whose terminal or pipes pid 1 holds, and the viewers that it carries them to.

    → viewing or refused(reason); output(fd, data); taken, for each input; exited(code)
    ← seen(size), for output; input(data); eof; resize(rows, columns); signal(number)

Data is in base64. A viewer that falls behind holds up the command, as a pipe would, not pid 1.
"""

import contextlib
import errno
import os
import signal
import termios
from binascii import a2b_base64, b2a_base64
from collections.abc import Callable

from nacre._channel.message import ChannelError, Message
from nacre._sandbox import processes
from nacre._sandbox.commands import Command, Commands
from nacre._sandbox.loop import WRITE, Loop
from nacre._sandbox.peer import Peer
from nacre._sandbox.replay import REPLAY_BYTES, Replay

MAX_VIEWERS = 16
_MAX_UNSEEN = 2 * REPLAY_BYTES
_CHUNK = 1 << 16
_LAST_READS = 256  # more than a full pipe or terminal takes, and an end to a child that writes on
_LINGER_SECONDS = 0.2  # for a child that holds the pipes when the command has ended
_PATIENCE_SECONDS = 30.0  # with an onlooker who holds up the command, or is awaited
_TIMED_OUT = 124


class Console:
    """A `lasting` one outlives its viewers, and replays its output to each new one. Any other ends
    its command, and all that it started, if its viewer leaves early."""

    def __init__(self, loop: Loop, number: int, lasting: bool, on_end: Callable[[], None]) -> None:
        self.code: int | None = None
        self.on_start: Callable[[str, int], None] | None = None  # told once: why not, and a code
        self._loop = loop
        self._number = number
        self._lasting = lasting
        self._on_end = on_end
        self._command: Command | None = None
        self._verdict: int | None = None  # in place of the command's own exit code
        self._terminal = False
        self._stopped = False
        self._outputs: dict[int, int] = {}  # our descriptor: the command's
        self._stdin = -1
        self._input = b""
        self._line_begun = False
        self._unseen: dict[Peer, int] = {}
        self._owner: Peer | None = None
        self._awaited = False
        self._held = False
        self._replay = Replay()

    def start(self, commands: Commands, request: Message, task: Callable[[], None] | None) -> None:
        def prelude() -> None:
            processes.mark(self._number)
            if task:
                task()

        self._name = request.strings("argv")[0]
        self._awaited, size = request.get("awaited", bool), request.get("size", list)
        stdio: list[int] = []
        try:
            self._open(stdio, size)
            terminal = stdio[0] if size else None
            self._command = commands.spawn(request, stdio, terminal, self._hear, prelude)
        except OSError as error:
            self._fail(f"cannot start the command: {error.strerror}", 125)
            return self._finish()
        finally:
            for fd in set(stdio):
                os.close(fd)
        if timeout := request.get("timeout", float):
            self._loop.later(timeout, self._time_out)
        for fd in (self._stdin, *self._outputs):
            os.set_blocking(fd, False)
        self._watch_outputs()

    def _open(self, stdio: list[int], size: list[int]) -> None:
        if size:
            master, terminal = os.openpty()
            stdio += [terminal] * 3
            self._terminal, self._outputs[master], self._stdin = True, 1, os.dup(master)
            return termios.tcsetwinsize(master, (size[0], size[1]))
        theirs, self._stdin = os.pipe()
        stdio.append(theirs)
        for number in (1, 2):
            ours, theirs = os.pipe()
            self._outputs[ours] = number
            stdio.append(theirs)

    def view(self, fd: int, stdin: bool) -> None:
        viewer: Peer = Peer(
            self._loop, fd, lambda message: self._obey(viewer, message), lambda: self._drop(viewer)
        )
        if (stdin and self._owner) or len(self._unseen) >= MAX_VIEWERS:
            taken = "another attachment owns the main process's input"
            full = f"the main process has {MAX_VIEWERS} attachments already"
            viewer.send("refused", reason=taken if stdin and self._owner else full)
            return viewer.close()
        viewer.send("viewing")
        self._unseen[viewer], self._awaited = 0, False
        self._owner = viewer if stdin else self._owner
        for number, data in self._replay.pieces:
            self._show(viewer, number, data)
        if self.code is not None:
            viewer.send("exited", code=self.code)
        self._pace()

    def _obey(self, viewer: Peer, message: Message) -> None:
        if message.kind == "seen":
            self._unseen[viewer] -= message.get("size", int)
            self._pace()
        elif viewer is not self._owner:
            raise ChannelError("only the owner of its input may act on a command")
        elif message.kind == "input":
            self._write(a2b_base64(message.get("data", str)))
        elif message.kind == "eof" and not self._terminal:
            self._close_stdin()
        elif message.kind == "eof" and not self._lasting:
            self._write(b"\x04\x04" if self._line_begun else b"\x04")  # one only ends the line
        elif message.kind == "resize" and self._terminal and self._stdin >= 0:
            size = message.get("rows", int), message.get("columns", int)
            with contextlib.suppress(termios.error, OverflowError):
                termios.tcsetwinsize(self._stdin, size)
        elif message.kind == "signal" and self._command:
            self._command.signal(message.get("number", int), group=True)

    def _drop(self, viewer: Peer) -> None:
        viewer.close()
        del self._unseen[viewer]
        if viewer is self._owner:
            self._owner, self._input = None, b""
        if not self._lasting and self._command and self._command.code is None:
            self._kill()
        self._pace()

    def _write(self, data: bytes) -> None:
        self._input += data
        self._line_begun = not data.endswith((b"\n", b"\r"))
        self._feed()

    def _feed(self, _events: int = 0) -> None:
        try:
            self._input = self._input[os.write(self._stdin, self._input) :]
        except BlockingIOError:
            pass
        except OSError:
            self._input = b""  # nobody reads it any more
        if self._input and (self._outputs or not self._terminal):  # a closed one never takes it
            return self._loop.watch(self._stdin, self._feed, WRITE)
        self._input = b""
        self._loop.forget(self._stdin)
        if self._owner:
            self._owner.send("taken")

    def _close_stdin(self) -> None:
        if self._stdin >= 0:
            self._loop.forget(self._stdin)
            os.close(self._stdin)
            self._stdin = -1

    def _watch_outputs(self) -> None:
        for fd in self._outputs:
            if self._held:
                self._loop.forget(fd)
            else:
                self._loop.watch(fd, lambda _, fd=fd: self._on_output(fd))  # type: ignore[misc]

    def _on_output(self, fd: int) -> None:
        self._read(fd)
        command = self._command  # while it is starting, why it failed may be yet to come
        if not self._outputs and command and command.code is not None and not command.starting:
            self._finish()

    def _read(self, fd: int) -> bool:
        try:
            data = os.read(fd, _CHUNK)
        except OSError as error:  # a terminal ends with EIO
            if error.errno == errno.EAGAIN:
                return False
            data = b""
        if not data:
            self._close_output(fd)
        elif self.code is None:  # after that it is read only so that a child's writes do not fail
            self._emit(self._outputs[fd], data)
        return bool(data)

    def _close_output(self, fd: int) -> None:
        self._loop.forget(fd)
        os.close(fd)
        del self._outputs[fd]

    def _emit(self, number: int, data: bytes) -> None:
        for viewer in self._unseen:
            self._show(viewer, number, data)
        if self._lasting:
            self._replay.add(number, data, keep_all=self._awaited)
        self._pace()

    def _show(self, viewer: Peer, number: int, data: bytes | bytearray) -> None:
        viewer.send("output", fd=number, data=b2a_base64(data, newline=False).decode())
        self._unseen[viewer] += len(data)

    def _pace(self) -> None:
        """Read the command's output only while there is room for it."""
        behind = max([self._replay.size if self._awaited else 0, *self._unseen.values()])
        held = behind >= _MAX_UNSEEN and self.code is None
        if held != self._held:
            self._held = held
            self._watch_outputs()
            self._loop.cancel(self._lose_patience)
            if held:
                self._loop.later(_PATIENCE_SECONDS, self._lose_patience)

    def _lose_patience(self) -> None:
        self._awaited = False
        for viewer, unseen in list(self._unseen.items()):
            if unseen >= _MAX_UNSEEN and viewer is not self._owner:
                self._drop(viewer)
        self._pace()

    def _hear(self, news: Message) -> None:
        assert self._command
        if news.kind == "failed":
            code = news.get("errno", int)
            if news.get("step", str) == "exec":
                status = 127 if code == errno.ENOENT else 126
                self._fail(f"{self._name}: {os.strerror(code)}", status)
            else:
                self._fail(f"cannot start the command: {news.get('detail', str)}", 125)
        elif news.kind == "started":
            self._tell_start("", 0)
        elif news.kind == "stopped":
            self._stopped = True
        elif news.kind == "exited":
            self._loop.cancel(self._time_out)
            self._loop.later(_LINGER_SECONDS, self._finish)
            self._drain()
            if not self._outputs:
                self._finish()

    def wake(self) -> None:
        """There is no shell outside to continue a terminal's job that has stopped."""
        if self._terminal and self._command and self._stopped:
            self._stopped = False
            self._command.signal(signal.SIGCONT, group=True)

    def _tell_start(self, reason: str, code: int) -> None:
        tell, self.on_start = self.on_start, None
        if tell:
            tell(reason, code)

    def _fail(self, reason: str, code: int) -> None:
        self._verdict = code
        self._tell_start(reason, code)
        text = f"nacre: {reason}" + ("\r\n" if self._terminal else "\n")
        self._emit(1 if self._terminal else 2, os.fsencode(text))

    def _time_out(self) -> None:
        self._verdict = _TIMED_OUT
        self._kill()

    def _kill(self) -> None:
        if self._command and self._command.code is None:
            os.kill(self._command.child, signal.SIGKILL)  # first, as it may not be marked yet
        processes.end_marked(self._number)

    def _drain(self) -> None:
        for fd in list(self._outputs):
            for _ in range(_LAST_READS):
                if not self._read(fd) or max([0, *self._unseen.values()]) > 2 * _MAX_UNSEEN:
                    break

    def _finish(self) -> None:
        if self.code is not None:
            return
        self._loop.cancel(self._finish)
        code = self._verdict
        if self._command:
            self._drain()
            code = code or self._command.code
        assert code is not None
        self.code = code if code >= 0 else 128 - code
        self._close_stdin()
        for fd in list(self._outputs) if self._terminal or not self._command else ():
            self._close_output(fd)
        for viewer in self._unseen:
            viewer.send("exited", code=self.code)
        self._pace()
        self._on_end()
