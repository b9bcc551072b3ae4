"""Swaps placeholders in a request's body or a WebSocket's text, where the endpoint asks for it."""

import json
import re
from urllib.parse import quote

from nacre._providers.inject import PLACEHOLDER, Binding, CredentialError, unavailable
from nacre._providers.keys import Key

MAX_BODY_BYTES = 256 << 10
_JSON = re.compile(rb"application/(?:[^;]+\+)?json")
_FORM = b"application/x-www-form-urlencoded"


class BodyRewrite:
    def __init__(self, content_types: list[bytes], content_encodings: list[bytes]) -> None:
        kinds = [value.partition(b";")[0].strip().lower() for value in content_types]
        self._kind = kinds[0] if len(kinds) == 1 and not content_encodings else b""
        self._json = bool(_JSON.fullmatch(self._kind))
        self._textual = self._json or self._kind == _FORM or self._kind.startswith(b"text/")

    def apply(self, binding: Binding, path: str, body: bytes | None) -> bytes | None:
        """`body` is None if it was too large to hold."""
        if self._textual and (body is None or len(body) > MAX_BODY_BYTES):
            message = f"a body over {MAX_BODY_BYTES >> 10} KiB cannot have its placeholders swapped"
            raise CredentialError(413, "request_too_large", message)
        if body is None or not PLACEHOLDER.search(body.decode("latin-1")):
            return body
        if not self._textual:
            raise unavailable("placeholders are swapped only in uncompressed JSON, forms and text")
        try:
            text = body.decode()
        except UnicodeDecodeError:
            raise unavailable("placeholders are swapped only in a body that is UTF-8") from None
        if self._kind != _FORM:
            return _swap(binding, path, text, "json" if self._json else "").encode()
        pairs = [pair.partition("=") for pair in text.split("&")]
        return "&".join(k + sign + _swap(binding, path, v, "form") for k, sign, v in pairs).encode()


def rewrite_text(binding: Binding, path: str, text: str) -> str:
    return _swap(binding, path, text, "json" if text.lstrip()[:1] in ("{", "[") else "")


def _swap(binding: Binding, path: str, text: str, syntax: str) -> str:
    def secret(found: re.Match[str]) -> str:
        key = binding.key_for(found[1], path)
        return _spelled(key, syntax)

    return PLACEHOLDER.sub(secret, text)


def _spelled(key: Key, syntax: str) -> str:
    def spell(text: str) -> str:
        if syntax == "json":
            return json.dumps(text)[1:-1]
        return quote(text, safe="") if syntax == "form" else text

    if key.forms:
        key.forms.setdefault(spell(key.secret).encode(), spell(key.placeholder).encode())
    return spell(key.secret)
