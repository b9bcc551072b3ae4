"""TLS without I/O, for a bridge whose wire is not private. Each end knows the other's very
certificate, so there is no authority, and no name to check."""

import contextlib
import os
import ssl

_READ_BYTES = 1 << 14


def pinned(own: bytes, other: bytes, server: bool) -> ssl.SSLContext:
    """`own` is a key and its certificate, and `other` a certificate, in PEM."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(cadata=other.decode())
    with open(os.memfd_create("identity"), "wb", buffering=0) as file:
        file.write(own)
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context


class Tls:
    """A stranger is an `ssl.SSLError`."""

    def __init__(self, context: ssl.SSLContext) -> None:
        self._in, self._out = ssl.MemoryBIO(), ssl.MemoryBIO()
        server = context.protocol == ssl.PROTOCOL_TLS_SERVER
        self._tls = context.wrap_bio(self._in, self._out, server_side=server)
        self._waiting = b""  # for the handshake

    def seal(self, plain: bytes) -> bytes:
        """All that there is to send. `open` may have added to that."""
        self._waiting += plain
        with contextlib.suppress(ssl.SSLWantReadError):
            while self._waiting:
                self._waiting = self._waiting[self._tls.write(self._waiting) :]
        return self._out.read()

    def open(self, sealed: bytes) -> bytes:
        self._in.write(sealed)
        pieces = []
        with contextlib.suppress(ssl.SSLWantReadError):
            while piece := self._tls.read(_READ_BYTES):
                pieces.append(piece)
        return b"".join(pieces)
