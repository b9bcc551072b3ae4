"""Events back from a JSON Lines log. Anyone may have written it, so nothing in it is trusted."""

from collections.abc import Iterator
from typing import BinaryIO

import msgspec

from nacre._audit.event import Event, Flow

MAX_LINE_BYTES = 64 << 10

_CLASSES = (4001, 4002)  # connections and requests
_OUTCOMES = {1: "allowed", 17: "audited", 2: "denied", 27: "failed"}  # by disposition


class _Named(msgspec.Struct, frozen=True):
    name: str = ""
    pid: int = 0


class _Actor(msgspec.Struct, frozen=True):
    process: _Named = _Named()


class _Destination(msgspec.Struct, frozen=True):
    domain: str = ""
    ip: str = ""
    port: int = 0


class _Url(msgspec.Struct, frozen=True):
    scheme: str = ""
    path: str = ""


class _Request(msgspec.Struct, frozen=True):
    http_method: str = ""
    url: _Url = _Url()


class _Unmapped(msgspec.Struct, frozen=True):
    operation: str = ""


class _Record(msgspec.Struct):
    class_uid: int
    disposition_id: int = 0
    actor: _Actor = _Actor()
    dst_endpoint: _Destination = _Destination()
    firewall_rule: _Named = _Named()
    http_request: _Request = _Request()
    unmapped: _Unmapped = _Unmapped()
    status_code: str = ""
    status_detail: str = ""


class LogReader:
    """Iterates over the connections and requests in a log. A log has no explanations or fixes."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.records = 0
        self.unreadable = 0  # lines

    def __iter__(self) -> Iterator[Event]:
        decoder = msgspec.json.Decoder(_Record)
        for line in self._lines():
            try:
                record = decoder.decode(line)
            except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
                self.unreadable += 1
                continue
            self.records += 1
            if record.class_uid in _CLASSES and record.disposition_id in _OUTCOMES:
                yield _event(record)

    def _lines(self) -> Iterator[bytes]:
        too_long = False
        while line := self._file.readline(MAX_LINE_BYTES):
            cut = len(line) == MAX_LINE_BYTES and not line.endswith(b"\n")
            if not too_long and cut:
                self.unreadable += 1
            elif not too_long and (line := line.removeprefix(b"\xef\xbb\xbf").strip()):
                yield line
            too_long = cut


def _event(record: _Record) -> Event:
    process, place, request = record.actor.process, record.dst_endpoint, record.http_request
    return Event(
        Flow(process.name, process.pid, place.domain or place.ip, place.port),
        _OUTCOMES[record.disposition_id],
        "" if record.firewall_rule.name == "-" else record.firewall_rule.name,
        request.http_method,
        request.url.scheme,
        request.url.path,
        record.status_code,
        record.status_detail,
        detail=record.unmapped.operation,
    )
