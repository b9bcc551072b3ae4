"""Roots in a folder, one to a file, where OpenSSL reads only those that a server's chain names.

Parsing all of the public ones would take each supervisor 30 ms and 2 MB, for each of its contexts.
"""

import collections
import hashlib
import os
import ssl
from pathlib import Path

from nacre._supervisor import der

_END = b"-----END CERTIFICATE-----\n"
_VERSION = 0xA0  # a certificate's first field, which the oldest ones lack
# The kinds of string that OpenSSL compares as text.
_CODECS = {der.UTF8: "utf-8", 0x1C: "utf-32-be", 0x1E: "utf-16-be"}
_CODECS |= dict.fromkeys((0x13, 0x14, 0x16, 0x1A), "latin-1")  # Printable, T61, IA5, Visible


def write_index(folder: str, roots: bytes) -> None:
    """None is written if a root's name cannot be read."""
    try:
        named = [(_subject_hash(pem), pem) for pem in _each(roots)]
    except (ValueError, IndexError):
        return
    os.mkdir(index := _index(folder, roots))
    seen = collections.Counter[str]()
    for name, pem in named:
        Path(index, f"{name}.{seen[name]}").write_bytes(pem)
        seen[name] += 1


def find_index(folder: str, roots: bytes) -> str | None:
    """If it holds exactly these roots: it was not synced, and it may be deleted."""
    index = _index(folder, roots)
    try:
        held = [path.read_bytes() for path in Path(index).iterdir()]
    except OSError:
        return None
    true = sorted(held) == sorted(_each(roots))
    return index if true and ":" not in index else None  # OpenSSL would read a list of folders


def _each(roots: bytes) -> list[bytes]:
    return [start + _END for start in roots.split(_END)[:-1]]


def _index(folder: str, roots: bytes) -> str:
    return f"{folder}/roots-{hashlib.sha256(roots).hexdigest()}"


def _subject_hash(pem: bytes) -> str:
    """As `openssl x509 -subject_hash` prints it."""
    ((_, certificate),) = der.decode(ssl.PEM_cert_to_DER_cert(pem.decode()))
    (_, signed), _algorithm, _signature = der.decode(certificate)
    fields = (content for tag, content in der.decode(signed) if tag != _VERSION)
    _serial, _signed_by, _issuer, _period, subject, *_ = fields
    parts = (
        der.encode(der.SET, *sorted(_canonical(attribute) for _, attribute in der.decode(part)))
        for _, part in der.decode(subject)
    )
    return hashlib.sha1(b"".join(parts), usedforsecurity=False).digest()[3::-1].hex()


def _canonical(attribute: bytes) -> bytes:
    kind, (tag, value) = der.decode(attribute)
    if codec := _CODECS.get(tag):
        tag, value = der.UTF8, b" ".join(value.decode(codec).encode().lower().split())
    return der.encode(der.SEQUENCE, der.encode(*kind), der.encode(tag, value))
