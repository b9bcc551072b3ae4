"""Imported by the zygote. The libraries build their tables at the first use, and what they build
here is shared by every supervisor. Nobody trusts these keys, and OpenSSL reseeds after a fork."""

import contextlib
import ssl

from nacre._supervisor import authority

_HOST = "rehearsal.invalid"


def _shake_hands() -> None:
    key, certificate = authority.create()
    theirs = authority.Authority(key + certificate).server_context(_HOST)
    ours = ssl.create_default_context(cadata=certificate.decode())
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    sides = ours.wrap_bio(down, up, server_hostname=_HOST), theirs.wrap_bio(up, down, True)
    for side in sides * 2:
        with contextlib.suppress(ssl.SSLWantReadError):
            side.do_handshake()


_shake_hands()
