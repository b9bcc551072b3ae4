"""A system call that seccomp holds until pid 1 answers it."""

import fcntl
import os
import struct

from nacre._sandbox.linux import NAMES

_RECV, _SEND, _ID_VALID, _ADDFD = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_NOTIFICATION = struct.Struct("QII iIQ 6Q")
_RESPONSE = struct.Struct("QqiI")
_ADDITION = struct.Struct("Q4I")
_FLAG_CONTINUE = 1
_ADDFD_FLAG_SETFD, _ADDFD_FLAG_SEND = 1, 2


class Call:
    def __init__(self, listener: int) -> None:
        """Take the next call. Raises OSError if its caller has died meanwhile."""
        raw = fcntl.ioctl(listener, _RECV, bytes(_NOTIFICATION.size))
        fields: tuple[int, ...] = _NOTIFICATION.unpack(raw)
        self.listener = listener
        self.id, self.thread = fields[:2]
        self.name = NAMES[fields[3]]
        self.arguments = fields[6:]

    def integer(self, index: int) -> int:
        """An argument of type `int`, of which the kernel reads only the low half."""
        return ((self.arguments[index] + 2**31) & 0xFFFFFFFF) - 2**31

    def waiting(self) -> bool:
        """Whether the caller is still in the call, so that what was read of it is its own."""
        return self._ask(_ID_VALID, struct.pack("Q", self.id))

    def finish(self, error: int = 0) -> None:
        self._ask(_SEND, _RESPONSE.pack(self.id, 0, -error, 0))

    def finish_with(self, fd: int, close_on_exec: bool) -> None:
        """The call returns a copy of `fd`."""
        self._add(_ADDFD_FLAG_SEND, fd, 0, close_on_exec)

    def replace(self, callers_fd: int, fd: int, close_on_exec: bool) -> None:
        self._add(_ADDFD_FLAG_SETFD, fd, callers_fd, close_on_exec)

    def _add(self, flag: int, fd: int, place: int, close_on_exec: bool) -> None:
        addition = _ADDITION.pack(self.id, flag, fd, place, os.O_CLOEXEC if close_on_exec else 0)
        fcntl.ioctl(self.listener, _ADDFD, addition)

    def resume(self) -> None:
        """Let the kernel make the call. Another thread can change its arguments first, so this
        never carries a permission: with no route out, it reaches only the sandbox itself."""
        self._ask(_SEND, _RESPONSE.pack(self.id, 0, 0, _FLAG_CONTINUE))

    def _ask(self, request: int, argument: bytes) -> bool:
        try:
            fcntl.ioctl(self.listener, request, argument)
        except OSError:
            return False
        return True
