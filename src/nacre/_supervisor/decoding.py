"""Undoes a body's compression so that it can be read, a bounded piece at a time."""

import zlib

PIECE_BYTES = 128 << 10
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class DecodingError(Exception):
    """A body cannot be read. The message never quotes it."""


class Decoder:
    def __init__(self) -> None:
        self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._started = False

    @classmethod
    def of(cls, content_encoding: bytes) -> "Decoder | None":
        names = [name.strip() for name in content_encoding.lower().split(b",")]
        names = [name for name in names if name not in (b"", b"identity")]
        if names and names not in ([b"gzip"], [b"x-gzip"], [b"deflate"]):
            raise DecodingError("its Content-Encoding is not gzip or deflate, so it cannot be read")
        return cls() if names else None

    def decode(self, data: bytes) -> tuple[bytes, bytes | None]:
        """One piece of output, and the input to pass again if there may be more."""
        if self._inflater.eof and data:
            self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)  # gzip members can follow each other
        self._started = True
        try:
            piece = self._inflater.decompress(data, PIECE_BYTES)
        except zlib.error:
            raise DecodingError("its compressed body is damaged") from None
        if self._inflater.eof:
            return piece, self._inflater.unused_data or None
        rest = self._inflater.unconsumed_tail
        return piece, rest if rest or len(piece) == PIECE_BYTES else None

    def finish(self) -> None:
        if self._started and not self._inflater.eof:
            raise DecodingError("its compressed body stops short")


def decode_whole(content_encoding: bytes, body: bytes, limit: int) -> bytes:
    decoder = Decoder.of(content_encoding)
    if decoder is None or not body:
        return body
    plain = bytearray()
    rest: bytes | None = body
    while rest is not None:
        piece, rest = decoder.decode(rest)
        plain += piece
        if len(plain) > limit:
            raise DecodingError(f"its body is over {limit} bytes once decompressed")
    decoder.finish()
    return bytes(plain)
