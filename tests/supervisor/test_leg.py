"""A TLS connection that is paused gives up all that it has read."""

import asyncio
import socket

import pytest

from nacre._supervisor.leg import Leg

HOST = "leg.example"
LARGEST_DELIVERY = 256 << 10  # the TLS library reads a little more than this at once


@pytest.mark.parametrize("size", [100, 10_000, LARGEST_DELIVERY, LARGEST_DELIVERY + 100])
@pytest.mark.parametrize("then", ["silence", "close_notify", "close_notify and FIN"])
def test_nothing_is_stranded_by_a_pause(lab, size, then):
    ours, theirs = socket.socketpair()
    theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)

    async def receive():
        leg, wrap = Leg(), lab.client_context().wrap_socket
        peer, _ = await asyncio.gather(
            asyncio.to_thread(wrap, theirs, server_hostname=HOST),
            leg.accept(ours, lab.server_context(HOST)),
        )
        with peer:
            peer.settimeout(10)
            peer.sendall(bytes(size))  # the loop is not running, so it will all be read at once
            if then != "silence":
                peer.setblocking(False)
                with pytest.raises(OSError, match="did not complete"):
                    peer.unwrap()
            if then.endswith("FIN"):
                peer.shutdown(socket.SHUT_WR)
            arrived = b""
            async with asyncio.timeout(10):
                while len(arrived) < size and (data := await leg.receive()):
                    arrived += data
                assert len(arrived) == size
                if then != "silence":
                    assert await leg.receive() == b"" and leg.ended is True
            leg.cut()
            await leg.closed

    asyncio.run(receive())
