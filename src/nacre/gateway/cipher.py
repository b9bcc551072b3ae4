"""The gateway's one secret key, and what is made from it."""

import base64
import hmac
import os
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from nacre.gateway.errors import FailedPrecondition, SetupError
from nacre.gateway.files import write_private

_KEY_BYTES = 32
_NONCE_BYTES = 12
_FORMAT = "v1:"


class Cipher:
    def __init__(self, key: bytes) -> None:
        self._key = key
        self._aead = AESGCM(self.derive("secrets at rest"))

    def derive(self, purpose: str) -> bytes:
        """32 bytes that serve one purpose, and tell nothing about those for another."""
        return hmac.digest(self._key, purpose.encode(), "sha256")

    def sandbox_key(self, sandbox_id: str) -> bytes:
        return self.derive("supervisor tokens")

    def seal(self, secret: str, owner: str) -> str:
        """AES-256-GCM. It opens only for the same `owner`, so it cannot move to another record."""
        nonce = os.urandom(_NONCE_BYTES)
        sealed = self._aead.encrypt(nonce, secret.encode(), owner.encode())
        return _FORMAT + base64.b64encode(nonce + sealed).decode()

    def unseal(self, sealed: str, owner: str) -> str:
        try:
            raw = base64.b64decode(sealed.removeprefix(_FORMAT))
            nonce, rest = raw[:_NONCE_BYTES], raw[_NONCE_BYTES:]
            return self._aead.decrypt(nonce, rest, owner.encode()).decode()
        except (InvalidTag, ValueError):
            raise FailedPrecondition(
                "a stored secret cannot be decrypted: its record was changed outside the gateway"
            ) from None


def load_cipher(path: Path, *, create: bool) -> Cipher:
    """A key is made only for a new database: another could not read what an old one holds."""
    if not path.exists():
        if not create:
            raise SetupError(
                f"{path} is missing, and the database's secrets are encrypted under it\n"
                "  restore it from a backup, or move the whole folder away to start afresh"
            )
        write_private(path, os.urandom(_KEY_BYTES))
    key = path.read_bytes()
    if len(key) != _KEY_BYTES:
        raise SetupError(f"{path} is not a key of {_KEY_BYTES} bytes: restore it from a backup")
    return Cipher(key)
