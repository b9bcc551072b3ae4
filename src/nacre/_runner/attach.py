"""Starts a command in a sandbox, and stands in for it: streams, signals, stops and exit status."""

import errno
import os
import signal
from collections.abc import Callable

from nacre._channel.local import Channel
from nacre._channel.message import ChannelError, Message
from nacre._runner.output import OWN_FAILURE, StartError
from nacre._runner.streams import Streams

# Whether each goes to the command's whole group, as it does when a terminal sends it.
_FORWARDED: dict[int, bool] = {
    signal.SIGINT: True,
    signal.SIGQUIT: True,
    signal.SIGHUP: True,
    signal.SIGTERM: False,
    signal.SIGUSR1: False,
    signal.SIGUSR2: False,
    signal.SIGALRM: False,
}


class Attached:
    def __init__(self, channel: Channel, argv: list[str], env: dict[str, str], cwd: str) -> None:
        self._streams = Streams()
        on_terminal = [fd for fd, kind in enumerate(self._streams.kinds) if kind == "terminal"]
        self._terminal = None
        if on_terminal:
            from nacre._runner.terminal import Terminal

            self._terminal = Terminal(on_terminal)
        self._suspending = False
        handlers: dict[int, Callable[[int, object], None]] = {
            **dict.fromkeys(_FORWARDED, self._forward),
            signal.SIGTSTP: self._on_suspend,
            signal.SIGWINCH: self._on_resize,
        }
        self._ignored = [n for n in handlers if signal.getsignal(n) == signal.SIG_IGN]  # `nohup`
        self._handled = [number for number in handlers if number not in self._ignored]
        before = signal.pthread_sigmask(signal.SIG_BLOCK, self._handled)  # kept until it runs
        try:
            self._stream = channel.open_stream(
                "exec",
                self._streams.given,
                argv=argv,
                env=env,
                cwd=cwd,
                stdio=self._streams.kinds,
                terminal=self._terminal.request() if self._terminal else {},
                ignored_signals=self._ignored,
            )
            answer = self._stream.receive()
            if answer.kind != "started":
                self._stream.close()
                raise _start_error(argv[0], answer)
            self._streams.start()
            if self._terminal:
                self._terminal.start(answer.take_fd())
            for number in self._handled:
                signal.signal(number, handlers[number])
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def wait(self) -> int:
        """The command's exit code, or the negative number of the signal that ended it."""
        try:
            while (message := self._stream.receive()).kind == "stopped":
                # Without a terminal, only something inside can have stopped it unasked, and
                # may continue it: we have to be running then.
                if self._terminal or self._suspending:
                    self._suspend()
            return message.get("code", int)
        finally:
            for number in self._handled:
                signal.signal(number, signal.SIG_IGN)  # too late to matter, and we must tidy up

    def finish(self) -> None:
        """Call once the sandbox has ended."""
        if self._terminal:
            self._terminal.drain()
            self._terminal.release()
        for number in self._handled:
            signal.signal(number, signal.SIG_DFL)  # the reader of our output may never read
        self._stream.close()
        self._streams.finish()

    @property
    def output_lost(self) -> bool:
        return self._streams.output_lost

    def _send(self, number: int, group: bool) -> None:
        try:
            self._stream.send("signal", number=number, group=group)
        except ChannelError:
            return  # it has ended, as `wait` is about to learn

    def _forward(self, number: int, _frame: object) -> None:
        self._send(number, _FORWARDED[number])

    def _on_resize(self, number: int, _frame: object) -> None:
        if self._terminal:
            self._terminal.resize()
        else:
            self._send(number, True)

    def _on_suspend(self, number: int, _frame: object) -> None:
        self._suspending = True
        self._send(number if self._terminal else signal.SIGSTOP, True)

    def _suspend(self) -> None:
        """Stop as the command has, so that the user's shell takes over; then continue it."""
        if self._terminal:
            self._terminal.release()
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        # A Ctrl-Z that we relayed as a byte has not reached the rest of our job yet.
        relayed = self._terminal and self._terminal.exclusive and not self._suspending
        os.kill(0 if relayed else os.getpid(), signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, handler)
        self._suspending = False
        if self._terminal:
            self._terminal.resume()
        self._send(signal.SIGCONT, True)


def _start_error(command: str, answer: Message) -> StartError:
    code = answer.get("errno", int)
    if answer.get("step", str) != "exec":
        return StartError(f"cannot start the command: {answer.get('detail', str)}", OWN_FAILURE)
    return StartError(f"{command}: {os.strerror(code)}", 127 if code == errno.ENOENT else 126)
