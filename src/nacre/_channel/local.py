"""The transport between processes on one kernel: a Unix socket that also carries descriptors."""

from __future__ import annotations

import _socket
import _thread
import struct

from nacre._channel.message import HEADER_BYTES, ChannelError, Message, body_length, decode, encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

MAX_FDS = 8
_FD = struct.Struct("i")


class Channel:
    """Blocking and unbuffered, so the descriptor is readable exactly when a message waits."""

    def __init__(self, fd: int) -> None:
        self._socket = _socket.socket(fileno=fd)
        self._sending = _thread.RLock()  # signal handlers send too

    @classmethod
    def pair(cls) -> tuple[Channel, Channel]:
        ours, theirs = _socket.socketpair()
        return cls(ours.detach()), cls(theirs.detach())

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def detach(self) -> int:
        return self._socket.detach()

    def hang_up(self) -> None:
        """End the conversation for both sides. Safe while another thread uses the channel."""
        self._socket.shutdown(_socket.SHUT_RDWR)

    def send(self, kind: str, fds: Sequence[int] = (), /, **fields: object) -> None:
        frame = encode(kind, fields)
        rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, b"".join(map(_FD.pack, fds)))]
        try:
            with self._sending:
                sent = self._socket.sendmsg([frame], rights if fds else [])
                if sent < len(frame):
                    self._socket.sendall(frame[sent:])
        except OSError as error:
            raise ChannelError(f"cannot send: {error.strerror}") from error

    def open_stream(self, kind: str, fds: Sequence[int] = (), /, **fields: object) -> Channel:
        """Send a message whose first descriptor is the far end of a new channel."""
        ours, theirs = Channel.pair()
        try:
            self.send(kind, [theirs.fileno(), *fds], **fields)
        finally:
            theirs.close()
        return ours

    def receive(self) -> Message:
        carrier = Message("", {})
        try:
            start, ancillary, _, _ = self._socket.recvmsg(
                HEADER_BYTES, _socket.CMSG_SPACE(MAX_FDS * _FD.size), _socket.MSG_CMSG_CLOEXEC
            )
            carrier.fds = [fd for _, _, data in ancillary for (fd,) in _FD.iter_unpack(data)]
            header = start + self._exactly(HEADER_BYTES - len(start))
            message = decode(self._exactly(body_length(header)))
            message.fds, carrier.fds = carrier.fds, []
            return message
        except OSError as error:
            raise ChannelError(f"cannot receive: {error.strerror}") from error
        finally:
            carrier.close()

    def _exactly(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            more = self._socket.recv(count - len(data), _socket.MSG_WAITALL)
            if not more:
                raise ChannelError("the channel closed")
            data += more
        return data


class Reporting:
    """Sends what goes wrong in the block as `failed`, for a process that has no stderr."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> bool:
        if not isinstance(error, Exception):
            return False
        if isinstance(error, ChannelError):
            return True  # nobody is left to tell
        code, detail = 0, repr(error)
        if isinstance(error, OSError):
            code = error.errno or 0
            detail = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        elif type(error).__module__.startswith("nacre."):  # ours are written to be read
            detail = str(error)
        try:  # noqa: SIM105 (contextlib is slow to import)
            self._channel.send("failed", errno=code, detail=detail)
        except ChannelError:
            pass
        return True
