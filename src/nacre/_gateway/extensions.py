"""What interceptors and remote middleware share: settings, tokens and the first call."""

import base64
import functools
import json
import re
import time
import uuid
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import grpc
import msgspec

from nacre import __version__
from nacre._extensions.client import bearer, said
from nacre._gateway.errors import SetupError
from nacre._gateway.files import read_ca, write_private

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    from nacre._gateway.cipher import Cipher
    from nacre._gateway.state import Gateway

TOKEN_SECONDS = 3600  # the longest that OpenShell's extensions accept
ROTATE_SECONDS = 900
_DESCRIBE_SECONDS = 5
_MAJOR = 1
_ENDPOINT = re.compile(r"https?://([\w.-]+|\[[\da-fA-F:.]+\])(:\d{1,5})?/?|unix:///.+", re.ASCII)


class Extension(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    kind: ClassVar[str]  # "interceptor" or "middleware"
    contract: ClassVar[str]  # the capability that both sides need

    name: Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9._/-]{0,127}\Z")]
    grpc_endpoint: str
    tls_ca_cert_path: str = ""  # from the gateway's folder
    audience: str = ""
    timeout: str = "500ms"
    allow_insecure_transport: bool = False

    def __post_init__(self) -> None:
        if not _ENDPOINT.fullmatch(self.grpc_endpoint):
            raise ValueError("`grpc_endpoint` is https://HOST:PORT, http://... or unix:///PATH")
        if self.in_the_clear and not self.allow_insecure_transport:
            raise ValueError("use https://, or set `allow_insecure_transport = true` for http://")
        if self.tls_ca_cert_path and not self.grpc_endpoint.startswith("https:"):
            raise ValueError("`tls_ca_cert_path` needs an https:// endpoint")
        if not 0.01 <= self.seconds <= 30:
            raise ValueError("`timeout` is from 10ms to 30s, written like 500ms or 2s")

    @property
    def seconds(self) -> float:
        found = re.fullmatch(r"([0-9]{1,6})(m?)s", self.timeout.strip())
        return int(found[1]) / (1000 if found[2] else 1) if found else 0

    @property
    def in_the_clear(self) -> bool:
        """Anyone on the way could read a token, so none is sent."""
        return self.grpc_endpoint.startswith("http:")

    @property
    def token_audience(self) -> str:
        return self.audience or f"urn:openshell:extension:{self.kind}:{self.name}"

    def unusable(self, why: str) -> SetupError:
        return SetupError(f"{self.kind} '{self.name}' at {self.grpc_endpoint}: {why}")


def trusted_ca(gateway: "Gateway", service: Extension) -> str:
    """In PEM; empty for the public roots."""
    try:
        return read_ca(gateway.folder, service.tls_ca_cert_path)
    except SetupError as error:
        raise service.unusable(str(error)) from None


def _key(cipher: "Cipher") -> "Ed25519PrivateKey":
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    return Ed25519PrivateKey.from_private_bytes(cipher.derive("extension tokens"))


def gateway_id(cipher: "Cipher") -> str:
    return cipher.derive("gateway id")[:8].hex()


def jwks(cipher: "Cipher") -> bytes:
    """The key that tokens are checked with. Its `kid` is the gateway's id."""
    public = base64.urlsafe_b64encode(_key(cipher).public_key().public_bytes_raw())
    key = {"kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "use": "sig"}
    key |= {"kid": gateway_id(cipher), "x": public.decode().rstrip("=")}
    return json.dumps({"keys": [key]}).encode() + b"\n"


def token(cipher: "Cipher", service: Extension, sandbox_id: str = "") -> str:
    """The gateway's own, or else a supervisor's. It changes every ROTATE_SECONDS."""
    if service.in_the_clear:
        return ""
    issued = int(time.time()) // ROTATE_SECONDS * ROTATE_SECONDS
    return _signed(cipher, service.token_audience, sandbox_id, issued)


@functools.lru_cache(256)
def _signed(cipher: "Cipher", audience: str, sandbox_id: str, issued: int) -> str:
    import jwt

    issuer = f"openshell-gateway:{gateway_id(cipher)}"
    claims = {"iss": issuer, "aud": audience, "iat": issued, "exp": issued + TOKEN_SECONDS}
    if sandbox_id:
        subject = f"spiffe://openshell/sandbox/{sandbox_id}"
        claims |= {"sub": subject, "caller_kind": "supervisor", "sandbox_id": sandbox_id}
    else:
        claims |= {"sub": issuer, "caller_kind": "gateway"}
    claims["jti"] = str(uuid.uuid5(uuid.NAMESPACE_URL, json.dumps(claims)))
    header = {"typ": "openshell-ext+jwt", "kid": gateway_id(cipher)}
    return jwt.encode(claims, _key(cipher), "EdDSA", header)


async def describe(gateway: "Gateway", service: Extension, call: Any, request: Any) -> Any:
    """Fills in the empty `request` and sends it. Gives the manifest of a service that will do."""
    write_private(gateway.folder / "jwks.json", jwks(gateway.cipher))
    ours = request.gateway
    ours.protocol_version.major = _MAJOR
    ours.implementation_name, ours.implementation_version = "nacre/gateway", __version__
    ours.supported_capabilities.append(service.contract)
    ours.required_capabilities.append(service.contract)
    metadata, patience = bearer(token(gateway.cipher, service)), service.seconds + _DESCRIBE_SECONDS
    try:
        manifest = await call(request, timeout=patience, metadata=metadata)
    except grpc.aio.AioRpcError as error:
        raise service.unusable(
            f"Describe failed with {error.code().name}: {said(error.details() or '')}\n"
            "  start the service before the gateway, or take it out of the settings"
        ) from None
    if problem := _disagreement(service, manifest):
        raise service.unusable(problem)
    return manifest


def _disagreement(service: Extension, manifest: Any) -> str:
    if manifest is None:  # as gRPC gives a reply that it cannot parse
        return "its answer to Describe is not a manifest"
    theirs = manifest.extension
    if not theirs.HasField("protocol_version"):
        return f"its manifest has no extension.protocol_version, whose major must be {_MAJOR}"
    if theirs.protocol_version.major != _MAJOR:
        return f"it speaks protocol {theirs.protocol_version.major}, and the gateway {_MAJOR}"
    if service.contract not in theirs.supported_capabilities:
        return f"its supported_capabilities lack {service.contract}"
    if unmet := sorted(set(theirs.required_capabilities) - {service.contract}):
        return f"it requires {said(', '.join(unmet))}, which is not supported"
    expected = manifest.expected_audience
    if expected not in ("", service.token_audience) and not service.in_the_clear:
        return f"it expects the audience {said(expected)}, not {service.token_audience}"
    return ""
