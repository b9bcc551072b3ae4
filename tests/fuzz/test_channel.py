"""What a sandbox may send its host: frames, a bridge's records, and archives."""

import contextlib
import gc
import hmac
import io
import json
import os
import select
import socket
import stat
import tarfile

from nacre._channel import archive, bridge
from nacre._channel.local import Channel
from nacre._channel.message import MAX_MESSAGE_BYTES, ChannelError, encode
from nacre._channel.queued import Queued
from tests.fuzz.cases import cases, cut, mutated, some

VALUES = (None, True, -1, 1e308, 1 << 70, "", "\0\ud800é", [], [[{}]], {"kind": ["a"]})
WORDS = (b"\0", b"\xff", b"[" * 2000, b"9" * 5000, b'"', b"\\", b"\xef\xbb\xbf", b",", b"}")


def descriptors():
    return sorted(os.listdir("/proc/self/fd"))


def frames(data):
    """The messages before the first that is wrong or cut short."""
    while (size := int.from_bytes(data[:4])) <= min(MAX_MESSAGE_BYTES, len(data) - 4):
        try:
            value = json.loads(data[4 : 4 + size])
        except (ValueError, RecursionError):
            return
        if type(value) is not list or [type(part) for part in value] != [str, dict]:
            return
        yield value
        data = data[4 + size :]


def test_both_readers_give_the_frames_that_were_sent_however_they_are_cut():
    gc.collect()  # what earlier tests left open
    before = descriptors()
    for random in cases(600):
        sent = [["kind", {"a": random.choice(VALUES)}] for _ in range(3)]
        data = b"".join(encode(*message) for message in sent)
        if random.random() < 0.7:
            body = mutated(random, json.dumps(sent[0]).encode(), WORDS)
            data = random.choice((mutated(random, data), len(body).to_bytes(4) + body + data))
            sent = list(frames(data))
        ours, theirs = socket.socketpair()
        waits, got = random.random() < 0.5, []
        reader = Channel(ours.detach()) if waits else Queued(ours.detach(), lambda _: None)

        def take(reader=reader, got=got):
            while message := reader.receive():
                got.append([message.kind, message.fields])
                message.close()

        with theirs, contextlib.closing(reader), contextlib.suppress(ChannelError):
            for piece in cut(random, data, 8):
                socket.send_fds(theirs, [piece], [0] * (random.random() < 0.2))
                if not waits:
                    take()
            theirs.close()
            take()
        assert json.dumps(got) == json.dumps(sent), data
    assert descriptors() == before


class Steps:
    """A loop that runs until nothing is ready, and whose clock is the test's."""

    def __init__(self):
        self.watched, self.timers = {}, {}

    def watch(self, fd, handler, events=select.POLLIN):
        self.watched[fd] = handler, events

    def forget(self, fd):
        self.watched.pop(fd, None)

    def later(self, seconds, action):
        self.timers[action] = seconds

    def cancel(self, action):
        self.timers.pop(action, None)

    def settle(self):
        for _ in range(1000):
            poll = select.poll()
            for fd, (_, events) in self.watched.items():
                poll.register(fd, events)
            if not (ready := poll.poll(0)):
                return
            self.watched[ready[0][0]][0](ready[0][1])
        raise AssertionError(f"it spins on {self.watched[ready[0][0]]}")


def frame(kind, flags, stream, body):
    return len(body).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + body


def guests_frames(random):
    """Mostly in order, so that the host gets as far as making streams and using them."""
    yield frame(4, 0, 0, b"") + frame(1, 4, 1, b"\x88")
    streams = [1]
    for _ in range(random.randint(1, 10)):
        stream, choice = random.choice(streams), random.random()
        if choice < 0.35:
            kind, number = (
                random.choice((3, 3, 3, 6, 6, random.randrange(11))),
                2 * len(streams) + 1,
            )
            yield frame(0, 0, 1, bytes([1, kind]) + number.to_bytes(8))
            yield frame(1, 4, number, b"\x88") + frame(0, 0, 1, b"\0" + encode("take", {}))
            streams.append(number)
        elif choice < 0.85:
            kind, size = random.choice((0, 0, 0, 1, 2, 3, 4, 4, 5)), random.choice((0, 8, 8, 9))
            yield frame(0, random.random() < 0.2, stream, bytes([kind]) + random.randbytes(size))
        else:
            body = random.choice((random.randbytes(random.choice((0, 4, 5, 8))), HEAD, STATUS))
            yield frame(
                random.randrange(11), random.choice((0, 1, 4, 5)), stream + (choice > 0.95), body
            )


HEAD = b"\x83\x86\x01\x01-\x04\x02/0"  # a request for the stream of the channel
STATUS = b"\x08\x03" + b"1x3"


def test_whatever_a_guest_says_the_hosts_bridge_ends_and_leaves_nothing_open():
    gc.collect()  # what earlier tests left open
    before, passed = descriptors(), 0
    for random in cases(300):
        loop, ended, held = Steps(), [], []
        (wire, guest), (inner, outer) = socket.socketpair(), socket.socketpair()
        ends, reader = (fd := wire.detach(), fd), Queued(outer.detach(), lambda _: None)
        host = bridge.Bridge(
            loop, ends, inner.detach(), "token", host=True, on_end=lambda e=ended: e.append(1)
        )
        nonce = bytes(32)
        guest.sendall(nonce + hmac.digest(b"token", b"guest" + nonce + guest.recv(32), "sha256"))
        with guest, contextlib.suppress(ChannelError, ConnectionError):
            for data in guests_frames(random):
                for piece in cut(
                    random, mutated(random, data) if random.random() < 0.1 else data, 1
                ):
                    guest.sendall(piece)
                    loop.settle()
                while message := reader.receive():
                    held.append(message)
                    for fd in message.fds:
                        assert stat.S_ISSOCK(os.fstat(fd).st_mode) or os.isatty(fd)
                        passed += 1
                if held and random.random() < 0.2:
                    random.choice(held).close()
        assert host.greeted
        for thing in (reader, *held):
            thing.close()
        for _ in range(3):
            loop.settle()
            for action in list(loop.timers):
                if loop.timers.pop(action, None):
                    action()
        assert ended == [1] and not loop.watched and not loop.timers
    assert passed > 50 and descriptors() == before


NAMES = ("a", "a", "b", "..", ".", "", "link", "outside", "kept", "é" * 130, "\udcff")
NUMBERS = ("-1", "-512", "-1024", "-1536", "nan", "inf", "1e99", "9" * 30, "x", "", "0,1", "1")
EXTRAS = ("size", "mtime", "path", "linkpath", "hdrcharset", "GNU.sparse.map", "GNU.sparse.size")


def member(random, outside):
    def name():
        return random.choice(
            ("/".join(random.choices(NAMES, k=random.randint(1, 3))),) * 5 + outside
        )

    info, content = tarfile.TarInfo(name()), some(random, (b"text", bytes(512)), 2)
    info.type = random.choice(
        (b"0", b"0", b"5", b"2", b"2", b"1", bytes([random.choice(b"36SLKxg")]))
    )
    info.linkname, info.mode = name(), random.choice((0o755, 0o6777, 0o700))
    content = content if info.type not in b"125" else b""
    info.size = len(content)
    if random.random() < 0.2:
        info.pax_headers = {random.choice(EXTRAS): random.choice((*NUMBERS, "a\0b", name()))}
    data = bytearray(info.tobuf(tarfile.PAX_FORMAT))
    if random.random() < 0.25:  # a field of the last header, which then gets a right checksum
        at, size = random.choice(((100, 8), (124, 12), (124, 12), (136, 12), (482, 1)))
        number = random.choice((-1, -512, -513, -1024, 1, 1 << 40, 1 << 62))
        data[at - 512 : at - 512 + size] = (b"\xff" if number < 0 else b"\x80") + (
            number % 256 ** (size - 1)
        ).to_bytes(size - 1)
        data[-364:-356] = b" " * 8
        data[-364:-357] = b"%06o\0" % sum(data[-512:])
    return bytes(data) + content + bytes(-len(content) % 512)


def test_an_archive_changes_nothing_outside_its_folder_and_fails_in_one_way(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (kept := outside / "kept").write_text("kept")

    def state():
        return [(info := path.stat()).st_ctime_ns + info.st_nlink for path in (outside, kept)]

    before, files = state(), 0
    for number, random in enumerate(cases(300)):
        ways = (
            str(outside),
            str(kept),
            "../outside",
            "../outside/kept",
            "link",
            "link",
            "link/kept",
        )
        data = b"".join(member(random, ways) for _ in range(random.randint(1, 5))) + bytes(1024)
        source = io.BytesIO(mutated(random, data) if random.random() < 0.1 else data)
        target, most = tmp_path / str(number), random.choice((100, 512, 1 << 16))
        with contextlib.suppress(archive.ArchiveError):
            tally = archive.unpack(str(target), lambda size, s=source, m=most: s.read(min(size, m)))
            files += tally.files
            assert tally.files <= 5 and 0 <= tally.size <= len(data), data
        assert state() == before, data
        for folder, _, names in os.walk(target):
            for name in names:
                assert not os.lstat(f"{folder}/{name}").st_mode & 0o7000 and ".nacre-" not in name
    assert files > 50 and len(os.listdir(tmp_path)) == number + 2
