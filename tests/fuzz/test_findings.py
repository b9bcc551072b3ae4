"""What the fuzzers found, each in its smallest form."""

import io
import mmap
import socket
import tarfile
import time
from pathlib import Path

import pytest

from nacre._channel import archive
from tests.fuzz.frames import REFUSED, frame
from tests.fuzz.test_websocket import ACCEPTED
from tests.lab import Reply
from tests.lab.inside import SECRET, rest, rule, with_key
from tests.lab.wire import Http2, Http2Site, ask, http2_context, message, read_all, read_until

HOST = "api.example"
GET, HEAD = (message(method, "/", HOST) for method in ("GET", "HEAD"))
UPGRADE = message("GET", "/", HOST, "Connection: upgrade", "Upgrade: websocket")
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


def test_http2_frames_of_extensions_are_ignored(inside, serve_raw):
    """Among them are ORIGIN and PRIORITY_UPDATE, which real servers and browsers send."""
    payloads = {0x0C: b"\0\x09https://a", 0x10: b"\0\0\0\1u=1"}
    extensions = b"".join(frame(kind, 0, 0, payloads.get(kind, b"\0\0")) for kind in range(11, 256))

    def answer(sock):
        peer = Http2(sock, client_side=False)
        sock.sendall(extensions)
        peer.wait(1)
        peer.h2.send_headers(1, [(":status", "204")], end_stream=True)
        peer.flush()
        read_all(sock)

    serve_raw(HOST, answer, 80)
    peer = Http2(inside(rule(rest(HOST, port=80))).connect(HOST, 80))
    peer.sock.sendall(extensions)
    assert peer.ask("GET", "/", HOST).status == 204


def test_a_request_that_the_upstream_refuses_is_sent_again_only_once(inside, serve_raw):
    refusals = [1, 20]

    def refuse(sock):
        peer = Http2(sock, client_side=False)
        peer.wait(1)
        if refusals[0]:
            refusals[0] -= 1
            peer.h2.reset_stream(1, REFUSED)
        else:
            refusals.pop(0)
            peer.h2.send_headers(1, [(":status", "204")], end_stream=True)
        peer.flush()
        read_all(sock)

    server = serve_raw(HOST, refuse, 80)
    box = inside(rule(rest(HOST, port=80)))
    assert Http2(box.connect(HOST, 80)).ask("GET", "/", HOST).status == 204
    assert Http2(box.connect(HOST, 80)).ask("GET", "/", HOST).reset == REFUSED
    assert server.connections == 4


def test_what_follows_a_websockets_close_is_not_kept(inside, serve_raw):
    def accept(sock):
        read_until(sock)
        sock.sendall(ACCEPTED)
        read_all(sock)

    serve_raw(HOST, accept, 80)
    box = inside(rule(rest(HOST, port=80, protocol="websocket")))
    sock = box.connect(HOST, 80)
    assert ask(sock, UPGRADE).status == 101
    before = resident_bytes(box.process.pid)
    sock.sendall(b"\x88\x80mask" + bytes(96 << 20))
    assert resident_bytes(box.process.pid) - before < 32 << 20


def resident_bytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * mmap.PAGESIZE


def test_a_denied_message_is_recorded_though_the_server_fails_at_that_moment(inside, serve_raw):
    serve_raw(HOST, lambda sock: read_until(sock) and sock.sendall(ACCEPTED + b"\xff\xff"), 80)
    box = inside(rule(rest(HOST, port=80, protocol="websocket", access="read-only")))
    for _ in range(8):
        with box.connect(HOST, 80) as sock:
            sock.sendall(UPGRADE + b"\x81\x80mask")
            assert read_until(sock) and sock.recv(1) == b"\x88"
    denied = [event["activity_name"] for event in box.events() if event["action"] == "Denied"]
    assert denied == ["WEBSOCKET_TEXT"] * 8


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
