"""HTTP/1.1 through the supervisor: framing, streaming, and what is refused."""

import contextlib
import http.client
import itertools
import queue
import threading

import pytest

from tests.lab import Reply
from tests.lab.inside import rest, rule
from tests.lab.wire import ask, message, read_all, read_until

HOST = "api.example"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


def get(target="/", *lines):
    return message("GET", target, HOST, *lines)


@pytest.fixture
def box(inside):
    return inside(rule(rest(HOST)))


def test_requests_share_a_connection_and_may_be_pipelined(box, serve):
    server = serve(HOST)
    sock = box.tls(HOST)
    assert ask(sock, message("HEAD", "/head", HOST)).body == b""
    assert ask(sock, message("PUT", "/put", HOST, body=b"data")).json()["body"] == "data"
    sock.sendall(get("/1") + get("/2") + get("/3", "Connection: close"))
    assert read_all(sock).count(b"HTTP/1.1 200") == 3
    assert [request.path for request in server.requests] == ["/head", "/put", "/1", "/2", "/3"]
    assert server.connections == 1


def test_a_pipelined_request_is_judged_like_any_other(inside, serve):
    server = serve(HOST)
    sock = inside(rule(rest(HOST, access="read-only"))).tls(HOST)
    sock.sendall(get("/1") + message("DELETE", "/2", HOST) + get("/3"))
    replies = read_all(sock)
    assert replies.index(b"HTTP/1.1 200") < replies.index(b"HTTP/1.1 403")
    assert [request.path for request in server.requests] == ["/1"]


def test_chunks_and_trailers_pass_both_ways(box, serve_raw):
    arrived = []

    def handler(sock):
        arrived.append(read_until(sock, b"X-Sum: 1\r\n\r\n"))
        sock.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        sock.sendall(b"2\r\nok\r\n0\r\nX-Sum: 2\r\n\r\n")

    serve_raw(HOST, handler, 443, tls=True)
    sock = box.tls(HOST)
    sock.sendall(message("POST", "/", HOST, "Transfer-Encoding: chunked"))
    sock.sendall(b"4;note=x\r\ndata\r\n0\r\nHost: other.example\r\nX-Sum: 1\r\n\r\n")
    assert read_until(sock, b"X-Sum: 2\r\n\r\n").endswith(b"2\r\nok\r\n0\r\nX-Sum: 2\r\n\r\n")
    assert arrived[0].endswith(b"\r\n\r\n4\r\ndata\r\n0\r\nX-Sum: 1\r\n\r\n")


def test_expect_gets_the_upstreams_continue_or_our_refusal(inside, serve):
    serve(HOST)
    box = inside(rule(rest(HOST, access="read-write")))
    waiting = ("Expect: 100-continue", "Content-Length: 4")
    sock = box.tls(HOST)
    sock.sendall(message("PUT", "/", HOST, *waiting))
    assert read_until(sock).startswith(b"HTTP/1.1 100")
    assert ask(sock, b"data").json()["body"] == "data"
    assert ask(box.tls(HOST), message("DELETE", "/", HOST, *waiting)).status == 403


def test_a_refusal_reaches_a_client_that_is_still_sending(inside, serve):
    sock = inside(rule(rest(HOST, access="read-only"))).tls(HOST)
    assert ask(sock, message("POST", "/", HOST, body=bytes(8 << 20))).status == 403


def test_each_event_arrives_before_the_next_is_sent(box, serve):
    events = queue.Queue()
    serve(HOST, lambda _: Reply(iter(events.get, None)))
    sock = box.tls(HOST)
    sock.sendall(get())
    for number in range(3):
        events.put(b"data: %d\n\n" % number)
        read_until(sock, b"data: %d\n\n" % number)
    events.put(None)
    assert read_until(sock, b"0\r\n\r\n")


def flood(sock, limit=256 << 20):
    """Send until the peer stops taking bytes, and give their number."""
    sent = 0
    sock.settimeout(1)
    with contextlib.suppress(TimeoutError):
        while sent < limit:
            sent += sock.send(bytes(1 << 16))
    return sent


def test_a_side_that_does_not_read_holds_the_other_back(box, serve_raw):
    downloaded, over = queue.Queue(), threading.Event()

    def handler(sock):
        if read_until(sock).startswith(b"GET"):
            sock.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 999999999\r\n\r\n")
            downloaded.put(flood(sock))
        over.wait()

    serve_raw(HOST, handler, 443, tls=True)
    box.tls(HOST).sendall(get())
    upload = box.tls(HOST)
    upload.sendall(message("PUT", "/", HOST, "Content-Length: 999999999"))
    assert 0 < flood(upload) < 64 << 20
    assert 0 < downloaded.get() < 64 << 20
    over.set()


def test_a_slow_reader_gets_all_of_a_reply_whose_server_has_closed(box, serve):
    size, closed = 3 << 20, threading.Event()

    def pieces():
        yield from itertools.repeat(b"x" * 1024, size // 1024)
        closed.set()

    serve(HOST, lambda _: Reply(pieces(), headers={"Connection": "close"}))
    sock = box.tls(HOST)
    sock.sendall(get("/", "Connection: close"))
    closed.wait(2)
    assert ask(sock, b"").body == b"x" * size


@pytest.mark.parametrize(
    "start",
    [
        b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nhalf",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n",
    ],
)
def test_a_cut_upstream_looks_cut(box, serve_raw, start):
    serve_raw(HOST, lambda sock: read_until(sock) and sock.sendall(start), 443, tls=True)
    with pytest.raises(http.client.IncompleteRead) as caught:
        ask(box.tls(HOST), get())
    assert caught.value.partial == b"half"
    assert "failed" in box.close()


def test_a_reply_that_ends_with_its_connection_is_whole(inside, serve_raw):
    serve_raw(
        HOST, lambda sock: read_until(sock) and sock.sendall(b"HTTP/1.0 200 OK\r\n\r\nall"), 80
    )
    box = inside(rule(rest(HOST, port=80)))
    assert ask(box.connect(HOST, 80), get()).body == b"all"
    assert ask(box.connect(HOST, 80), b"GET / HTTP/1.0\r\n\r\n").body == b"all"


@pytest.mark.parametrize(
    "reply",
    [
        b"",
        b"not HTTP\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nxx",
        b"HTTP/1.1 200 OK\r\nContent-Length: 18446744073709551615\r\n\r\nxx",
        b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nX: " + b"x" * 300_000 + b"\r\n\r\n",
    ],
    ids=["none", "garbage", "two lengths", "huge length", "unasked upgrade", "huge head"],
)
def test_a_broken_reply_is_a_502(box, serve_raw, reply):
    serve_raw(HOST, lambda sock: read_until(sock) and sock.sendall(reply), 443, tls=True)
    assert ask(box.tls(HOST), get()).error == (502, "upstream_unreachable")


def test_a_kept_connection_that_has_gone_stale_repeats_only_a_safe_request(box, serve_raw):
    seen = []

    def answer_once(sock):
        seen.append(read_until(sock).split()[1])
        sock.sendall(OK)
        seen.append(read_until(sock).split()[1])

    serve_raw(HOST, answer_once, 443, tls=True)
    sock = box.tls(HOST)
    assert [ask(sock, get(path)).status for path in ("/1", "/2")] == [200, 200]
    with pytest.raises(http.client.RemoteDisconnected):
        ask(sock, message("POST", "/3", HOST))
    assert seen == [b"/1", b"/2", b"/2", b"/3"]


def test_a_client_that_goes_away_ends_the_upstream_request(box, serve_raw):
    asked, ended = threading.Event(), threading.Event()

    def handler(sock):
        read_until(sock)
        asked.set()
        with contextlib.suppress(OSError):
            sock.recv(1)
        ended.set()

    serve_raw(HOST, handler, 443, tls=True)
    sock = box.tls(HOST)
    sock.sendall(get())
    assert asked.wait(30)
    sock.close()
    assert ended.wait(30)


def test_ambiguous_framing_never_reaches_the_upstream(box, serve):
    server = serve(HOST)
    for lines in (
        ("Content-Length: 4", "Transfer-Encoding: chunked"),
        ("Content-Length: 4", "Content-Length: 5"),
        ("Content-Length: +4",),
        ("Content-Length: " + "9" * 19,),
        ("Transfer-Encoding: gzip, chunked",),
        ("Transfer-Encoding: chunked", "Transfer-Encoding: chunked"),
        ("Transfer-Encoding : chunked",),
        ("X: a\nContent-Length: 4",),
        ("X: a", " folded"),
        (f"Host: {HOST}",),
    ):
        answer = ask(box.tls(HOST), message("POST", "/", HOST, *lines) + b"0\r\n\r\n")
        assert answer.error == (400, "invalid_request"), lines
    assert ask(box.tls(HOST), b"GET / HTTP/1.1\r\n\r\n").status == 400
    assert ask(box.tls(HOST), get("/", "X: " + "x" * 17_000)).status == 431
    assert server.requests == []
    assert ask(box.tls(HOST), get("/", "X: " + "x" * 15_000)).status == 200


def test_a_foreign_host_is_refused(box, serve):
    server = serve(HOST)
    for request in (
        message("GET", "/", "other.example"),
        message("GET", "/", f"{HOST}:8443"),
        message("GET", "https://other.example/", HOST),
    ):
        assert ask(box.tls(HOST), request).error == (403, "request_authority_mismatch")
    assert server.requests == []
    assert ask(box.tls(HOST), message("GET", "/", "API.example:443")).status == 200


def test_the_path_that_was_checked_is_the_path_that_is_sent(inside, serve):
    server = serve(HOST)
    box = inside(rule(rest(HOST, rules=[{"allow": {"method": "GET", "path": "/open/**"}}])))
    for target, status in (
        ("/open/../secret", 403),
        ("/open/%2e%2e/secret", 403),
        ("/open/..;x/secret", 403),
        ("/open/a%2F..%2F..%2Fsecret", 400),
        ("/../open/a", 400),
        ("/secret/..//open/%61;v=1?q=%2e", 200),
    ):
        assert ask(box.tls(HOST), get(target)).status == status, target
    assert [request.target for request in server.requests] == ["/open/a?q=%2e"]


def test_a_method_override_is_judged_too(inside, serve):
    serve(HOST)
    box = inside(rule(rest(HOST, access="read-write")))
    for method, status in (("DELETE", 403), ("PATCH", 200)):
        request = message("POST", "/", HOST, f"X-HTTP-Method-Override: {method}")
        assert ask(box.tls(HOST), request).status == status


def test_audit_forwards_a_violation_and_records_it(inside, serve):
    serve(HOST)
    box = inside(rule(rest(HOST, access="read-only", enforcement="audit")))
    assert ask(box.tls(HOST), message("DELETE", "/x", HOST)).status == 200
    assert box.events()[-1]["disposition"] == "Logged"


def test_an_h2c_upgrade_cannot_hide_requests(inside, serve):
    inspected, plain = serve(HOST, port=80, tls=False), serve("plain.example", port=80, tls=False)
    box = inside(rule(rest(HOST, port=80), {"host": "plain.example", "port": 80}))
    offer = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AA")
    answer = ask(box.connect(HOST, 80), get("/", *offer))
    assert answer.error == (403, "unsupported_l7_protocol")
    assert inspected.requests == []
    sock = box.connect("plain.example", 80)
    for body in (b"first", b"second"):
        assert ask(sock, message("POST", "/", "plain.example", *offer, body=body)).status == 200
    assert [(r.body, r.headers["Upgrade"]) for r in plain.requests] == [
        (b"first", None),
        (b"second", None),
    ]
