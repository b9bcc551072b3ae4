"""A real supervisor between peers whose WebSocket frames are damaged, judged by `websockets`."""

import contextlib
import json
import queue

import pytest
from websockets.frames import Opcode
from websockets.protocol import CLIENT, SERVER, Protocol

from tests.fuzz.cases import cases, cut, mutated, some
from tests.fuzz.test_http import converse
from tests.fuzz.traffic import rarely, tag
from tests.lab.inside import SECRET, rest, with_key
from tests.lab.wire import message, read_until

HOST = "ws.example"
KEY = SECRET.encode()
UPGRADE = message("GET", "/", HOST, "Connection: upgrade", "Upgrade: websocket")
ACCEPTED = b"HTTP/1.1 101 Up\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n"
CONT, TEXT, BINARY, CLOSE, PING, PONG = 0, 1, 2, 8, 9, 10
FINAL = 0x80
RULES = [{"allow": {"method": "GET", "path": "/"}}, {"allow": {"operation_type": "query"}}]
ENDPOINTS = {
    "judged": {"protocol": "websocket", "rules": RULES},
    "rewritten": {"websocket_credential_rewrite": True},
    "streamed": {"allow_uninspected_credentials": True},
}


def frame(random, first, payload, masked):
    size, mask = len(payload), random.randbytes(4 * masked)
    length = bytes([size]) if size < 126 else b"\x7e" + size.to_bytes(2)
    payload = bytes(byte ^ mask[at % 4] for at, byte in enumerate(payload)) if masked else payload
    return bytes([first, length[0] | masked << 7]) + length[1:] + mask + payload


def written(random, messages, masked, text):
    """Each message in fragments, among which come control frames that hold `text`."""
    frames = []
    for opcode, payload in messages:
        pieces = cut(random, payload) + rarely(random, [], ([b""],)) or [b""]
        for at, piece in enumerate(pieces):
            frames += rarely(random, [], ([(FINAL | PING, text)], [(FINAL | PONG, text)]), 0.1)
            frames.append(((CONT if at else opcode) | FINAL * (at == len(pieces) - 1), piece))
    frames += rarely(
        random, [], ([(FINAL | CLOSE, b"")], [(FINAL | CLOSE, b"\x0f\xa0" + text)]), 0.4
    )
    return [frame(random, *each, masked) for each in frames]


def damaged(random, frames, masked, text):
    frames = list(frames)
    for _ in range(random.choice((1, 1, 2))):
        old = frames[at := random.randrange(len(frames))]
        first = random.choice((CONT, TEXT, BINARY, 3, CLOSE, PING, 11, 0x40 | TEXT))
        code = random.choice((0, 1000, 1005, 1006, 1015, 2999, 4000, 65535)).to_bytes(2)
        payload = random.choice((text, b"", b"\3", code + text, code + b"\xff", text * 5, b"\xc3"))
        stray = frame(
            random,
            first | rarely(random, FINAL, (0,)),
            payload,
            rarely(random, masked, (not masked,)),
        )
        flipped = bytes([old[0] ^ 1 << random.randrange(8)]) + old[1:]
        changes = [stray, old], [stray, old], [flipped], [mutated(random, old) + b"\0"], [old, old]
        frames[at : at + 1] = random.choice(changes)
    return frames


def read(data, side):
    """The whole messages and control frames up to the first fault, and that fault."""
    parser, found, begun = Protocol(side, max_size=None), [], None
    parser.receive_data(data)
    for each in parser.events_received():
        if each.opcode >= Opcode.CLOSE:
            found.append((each.opcode, bytes(each.data)))
            continue
        begun = (begun[0], begun[1] + each.data) if begun else (each.opcode, bytes(each.data))
        if each.fin:
            if begun[0] == TEXT and begun[1].decode(errors="ignore").encode() != begun[1]:
                return found, "a text is not UTF-8"
            found, begun = [*found, begun], None
    if "incomplete fragmented" in str(parser.parser_exc):  # a Close may come there: RFC 6455, 5.4
        return [*found, (CLOSE, b"")], None
    return found, parser.parser_exc


def messages(found):
    return [each for each in found if each[0] < CLOSE]


def operation(kind, name):
    payload = {"query": f"{kind} {{ {name} }}", "variables": {"a": "é" * len(name)}}
    return json.dumps(
        {"type": "subscribe", "id": "1", "payload": payload}, ensure_ascii=False
    ).encode()


@pytest.mark.parametrize("kind", ENDPOINTS)
def test_the_upstream_sees_exactly_the_messages_that_were_allowed(nacre, inside, serve_raw, kind):
    heard, texts, count = queue.Queue(), 0, 0

    def listen(sock):
        data = b""
        read_until(sock)
        sock.sendall(ACCEPTED)
        with contextlib.suppress(ConnectionError):
            while more := sock.recv(1 << 16):
                data += more
        heard.put(data)

    serve_raw(HOST, listen, 80)
    box = inside(None, *with_key(nacre, rest(HOST, port=80, **ENDPOINTS[kind])))
    placeholder = box.env["API_KEY"].encode()
    forbidden = operation("mutation", "drop")
    for random in cases(40):
        name = tag(random).decode()
        good = [operation("query", name), operation("query", name * 3)]
        if kind != "judged":
            good += [b"", b'"%b"' % placeholder, forbidden]
        sent = [
            (
                rarely(random, TEXT, (BINARY,), 0.07),
                rarely(random, random.choice(good), (forbidden,)),
            )
            for _ in range(random.randint(1, 4))
        ]
        frames, sound = written(random, sent, True, b"hello"), random.random() < 0.3
        data = b"".join(frames if sound else damaged(random, frames, True, forbidden))
        sock, early = box.connect(HOST, 80), rarely(random, 0, (1, 9, len(data)))
        sock.sendall(UPGRADE + data[:early])
        assert read_until(sock).startswith(b"HTTP/1.1 101")
        converse(sock, cut(random, data[early:]))
        arrived, fault = read(heard.get(timeout=30), SERVER)
        assert not fault, data
        expected = []
        for opcode, payload in messages(read(data, SERVER)[0]):
            if kind != "streamed" and (
                opcode == BINARY or (kind, payload) == ("judged", forbidden)
            ):
                break
            expected.append(
                (opcode, payload.replace(placeholder, KEY) if kind == "rewritten" else payload)
            )
        arrived = messages(arrived)
        assert arrived == (expected if sound else expected[: len(arrived)]), data
        texts, count = texts + len(arrived), count + 1
    allowed = [(event["activity_name"], event["action"]) for event in box.events()]
    assert allowed.count(("WEBSOCKET_TEXT", "Allowed")) == texts * (kind == "judged")
    assert texts > count / 2


def test_the_agent_gets_each_message_without_the_secret(nacre, inside, serve_raw):
    scripts, passed, count = queue.Queue(), 0, 0

    def speak(sock):
        assert KEY in read_until(sock)
        converse(sock, scripts.get())

    serve_raw(HOST, speak, 80)
    box = inside(None, *with_key(nacre, rest(HOST, port=80)))
    shown = {TEXT: box.env["API_KEY"].encode()}
    for random in cases(80):
        parts = KEY, KEY[:9], KEY[:1], "é€".encode(), tag(random)
        sent = [(random.choice((TEXT, BINARY)), some(random, parts, 8)) for _ in range(3)]
        frames, sound = written(random, sent, False, KEY), random.random() < 0.3
        data = b"".join(frames if sound else damaged(random, frames, False, KEY))
        scripts.put(cut(random, ACCEPTED + data))
        with box.connect(HOST, 80) as sock:
            sock.sendall(UPGRADE)
            assert read_until(sock).startswith(b"HTTP/1.1 101")
            heard = b""
            while CLOSE not in dict(read(heard, CLIENT)[0]) and (more := sock.recv(1 << 16)):
                heard += more
        got, fault = read(heard, CLIENT)
        assert not fault and KEY not in heard + b"\n".join(payload for _, payload in got), data
        expected = [
            (opcode, payload.replace(KEY, shown.get(opcode, b"*" * len(KEY))))
            for opcode, payload in read(data, CLIENT)[0]
        ]
        if not sound:
            got, expected = messages(got), messages(expected)[: len(messages(got))]
        assert got == expected, data
        passed, count = passed + len(got), count + 1
    assert passed > count and SECRET not in str(box.events())
