"""Nacre's certificate authority. Its certificates pass strict X.509 verification."""

import contextlib
import datetime
import functools
import ipaddress
import os
import ssl
import warnings

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_LIFETIME = datetime.timedelta(days=730)  # far longer than any run that starts within its month
_CLOCK_SLACK = datetime.timedelta(days=1)
_CACHED_HOSTS = 256
_PEM = serialization.Encoding.PEM


def create() -> tuple[bytes, bytes]:
    """A new CA's key and certificate."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name(f"Nacre sandbox CA {os.urandom(4).hex()}")
    now = datetime.datetime.now(datetime.UTC)
    builder = _builder(name, name, key, now - _CLOCK_SLACK, now + _LIFETIME, is_ca=True)
    return _key_pem(key), builder.sign(key, hashes.SHA256()).public_bytes(_PEM)


def java_store(bundle: bytes) -> bytes:
    from cryptography.hazmat.primitives.serialization import pkcs12

    with warnings.catch_warnings(action="ignore"):  # some public roots have a serial number of 0
        certificates = x509.load_pem_x509_certificates(bundle)
    entries = [pkcs12.PKCS12Certificate(c, b"root-%d" % n) for n, c in enumerate(certificates)]
    return pkcs12.serialize_java_truststore(entries, serialization.NoEncryption())


class Authority:
    def __init__(self, pem: bytes) -> None:
        key = serialization.load_pem_private_key(pem, None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        self._key = key
        self._certificate = x509.load_pem_x509_certificate(pem)
        self._server_key = ec.generate_private_key(ec.SECP256R1())
        self.server_context = functools.lru_cache(_CACHED_HOSTS)(self._server_context)

    def _server_context(self, host: str) -> ssl.SSLContext:
        """For the host that the policy allowed, whatever name the client then asks for."""
        name: x509.GeneralName = x509.DNSName(host)
        with contextlib.suppress(ValueError):
            name = x509.IPAddress(ipaddress.ip_address(host))
        issuer = self._certificate
        period = issuer.not_valid_before_utc, issuer.not_valid_after_utc
        issuer_key = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        certificate = (
            _builder(_name(host[-64:]), issuer.subject, self._server_key, *period, is_ca=False)
            .add_extension(x509.SubjectAlternativeName([name]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(issuer_key, critical=False)
            .sign(self._key, hashes.SHA256())
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["h2", "http/1.1"])
        context.num_tickets = 0
        with open(os.memfd_create("certificate"), "wb", buffering=0) as file:
            file.write(_key_pem(self._server_key) + certificate.public_bytes(_PEM))
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return context


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def _builder(
    subject: x509.Name,
    issuer: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    start: datetime.datetime,
    end: datetime.datetime,
    is_ca: bool,
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    public = key.public_key()
    return (
        x509.CertificateBuilder(issuer, subject, public, x509.random_serial_number(), start, end)
        .add_extension(x509.BasicConstraints(is_ca, 0 if is_ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
    )
