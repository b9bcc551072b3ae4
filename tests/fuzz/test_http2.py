"""A real supervisor between peers whose HTTP/2 frames are damaged."""

import contextlib
import gzip
import socket
from collections import Counter

import h2.config
import h2.connection
import h2.events
import h2.exceptions
import h11
import pytest

from tests.fuzz import frames, traffic
from tests.fuzz.cases import cases, cut, some
from tests.fuzz.frames import PREFACE, SETTINGS, frame
from tests.fuzz.test_http import RULES, Upstream, check_permitted, named
from tests.fuzz.traffic import Read, rarely
from tests.lab.inside import SECRET, rest, rule, with_key
from tests.lab.wire import Http2

HOST = "rules.example"
KEY = SECRET.encode()
PATIENCE = 0.03  # with a damaged peer, for which nothing need ever come


def request(method, path):
    fields = {":method": method, ":scheme": b"https", ":authority": HOST.encode(), ":path": path}
    return [(name.encode(), value) for name, value in fields.items()]


class Http2Upstream:
    """h2 raises at whatever is not valid. Requests are kept in the shape that h11 gives them."""

    def __init__(self):
        self.whole, self.cut_short = [], []

    def __call__(self, sock):
        peer, begun = h2.connection.H2Connection(h2.config.H2Configuration(False)), {}
        peer.initiate_connection()
        while data := sock.recv(1 << 16):
            for event in peer.receive_data(data):
                number = getattr(event, "stream_id", 0)
                if isinstance(event, h2.events.RequestReceived):
                    begun[number] = Read(self._head(event.headers), bytearray(), [], b"")
                    self.cut_short.append(begun[number])
                elif isinstance(event, h2.events.DataReceived):
                    begun[number].body.extend(event.data)
                elif isinstance(event, h2.events.TrailersReceived):
                    begun[number].trailers.extend(event.headers)
                elif isinstance(event, h2.events.StreamEnded):
                    self.cut_short.remove(begun[number])
                    self.whole.append(begun[number])
                    with contextlib.suppress(h2.exceptions.ProtocolError):  # it has been reset
                        peer.send_headers(number, [(":status", "204")], end_stream=True)
            sock.sendall(peer.data_to_send())

    @staticmethod
    def _head(fields):
        (_, method), _, (_, host), (_, path), *others = fields
        return h11.Request(method=method, target=path, headers=[("host", host), *others])


def statuses(sock, pieces, numbers, patience):
    """Those that came before the connection closed, or fell silent."""
    heard = b""
    with sock, contextlib.suppress(OSError):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for piece in pieces:
            sock.sendall(piece)
        sock.settimeout(patience)
        while not all(frames.read(heard)[n].over for n in numbers) and (more := sock.recv(1 << 16)):
            heard += more
    return {n: int(each.heads[-1][0][1]) for n, each in frames.read(heard).items() if each.heads}


def completed(data, by_length):
    """Methods and bodies. HTTP/1.1 cannot take a body back once its stated length has been sent."""
    for stream in frames.read(data).values():
        fields = dict(stream.heads[0] if stream.heads else ())
        if by_length and (length := fields.get(b"content-length", b"")).isdigit():
            yield fields.get(b":method"), stream.body[: int(length)]
        elif stream.whole:
            yield fields.get(b":method"), stream.body


@pytest.mark.parametrize("version", ["1.1", "2"])
def test_the_upstream_sees_exactly_the_streams_that_were_allowed(inside, serve_raw, version):
    tls, port = (True, 443) if version == "1.1" else (False, 80)
    upstream = Upstream() if tls else Http2Upstream()
    server = serve_raw(HOST, upstream, port, tls)
    box, meant, due, count = inside(rule(rest(HOST, port=port, **RULES))), Counter(), set(), 0
    origins = {}
    for random in cases(50):
        messages, expected, paths = [], {}, set()
        for number in range(1, random.choice((2, 4, 6, 8)), 2):
            path = rarely(random, b"/ok/", (b"/no/", b"/ok/hidden/"), 0.3) + traffic.tag(random)
            body = some(random, (path, traffic.SMUGGLED, frame(frames.DATA, 1, 1, b"more")), 3)
            fields = request(b"POST", path)
            fields += [(b"content-length", b"%d" % len(body))] * random.randrange(2)
            trailers = rarely(random, [], ([(b"x-sum", b"1")],))
            messages.append(frames.message(random, number, fields, body, trailers, b"padding"))
            expected[number] = 204 if path.startswith(b"/ok/tag") else 403
            paths |= {path.decode()} if expected[number] == 204 else set()
        sent, sound = frames.interleaved(random, messages), random.random() < 0.25
        if not sound:
            sent = frames.damaged(random, sent, request(b"DELETE", b"/no/stray"), traffic.SMUGGLED)
        data = frame(SETTINGS) + b"".join(sent)
        origins |= {path.encode(): data for path in paths}
        meant.update(completed(data, by_length=version == "1.1"))
        sock = box.tls(HOST, protocols=("h2",)) if tls else box.connect(HOST, port)
        got = statuses(sock, cut(random, PREFACE + data), expected, 30 if sound else PATIENCE)
        if sound:
            assert got == expected, data
            due |= paths
        count += 1
    events = box.events()
    server.close()
    allowed = Counter(
        event["http_request"]["url"]["path"]
        for event in events
        if "http_request" in event and event["action"] == "Allowed"
    )
    arrived = Counter(named(found)[1] for found in (*upstream.whole, *upstream.cut_short))
    assert not arrived - allowed
    assert due <= {named(found)[1] for found in upstream.whole}
    for found in (*upstream.whole, *upstream.cut_short):
        check_permitted(found, HOST)
    for found in upstream.whole:
        meant[key := (found.head.method, bytes(found.body))] -= 1
        assert meant[key] >= 0, f"{key} from {origins.get(found.head.target)}"
    assert len(upstream.whole) > count / 3


def reply(random, number, method, name):
    status = rarely(random, b"200", (b"204", b"304", b"500"))
    fields = [(b":status", status), (b"x-for", name)]
    fields += rarely(random, [], ([(b"x-key", KEY)], [(KEY, b"a")]), 0.4)
    body = name + some(random, (KEY, KEY[:9], b" ", name), 4)
    if random.random() < 0.2:
        fields, body = [*fields, (b"content-encoding", b"gzip")], gzip.compress(body, mtime=0)
    fields += [(b"content-length", b"%d" % len(body))] * (status == b"200" and random.randrange(2))
    trailers = rarely(random, [], ([(b"x-key", KEY)], [(KEY, b"a")]), 0.3)
    if method == b"HEAD" or status in (b"204", b"304"):
        body, trailers = b"", []
    hint = frames.head(random, number, [(b":status", b"103"), (b"link", KEY)], False)
    return rarely(random, [], ([hint],)) + frames.message(
        random, number, fields, body, trailers, KEY
    )


def test_the_agent_gets_no_secret_and_no_reply_but_the_one_on_its_stream(nacre, inside, serve_raw):
    scripts, answered, count = {}, 0, 0

    def answer(sock):
        """Once all three have come. A request that is sent again gets nothing."""
        data = b""
        while not (asked := frames.read(data[len(PREFACE) :]))[5].whole:
            if asked[1].whole and dict(asked[1].heads[0])[b":path"] not in scripts:
                return
            data += sock.recv(1 << 16) or pytest.fail("it closed")
        for piece in scripts.pop(dict(asked[1].heads[0])[b":path"]):
            sock.sendall(piece)
        sock.shutdown(socket.SHUT_WR)
        while sock.recv(1 << 16):
            pass

    serve_raw(HOST, answer, 80)
    box = inside(None, *with_key(nacre, rest(HOST, port=80)))
    placeholder = box.env["API_KEY"].encode()
    for random in cases(80):
        asked = {n: (rarely(random, b"GET", (b"HEAD",)), traffic.tag(random)) for n in (1, 3, 5)}
        replies = [reply(random, number, *each) for number, each in asked.items()]
        sent, sound = frames.interleaved(random, random.sample(replies, 3)), random.random() < 0.25
        if not sound:
            sent = frames.damaged(random, sent, [(b":status", b"200"), (b"x-key", KEY)], KEY)
        data = frame(SETTINGS) + b"".join(sent)
        scripts[b"/" + asked[1][1]], meant = cut(random, data), frames.read(data)
        peer, count = Http2(box.connect(HOST, 80)), count + 1
        with peer.sock:
            for number, (method, name) in asked.items():
                peer.h2.send_headers(number, request(method, b"/" + name), end_stream=True)
            peer.flush()
            heard = {number: peer.wait(number) for number in asked}
        assert SECRET not in repr(heard), data
        for number, got in heard.items():
            if not got.ended or got.status == 502:
                assert not sound, (got, data)
                continue
            stream = meant[number]
            *_, fields = (each for each in map(dict, stream.heads) if b":status" in each)
            assert stream.whole and got.status == int(fields[b":status"]), (got, data)
            if (body := stream.body) and fields.get(b"content-encoding") == b"gzip":
                body = gzip.decompress(body)
            assert got.body == body.replace(KEY, placeholder), (got, data)
            answered += 1
    assert answered > count and SECRET not in str(box.events())
