"""HTTP/2 frames as a faulty peer would write them, and a second opinion on what they mean."""

import struct
from collections import defaultdict
from dataclasses import dataclass, field

import hpack

from tests.fuzz.cases import cut, mutated
from tests.fuzz.traffic import rarely

DATA, HEADERS, PRIORITY, RESET, SETTINGS, PUSH, PING, GOAWAY, WINDOW, CONTINUATION = range(10)
END_STREAM, END_HEADERS, PADDED, WEIGHTED = 1, 4, 8, 32
REFUSED = 7
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


def frame(kind, flags=0, number=0, payload=b""):
    return len(payload).to_bytes(3) + struct.pack("!BBI", kind, flags, number) + payload


def _padded(random, kind, flags, number, payload, filler):
    if random.random() < 0.2:
        flags, payload = flags | PADDED, bytes([len(filler)]) + payload + filler
    return frame(kind, flags, number, payload)


def block(fields, huffman=False):
    """It adds nothing to the peer's table, so blocks may come in any order."""
    return hpack.Encoder().encode([(*pair, True) for pair in fields], huffman)


def head(random, number, fields, end, filler=b""):
    pieces = cut(random, block(fields, random.random() < 0.5), rarely(random, 0, (3,))) or [b""]
    flags = [0] * (len(pieces) - 1) + [END_HEADERS]
    weighted, weight = rarely(random, (0, b""), ((WEIGHTED, bytes(5)),))
    first = _padded(random, HEADERS, flags[0] | end | weighted, number, weight + pieces[0], filler)
    rest = zip(flags[1:], pieces[1:], strict=True)
    return first + b"".join(frame(CONTINUATION, each, number, piece) for each, piece in rest)


def message(random, number, fields, body, trailers, filler):
    """The frames of one sound message. `filler` is its padding, which nobody may pass on."""
    pieces = cut(random, body) + rarely(random, [], ([b""],))
    frames = [head(random, number, fields, not (pieces or trailers), filler)]
    for left, piece in zip(reversed(range(len(pieces))), pieces, strict=True):
        frames.append(_padded(random, DATA, not (left or trailers), number, piece, filler))
    return frames + ([head(random, number, trailers, True, filler)] if trailers else [])


def interleaved(random, messages):
    """Each keeps its order, and they begin in theirs."""
    frames, waiting, begun = [], [list(each) for each in messages], 0
    while any(waiting):
        at = random.choice([at for at, left in enumerate(waiting[: begun + 1]) if left])
        begun += at == begun
        frames.append(waiting[at].pop(0))
    return frames


def _stray(random, fields, text):
    number, word = random.choice((0, 1, 1, 2, 3, 3, 5, 7)), struct.Struct("!I").pack
    amount = word(random.choice((0, 1, 5, 1 << 14, 2**31 - 1, 2**32 - 1)))
    code = word(random.choice((0, 2, REFUSED, 8, 2**32 - 1)))
    return random.choice(
        (
            frame(RESET, 0, number, code),
            frame(WINDOW, 0, number, amount),
            frame(SETTINGS, 0, 0, random.randint(1, 9).to_bytes(2) + amount),
            frame(SETTINGS, 1),
            frame(PING, random.randrange(2), 0, text[:8]),
            frame(GOAWAY, 0, 0, word(number) + code + text),
            frame(PRIORITY, 0, number, word(random.choice((0, 1, 3))) + b"\0"),
            frame(PUSH, END_HEADERS, number, word(2) + block(fields)),
            frame(DATA, random.randrange(2), number, text),
            frame(CONTINUATION, END_HEADERS, number, block(fields)),
            frame(HEADERS, random.choice((0, 1, 4, 5, 5)), number, block(fields)),
            frame(random.choice((10, 12, 16, 255)), 0, random.choice((0, number)), bytes(2) + text),
        )
    )


def damaged(random, frames, fields, text):
    """Frames added, dropped, repeated or changed. Those that are added hold `fields` or `text`."""
    frames = list(frames)
    for _ in range(random.choice((1, 1, 2, 3))):
        at = random.randrange(len(frames))
        old = frames[at]
        flags = old[:4] + bytes([old[4] ^ random.choice((1, 4, 8, 32))]) + old[5:]
        moved = old[:8] + bytes([random.randrange(8)]) + old[9:]
        refilled = frame(old[3], old[4], old[8], mutated(random, old[9:]))
        changes = [flags], [moved], [refilled], [mutated(random, old) + bytes(9)], [old, old]
        added = [[_stray(random, fields, text), old] for _ in changes]
        frames[at : at + 1] = random.choice((*changes, *added, [frame(255)]))
    return frames


@dataclass
class Meant:
    heads: list = field(default_factory=list)
    body: bytes = b""
    whole: bool = False
    over: bool = False


def split(data):
    """Each whole frame's kind, flags, stream and payload."""
    while len(data) >= (end := 9 + int.from_bytes(data[:3])):
        yield data[3], data[4], int.from_bytes(data[5:9]) & 2**31 - 1, data[9:end]
        data = data[end:]


def read(data):
    """The message on each stream. It forgives what it can, so nobody may find more in `data`."""
    streams, decoder, fragments, ends = defaultdict(Meant), hpack.Decoder(), b"", False
    for kind, flags, number, payload in split(data):
        if kind not in (DATA, HEADERS, CONTINUATION, RESET):
            continue
        stream = Meant() if streams[number].over else streams[number]
        if kind in (DATA, HEADERS):
            ends = bool(flags & END_STREAM)
            if flags & PADDED and payload:
                payload = payload[1 : len(payload) - payload[0]]
        if kind == RESET:
            stream.over = bool(stream.heads)  # h2 lets pass a reset of what has not begun
            continue
        if kind == DATA:
            stream.body += payload
        else:
            fragments += payload[5:] if kind == HEADERS and flags & WEIGHTED else payload
            if not flags & END_HEADERS:
                continue
            try:
                stream.heads.append(decoder.decode(fragments, raw=True))
            except hpack.HPACKError:
                break
            fragments = b""
        stream.whole = stream.over = ends
    return streams
