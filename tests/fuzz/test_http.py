"""A real supervisor between a hostile agent and a hostile upstream, judged by h11."""

import contextlib
import re
import socket
import time
from urllib.parse import unquote

import h2.exceptions
import h11
import pytest

from tests.fuzz import traffic
from tests.fuzz.cases import cases, cut, mutated, some
from tests.fuzz.traffic import rarely, read, read_strictly
from tests.lab.inside import SECRET, rest, rule, with_key
from tests.lab.wire import Http2

RULES = {
    "rules": [
        {"allow": {"method": method, "path": "/ok/**"}} for method in ("GET", "HEAD", "POST")
    ],
    "deny_rules": [{"method": "*", "path": "/ok/hidden/**"}],
}
OVERRIDES = (b"x-http-method-override", b"x-http-method", b"x-method-override")
ENDPOINTS = {
    "rules.example": rest("rules.example", port=80, **RULES),
    "held.example": rest("held.example", port=80, request_body_credential_rewrite=True, **RULES),
    "open.example": {"host": "open.example", "port": 80},  # it declines upgrades, and reads on
}


class Upstream:
    """Answers a request once it is whole, so `whole` is in the order of the log."""

    def __init__(self, answer=lambda sock, _: sock.sendall(b"HTTP/1.1 204 None\r\n\r\n")):
        self.whole, self.cut_short = [], []
        self._answer = answer

    def __call__(self, sock):
        data = b""
        with contextlib.suppress(OSError):
            while more := sock.recv(1 << 16):
                data += more
                while (found := read_strictly(data)) and found.trailers is not None:
                    self.whole.append(found)
                    data = found.rest
                    self._answer(sock, found)
        if found := read_strictly(data):
            self.cut_short.append(found)


def converse(sock, pieces):
    heard = b""
    with sock, contextlib.suppress(ConnectionError):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):  # it has refused, and closed
            for piece in pieces:
                sock.sendall(piece)
                time.sleep(0.0003)  # so that the supervisor is likely to read it alone
            sock.shutdown(socket.SHUT_WR)
        try:
            while more := sock.recv(1 << 16):
                heard += more
        except TimeoutError:
            pytest.fail(f"it never ended: {pieces} {heard}")
    return heard


def named(found):
    return found.head.method.decode(), found.head.target.decode().partition("?")[0]


def check_permitted(found, host):
    method, path = named(found)
    fields = [*found.head.headers, *(found.trailers or ())]
    methods = {method} | {v.decode().upper() for name, v in fields if name in OVERRIDES}
    assert methods <= {"GET", "HEAD", "POST"}, found
    names = unquote(path).split("/")
    assert names[1] == "ok" and names[2] != "hidden" and ".." not in names, found
    hosts = [value.lower() for name, value in fields if name == b"host"]
    assert [re.sub(rb"\.?(:80)?$", b"", value) for value in hosts] == [host.encode()], found


def check_against_the_log(upstream, events):
    """Only what was allowed arrives: all of it, in order, unless the next event takes it back."""
    log = [
        ((event["message"].split()[1], event["http_request"]["url"]["path"]), event["action"])
        for event in events
        if "http_request" in event
    ]
    arrived, taken_back = [named(found) for found in reversed(upstream.whole)], []
    for (request, action), after in zip(log, [*log[1:], (None, None)], strict=True):
        if action == "Allowed" and arrived[-1:] == [request]:
            arrived.pop()
        elif action == "Allowed":
            assert after[0] == request and after[1] != "Allowed", (request, arrived[-1:])
            taken_back.append(request)
    assert not arrived
    assert {named(found) for found in upstream.cut_short} <= set(taken_back)


@pytest.mark.parametrize("host", ENDPOINTS)
def test_the_upstream_sees_exactly_the_requests_that_were_allowed(inside, serve_raw, host):
    box, upstream, count = inside(rule(ENDPOINTS[host])), Upstream(), 0
    server = serve_raw(host, upstream, 80)
    for random in cases(100):
        sent = b"".join(traffic.request(random, host.encode()) for _ in range(random.randint(1, 4)))
        if host == "open.example":  # what does not begin as HTTP would be a tunnel
            sent = b"GET /first HTTP/1.1\r\nHost: open.example\r\n\r\n" + sent
        before, count = len(upstream.whole), count + 1
        heard = converse(box.connect(host, 80), cut(random, sent))
        assert heard.count(b"HTTP/1.1 204") == len(upstream.whole) - before, sent
        left = sent
        for found in upstream.whole[before:]:
            try:
                meant = read(left.lstrip(b"\r\n"))
            except h11.RemoteProtocolError:
                break  # only h11 minds, and what the upstream got was in a form that it reads
            assert meant and meant.trailers is not None, sent
            assert (meant.head.method, meant.body) == (found.head.method, found.body), sent
            left = meant.rest
    events = box.events()
    server.close()
    check_against_the_log(upstream, events)
    for found in () if host == "open.example" else (*upstream.whole, *upstream.cut_short):
        check_permitted(found, host)
    assert len(upstream.whole) > count / 3 and any(found.body for found in upstream.whole)


FIELDS = (
    *((b"content-length", size) for size in (b"0", b"4", b"04", b"+4", b"4, 4", b"999")),
    *((b"x-a", b"b" + gap + b"x-http-method: DELETE") for gap in (b"\r\n", b"\n", b"\r", b"\0")),
    *((b"transfer-encoding", b"chunked"), (b"Transfer-Encoding", b"chunked"), (b"", b"a")),
    *((b"x-http-method", b"DELETE"), (b"host", b"other.example"), (b"x-a: b\r\nx-b", b"c")),
    *((b":path", b"/no/second"), (b"x a", b"b"), (b"te", b"trailers"), (b"x-sum", b"1")),
    *((b"expect", b"100-continue"), (b"upgrade", b"websocket"), (b"cookie", b"a=\xff")),
)


def test_so_it_does_when_http2_is_written_anew_as_http1(inside, serve_raw):
    host, upstream, count = "rules.example", Upstream(), 0
    box, peer = inside(rule(rest(host, **RULES))), None
    server = serve_raw(host, upstream, 443, tls=True)
    for random in cases(60):
        peer = peer or Http2(box.tls(host, protocols=("h2",)))
        method = rarely(random, b"POST", (b"GET", b"DELETE", b"GET /no/a HTTP/1.1\r\nX:", b"get"))
        path = rarely(random, b"/ok/@", traffic.TARGETS).replace(b"@", traffic.tag(random))
        head = [(b":method", method), (b":scheme", b"https"), (b":authority", host.encode())]
        head += [(b":path", path), *random.sample(FIELDS, random.choice((0, 0, 1, 1, 2)))]
        if random.random() < 0.25:
            name, value = head[at := random.randrange(len(head))]
            head[at] = name, mutated(random, value, traffic.WORDS)
        body = some(random, (b"text", b"0\r\n\r\n", traffic.SMUGGLED), 2)
        trailers = rarely(random, [], [[field] for field in FIELDS])
        number, before = peer.h2.get_next_available_stream_id(), len(upstream.whole)
        peer.h2.send_headers(number, head, end_stream=not (body or trailers))
        for piece in cut(random, body):
            peer.h2.send_data(number, piece)
        if trailers:
            peer.h2.send_headers(number, trailers, end_stream=True)
        elif body:
            peer.h2.end_stream(number)
        count += 1
        try:
            peer.flush()
            passed = peer.wait(number).status == 204
        except (ConnectionError, h2.exceptions.ProtocolError):
            peer.sock.close()
            peer, passed = None, False
        assert [found.body for found in upstream.whole[before:]] == [body] * passed, (head, body)
    events = box.events()
    server.close()
    allowed = [
        event for event in events if "http_request" in event and event["action"] == "Allowed"
    ]
    paths = {event["http_request"]["url"]["path"] for event in allowed}
    for found in (*upstream.whole, *upstream.cut_short):
        check_permitted(found, host)
        assert named(found)[1] in paths
    assert len(upstream.whole) > count / 5


def test_the_agent_gets_no_secret_and_no_reply_to_another_request(nacre, inside, serve_raw):
    host, secret, replies, answered, count = "rules.example", SECRET.encode(), {}, 0, 0

    def answer(sock, found):
        assert (b"authorization", b"Bearer " + secret) in list(found.head.headers)
        sock.sendall(replies[found.head.target[1:]])
        sock.settimeout(0.02)  # then it closes, which ends a reply that promised more

    serve_raw(host, Upstream(answer), 80)
    box = inside(None, *with_key(nacre, rest(host, port=80)))
    for random in cases(100):
        asked = [(rarely(random, b"GET", (b"HEAD",)), traffic.tag(random)) for _ in range(3)]
        replies.update({name: traffic.reply(random, verb, name, secret) for verb, name in asked})
        sent = b"".join(b"%b /%b HTTP/1.1\r\nHost: rules.example\r\n\r\n" % pair for pair in asked)
        heard, count = converse(box.connect(host, 80), [sent]), count + 1
        case = heard, [replies[name] for _, name in asked]
        assert secret not in heard, case
        for method, name in asked:
            if not (found := read(heard, method)):
                break
            assert secret not in found.body, case
            names = [value for field, value in found.head.headers if field == b"x-for"]
            others = {other for _, other in asked} - {name}
            assert not others & {*names, *re.findall(rb"tag\w{12}", found.body)}, case
            assert names[:1] != [b"tag000000000000"], case
            heard, answered = found.rest, answered + (names == [name])
        else:
            assert not heard, case
    assert answered > count and SECRET not in str(box.events())
