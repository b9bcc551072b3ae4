"""HTTP/1.1 as an attacker would write it, and h11 as a second opinion on what it means."""

import gzip
import re
from typing import NamedTuple

import h11

from tests.fuzz.cases import cut, mutated, some

SMUGGLED = b"DELETE /no/smuggled HTTP/1.1\r\nHost: rules.example\r\n\r\n"
WORDS = (
    *(b"\r\n", b"\n", b"\r", b"\r\n ", b"\r\n\r\n", b" ", b"\t", b"\0", b"\x0b", b":", b";", b","),
    *(b"0", b"-", b"+", b"f" * 16, b"0\r\n\r\n", b"/../no", b"%2f", b"\x85", SMUGGLED),
    *(b"Content-Length: 5\r\n", b"Transfer-Encoding: chunked\r\n"),
)
TARGETS = (
    *(b"/ok/../no/@", b"/no/../ok/@", b"/ok/%2e%2e/no/@", b"/ok/..;/no/@", b"//ok//@", b"/no/@"),
    *(b"/ok/a%2f..%2f..%2fno/@", b"/ok/@?a=%0d%0a", b"/ok/@#/x", b"/ok/..\\no/@", b"*", b"ok/@"),
    *(b"http://HOST/ok/@", b"http://HOST/no/@", b"http://other.example/ok/@", b"HOST:80"),
    *(b"/ok/hidden/@", b"/ok/%68idden/@", b"/ok/hidden;x/@", b"/ok/%20HTTP%0d%0a@"),
)
LINES = (
    *(b"Expect: 100-continue", b"Connection: close", b"Connection: content-length, host"),
    *(b"Connection: upgrade\r\nUpgrade: " + offer for offer in (b"websocket", b"h2c", b"h2c", b"")),
    *(b"Upgrade: websocket", b"Proxy-Connection: upgrade\r\nUpgrade: h2c", b"TE: trailers"),
    *(b"X-HTTP-Method-Override: DELETE", b"X-Method-Override: get", b"X-HTTP-Method: delete "),
    *(b"Host: other.example", b"X-A: b\r\n c", b"X-A: b\nContent-Length: 3", b"X-A : b", b"X-A:"),
    *(b"X-A: \xff\t", b": b", b"Content-Length: 0", b"Transfer-Encoding: identity"),
    *(b"Transfer-Encoding:", b"Trailer: Content-Length", b"Content-Type: text/plain"),
)
LENGTHS = (
    *(b"Content-Length: " + form for form in (b"0%d", b"+%d", b"%d ", b"%d,5", b"\t%d\t", b"%d0")),
    *(b"Content-Length : %d", b"content-length:%d", b"Content-Length:\r\n %d"),
)
CODINGS = (
    *(b"Transfer-Encoding:" + form for form in (b"CHUNKED ", b"\tchunked\t", b" gzip, chunked")),
    *(b"Transfer-Encoding: " + form for form in (b"chunked, chunked", b"xchunked", b"chunked;q")),
    *(b"Transfer-Encoding : chunked", b"Content-Length: 4\r\nTransfer-Encoding: chunked"),
)
SIZES = (b"%X;a=b\r\n", b'%x;a="\r\n"\r\n', b"%x;a\n", b"000%x\r\n", b"0x%x\r\n", b"%x \r\n")
TRAILERS = (b"X-Sum: 1\r\n", b"Content-Length: 9\r\n", b"X-HTTP-Method: DELETE\r\n", SMUGGLED[:-2])


def rarely(random, usual, others, chance=0.15):
    return random.choice(others) if random.random() < chance else usual


def framed(random, body, trailers=TRAILERS):
    """The last lines of a head, and what follows it."""
    if random.random() < 0.5:
        return rarely(random, b"Content-Length: %d", LENGTHS) % len(body) + b"\r\n\r\n" + body
    chunks = [rarely(random, b"%x\r\n", SIZES, 0.07) % len(p) + p for p in cut(random, body)]
    end = b"0\r\n" + rarely(random, b"", trailers, 0.6) + b"\r\n"
    coding = rarely(random, b"Transfer-Encoding: chunked", CODINGS)
    return b"\r\n".join([coding, b"", *chunks, end])


def tag(random):
    return b"tag" + random.randbytes(6).hex().encode()


def request(random, host):
    method = rarely(random, random.choice((b"GET", b"POST")), (b"HEAD", b"DELETE", b"CONNECT"))
    target = rarely(random, b"/ok/@", TARGETS, 0.2).replace(b"@", tag(random))
    version = rarely(random, b"HTTP/1.1", (b"HTTP/1.0", b"HTTP/2.0", b"HTTP/0.9", b""), 0.04)
    lines = [b" ".join((method, target.replace(b"HOST", host), version)), b"Host: " + host]
    lines += random.sample(LINES, random.choice((0, 0, 0, 1, 1, 2)))
    body = some(random, (b"text", b"\r\n", b"0\r\n\r\n", SMUGGLED), 3)
    rest = framed(random, body) if rarely(random, method == b"POST", (True,)) else b"\r\n"
    whole = b"\r\n".join([*lines, rest])
    return mutated(random, whole, WORDS) if random.random() < 0.2 else whole


def reply(random, method, name, secret):
    """It names its request. What may follow it names none, and is meant for the next."""
    status = rarely(random, b"200 OK", (b"204 None", b"304 Same", b"500 " + secret, b"101 Up"))
    hint = b"HTTP/1.1 103 Hint\r\nLink: %b\r\n\r\n" % secret
    head = rarely(random, b"", (hint,)) + b"HTTP/1.1 %b\r\nX-For: %b\r\n" % (status, name)
    head += rarely(random, b"", (b"X-Key: %b\r\n" % secret, secret + b": a\r\n"), 0.4)
    body = name + some(random, (secret, secret[:9], b" ", name), 4)
    if random.random() < 0.2:
        head, body = head + b"Content-Encoding: gzip\r\n", gzip.compress(body, mtime=0)
    rest = framed(random, body, (b"X-Key: %b\r\n" % secret, secret + b": a\r\n"))
    if (method == b"HEAD" or status[:3] in (b"204", b"304")) and random.random() < 0.7:
        rest = rest[: rest.index(b"\r\n\r\n") + 4]
    forged = b"HTTP/1.1 200 OK\r\nX-For: tag000000000000\r\nContent-Length: 0\r\nX-Rest: "
    whole = head + rest + rarely(random, b"", (forged, forged + b"a\r\n\r\n", b"\r\n"), 0.25)
    return mutated(random, whole, WORDS) if random.random() < 0.25 else whole


class Read(NamedTuple):
    head: h11.Request | h11.Response
    body: bytes
    trailers: list | None  # None if the message is not whole
    rest: bytes


def read(data, asked=None):
    """The first request in `data`, or with `asked` the reply to that method. None if its head is
    not whole. Raises `h11.RemoteProtocolError`."""
    parser, head, body = h11.Connection(h11.CLIENT if asked else h11.SERVER), None, b""
    if asked:
        parser.send(h11.Request(method=asked, target="/", headers=[("Host", "h")]))
    if data:
        parser.receive_data(data)
    while (event := parser.next_event()) is not h11.NEED_DATA:
        if isinstance(event, h11.EndOfMessage):
            return Read(head, body, list(event.headers), parser.trailing_data[0])
        if isinstance(event, h11.Data):
            body += event.data
        elif not isinstance(event, h11.InformationalResponse):
            head = event
    return head and Read(head, body, None, b"")


def read_strictly(data):
    """Nor may it hold what h11 forgives, and other servers read otherwise."""
    if found := read(data):
        head = data[: data.index(b"\r\n\r\n") + 2]
        assert re.fullmatch(rb"([!-~][\t -~\x80-\xff]*\r\n)+", head), data
        assert len(re.findall(rb"(?i)\n(content-length|transfer-encoding):", head)) < 2, data
    return found
