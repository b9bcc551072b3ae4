"""However a reply is cut into pieces, the same comes out."""

import gzip
from collections import deque

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nacre._providers.scrub import in_order
from nacre._supervisor.decoding import PIECE_BYTES, DecodingError
from nacre._supervisor.message import Reply
from nacre._supervisor.replies import filter_reply

SECRETS = (b"abcabcab1", b"cab2cab2c")
FORMS = in_order((secret, b"<key>") for secret in SECRETS)
parts = st.lists(st.sampled_from([*SECRETS, b"a", b"abc", b"cab", b"abcabcab", b"\n"]), max_size=12)
sizes = st.lists(st.integers(1, 20), min_size=1, max_size=8)
quick = settings(derandomize=True, max_examples=200, deadline=None, database=None)


def filtered(body, sizes, *headers):
    reply_filter, out = filter_reply(FORMS, Reply(200, b"", list(headers)), "GET", deque()), []
    while body:
        size = sizes[len(out) % len(sizes)]
        rest, body = body[:size], body[size:]
        while rest is not None:
            piece, rest = reply_filter.body(rest)
            assert len(piece) <= PIECE_BYTES + 20
            out.append(piece)
    return b"".join(out) + reply_filter.end([])[0]


@quick
@given(parts, sizes)
def test_no_secret_survives_any_cutting_or_compression(parts, sizes):
    text = b" ".join(parts)
    expected = text.replace(SECRETS[0], b"<key>").replace(SECRETS[1], b"<key>")
    assert filtered(text, sizes) == expected
    members = gzip.compress(text[:5]) + gzip.compress(text[5:])
    assert filtered(members, sizes, (b"Content-Encoding", b"GZIP")) == expected
    assert not any(secret in filtered(b"".join(parts), sizes) for secret in SECRETS)


@quick
@given(parts, sizes)
def test_grpc_messages_keep_their_lengths(parts, sizes):
    stream = b"".join(b"\0" + len(part).to_bytes(4) + part for part in [*parts, b""])
    expected = stream.replace(SECRETS[0], b"*" * 9).replace(SECRETS[1], b"*" * 9)
    assert filtered(stream, sizes, (b"content-type", b"application/grpc+proto")) == expected


def test_a_bomb_is_decoded_a_piece_at_a_time():
    bomb = gzip.compress(bytes(16 << 20))
    assert len(filtered(bomb, [len(bomb)], (b"content-encoding", b"gzip"))) == 16 << 20


@pytest.mark.parametrize(
    ("body", "header"),
    [
        (gzip.compress(b"text")[:-4], (b"content-encoding", b"gzip")),
        (b"not gzip", (b"content-encoding", b"gzip")),
        (gzip.compress(gzip.compress(b"text")), (b"content-encoding", b"gzip, gzip")),
        (b"\1\0\0\0\1x", (b"content-type", b"application/grpc")),
    ],
    ids=["short", "damaged", "twice", "compressed message"],
)
def test_what_cannot_be_read_is_an_error(body, header):
    with pytest.raises(DecodingError):
        filtered(body, [100], header)
