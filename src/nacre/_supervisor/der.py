"""The little of ASN.1's DER that certificates need here. It reads only files that we trust."""

UTF8, SEQUENCE, SET = 0x0C, 0x30, 0x31
_LONG = 0x80  # with the number of bytes that the length takes


def encode(tag: int, *parts: bytes) -> bytes:
    content = b"".join(parts)
    length = len(content).to_bytes(max(1, (len(content).bit_length() + 7) // 8))
    if len(content) >= _LONG:
        length = bytes([_LONG + len(length)]) + length
    return bytes([tag]) + length + content


def decode(data: bytes) -> list[tuple[int, bytes]]:
    """The tag and the content of each value in a row."""
    values, at = [], 0
    while at < len(data):
        tag, length, at = data[at], data[at + 1], at + 2
        if length >= _LONG:
            start, at = at, at + length - _LONG
            length = int.from_bytes(data[start:at])
        values.append((tag, data[at : at + length]))
        at += length
    return values
