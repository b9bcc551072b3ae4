"""Signs a request for AWS with the real keys, in place of the client's signature with placeholders.

No placeholder is swapped here: S3 would store the secret from any header that the agent chose.
"""

import hashlib
import hmac
import re
import time
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from nacre._policy.model import Endpoint
from nacre._providers.inject import Binding, CredentialError, Headers, unavailable

MAX_SIGNED_BYTES = 10 << 20
_ALGORITHM = "AWS4-HMAC-SHA256"
_HASH = b"x-amz-content-sha256"
_UNSIGNED, _TRAILER = "UNSIGNED-PAYLOAD", "STREAMING-UNSIGNED-PAYLOAD-TRAILER"
_REPLACED = (b"authorization", b"x-amz-date", b"x-amz-security-token", _HASH)
# A hop may change them, or they differ between one try and the next.
_LEFT_UNSIGNED = frozenset(
    b"accept-encoding user-agent expect x-amzn-trace-id amz-sdk-invocation-id amz-sdk-request "
    b"grpc-accept-encoding".split()
)
_PRESIGNING = re.compile(
    r"(?i)x-amz-(algorithm|credential|date|expires|signedheaders|signature|security-token)"
)
_REGION = re.compile(r"[.-]([a-z]{2}(?:-[a-z]+)+-\d+)(?:\.[a-z0-9-]+)*?\.amazonaws\.com(?:\.cn)?$")
_GLOBAL = re.compile(r"(?:^|\.)(?:s3|sts|iam)\.amazonaws\.com$")


class Account(NamedTuple):
    id: str
    secret: str
    token: str
    region: str
    service: str

    def __repr__(self) -> str:
        return f"keys for {self.service}"


class Signer:
    def __init__(self, binding: Binding, endpoint: Endpoint, host: str, path: str) -> None:
        secrets = {name: key.secret for key in binding.keys_at(path) for name in key.placeholders}
        key_id = secrets.get("AWS_ACCESS_KEY_ID", "")
        secret = secrets.get("AWS_SECRET_ACCESS_KEY", "")
        token = secrets.get("AWS_SESSION_TOKEN", "")
        if not (key_id and secret):
            raise unavailable("this endpoint signs requests, and no provider binds AWS keys to it")
        named = _REGION.search(host)
        usual = named[1] if named else "us-east-1" if _GLOBAL.search(host) else ""
        region = endpoint.signing_region or usual
        if not region:
            raise unavailable("the host names no region: give the endpoint a signing_region")
        self._mode = endpoint.credential_signing
        self._account = Account(key_id, secret, token, region, endpoint.signing_service)
        self._path = path

    def hashes_body(self, headers: Headers, streamed: bool) -> bool:
        """A hash that the client states is signed as it is: AWS checks it against the body."""
        if self._mode == "sigv4":
            return not _stated(headers) and not streamed
        return self._mode == "sigv4:body"

    def _payload(self, stated: str, body: bytes | None) -> str:
        if stated.startswith("STREAMING-") and (stated != _TRAILER or self._mode == "sigv4:body"):
            message = "signing this kind of streamed upload is not supported"
            raise CredentialError(403, "unsupported_l7_protocol", message)
        if stated == _TRAILER:
            return _TRAILER
        if self._mode == "sigv4:no_body" or (self._mode == "sigv4" and stated == _UNSIGNED):
            return _UNSIGNED
        if body is not None:
            return hashlib.sha256(body).hexdigest()
        return stated if re.fullmatch(r"[0-9a-f]{64}", stated) else _UNSIGNED

    def sign(
        self, method: str, authority: bytes, query: str | None, headers: Headers, body: bytes | None
    ) -> tuple[str, str | None, Headers]:
        """The path, query and headers to send, each spelled as it was signed."""
        payload = self._payload(_stated(headers), body)
        return sign(self._account, method, authority, self._path, query, headers, payload)


def sign(
    account: Account,
    method: str,
    authority: bytes,
    path: str,
    query: str | None,
    headers: Headers,
    payload: bytes | str,
) -> tuple[str, str | None, Headers]:
    """`payload` is the body, or the text that stands for it."""
    payload = payload if isinstance(payload, str) else hashlib.sha256(payload).hexdigest()
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    headers = [pair for pair in headers if pair[0].lower() not in _REPLACED]
    headers += [(b"X-Amz-Date", now.encode()), (b"X-Amz-Content-SHA256", payload.encode())]
    if account.token:
        headers.append((b"X-Amz-Security-Token", account.token.encode()))
    signed = {b"host": [authority]}
    for name, value in headers:
        if name.lower() not in _LEFT_UNSIGNED:
            signed.setdefault(name.lower(), []).append(b" ".join(value.split()))
    names = b";".join(sorted(signed))
    path = "/".join(map(_encoded, path.split("/")))
    pairs = [
        (_encoded(key), sign, _encoded(value))
        for key, sign, value in (
            pair.partition("=") for pair in (query or "").replace("+", " ").split("&")
        )
        if key and not _PRESIGNING.fullmatch(key)
    ]
    canonical = [
        method.encode(),
        (path if account.service == "s3" else quote(path, safe="/~")).encode(),
        "&".join(f"{k}={v}" for k, v in sorted((k, v) for k, _, v in pairs)).encode(),
        *(b"%b:%b" % (name, b",".join(signed[name])) for name in sorted(signed)),
        b"",
        names,
        payload.encode(),
    ]
    scope = [now[:8], account.region, account.service, "aws4_request"]
    digest = hashlib.sha256(b"\n".join(canonical)).hexdigest()
    key = f"AWS4{account.secret}".encode()
    for part in (*scope, "\n".join((_ALGORITHM, now, "/".join(scope), digest))):
        key = hmac.digest(key, part.encode(), "sha256")
    credential = "/".join((account.id, *scope))
    authorization = (
        f"{_ALGORITHM} Credential={credential}, SignedHeaders={names.decode()}, "
        f"Signature={key.hex()}"
    )
    headers.append((b"Authorization", authorization.encode()))
    return path, "&".join(map("".join, pairs)) or None, headers


def _stated(headers: Headers) -> str:
    return next((v.strip().decode("latin-1") for name, v in headers if name.lower() == _HASH), "")


def _encoded(text: str) -> str:
    return quote(unquote_to_bytes(text), safe="~")
