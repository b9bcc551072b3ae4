"""pid 1 of a sandbox that outlives whoever started it. Peers attach, leave and attach again.

Each begins with hello(role, token). Then:

    supervisor  → ready(trip), frozen   ← confirmed, resolve, freeze(on, trip), and verdicts
    control     → attached(started, suspended), ended(code)
                ← main, exec, upload, download, view, dial and suspend, each with a stream
                  main is answered by done, once it has been executed, or failed(reason, code)

While no supervisor has confirmed the boundary, the agent is frozen and no command starts. So it is
in a quarantine, which `freeze` begins and ends, except that files can then be downloaded.
"""

import _socket
import hashlib
import os
import select
import signal
from collections.abc import Callable

from nacre._channel.local import Channel
from nacre._channel.message import MAX_MESSAGE_BYTES, ChannelError, Message
from nacre._sandbox import processes, transfer
from nacre._sandbox.console import Console
from nacre._sandbox.dial import dial
from nacre._sandbox.init import Init
from nacre._sandbox.peer import Peer

MAX_COMMANDS = 128  # running or waiting to; each takes several of pid 1's descriptors
_MAX_STRANGERS = 16  # peers that have not said hello
_HELLO_BYTES = 1024
_START_SECONDS = 60.0  # for the main command to be asked for
_ACCEPT_AGAIN_SECONDS = 0.1
_WAKE_SECONDS = 0.05


class Resident:
    def __init__(self, init: Init, listener: int | None, terms: Message) -> None:
        """`terms` has the SHA-256 of each role's token, and the `grace` in seconds. Without a
        listener, the driver has each peer admitted."""
        self._init = init
        self._loop = init.loop
        self._listener = None if listener is None else _socket.socket(fileno=listener)
        self._hashes: dict[str, str] = terms.get("tokens", dict)
        self._grace = terms.get("grace", float)
        self._strangers: list[Peer] = []
        self._controls: set[Peer] = set()
        self._supervisor: Peer | None = None
        self._confirmed = False
        self._suspended = False
        self._quarantined = False
        self._trip: list[str] = []  # kept for the next supervisor
        self._freezer = processes.Freezer()
        self._main: Console | None = None
        self._consoles: set[Console] = set()
        self._deferred: list[Message] = []
        self._count = 0

    def serve(self, driver: Channel) -> None:
        driver.send("built", [itself := os.pidfd_open(1)])
        os.close(itself)
        driver.close()
        self._init.on_child = lambda: self._loop.later(_WAKE_SECONDS, self._wake)
        self._listen()
        self._loop.later(min(_START_SECONDS, self._grace), self._give_up_if_unused)
        self._settle()
        self._loop.run()

    def _give_up_if_unused(self) -> None:
        if not self._main:
            self._loop.stop()

    def _listen(self) -> None:
        if self._listener:
            self._loop.watch(self._listener.fileno(), self._accept)

    def _accept(self, _events: int) -> None:
        assert self._listener
        try:
            fd = self._listener._accept()[0]  # type: ignore[attr-defined]
        except OSError:
            self._loop.forget(self._listener.fileno())
            return self._loop.later(_ACCEPT_AGAIN_SECONDS, self._listen)
        return self.admit(fd)

    def admit(self, fd: int) -> None:
        peer: Peer = Peer(self._loop, fd, lambda hello: self._greet(peer, hello))
        peer.limit = _HELLO_BYTES
        self._strangers.append(peer)
        if len(self._strangers) > _MAX_STRANGERS:
            self._strangers.pop(0).close()

    def _greet(self, peer: Peer, hello: Message) -> None:
        role, token = hello.get("role", str), hello.get("token", str)
        if (
            not token.isascii()
            or self._hashes.get(role) != hashlib.sha256(token.encode()).hexdigest()
        ):
            raise ChannelError("a wrong token")
        self._strangers.remove(peer)
        peer.limit = MAX_MESSAGE_BYTES
        if role == "supervisor":
            self._lose_supervisor()
            self._supervisor = peer
            peer.on_message, peer.on_loss = self._obey_supervisor, self._lose_supervisor
            return peer.send("ready", trip=self._trip, **self._init.boundary)
        self._controls.add(peer)
        peer.on_message, peer.on_loss = self._obey_control, lambda: self._controls.remove(peer)
        peer.send("attached", started=bool(self._main), suspended=self._suspended)
        if self._main and self._main.code is not None:
            peer.send("ended", code=self._main.code)

    def _obey_supervisor(self, message: Message) -> None:
        assert self._supervisor
        if message.kind == "confirmed":
            self._confirmed = True
            self._loop.cancel(self._loop.stop)
            self._settle()
        elif message.kind == "freeze":
            supervisor = self._supervisor
            self._quarantined, self._trip = message.get("on", bool), message.strings("trip")
            self._settle()
            supervisor.send("frozen")
        elif message.kind == "resolve":
            self._supervisor.send("resolved", paths=self._init.resolve(message))
        else:
            self._init.connects.verdict(message)

    def _lose_supervisor(self) -> None:
        if self._supervisor:
            self._supervisor.close()
        if self._confirmed:
            self._loop.later(self._grace, self._loop.stop)
        self._supervisor, self._confirmed = None, False
        self._settle()

    def _settle(self) -> None:
        frozen = self._suspended or self._quarantined or not self._confirmed
        self._freezer.set(frozen)
        self._init.connects.ask(self._supervisor if self._confirmed else None, paused=frozen)
        while self._deferred and not frozen:
            self._start(self._deferred.pop(0))
        self._wake()

    def _wake(self) -> None:
        for console in () if self._freezer.frozen else self._consoles:
            console.wake()

    def _obey_control(self, message: Message) -> None:
        if self._quarantined and message.kind in ("dial", "exec", "upload"):
            self._answer(message, "refused", reason="the sandbox is quarantined")
        elif message.kind == "dial":
            dial(message)
        elif message.kind == "suspend":
            self._suspended = message.get("on", bool)
            self._settle()
            self._answer(message, "done")
        elif message.kind == "view" and self._main:
            self._main.view(message.take_fd(), message.get("stdin", bool))
        elif message.kind not in ("main", "exec", "upload", "download"):
            raise ChannelError("a message of an unknown kind")
        elif len(self._consoles) + len(self._deferred) >= MAX_COMMANDS:
            self._answer(message, "refused", reason=f"{MAX_COMMANDS} commands are running already")
        else:
            self._deferred.append(Message(message.kind, message.fields, [message.take_fd()]))
            if not self._freezer.frozen or (self._quarantined and message.kind == "download"):
                self._start(self._deferred.pop())

    def _answer(self, request: Message, kind: str, **fields: object) -> None:
        stream = Peer(self._loop, request.take_fd(), lambda _: None)
        stream.send(kind, **fields)
        stream.close()

    def _start(self, request: Message) -> None:
        is_main = request.kind == "main"
        if not _is_awaited(request.fds[0]) or is_main == bool(self._main):
            return request.close()
        self._count += 1
        console: Console = Console(self._loop, self._count, is_main, lambda: self._on_end(console))
        self._consoles.add(console)
        task: Callable[[], None] | None = None
        if is_main:
            self._main = console
            asker = Message(request.kind, {}, [request.take_fd()])
            console.on_start = lambda reason, code: self._answer(
                asker, "failed" if reason else "done", reason=reason, code=code
            )
        else:
            console.view(request.take_fd(), stdin=True)
            task = None if request.kind == "exec" else lambda: transfer.run(request)
        console.start(self._init.commands, request, task)

    def _on_end(self, console: Console) -> None:
        self._consoles.remove(console)
        if console is self._main:
            processes.signal_all(signal.SIGKILL)  # the gateway may not come for days
            for control in self._controls:
                control.send("ended", code=console.code)


def _is_awaited(stream: int) -> bool:
    """Whoever asked may have left while the request waited for a supervisor."""
    hang_up = select.poll()
    hang_up.register(stream, select.POLLHUP)
    return not hang_up.poll(0)
