"""A resolver that asks nobody.

Each name gets a stable made-up address, which `connect` turns back into the name. The supervisor
resolves it only once the policy allows the connection, so a look-up carries no data out.
"""

import _socket
import struct

RESOLVER = ("127.0.0.1", 53)
# The sandbox's own address. On loopback its prefix makes every made-up address local.
OWN_ADDRESS = "198.19.255.254"
PREFIX_LENGTH = 15

_FIRST = int.from_bytes(_socket.inet_aton("198.18.0.2"))
MAX_NAMES = 65536
_TTL = 30
_IN_LABELS = b"abcdefghijklmnopqrstuvwxyz0123456789_-"
_MAX_LABEL_BYTES = 63
_MAX_NAME_BYTES = 253
_HEADER = struct.Struct("!6H")
_A_IN = b"\0\1\0\1"
_NO_ERROR, _FORMAT_ERROR, _SERVER_FAILURE, _NO_SUCH_NAME = 0, 1, 2, 3
_RESPONSE, _OPCODE, _RECURSION_DESIRED, _RECURSION_AVAILABLE = 0x8000, 0x7800, 0x100, 0x80


class Names:
    def __init__(self) -> None:
        self._addresses: dict[str, bytes] = {}
        self._names: dict[bytes, str] = {}

    def name_of(self, address: bytes) -> str | None:
        return self._names.get(address)

    def _address_of(self, name: str) -> bytes | None:
        if name == "localhost" or name.endswith(".localhost"):
            return _socket.inet_aton("127.0.0.1")
        if name not in self._addresses and len(self._addresses) < MAX_NAMES:
            address = (_FIRST + len(self._addresses)).to_bytes(4)
            self._addresses[name] = address
            self._names[address] = name
        return self._addresses.get(name)

    def answer(self, query: bytes) -> bytes | None:
        """The reply to a datagram, or None if it deserves none."""
        if len(query) < _HEADER.size:
            return None
        identifier, flags, questions, *_ = _HEADER.unpack_from(query)
        if flags & _RESPONSE:
            return None

        def reply(code: int, question: bytes = b"", record: bytes = b"") -> bytes:
            bits = _RESPONSE | _RECURSION_AVAILABLE | flags & _RECURSION_DESIRED | code
            counts = (bool(question), bool(record), 0, 0)
            return _HEADER.pack(identifier, bits, *counts) + question + record

        labels, at = [], _HEADER.size
        while at < len(query) and 0 < query[at] < 64:
            labels.append(query[at + 1 : at + 1 + query[at]].lower())
            at += 1 + query[at]
        if flags & _OPCODE or questions != 1 or at + 5 > len(query) or query[at]:
            return reply(_FORMAT_ERROR)
        question = query[_HEADER.size : at + 5]
        name = b".".join(labels)
        if len(name) > _MAX_NAME_BYTES:
            return reply(_FORMAT_ERROR)
        if not name or not all(map(_is_label, labels)):
            return reply(_NO_SUCH_NAME, question)
        if not question.endswith(_A_IN):
            return reply(_NO_ERROR, question)
        address = self._address_of(name.decode())
        if address is None:
            return reply(_SERVER_FAILURE, question)
        pointer_to_question = b"\xc0\x0c"
        record = pointer_to_question + _A_IN + struct.pack("!IH", _TTL, 4) + address
        return reply(_NO_ERROR, question, record)


class Responder:
    def __init__(self, names: Names) -> None:
        self._names = names
        self.socket = _socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM)
        self.socket.setblocking(False)
        self.socket.bind(RESOLVER)

    def respond(self, _events: int) -> None:
        try:
            query, client = self.socket.recvfrom(512)
            if reply := self._names.answer(query):
                self.socket.sendto(reply, client)
        except OSError:
            return  # datagrams may be lost, and the client asks again


def _is_label(label: bytes) -> bool:
    return 0 < len(label) <= _MAX_LABEL_BYTES and not label.translate(None, _IN_LABELS)
