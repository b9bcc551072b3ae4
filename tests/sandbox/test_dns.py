"""The resolver inside answers every name itself, and survives any datagram."""

import socket
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nacre._sandbox import dns

A, TXT, AAAA = 1, 16, 28
NO_ERROR, FORMAT_ERROR, SERVER_FAILURE, NO_SUCH_NAME = range(4)


def query(name, kind=A):
    labels = b"".join(bytes([len(label)]) + label for label in name.split(b"."))
    return struct.pack("!6H", 0x1234, 0x100, 1, 0, 0, 0) + labels + struct.pack("!BHH", 0, kind, 1)


def outcome(reply):
    """The reply's code, and its address if it has one."""
    return reply[3] & 15, socket.inet_ntoa(reply[-4:]) if reply[7] else None


def test_a_name_gets_a_stable_address_that_leads_back_to_it():
    names = dns.Names()
    asked = (b"a.example", b"b.example", b"A.Example")
    replies = [names.answer(query(name)) for name in asked]
    assert [outcome(reply)[1] for reply in replies] == ["198.18.0.2", "198.18.0.3", "198.18.0.2"]
    assert replies[2].startswith(b"\x12\x34") and query(asked[2])[12:] in replies[2]
    assert names.name_of(replies[1][-4:]) == "b.example"
    assert names.name_of(socket.inet_aton("198.18.0.4")) is None


@pytest.mark.parametrize(
    ("datagram", "expected"),
    [
        (query(b"app.localhost"), (NO_ERROR, "127.0.0.1")),
        (query(b"a.example", AAAA), (NO_ERROR, None)),
        (query(b"a.example", TXT), (NO_ERROR, None)),
        (query(b"line\nbreak.example"), (NO_SUCH_NAME, None)),
        (query(b"aXb.example").replace(b"X", b"."), (NO_SUCH_NAME, None)),
        (query(b".".join([b"a" * 63] * 4)), (FORMAT_ERROR, None)),
        (query(b"a.example")[:-1], (FORMAT_ERROR, None)),
        (query(b"a")[:12] + b"\xc0\x0c\0\1\0\1", (FORMAT_ERROR, None)),
    ],
    ids=["localhost", "AAAA", "TXT", "control", "dot in label", "too long", "cut", "pointer"],
)
def test_only_a_plain_name_gets_a_made_up_address(datagram, expected):
    assert outcome(dns.Names().answer(datagram)) == expected


def test_a_reply_is_never_answered():
    names = dns.Names()
    assert names.answer(names.answer(query(b"a.example"))) is None


def test_the_table_is_bounded_and_keeps_the_names_it_has(monkeypatch):
    monkeypatch.setattr(dns, "MAX_NAMES", 2)
    names = dns.Names()
    codes = [outcome(names.answer(query(name)))[0] for name in (b"a", b"b", b"c", b"a")]
    assert codes == [NO_ERROR, NO_ERROR, SERVER_FAILURE, NO_ERROR]


@given(st.binary(max_size=80))
def test_any_question_gets_a_reply(question):
    assert dns.Names().answer(query(b"a")[:12] + question).startswith(b"\x12\x34\x81")
