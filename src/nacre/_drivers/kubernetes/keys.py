"""The three identities of one run. They are derived, so a later gateway needs no stored one."""

import datetime
import hmac
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

# Each is trusted by one other pod, for as long as the run lasts.
_PERIOD = datetime.datetime(2020, 1, 1), datetime.datetime(9999, 12, 31)


class Identity(NamedTuple):
    own: bytes  # the key and the certificate
    certificate: bytes

    def __repr__(self) -> str:
        return "an identity"


def identity(secret: bytes, run: str, role: str) -> Identity:
    """The same bytes each time, since Ed25519 signs without chance."""
    seed = hmac.digest(secret, f"{run} {role}".encode(), "sha256")
    key = Ed25519PrivateKey.from_private_bytes(seed)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"Nacre {role}")])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *_PERIOD)
    builder = builder.add_extension(x509.BasicConstraints(False, None), critical=True)
    certificate = builder.sign(key, None).public_bytes(Encoding.PEM)
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return Identity(pem + certificate, certificate)
