"""Starts commands and follows them. Whoever asked for one is told:

    started, or failed(step, errno, detail); stopped, any number of times; then exited(code),
    negative for a signal

`start` tells that to a stream, with any terminal's master, and takes signal(number, group) from it.
"""

from __future__ import annotations

import os
import signal
import termios

from nacre._channel.local import Channel
from nacre._channel.message import Message
from nacre._sandbox import spawn
from nacre._sandbox.loop import Loop
from nacre._sandbox.peer import Peer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Command:
    def __init__(self, child: int, tell: Callable[[Message], None]) -> None:
        self.child = child  # of pid 1: the command, or the leader of its terminal session
        self.process = 0
        self.code: int | None = None
        self.starting = True
        self.early: Message | None = None  # what became of it before its start was told
        self.held: dict[int, bool] = {}  # signals that came before there was a process to get them
        self.tell = tell

    def signal(self, number: int, group: bool) -> None:
        if self.starting and not self.process:
            self.held[number] = group
        try:
            if number == signal.SIGCONT and self.code is None:
                os.kill(self.child, number)
            if self.process > 1 and self.code is None:
                (os.killpg if group else os.kill)(self.process, number)
        except OSError:
            return  # it is ending, and `reap` will say so


class Commands:
    def __init__(
        self,
        loop: Loop,
        leaders: set[int],
        listen: Callable[[int], None],
        limits: tuple[list[int], int],
        program: bytes,
    ) -> None:
        self._limits = limits
        self._loop = loop
        self._leaders = leaders
        self._listen = listen
        self._filter = program
        self._null = os.open(os.devnull, os.O_RDWR)
        self._running: dict[int, Command] = {}

    def start(self, request: Message) -> None:
        """Each of `stdio` is "terminal", "null", or "given" as the message's next descriptor."""

        def obey(message: Message) -> None:
            command.signal(message.get("number", int), message.get("group", bool))

        def tell(news: Message) -> None:
            stream.send(news.kind, masters if news.kind == "started" else (), **news.fields)
            while masters:
                os.close(masters.pop())
            if news.kind == "exited":
                stream.close()

        stream = Peer(self._loop, request.take_fd(), obey)
        masters, terminal = [], None
        if wanted := request.get("terminal", dict):
            master, terminal = os.openpty()
            masters.append(master)
            termios.tcsetattr(terminal, termios.TCSANOW, wanted["modes"])
            termios.tcsetwinsize(terminal, wanted["size"])
        given = iter(request.fds)
        own = {"terminal": terminal, "null": self._null}
        stdio = [own.get(kind) or next(given) for kind in request.strings("stdio")]
        command = self.spawn(request, stdio, terminal, tell)
        if terminal is not None:
            os.close(terminal)

    def spawn(
        self,
        request: Message,
        stdio: list[int],
        terminal: int | None,
        tell: Callable[[Message], None],
        prelude: Callable[[], None] | None = None,
    ) -> Command:
        """Never waits for the child, which the agent could stop. It calls `prelude` when it is
        confined and about to execute."""
        report, childs_end = Channel.pair()
        if (child := os.fork()) == 0:
            spawn.become(request, stdio, terminal, self._filter, self._limits, childs_end, prelude)
        childs_end.close()
        command = self._running[child] = Command(child, tell)
        if terminal is not None and spawn.needs_leader(request):
            self._leaders.add(child)
        self._follow_start(report.detach(), command)
        return command

    def reap(self) -> None:
        while True:
            try:
                child, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED)
            except ChildProcessError:
                return
            if child == 0:
                return
            if command := self._running.get(child):
                if os.WIFSTOPPED(status):
                    news = Message("stopped", {})
                else:
                    command.code = os.waitstatus_to_exitcode(status)
                    news = Message("exited", {"code": command.code})
                    del self._running[child]
                    self._leaders.discard(child)
                if command.starting:
                    command.early = news
                else:
                    command.tell(news)

    def _follow_start(self, report: int, command: Command) -> None:
        outcome = Message("started", {})

        def hear(message: Message) -> None:
            nonlocal outcome
            if message.kind == "confined":
                self._listen(message.take_fd())
            elif message.kind == "forked":
                command.process = message.get("pid", int)
            else:
                outcome = message

        def conclude() -> None:  # a successful exec closes the report
            command.starting = False
            for number, group in command.held.items():
                command.signal(number, group)
            command.tell(outcome)
            if command.early:
                command.tell(command.early)

        Peer(self._loop, report, hear, conclude)
