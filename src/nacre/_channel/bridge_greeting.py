"""How a bridge's two ends prove that they know the token: each sends a nonce, then a proof."""

import hmac
import os
from collections.abc import Callable

from nacre._channel.message import ChannelError

_BYTES = 32  # of either


class Greeting:
    def __init__(self, token: str, host: bool, say: Callable[[bytes], None]) -> None:
        self._token, self._host, self._say = token.encode(), host, say
        self._nonce = os.urandom(_BYTES)
        self._heard = b""
        say(self._nonce)

    def hear(self, data: bytes) -> bytes | None:
        """Gives what came after the far end's proof, once that has come."""
        had, self._heard = len(self._heard), self._heard + data
        nonce, proof = self._heard[:_BYTES], self._heard[_BYTES : 2 * _BYTES]
        if had < len(nonce) == _BYTES:
            self._say(self._proof(self._host, self._nonce + nonce))
        if len(proof) < _BYTES:
            return None
        if not hmac.compare_digest(proof, self._proof(not self._host, nonce + self._nonce)):
            raise ChannelError("the far end does not know the token")
        return self._heard[2 * _BYTES :]

    def _proof(self, host: bool, nonces: bytes) -> bytes:
        return hmac.digest(self._token, (b"host" if host else b"guest") + nonces, "sha256")
