"""Holds each outward `connect`, asks the supervisor, and hands it the allowed ones.

    pid 1 → connect(id, host, port, pid, paths, hashes, firsts)
          ← verdict(id, allow)
          → stream(id) with the far end of the caller's socket, or abandoned(id)

`firsts` are the hashes that those paths first had, so that pins outlast a supervisor. So do the
calls, which wait while there is none. pid 1 never touches a connection's bytes.
"""

import _socket
import errno
import os
import select

from nacre._channel.message import ChannelError, Message
from nacre._sandbox import dns, setgid, sockets
from nacre._sandbox.callers import Callers, Programs, Socket, process_and_parent
from nacre._sandbox.loop import Loop
from nacre._sandbox.notifications import Call
from nacre._sandbox.peer import Peer

MAX_HELD = 64  # further calls wait in the kernel
_MAX_FIRSTS = 16384
_SOCKADDR_BYTES = 28


class Connects:
    def __init__(self, loop: Loop, names: dns.Names, programs: Programs, callers: Callers) -> None:
        self._loop = loop
        self._supervisor: Peer | None = None
        self._paused = True
        self._names = names
        self._programs = programs
        self._callers = callers
        self._listeners: set[int] = set()
        self._held: dict[int, tuple[Call, Socket, bytes, int]] = {}
        self._questions: dict[int, dict[str, object]] = {}
        self._firsts: dict[str, str] = {}
        self._count = 0
        self._muted = False

    def ask(self, supervisor: Peer | None, paused: bool = False) -> None:
        """From now on. A new one is also asked all that the last left unanswered."""
        if supervisor and supervisor is not self._supervisor:
            for number, question in self._questions.items():
                supervisor.send("connect", id=number, **question)
        self._supervisor, self._paused = supervisor, paused or not supervisor
        self._throttle()

    def listen(self, listener: int) -> None:
        self._listeners.add(listener)
        self._loop.watch(listener, lambda events: self._ready(listener, events))
        self._loop.mute(listener, self._muted)

    def verdict(self, message: Message) -> None:
        number = message.get("id", int)
        if number not in self._held:
            raise ChannelError("a verdict on no call")
        allowed = message.get("allow", bool)
        call, sock, address, port = self._held.pop(number)
        del self._questions[number]
        try:
            if allowed:
                self._hand_over(number, call, sock, address, port)
            else:
                call.finish(errno.EACCES)
        finally:
            sock.close()
        self._throttle()

    def _ready(self, listener: int, events: int) -> None:
        if not events & select.EPOLLIN:  # its command, and all that it started, have ended
            self._listeners.remove(listener)
            self._loop.forget(listener)
            os.close(listener)
            return
        try:
            call = Call(listener)
        except OSError:
            return
        if call.name in setgid.CALLS:
            return setgid.change_mode(call, self._callers)
        if call.name == "socket":
            return self._callers.make_socket(call)
        try:
            if call.name == "connect":
                return self._examine(call)
        except OSError:
            pass  # a bad argument or an unreadable caller: the kernel has the answer
        self._resume(call)

    def _resume(self, call: Call) -> None:
        self._callers.release(call)
        call.resume()

    def _examine(self, call: Call) -> None:
        pointer, size = call.arguments[1], min(call.arguments[2] & 0xFFFFFFFF, _SOCKADDR_BYTES)
        target = sockets.parse(self._callers.read_memory(call.thread, pointer, size))
        if target is None:
            return self._resume(call)
        address, port = target
        host = self._names.name_of(address) or sockets.text(address)
        local = sockets.is_loopback(address) or host == dns.OWN_ADDRESS
        if local and port != dns.RESOLVER[1]:
            return self._resume(call)
        process, parent = process_and_parent(call.thread)
        sock = self._callers.take_socket(call, process)  # closed with its last reference
        if sock.proto == _socket.IPPROTO_UDP and port == dns.RESOLVER[1]:
            # Whichever name server a program has in mind, ours answers.
            result = sockets.connect(sock, _socket.inet_aton(dns.RESOLVER[0]), port)
            sock.deliver(call)
            return call.finish(result)
        if local or not port or not sockets.is_unconnected_tcp(sock):
            return call.resume()
        paths, hashes = zip(*self._programs.chain(call.thread, parent), strict=True)
        if call.waiting():
            self._count += 1
            self._held[self._count] = (call, sock, address, port)
            self._questions[self._count] = question = {
                "host": host,
                "port": port,
                "pid": process,
                "paths": paths,
                "hashes": hashes,
                "firsts": list(map(self._first, paths, hashes)),
            }
            self._tell("connect", id=self._count, **question)
            self._throttle()

    def _first(self, path: str, sha256: str) -> str:
        if sha256 and len(self._firsts) < _MAX_FIRSTS:
            self._firsts.setdefault(path, sha256)
        return self._firsts.get(path, "")

    def _tell(self, kind: str, fds: tuple[int, ...] = (), /, **fields: object) -> None:
        if self._supervisor:
            self._supervisor.send(kind, fds, **fields)

    def _hand_over(self, number: int, call: Call, sock: Socket, address: bytes, port: int) -> None:
        try:
            if not call.waiting():
                raise OSError(errno.ESRCH, "the caller has ended")
            sock.deliver(call)
            far_end, result = sockets.join(sock, address, port)
        except OSError as error:
            call.finish(error.errno or errno.EIO)
            self._tell("abandoned", id=number)
            return
        self._tell("stream", (far_end,), id=number)
        os.close(far_end)
        sock.close()  # before the caller runs again, so that its own close is the last
        call.finish(result)

    def _throttle(self) -> None:
        if self._muted != (self._paused or len(self._held) >= MAX_HELD):
            self._muted = not self._muted
            for listener in self._listeners:
                self._loop.mute(listener, self._muted)
