"""The channel carries messages and descriptors, and trusts nothing that it receives."""

import contextlib
import os
import threading

import pytest

from nacre._channel.local import Channel
from nacre._channel.message import MAX_MESSAGE_BYTES, ChannelError, Message


@pytest.fixture
def ends():
    left, right = Channel.pair()
    with contextlib.closing(left), contextlib.closing(right):
        yield left, right


def frame(body):
    return len(body).to_bytes(4) + body


def test_messages_arrive_in_order_each_with_its_own_descriptors(ends):
    left, right = ends
    reader, writer = os.pipe()
    left.send("first", kind="a field", path="caf\udce9")
    left.send("second", [writer])
    first, second = right.receive(), right.receive()
    assert (first.kind, first.fds) == ("first", [])
    assert first.fields == {"kind": "a field", "path": "caf\udce9"}
    assert not os.get_inheritable(second.fds[0])
    os.write(second.fds[0], b"through")
    second.close()
    os.close(writer)
    with open(reader, "rb") as pipe:
        assert pipe.read() == b"through"


def test_a_message_larger_than_the_sockets_buffer_arrives_whole(ends):
    left, right = ends
    text = "x" * (2 << 20)
    threading.Thread(target=lambda: left.send("large", text=text)).start()
    assert right.receive().get("text", str) == text


def test_a_stream_is_a_channel_of_its_own(ends):
    left, right = ends
    near = left.open_stream("exec")
    with contextlib.closing(Channel(right.receive().take_fd())) as far:
        near.send("signal", number=15)
        near.close()
        assert far.receive().get("number", int) == 15
        with pytest.raises(ChannelError, match="closed"):
            far.receive()


@pytest.mark.parametrize(
    ("raw", "complaint"),
    [
        (b"", "closed"),
        (b"\0\0", "closed"),
        (frame(b'["kind", {}]')[:-1], "closed"),
        ((MAX_MESSAGE_BYTES + 1).to_bytes(4), "over the limit"),
        (frame(b"\xff"), "not JSON"),
        (frame(b"[" * 50_000), "not JSON"),
        (frame(b'["kind"]'), "not a kind and its fields"),
        (frame(b"[1, {}]"), "not a kind and its fields"),
        (frame(b'["kind", []]'), "not a kind and its fields"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_anything_odd_ends_the_conversation(ends, raw, complaint):
    left, right = ends
    os.write(left.fileno(), frame(b'["fine", {}]') + raw)
    left.hang_up()
    assert right.receive().kind == "fine"
    with pytest.raises(ChannelError, match=complaint):
        right.receive()


def test_sending_to_a_peer_that_has_gone_is_a_channel_error(ends):
    left, right = ends
    right.hang_up()
    with pytest.raises(ChannelError, match="cannot send"):
        left.send("late")


def test_a_field_is_read_only_as_its_exact_type():
    message = Message("connect", {"port": 443, "flag": True, "good": ["a"], "mixed": ["a", 1]})
    assert (message.get("port", int), message.strings("good")) == (443, ["a"])
    for read in (
        lambda: message.get("flag", int),
        lambda: message.get("absent", str),
        lambda: message.strings("mixed"),
        message.take_fd,
    ):
        with pytest.raises(ChannelError):
            read()
