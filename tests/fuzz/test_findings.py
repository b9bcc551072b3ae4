"""What the fuzzers found, each in its smallest form."""

import io
import socket
import tarfile
import time

import pytest

from nacre._channel import archive
from tests.lab import Reply
from tests.lab.inside import SECRET, rest, rule, with_key
from tests.lab.wire import Http2, Http2Site, ask, http2_context, message, read_all, read_until

HOST = "api.example"
GET, HEAD = (message(method, "/", HOST) for method in ("GET", "HEAD"))
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
WITH_KEY = b"Content-Length: %d\r\n\r\n%b" % (len(SECRET), SECRET.encode())


def test_the_first_head_may_come_in_pieces(inside, serve):
    serve(HOST, port=80, tls=False)
    sock = inside(rule(rest(HOST, port=80))).connect(HOST, 80)
    sock.sendall(GET[:-2])
    time.sleep(0.3)  # so that it is read alone
    assert ask(sock, b"\r\n").status == 200


def test_what_a_reply_may_not_have_is_not_passed_on(nacre, inside, serve_raw):
    replies = []

    def handler(sock):
        while read_until(sock):
            sock.sendall(replies.pop(0))

    serve_raw(HOST, handler, 80)
    box = inside(None, *with_key(nacre, rest(HOST, port=80)))
    for request, reply, last in (
        (HEAD, b"HTTP/1.1 200 OK\r\n" + WITH_KEY + OK, b"\r\n\r\nok"),
        (GET, OK + b"HTTP/1.1 404 Forged\r\nX-Rest: ", b"\r\n\r\nok"),
        (GET, b"HTTP/1.1 000 Forged\r\nContent-Length: 0\r\n\r\n" + OK, b"}\n"),
        (GET, OK.replace(b"OK", b"O\0K"), OK + OK),
        (GET, b"HTTP/1.1 150 Interim\r\n" + WITH_KEY + OK, b"}\n"),
    ):
        replies[:] = reply, OK
        sock = box.connect(HOST, 80)
        sock.sendall(request + GET)
        sock.shutdown(socket.SHUT_WR)
        heard = read_all(sock)
        assert heard.endswith(last) and SECRET.encode() not in heard and b"Forged" not in heard


def test_nor_is_the_body_of_an_http2_reply_that_has_none(nacre, inside, lab, serve_raw):
    site = Http2Site(lambda request: Reply(SECRET, int(request.path[1:])))
    serve_raw(HOST, site, 443, http2_context(lab, HOST))
    box = inside(None, *with_key(nacre, rest(HOST)))
    peer = Http2(box.tls(HOST, protocols=("h2",)))
    assert peer.ask("GET", "/200", HOST).body == box.env["API_KEY"].encode()
    assert peer.ask("GET", "/204", HOST).body == b""


def header(kind, size):
    member = tarfile.TarInfo("a")
    member.type, member.size = kind, size
    return member.tobuf(tarfile.GNU_FORMAT)


@pytest.mark.parametrize(
    ("start", "reason"),
    [
        (header(tarfile.REGTYPE, -513), "negative|invalid"),
        (header(tarfile.DIRTYPE, 1 << 60) + header(tarfile.GNUTYPE_LONGNAME, 1 << 30), "1 MiB"),
    ],
    ids=["a negative size", "a folder's size as room for a header"],
)
def test_an_archive_is_not_believed_about_sizes(tmp_path, start, reason):
    with pytest.raises(archive.ArchiveError, match=reason):
        archive.unpack(str(tmp_path), io.BytesIO(start + bytes(4 << 20)).read)
