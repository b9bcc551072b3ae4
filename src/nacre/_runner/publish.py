"""`--publish`: listens on the host's loopback, and carries each connection to a port inside.

The host's socket stays out here. pid 1 dials within the sandbox, and its end comes out over the
channel.
"""

import asyncio
import contextlib
import re
import socket
import threading
from collections.abc import Sequence

import uvloop

from nacre._channel.local import Channel
from nacre._channel.message import ChannelError, Message
from nacre._drivers.spec import DriverError
from nacre._runner import loopback
from nacre._runner.output import say, start_thread
from nacre._supervisor.leg import Leg
from nacre._supervisor.relay import relay

MAX_CONNECTIONS = 256
_HOST_ADDRESS = "127.0.0.1"
_DIAL_PATIENCE = 10  # seconds
_DRAIN_PATIENCE = 2  # seconds, for a client to take what the sandbox wrote before it ended


def parse_ports(given: Sequence[str]) -> dict[int, int]:
    """The port inside for each of the host's."""
    ports: dict[int, int] = {}
    for text in given:
        found = re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", text.strip())
        outer, inner = (int(found[1] or found[2]), int(found[2])) if found else (0, 0)
        if not (0 < outer < 65536 and 0 < inner < 65536):
            raise DriverError(
                f"--publish {text}: give PORT or HOSTPORT:PORT, each from 1 to 65535\n"
                f"  it is always TCP, on the host's {_HOST_ADDRESS}"
            )
        if ports.setdefault(outer, inner) != inner:
            raise DriverError(f"--publish {text}: the host's port {outer} is given twice")
    return ports


class Publisher:
    """Takes the ports at once. Connections wait until `start`."""

    def __init__(self, ports: dict[int, int], channel: Channel) -> None:
        self._channel = channel
        self._listeners = {_listen(outer, inner): inner for outer, inner in ports.items()}
        self._loop = uvloop.new_event_loop()
        self._ending = asyncio.Event()
        self._carried: set[asyncio.Task[None]] = set()
        self._warned = False
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        self._thread = start_thread(lambda: self._loop.run_until_complete(self._serve()))

    def close(self) -> None:
        """Call it once the sandbox has ended."""
        if self._thread:
            self._loop.call_soon_threadsafe(self._ending.set)
            self._thread.join()
        for listener in self._listeners:
            listener.close()
        self._loop.close()

    async def _serve(self) -> None:
        for listener, port in self._listeners.items():
            self._loop.add_reader(listener, self._accept, listener, port)
        await self._ending.wait()
        for listener in self._listeners:
            self._loop.remove_reader(listener)
        if self._carried:
            await asyncio.wait(self._carried, timeout=_DRAIN_PATIENCE)
        for task in self._carried:
            task.cancel()
        await asyncio.gather(*self._carried, return_exceptions=True)

    def _accept(self, listener: socket.socket, port: int) -> None:
        try:
            client, _ = listener.accept()
        except OSError:
            return
        if len(self._carried) >= MAX_CONNECTIONS:
            if not self._warned:
                say(f"warning: --publish carries {MAX_CONNECTIONS} connections, and refused more")
            self._warned = True
            return client.close()
        task = self._loop.create_task(self._carry(client, port))
        self._carried.add(task)
        task.add_done_callback(self._carried.discard)

    async def _carry(self, client: socket.socket, port: int) -> None:
        legs: list[Leg] = []
        try:
            legs.append((await self._loop.connect_accepted_socket(Leg, client))[1])
            async with asyncio.timeout(_DIAL_PATIENCE):
                inner = await self._dial(port)
            legs.append((await self._loop.connect_accepted_socket(Leg, inner))[1])
            relay(*legs)
            await asyncio.wait([leg.closed for leg in legs])
        except (OSError, ChannelError):
            pass  # nothing listens inside, or no longer: the client sees a reset
        finally:
            for leg in legs:
                leg.cut()

    async def _dial(self, port: int) -> socket.socket:
        async def ask(address: str) -> Message:
            stream = self._channel.open_stream("dial", address=address, port=port)
            with contextlib.closing(stream):
                await loopback.ready(stream.fileno(), writable=False)
                return stream.receive()

        if sock := await loopback.dial(ask):
            return sock
        raise ConnectionRefusedError


def _listen(outer: int, inner: int) -> socket.socket:
    listener = socket.socket()
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((_HOST_ADDRESS, outer))
        listener.listen(MAX_CONNECTIONS)
    except OSError as error:
        listener.close()
        raise DriverError(
            f"--publish: cannot listen on {_HOST_ADDRESS}:{outer}: {error.strerror}\n"
            f"  choose another port on the host, with --publish HOSTPORT:{inner}"
        ) from None
    listener.setblocking(False)
    return listener
