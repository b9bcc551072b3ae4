"""Reads one repository of a registry, by the OCI distribution specification."""

import contextlib
import hashlib
import http.client
import re
import ssl
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Annotated, BinaryIO

import msgspec

from nacre import _outbound
from nacre._images.image import ImageError
from nacre._images.logins import find_login
from nacre._images.manifests import MEDIA_TYPES, Descriptor, decode, digest_of, verify
from nacre._images.names import Name
from nacre._images.tree import MAX_TEXT_BYTES

SILENCE_SECONDS = 60
_CHUNK = 2**18
_LOOPBACK = r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?"
_Printable = Annotated[str, msgspec.Meta(pattern=r"\A[!-~]*\Z")]


class _Token(msgspec.Struct):
    token: _Printable = ""
    access_token: _Printable = ""


class Registry:
    def __init__(
        self, name: Name, environ: Mapping[str, str], ports: Collection[int] | None = None
    ) -> None:
        """With `ports`, it uses no login, and no other port of this machine."""
        self._name, self._environ, self._ports = name, environ, ports
        self._scheme = "https"
        self._authorization = ""
        context = ssl.create_default_context()
        if company := environ.get("SSL_CERT_FILE"):
            try:
                context.load_verify_locations(company)
            except OSError:
                raise ImageError(f"SSL_CERT_FILE names {company}, with no certificate") from None
        self._local = bool(re.fullmatch(_LOOPBACK, name.host))
        proxy = not self._local and (environ.get("https_proxy") or environ.get("HTTPS_PROXY"))
        self._opener = urllib.request.OpenerDirector()  # which knows no scheme but those added
        for handler in (
            urllib.request.ProxyHandler({"https": proxy} if proxy else {}),
            _outbound.handler(ports, context),
            urllib.request.HTTPRedirectHandler(),
            urllib.request.HTTPErrorProcessor(),
            urllib.request.HTTPDefaultErrorHandler(),
            urllib.request.UnknownHandler(),
        ):
            self._opener.add_handler(handler)

    def manifest(self, version: str) -> bytes:
        return self._text("manifests", version)

    def config(self, blob: Descriptor) -> bytes:
        return self._text("blobs", blob.digest)

    def download(
        self, blob: Descriptor, file: BinaryIO, progress: Callable[[int, int], None]
    ) -> None:
        hashed, size = hashlib.sha256(), 0
        for chunk in self._chunks(f"blobs/{blob.digest}", blob.size):
            hashed.update(chunk)
            progress(size := size + file.write(chunk), blob.size)
        if size < blob.size:
            raise ImageError(f"the download of {blob.digest} was cut short\n  try again")
        verify(f"sha256:{hashed.hexdigest()}", blob.digest)

    def _text(self, kind: str, version: str) -> bytes:
        data = b"".join(self._chunks(f"{kind}/{version}", MAX_TEXT_BYTES))
        if ":" in version:
            verify(digest_of(data), version)
        return data

    def _chunks(self, path: str, most: int) -> Iterator[bytes]:
        with self._explained(), self._get(path) as reply:
            size = 0
            while chunk := reply.read1(_CHUNK):
                if (size := size + len(chunk)) > most:
                    raise ImageError(f"the registry sent over {most:,} bytes for {path}")
                yield chunk

    def _get(self, path: str) -> http.client.HTTPResponse:
        url = f"{self._scheme}://{self._name.host}/v2/{self._name.repository}/{path}"
        try:
            return self._open(url, self._authorization)
        except urllib.error.HTTPError as refusal:
            if refusal.code != 401 or refusal.url != url:  # only the registry may ask for a login
                raise
            with refusal:
                self._log_in(refusal.headers.get("WWW-Authenticate", ""))
            return self._open(url, self._authorization)
        except urllib.error.URLError as error:
            no_tls = getattr(error.reason, "reason", "") == "WRONG_VERSION_NUMBER"
            if not (no_tls and self._local and self._scheme == "https"):
                raise
            self._scheme = "http"
            self._opener.add_handler(_outbound.handler(self._ports, plain=True))
            return self._get(path)

    def _open(self, url: str, authorization: str) -> http.client.HTTPResponse:
        request = urllib.request.Request(url, headers={"Accept": ", ".join(MEDIA_TYPES)})
        request.add_header("User-Agent", "nacre")
        if authorization:
            request.add_unredirected_header("Authorization", authorization)
        reply: http.client.HTTPResponse = self._opener.open(request, timeout=SILENCE_SECONDS)
        return reply

    def _log_in(self, challenge: str) -> None:
        login = find_login(self._name, self._environ) if self._ports is None else None
        self._authorization = f"Basic {login}" if login else ""
        fields = {key.lower(): text for key, text in re.findall(r'(\w+)="([^"]*)"', challenge)}
        if challenge.lower().startswith("bearer") and (realm := fields.get("realm")):
            query = {"service": fields.get("service", "")}
            query["scope"] = f"repository:{self._name.repository}:pull"
            url = f"{realm}{'&' if '?' in realm else '?'}{urllib.parse.urlencode(query)}"
            with self._open(url, self._authorization) as reply:
                given = decode(reply.read(MAX_TEXT_BYTES), _Token, "the registry's token")
            self._authorization = f"Bearer {given.token or given.access_token}"

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        host = self._name.host
        try:
            yield
        except urllib.error.HTTPError as error:
            error.close()
            if error.code in (401, 403):
                fix = (
                    f"log in with `docker login {host}` or `podman login`; "
                    "a credential helper is not supported"
                    if self._ports is None
                    else "have it added to the gateway's setting host.images, for a login"
                )
                refused = f"{host} refuses access, or has no such image"
                raise ImageError(f"{refused}\n  check the name, or {fix}") from None
            cause = "has no such image" if error.code == 404 else f"answered {error.code}"
            raise ImageError(f"{host} {cause}") from None
        except (OSError, http.client.HTTPException, ValueError) as error:
            reason = error.reason if isinstance(error, urllib.error.URLError) else error
            if isinstance(reason, ssl.SSLCertVerificationError):
                raise ImageError(
                    f"the certificate of {host} is not trusted: {reason.verify_message}\n"
                    "  for a company's own CA, name its file in SSL_CERT_FILE"
                ) from None
            if str(reason).startswith("unknown url type"):
                raise ImageError(f"{host} points to an address that is not https") from None
            raise ImageError(f"cannot read from {host}: {str(reason)[:200]}") from None
