"""Both ends of a bridge, each on a thread, joined by a socket pair or by two pipes."""

import contextlib
import errno
import os
import random
import select
import socket
import struct
import sys
import termios
import threading
import time
import tty
from concurrent.futures import ThreadPoolExecutor

import pytest

if sys.platform != "linux":
    pytest.skip("a bridge needs Linux", allow_module_level=True)

from nacre._channel import bridge, bridge_kinds, bridge_wire
from nacre._channel.bridge_streams import BYTES, FINISHED, MODES, PASSED
from nacre._channel.local import Channel
from nacre._channel.message import ChannelError
from nacre._sandbox.loop import Loop

EXTPROC = 0o200000


class End:
    def __init__(self, wire, host, token="token"):
        self.channel, inner = Channel.pair()
        self.loop = Loop()
        self._poke, poked = socket.socketpair()
        self._jobs = []
        self.loop.watch(poked.fileno(), lambda _: (poked.recv(1), self._run(self._jobs.pop(0))))
        self.bridge = bridge.Bridge(
            self.loop, wire, inner.detach(), token, host=host, on_end=self.loop.stop
        )
        self.thread = threading.Thread(target=self.loop.run, daemon=True)
        self.thread.start()

    def _run(self, job):
        self.bridge.guarded(job)

    def do(self, job):
        self._jobs.append(job)
        self._poke.send(b".")

    def ended(self):
        self.thread.join(60)
        return not self.thread.is_alive()


@contextlib.contextmanager
def bridged(wires=None, guest_token="token"):
    wires = wires or [(fd := end.detach(), fd) for end in socket.socketpair()]
    host, guest = End(wires[0], True), End(wires[1], False, guest_token)
    try:
        yield host, guest
    finally:
        for end in (host, guest):
            end.channel.close()
            end.do(end.bridge.hang_up)
        assert host.ended() and guest.ended()


@pytest.fixture
def ends():
    with bridged() as both:
        yield both


def carry(sender, receiver, *fds):
    sender.channel.send("take", fds)
    for fd in set(fds):
        os.close(fd)
    return receiver.channel.receive().fds


def connection(ends):
    """The agent's socket, and the supervisor's end of it."""
    host, guest = ends
    with socket.create_server(("127.0.0.1", 0)) as listener:
        agent = socket.create_connection(listener.getsockname(), timeout=60)
        (fd,) = carry(guest, host, listener.accept()[0].detach())
    outer = socket.socket(fileno=fd)
    outer.settimeout(60)
    return agent, outer


def read_all(sock):
    return b"".join(iter(lambda: sock.recv(1 << 16), b""))


def read_until(fd, end):
    data = b""
    while not data.endswith(end):
        assert select.select([fd], [], [], 60)[0], data
        data += os.read(fd, 1024)
    return data


def until(reached):
    deadline = time.monotonic() + 60
    while not reached():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def fill(sock):
    """Write until nothing more is taken. Gives the count."""
    count = 0
    while select.select([], [sock], [], 0.5)[1]:
        count += sock.send(bytes(1 << 16))
        assert count < 64 << 20, "nothing holds the writer back"
    return count


def test_messages_and_nested_channels_cross_two_pipes():
    (a, b), (c, d) = os.pipe(), os.pipe()
    with bridged([(a, d), (c, b)]) as (host, guest), ThreadPoolExecutor() as pool:
        large = "x" * (3 << 20)
        sending = pool.submit(host.channel.send, "large", text=large)
        assert guest.channel.receive().fields == {"text": large}
        sending.result()
        host.channel.send("before")
        streams = [host.channel.open_stream("open", number=n) for n in range(20)]
        assert guest.channel.receive().fds == []
        for _ in streams:
            request = guest.channel.receive()
            inner = Channel(request.take_fd())
            inner.send("answer", **request.fields)
            inner.close()
        for number, stream in enumerate(streams):
            assert stream.receive().fields == {"number": number}
            with pytest.raises(ChannelError):
                stream.receive()


def test_a_connection_keeps_its_bytes_and_its_half_close(ends):
    agent, outer = connection(ends)
    up, down = random.Random(1).randbytes(3 << 20), random.Random(2).randbytes(3 << 20)
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: (agent.sendall(up), agent.shutdown(socket.SHUT_WR)))
        assert read_all(outer) == up
        pool.submit(lambda: (outer.sendall(down), outer.close()))
        assert read_all(agent) == down
    until(lambda: len(ends[0].bridge._streams) == len(ends[1].bridge._streams) == 1)


@pytest.mark.parametrize("direction", [1, -1])
def test_a_reset_arrives_as_one_after_the_bytes_before_it(ends, direction):
    one, other = connection(ends)[::direction]
    one.sendall(b"last words")
    one.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    one.close()
    assert other.recv(100) == b"last words"
    with pytest.raises(ConnectionResetError):
        other.recv(100)


def test_a_refused_connection_has_an_error(ends):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        sock = socket.socket()
        sock.setblocking(False)
        sock.connect_ex(unheard.getsockname())
        select.select([], [sock], [], 60)
        outer = socket.socket(fileno=carry(ends[1], ends[0], sock.detach())[0])
    select.select([outer], [], [], 60)
    assert outer.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)


def test_a_stalled_download_blocks_nothing_else_and_loses_nothing(ends):
    stalled, source = connection(ends)
    count = fill(source)
    agent, outer = connection(ends)
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: (outer.sendall(bytes(4 << 20)), outer.close()))
        assert len(read_all(agent)) == 4 << 20
    source.close()
    assert len(read_all(stalled)) == count


def test_pipes_keep_their_order_their_ends_and_their_blocking_mode(ends):
    (stdin, feed), (output, stdout) = os.pipe(), os.pipe()
    kept = os.dup(stdin)
    inner = carry(*ends, stdin, stdout, stdout)
    assert os.path.sameopenfile(inner[1], inner[2])
    os.write(feed, b"in")
    assert read_until(inner[0], b"in") and os.get_blocking(kept)
    os.close(feed)
    assert os.read(inner[0], 1) == b""
    os.write(inner[1], b"1")
    os.write(inner[2], b"2")
    assert read_until(output, b"2") == b"12"
    os.close(output)
    broken = select.poll()
    broken.register(inner[1], 0)
    assert broken.poll(60_000)


def test_output_outlives_the_channel_and_the_wire(ends):
    host, guest = ends
    output, stdout = os.pipe()
    (inner,) = carry(host, guest, stdout)
    os.set_blocking(inner, False)
    count = 0
    while select.select([], [inner], [], 0.5)[1]:
        count += os.write(inner, bytes(4096))
    os.close(inner)
    host.channel.close()
    until(lambda: not guest.bridge._streams or host.bridge.cut or guest.bridge._streams[2].fd < 0)
    guest.do(guest.bridge.hang_up)
    until(lambda: host.bridge.cut)
    with open(output, "rb") as file:
        assert len(file.read()) == count > bridge.WINDOW
    assert host.ended()


def test_a_terminal_keeps_its_bytes_size_and_end(ends):
    master, inner = os.openpty()
    (outer,) = carry(ends[1], ends[0], master)
    termios.tcsetwinsize(outer, (33, 111))
    os.write(outer, b"ab\x7fc\r")
    assert read_until(inner, b"\n") == b"ac\n"
    assert termios.tcgetwinsize(inner) == (33, 111)
    termios.tcsetwinsize(outer, (10, 20))
    until(lambda: termios.tcgetwinsize(inner) == (10, 20))
    os.write(inner, b"end\n")
    os.close(inner)
    assert read_until(outer, b"end\r\n") == b"ab\b \bc\r\nend\r\n"
    with pytest.raises(OSError) as error:
        os.read(outer, 1)
    assert error.value.errno == errno.EIO


def test_modes_show_where_lines_are_edited_outside_and_a_hang_up_goes_in(ends):
    master, inner = os.openpty()
    (outer,) = carry(ends[1], ends[0], master)
    modes = termios.tcgetattr(inner)
    modes[tty.LFLAG] = modes[tty.LFLAG] & ~termios.ECHO | EXTPROC
    termios.tcsetattr(inner, termios.TCSANOW, modes)
    os.write(inner, b"Password:")
    read_until(outer, b":")
    assert termios.tcgetattr(outer)[tty.LFLAG] == modes[tty.LFLAG]
    os.write(outer, b"\x04")
    assert select.select([inner], [], [], 60)[0] and os.read(inner, 1) == b""
    assert os.isatty(inner)
    os.close(outer)
    until(lambda: not os.isatty(inner))


def test_a_listener_accepts_at_the_far_end(ends):
    listener = socket.create_server("", family=socket.AF_UNIX)
    address = listener.getsockname()
    inner = socket.socket(fileno=carry(*ends, listener.detach())[0])
    inner.settimeout(60)
    for number in range(3):
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(address)
            Channel(os.dup(client.fileno())).send("hello", number=number)
            assert Channel(inner.accept()[0].detach()).receive().fields == {"number": number}
    ends[1].channel.close()
    assert ends[0].ended() and ends[1].ended() and not ends[0].bridge.failure


def test_a_lost_wire_closes_the_channel_and_resets_connections(ends):
    _agent, outer = connection(ends)
    ends[1].do(ends[1].bridge.hang_up)
    with pytest.raises(ConnectionResetError):
        outer.recv(1)
    with pytest.raises(ChannelError):
        ends[0].channel.receive()


def test_nothing_crosses_without_the_token():
    with bridged(guest_token="another") as (host, guest):
        with contextlib.suppress(ChannelError):
            host.channel.send("layout")
        with pytest.raises(ChannelError):
            guest.channel.receive()
        assert host.ended() and guest.ended()
        assert "token" in host.bridge.failure + guest.bridge.failure
        assert not (host.bridge.greeted or guest.bridge.greeted)


def test_a_stream_over_the_limit_is_reset_and_the_rest_go_on(ends, monkeypatch):
    monkeypatch.setattr(bridge, "MAX_STREAMS", 2)
    first, _second, third = (connection(ends) for _ in range(3))
    with pytest.raises(ConnectionResetError):
        third[1].recv(1)
    first[0].sendall(b"!")
    assert first[1].recv(1) == b"!"


def passing(*pairs):
    return bytes([PASSED]) + b"".join(bytes([kind]) + n.to_bytes(8) for kind, n in pairs)


SOCKET, TERMINAL = bridge_kinds.SOCKET, bridge_kinds.TERMINAL
BYTE = bytes([BYTES, 0])


@pytest.mark.parametrize(
    ("records", "failure"),
    [
        ([passing((bridge_kinds.CHANNEL, 1))], "may not be passed"),
        ([passing((bridge_kinds.SINK, 1))], "may not be passed"),
        ([passing((bridge_kinds.LISTENER, 1))], "may not be passed"),
        ([passing((SOCKET, 1), (SOCKET, 1))], "is taken"),
        ([passing((SOCKET, 2))], "is taken"),
        ([passing((TERMINAL, 1), (TERMINAL, 3))], "second terminal"),
        ([passing(*[(SOCKET, n) for n in range(1, 19, 2)])], "number of descriptors"),
        ([passing(*[(SOCKET, n) for n in range(1, 11, 2)])], "over 4 streams"),
        ([passing((SOCKET, 1)), passing((SOCKET, 3))], "no message"),
        ([passing((SOCKET, 1))[:-1]], "number of descriptors"),
        ([bytes([MODES, 0]), BYTE], "does not take"),
    ],
)
def test_the_host_ends_a_guest_that_breaks_a_rule(ends, monkeypatch, records, failure):
    host, guest = ends
    monkeypatch.setattr(bridge, "MAX_STREAMS", 4)
    guest.channel.send("honest")
    assert host.channel.receive().kind == "honest"
    guest.do(lambda: [guest.bridge._h2.send_data(1, record) for record in records])
    assert host.ended()
    assert failure in host.bridge.failure


def frame(kind, stream, body):
    return len(body).to_bytes(3) + bytes([kind, 0]) + stream.to_bytes(4) + body


@pytest.mark.parametrize(
    ("flood", "failure"),
    [
        (frame(0, 1, bytes(60_000)) * 4, "window"),
        (frame(6, 0, bytes(8)) * 1000, "reads none"),
        (frame(0, 1, bytes(1 << 17)), "rame"),
        (frame(4, 0, b"") * 1000, "settings"),
        (frame(16, 0, b"\0\0\0\1u=1") * 1000, "unknown kind"),
        (random.Random(3).randbytes(1 << 20), ""),
    ],
    ids=["past its window", "pings", "a large frame", "settings", "an extension", "noise"],
)
def test_the_host_holds_little_of_a_flood(monkeypatch, flood, failure):
    monkeypatch.setattr(bridge_wire, "_MAX_UNSENT", 1 << 14)
    ours, theirs = socket.socketpair()
    wire = socket.socket(fileno=os.dup(theirs.fileno()))
    host, guest = End((fd := ours.detach(), fd), True), End((fd := theirs.detach(), fd), False)
    guest.channel.send("honest")
    host.channel.receive()
    guest.do(guest.loop.stop)
    assert guest.ended()
    wire.settimeout(60)
    with pytest.raises(ConnectionError):
        for _ in range(1000):
            wire.sendall(flood)
    assert host.ended()
    assert host.bridge.failure and failure in host.bridge.failure


def test_an_empty_record_leaves_nothing_to_write(ends):
    host, guest = ends
    agent, outer = connection(ends)
    with agent, outer:
        outer.sendall(b".")
        assert agent.recv(1) == b"."  # so the guest knows of the stream
        guest.do(lambda: guest.bridge._h2.send_data(3, bytes([BYTES])))
        guest.do(lambda: guest.bridge._h2.send_data(3, bytes([FINISHED])))
        assert read_all(outer) == b""
        assert not host.bridge.failure
