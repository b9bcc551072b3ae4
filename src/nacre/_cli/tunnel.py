"""Carries each connection to a listener here to a port in a sandbox."""

import contextlib
import socket
import sys
import threading
from collections.abc import Iterator

from nacre._api import pb
from nacre._cli import output, phases
from nacre._sdk.connection import Connection
from nacre._sdk.errors import NacreError

MAX_CONNECTIONS = 256  # more wait in the listener's queue
_CHUNK = 1 << 16


def serve(
    connection: Connection, listener: socket.socket, name: str, id: str, target: pb.TcpRelayTarget
) -> None:
    """Until a connection finds the sandbox gone. Another of the same name is not it."""
    init = pb.TcpForwardInit(sandbox=name, workspace=connection.scope.workspace, tcp=target)
    room = threading.Semaphore(MAX_CONNECTIONS)

    def carry(peer: socket.socket) -> None:
        try:
            with peer:
                _carry(connection, peer, init)
        finally:
            room.release()

    while room.acquire():
        peer, _ = listener.accept()
        if _is_gone(connection, name, id):
            peer.close()
            raise output.Failure(f"sandbox {name} has been deleted")
        threading.Thread(target=carry, args=(peer,), daemon=True).start()


def _is_gone(connection: Connection, name: str, id: str) -> bool:
    try:
        return phases.fetch(connection, name).metadata.id != id
    except NacreError as error:
        return error.code == "NOT_FOUND"


def _carry(connection: Connection, peer: socket.socket, init: pb.TcpForwardInit) -> None:
    def frames() -> Iterator[pb.TcpForwardFrame]:
        yield pb.TcpForwardFrame(init=init)
        with contextlib.suppress(OSError):
            while data := peer.recv(_CHUNK):
                yield pb.TcpForwardFrame(data=data)

    with contextlib.suppress(OSError), contextlib.ExitStack() as held:
        held.callback(peer.shutdown, socket.SHUT_RDWR)  # wakes the thread that reads it
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            replies = connection.rpc.ForwardTcp(frames())
            held.callback(replies.cancel)
            for frame in replies:
                peer.sendall(frame.data)
        except NacreError as error:
            output.warn(str(error))


def _main(gateway: str, endpoint: str, workspace: str, name: str, id: str) -> None:
    """A background forward. Its standard input is the listener."""
    listener = socket.socket(fileno=0)
    target = pb.TcpRelayTarget(host="127.0.0.1", port=listener.getsockname()[1])
    serve(Connection(gateway, endpoint=endpoint, workspace=workspace), listener, name, id, target)


if __name__ == "__main__":
    _main(*sys.argv[1:])
