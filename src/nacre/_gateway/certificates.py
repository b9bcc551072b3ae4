"""Certificates for mTLS. A CA's key is derived from the gateway's, so none is stored."""

import datetime
import ipaddress
from collections.abc import Iterable
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from nacre._gateway.cipher import Cipher

_CLOCK_SLACK = datetime.timedelta(days=1)
_OWN_DAYS = 3650  # the CA's and the server's, which are issued again at each start
CLIENT_DAYS = 365


class Pair(NamedTuple):
    key: bytes
    certificate: bytes


class Authority:
    """Each `listener` has its own, so that a client of one is a stranger to another.

    During a rotation both CAs are trusted, and the server's certificate is still the previous
    one's: old clients know only that CA, and new ones are given both.
    """

    def __init__(self, cipher: Cipher, listener: str) -> None:
        seed = cipher.derive(f"certificate authority: {listener}")
        below_the_order = int.from_bytes(seed) >> 1 | 1
        self._key = ec.derive_private_key(below_the_order, ec.SECP256R1())
        self._name = _name(f"Nacre gateway CA ({listener})")
        usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        builder = self._builder(self._name, self._key, _OWN_DAYS, is_ca=True)
        self.certificate = self._sign(builder.add_extension(usage, critical=True))
        self._previous = cipher.previous and Authority(cipher.previous, listener)
        if self._previous:
            self.certificate += self._previous.certificate

    def server(self, names: Iterable[str]) -> Pair:
        if self._previous:
            return self._previous.server(names)
        hosts = x509.SubjectAlternativeName(map(_host, ("localhost", "127.0.0.1", "::1", *names)))
        return self._issue(
            _name("Nacre gateway"), ExtendedKeyUsageOID.SERVER_AUTH, _OWN_DAYS, hosts
        )

    def client(self, subject: str, days: int = CLIENT_DAYS, unit: str = "") -> Pair:
        return self._issue(_name(subject, unit), ExtendedKeyUsageOID.CLIENT_AUTH, days)

    def _issue(
        self, subject: x509.Name, use: x509.ObjectIdentifier, days: int, *more: x509.ExtensionType
    ) -> Pair:
        key = ec.generate_private_key(ec.SECP256R1())
        builder = self._builder(subject, key, days, is_ca=False)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        for extension in (x509.ExtendedKeyUsage([use]), issuer, *more):
            builder = builder.add_extension(extension, critical=False)
        pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        return Pair(pem, self._sign(builder))

    def _builder(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, days: int, is_ca: bool
    ) -> x509.CertificateBuilder:
        now, public = datetime.datetime.now(datetime.UTC), key.public_key()
        period = now - _CLOCK_SLACK, now + datetime.timedelta(days)
        return (
            x509.CertificateBuilder(
                self._name, subject, public, x509.random_serial_number(), *period
            )
            .add_extension(x509.BasicConstraints(is_ca, 0 if is_ca else None), critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
        )

    def _sign(self, builder: x509.CertificateBuilder) -> bytes:
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)


def _name(text: str, unit: str = "") -> x509.Name:
    parts = (NameOID.ORGANIZATIONAL_UNIT_NAME, unit), (NameOID.COMMON_NAME, text)
    return x509.Name(x509.NameAttribute(kind, value) for kind, value in parts if value)


def _host(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)
