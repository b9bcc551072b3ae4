"""Whom each side trusts. Upstream: the host's roots. Inside: those, and Nacre's CA.

Making a CA and a Java trust store takes longer than starting a sandbox, so they are kept in a
folder of Nacre's state, and made anew each month or when the host's roots change.
"""

import os
import re
import time
from _blake2 import blake2s
from collections.abc import Mapping

from nacre._hints import NamedTuple

SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian, Ubuntu, Arch, Alpine
    "/etc/pki/tls/certs/ca-bundle.crt",  # Fedora, RHEL
    "/etc/ssl/ca-bundle.pem",  # SUSE
    "/etc/ssl/cert.pem",
)
BUNDLE, JAVA_STORE, _AUTHORITY = "ca-bundle.pem", "cacerts.p12", "authority.pem"
_RENEWAL_SECONDS = 30 * 86400
_CERTIFICATE = rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----"


class TrustError(Exception):
    """The roots cannot be read."""


class Trust(NamedTuple):
    folder: str  # holds BUNDLE, JAVA_STORE and an index of the roots
    authority: bytes  # the CA's key and certificate
    roots: list[str]  # files


def root_files(environ: Mapping[str, str]) -> list[str]:
    system = [path for path in SYSTEM_BUNDLES if os.path.isfile(path)][:1]
    extra = environ.get("SSL_CERT_FILE")
    if extra and not os.path.isfile(extra):
        raise TrustError(f"SSL_CERT_FILE names {extra}, which is not a file")
    return list(dict.fromkeys([*system, *([extra] if extra else [])]))


def load_trust(store: str, roots: list[str]) -> Trust:
    versions = [(path, os.stat(path).st_ctime_ns) for path in roots]
    identity = ascii((time.time() // _RENEWAL_SECONDS, versions)).encode()
    folder = os.path.join(store, blake2s(identity, digest_size=8).hexdigest())
    if not os.path.isdir(folder):
        _renew(store, folder, roots)
    with open(os.path.join(folder, _AUTHORITY), "rb") as file:
        return Trust(folder, file.read(), roots)


def read_roots(roots: list[str]) -> bytes:
    """The certificates alone: a file of roots may also hold a private key."""
    found: list[bytes] = []
    for path in roots:
        with open(path, "rb") as file:
            certificates = re.findall(_CERTIFICATE, file.read())
        if not certificates:
            raise TrustError(f"{path} holds no PEM certificate")
        found += certificates
    return b"".join(pem.replace(b"\r", b"") + b"\n" for pem in dict.fromkeys(found))


def _renew(store: str, folder: str, roots: list[str]) -> None:
    import shutil
    import tempfile

    from nacre._supervisor import authority
    from nacre._supervisor.roots import write_index

    key, certificate = authority.create()
    bundle = certificate + (upstream := read_roots(roots))
    try:
        java_store = authority.java_store(bundle)
    except ValueError:
        raise TrustError(f"{' or '.join(roots)} holds a damaged certificate") from None
    for entry in os.scandir(store):
        if entry.stat().st_mtime < time.time() - 2 * _RENEWAL_SECONDS:
            shutil.rmtree(entry.path, ignore_errors=True)
    draft = tempfile.mkdtemp(dir=store)
    try:
        for name, mode, content in (
            (_AUTHORITY, 0o600, key + certificate),
            (BUNDLE, 0o644, bundle),
            (JAVA_STORE, 0o644, java_store),
        ):
            with open(os.path.join(draft, name), "wb") as file:
                os.fchmod(file.fileno(), mode)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        write_index(draft, upstream)
        os.rename(draft, folder)
    except OSError:
        shutil.rmtree(draft)
        if not os.path.isdir(folder):  # otherwise another run has just made it
            raise
