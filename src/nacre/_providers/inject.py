"""Puts real secrets into a request that the policy has allowed, and only where they are bound."""

import base64
import contextlib
import os
import re
from collections.abc import Sequence
from functools import lru_cache
from urllib.parse import quote, unquote

from nacre._policy.globs import host_matches, selects_path
from nacre._policy.target import MASKED
from nacre._providers.keys import PLACEHOLDER_PREFIX, Key
from nacre._providers.scrub import Forms, in_order

Headers = list[tuple[bytes, bytes]]

_MARK = PLACEHOLDER_PREFIX.encode()
_STEM = PLACEHOLDER_PREFIX.partition(":")[0]  # the same however a URL spells the rest
PLACEHOLDER = re.compile(PLACEHOLDER_PREFIX.replace(":", "(?::|%3[Aa])") + r"(\w*)", re.ASCII)
_WHOLE_OR_AFTER_A_WORD = re.compile(rb"((?:\S+[ \t]+)?)%b(\w*)[ \t]*" % _MARK)
_GIT_PATH = re.compile(r"/(?:info/refs|git-upload-pack|git-receive-pack)$|\.git/info/lfs/")
_GIT_USER = "x-access-token"
_TLS_PORTS = (443, 8443)


class CredentialError(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


def unavailable(message: str) -> CredentialError:
    return CredentialError(500, "credential_unavailable", message)


def _mismatch(message: str) -> CredentialError:
    return CredentialError(403, "credential_endpoint_mismatch", message)


class Binding:
    """The keys as seen from one host and port."""

    def __init__(self, keys: Sequence[Key], host: str, port: int, encrypted: bool) -> None:
        self._keys = keys
        self._by_name = {
            text.removeprefix(PLACEHOLDER_PREFIX): key
            for key in keys
            for text in key.placeholders.values()
        }
        self._paths: dict[Key, list[str]] = {}
        for key in keys:
            for endpoint in key.endpoints:
                if port in endpoint.ports and _covers(endpoint.host, host):
                    self._paths.setdefault(key, []).append(endpoint.path)
        self._exposed = port in _TLS_PORTS and not encrypted
        self.credentialed = bool(self._paths)
        self._everywhere = [*self._paths] if all("" in p for p in self._paths.values()) else None
        self._forms: Forms = ()
        self._counted = 0
        self._usable = [key for key in self._paths if not key.expired]

    def bound(self, path: str) -> set[str]:
        """The placeholders that were good for this path when the binding was made."""
        return {
            key.placeholder
            for key in self._usable
            if any(not pattern or selects_path(pattern, path) for pattern in self._paths[key])
        }

    def mask(self, path: str) -> str:
        """The path as the policy and the log see it."""
        for key in self._keys:
            if key.forms:
                path = path.replace(key.secret, MASKED)
        return PLACEHOLDER.sub(MASKED, path) if _STEM in path else path

    def stray(self, target: bytes, headers: Headers) -> Key | None:
        """A key whose placeholder is in a request's head, and which is bound to no path here."""
        texts = [target]
        for _, value in headers:
            texts.append(value)
            if value[:6].lower() == b"basic ":
                with contextlib.suppress(ValueError):
                    texts.append(base64.b64decode(value[6:]))
        names = PLACEHOLDER.findall(unquote(b"\n".join(texts).decode("latin-1")))
        keys = filter(None, map(self._by_name.get, names))
        return next((key for key in keys if key not in self._paths), None)

    def key_for(self, name: str, path: str) -> Key:
        key = self._by_name.get(name)
        if key is None:
            raise unavailable("the request holds a placeholder that this sandbox was not given")
        if key.expired:
            raise unavailable(f"the {key.provider} credential has expired")
        if key not in self._at(path):
            raise _mismatch(f"the {key.provider} credential is not bound to this endpoint")
        return key

    def keys_at(self, path: str) -> list[Key]:
        return [key for key in self._at(path) if not key.expired]

    def _at(self, path: str) -> list[Key]:
        keys = self._everywhere or [
            key for key, paths in self._paths.items() if any(selects_path(p, path) for p in paths)
        ]
        if keys and self._exposed:
            raise _mismatch("this port takes TLS, and a credential is never sent there without it")
        for key in keys:
            key.refresh()
        return keys

    def forms(self) -> Forms:
        """What to scrub from replies. An upstream may show later what it was sent earlier."""
        count = 0
        for key in self._paths:
            count += len(key.forms)  # forms are only ever added
        if count != self._counted:
            self._counted = count
            self._forms = in_order(form for key in self._paths for form in key.forms.items())
        return self._forms


def _covers(pattern: str, host: str) -> bool:
    return not pattern or host_matches(pattern, host)


class Injection:
    """One request with its secrets in: `path`, `query`, `headers`, and the `forms` to scrub."""

    def __init__(self, binding: Binding, path: str, query: str | None, headers: Headers) -> None:
        self._binding = binding
        self._checked_path = path
        self._has_key = False
        self.forms: Forms = ()
        self.path = PLACEHOLDER.sub(self._in_path, path) if _STEM in path else path
        self.query = query and PLACEHOLDER.sub(lambda found: _quoted(self._key(found)), query)
        self.headers = headers
        for index, (name, value) in enumerate(headers):
            if value.find(_MARK) >= 0:  # `in` first tries it as a number, at twice the cost
                headers[index] = name, self._in_header(value)
            elif value[:6].lower() == b"basic ":
                headers[index] = name, self._in_basic(value)
        if binding.credentialed:
            if not self._has_key:
                self._add_keys()
            self.forms += binding.forms()

    def _key(self, found: re.Match[str]) -> Key:
        self._has_key = True
        return self._binding.key_for(found[1], self._checked_path)

    def _in_path(self, found: re.Match[str]) -> str:
        key = self._key(found)
        if key.secret in (".", "..") or any(char in key.secret for char in "/\\?#"):
            raise unavailable(f"the {key.provider} credential cannot stand in a path")
        return _quoted(key, safe="!$&'()*+,=:@")

    def _in_header(self, value: bytes) -> bytes:
        word, name = _word_and_name(value)
        self._has_key = True
        return word + self._binding.key_for(name, self._checked_path).secret.encode()

    def _in_basic(self, value: bytes) -> bytes:
        try:
            pair = base64.b64decode(value[6:].strip(), validate=True)
        except ValueError:
            return value
        return self._basic(os.fsdecode(pair)) if _MARK in pair else value

    def _basic(self, pair: str) -> bytes:
        """A Basic value for a `user:password` that holds placeholders."""
        real, end = b"", 0
        for found in PLACEHOLDER.finditer(pair):
            key = self._key(found)
            real += os.fsencode(pair[end : found.start()])
            _remember_base64(key, len(real) % 3)
            real, end = real + os.fsencode(key.secret), found.end()
        encoded = base64.b64encode(real + os.fsencode(pair[end:]))
        self.forms += ((encoded, base64.b64encode(os.fsencode(pair))),)
        return b"Basic " + encoded

    def _add_keys(self) -> None:
        """A request that brings no key gets each bound one, as its profile says."""
        present = {name.lower() for name, _ in self.headers}
        if b"authorization" in present:
            return
        for key in self._binding.keys_at(self._checked_path):
            style, name = key.credential.auth_style, key.credential.header_name.lower().encode()
            if style == "query":
                self._add_to_query(key)
                continue
            if style == "basic" or (style == "bearer" and _GIT_PATH.search(self.path)):
                user = "" if style == "basic" and ":" in key.secret else f"{_GIT_USER}:"
                name, value = b"authorization", self._basic(user + key.placeholder)
            elif style in ("bearer", "header"):
                value = os.fsencode(f"Bearer {key.secret}" if style == "bearer" else key.secret)
            else:
                continue
            if name not in present:
                present.add(name)
                self.headers.append((name, value))

    def _add_to_query(self, key: Key) -> None:
        name = quote(key.credential.query_param, safe="")
        pairs = self.query.split("&") if self.query else []
        if name not in (pair.partition("=")[0] for pair in pairs):
            self.query = "&".join([*pairs, f"{name}={_quoted(key)}"])


@lru_cache(maxsize=8)  # a program sends the same with each request
def _word_and_name(value: bytes) -> tuple[bytes, str]:
    found = _WHOLE_OR_AFTER_A_WORD.fullmatch(value)
    if not found or _MARK in found[1]:
        raise unavailable("a placeholder must be a header's whole value, or follow one word")
    return found[1], found[2].decode()


def _quoted(key: Key, safe: str = "") -> str:
    text = quote(key.secret, safe=safe)
    if key.forms:
        key.forms.setdefault(text.encode(), quote(key.placeholder, safe=safe).encode())
    return text


def _remember_base64(key: Key, offset: int) -> None:
    """The agent chooses the text around a Basic secret, so there is no end to the values sent.
    But the characters that only the secret decides take one of three forms, by its offset."""

    def core(text: str) -> bytes:
        padded = bytes(offset) + os.fsencode(text)
        return base64.b64encode(padded)[-(-offset * 4 // 3) : len(padded) * 4 // 3]

    if key.forms:
        key.forms[core(key.secret)] = core(key.placeholder)
