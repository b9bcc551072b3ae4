"""The gateway's one secret key, and what is made from it."""

import base64
import contextlib
import hashlib
import hmac
import os
from collections.abc import Iterable
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from nacre._gateway.errors import FailedPrecondition, SetupError
from nacre._gateway.files import read_secret, write_private
from nacre._gateway.store.config import Storage

_OWN_KEY = "gateway.key"
_KEY_BYTES = 32
_NONCE_BYTES = 12
_FORMAT = "v2:"  # the owner's hash is inside, so it can be sealed anew by who does not know it
_FIRST_FORMAT = "v1:"  # the owner is the associated data


class Cipher:
    def __init__(self, key: bytes, previous: "Cipher | None" = None) -> None:
        self._key = key
        self._aead = AESGCM(self.derive("secrets at rest"))
        self.previous = previous  # during a rotation
        self.inherited: dict[str, bytes] = {}  # the keys of sandboxes that are older than this one

    def derive(self, purpose: str) -> bytes:
        """32 bytes that serve one purpose, and tell nothing about those for another."""
        return hmac.digest(self._key, purpose.encode(), "sha256")

    def sandbox_key(self, sandbox_id: str) -> bytes:
        """For the gateway's dealings with one sandbox. A rotation leaves it as it is."""
        return self.inherited.get(sandbox_id) or self.derive("supervisor tokens")

    def seal(self, secret: str, owner: str) -> str:
        """AES-256-GCM. It opens only for the same `owner`, so it cannot move to another record.
        A rotation finds it wherever it is a whole string in a record."""
        return self._close(_mark(owner) + secret.encode())

    def unseal(self, sealed: str, owner: str) -> str:
        plain = self._open(sealed, [owner])
        if not plain.startswith(mark := _mark(owner)):
            raise FailedPrecondition(
                "a stored secret cannot be decrypted: its record was changed outside the gateway"
            )
        return plain.removeprefix(mark).decode()

    def resealed(self, text: str, old: "Cipher", owners: Iterable[str]) -> str:
        """Any text that `old` did not seal stays as it is. `owners` are for the first format."""
        plain = old._open(text, owners)
        return self._close(plain) if plain else text

    def _close(self, plain: bytes) -> str:
        nonce = os.urandom(_NONCE_BYTES)
        sealed = self._aead.encrypt(nonce, plain, _FORMAT.encode())
        return _FORMAT + base64.b64encode(nonce + sealed).decode()

    def _open(self, text: str, owners: Iterable[str]) -> bytes:
        """The owner's mark and the secret, or nothing."""
        form = text[: len(_FORMAT)]
        if form == _FIRST_FORMAT:
            ways = [(owner, _mark(owner)) for owner in owners]
        else:
            ways = [(_FORMAT, b"")] if form == _FORMAT else []
        for associated, mark in ways:
            with contextlib.suppress(InvalidTag, ValueError):
                raw = base64.b64decode(text.removeprefix(form))
                nonce, rest = raw[:_NONCE_BYTES], raw[_NONCE_BYTES:]
                return mark + self._aead.decrypt(nonce, rest, associated.encode())
        return b""


def key_path(storage: Storage, folder: Path) -> Path:
    return folder / (storage.key_file or _OWN_KEY)


def load_cipher(storage: Storage, folder: Path, *, create: bool = False) -> Cipher:
    """A key is made only for a new database: another could not read what an old one holds."""
    path, previous = key_path(storage, folder), storage.previous_key_file
    if not storage.key_file and not path.exists():
        if not create:
            raise SetupError(
                f"{path} is missing, and the database's secrets are encrypted under it\n"
                "  restore it from a backup, or move the whole folder away to start afresh"
            )
        write_private(path, os.urandom(_KEY_BYTES))
    return Cipher(_read_key(path), Cipher(_read_key(folder / previous)) if previous else None)


def _read_key(path: Path) -> bytes:
    key = read_secret(path)
    if len(key) != _KEY_BYTES:
        with contextlib.suppress(ValueError):
            key = base64.b64decode(key.decode("utf-8-sig").strip(), validate=True)
    if len(key) != _KEY_BYTES:
        raise SetupError(
            f"{path} is not a key of {_KEY_BYTES} bytes, raw or in base64\n"
            "  restore it from a backup; a new one is `head -c 32 /dev/urandom | base64`"
        )
    return key


def _mark(owner: str) -> bytes:
    return hashlib.sha256(owner.encode()).digest()
