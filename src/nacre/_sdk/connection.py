"""A channel to one gateway, on which any call of the API can be made.

    connection.rpc.GetSandbox(pb.GetSandboxRequest(name="a", workspace_scope=connection.scope))

A stream of requests is an iterable, and a stream of replies an iterator with `cancel()`. No call
is ever repeated. Instead, the local gateway is started before a call if it is not listening.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Self, cast
from urllib.parse import quote

import grpc

from nacre._api import pb
from nacre._api.local import socket_address
from nacre._api.methods import MAX_MESSAGE_BYTES, METHODS
from nacre._sdk import local, registry
from nacre._sdk.errors import NacreError
from nacre._sdk.streams import Dialogue, Replies

Token = str | Callable[[], str]

_OPTIONS: list[tuple[str, object]] = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.use_local_subchannel_pool", 1),  # or a new channel inherits an old one's back-off
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.enable_retries", 0),
]


class Calls:
    """Gives each call of the API as a method."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in METHODS:
            raise AttributeError(f"the API has no call {name!r}")
        return partial(self._call, name)


class Connection:
    """Any number of threads may use one."""

    def __init__(
        self,
        gateway: str | None = None,
        *,
        endpoint: str | None = None,
        workspace: str | None = None,
        token: Token | None = None,
        environ: Mapping[str, str] | None = None,
        start: bool = True,
    ) -> None:
        self.environ = dict(os.environ if environ is None else environ)
        if gateway and "://" in gateway and token is not None:  # which needs no registration
            self.target = registry.Target(gateway, gateway, Path(os.devnull))
        else:
            self.target = registry.find_target(self.environ, gateway, endpoint)
        if token is not None and self.target.is_local:
            raise NacreError("the local gateway takes no token", "INVALID_ARGUMENT")
        self._token, self._sign_in = token, None
        if token is None and self.target.oidc:
            from nacre._sdk.tokens import SignIn

            self._token = self._sign_in = SignIn(self.target, self.environ)
        named = registry.variable(self.environ, "WORKSPACE") if workspace is None else workspace
        if named == "":
            raise NacreError("the workspace's name is empty", "INVALID_ARGUMENT")
        self.named_workspace = bool(named)
        self.scope = pb.WorkspaceSelector(workspace=named or "default")
        self.rpc = cast("pb.Calls", Calls(self._call))
        self._folder = local.make_folder(self.environ) if self.target.is_local else None
        self._may_start = start
        self._closed = False
        self._held = ExitStack()
        self._channel = self._held.enter_context(self._open())
        self._trace = [
            (name.lower(), value)
            for name in ("TRACEPARENT", "TRACESTATE")
            if (value := self.environ.get(name)) and value.isascii() and value.isprintable()
        ]

    def close(self) -> None:
        self._closed = True
        self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def dialogue(self, name: str) -> Dialogue:
        """Begins a call that takes a stream, whose requests are then sent one by one."""
        self._prepare()
        return Dialogue(partial(self._begin, name, "stream_stream"), self._error)

    def _open(self) -> grpc.Channel:
        if self._folder:
            path = self._held.enter_context(socket_address(self._folder))
            options = [*_OPTIONS, ("grpc.default_authority", "localhost")]
            return grpc.insecure_channel(f"unix:{quote(os.fsencode(path))}", options)
        address = registry.address(self.target.endpoint)
        ca, key, certificate = registry.certificates(self.target, required=self._token is None)
        if bool(key) != bool(certificate):
            raise NacreError(f"{self.target.folder}/mtls needs tls.crt and tls.key together")
        credentials = grpc.ssl_channel_credentials(ca or self._roots(), key, certificate)
        return grpc.secure_channel(f"dns:///{address}", credentials, _OPTIONS)

    def _roots(self) -> bytes | None:
        """The system's. gRPC would take a list of its own, which lacks a company's CA."""
        import ssl

        path = self.environ.get("SSL_CERT_FILE") or ssl.get_default_verify_paths().cafile
        try:
            return Path(path).read_bytes() if path else None
        except OSError as error:
            raise NacreError(f"cannot read {path}: {error.strerror}") from None

    def _metadata(self, name: str) -> list[tuple[str, str]]:
        if self._token is None or name == "Health":
            return self._trace
        token = (self._token() if callable(self._token) else self._token).strip()
        if not (token and token.isascii() and token.isprintable()):
            raise NacreError("the token is empty, or not printable ASCII", "UNAUTHENTICATED")
        return [*self._trace, ("authorization", f"Bearer {token}")]

    def _prepare(self) -> None:
        if self._closed:
            raise NacreError("the client is closed")
        if self._folder and not local.is_listening(self._folder):
            if not self._may_start:
                raise NacreError("the local gateway is not running", "UNAVAILABLE")
            local.start_gateway(local.make_folder(self.environ), self.environ)

    def _call(self, name: str, request: Any, timeout: float | None = None) -> Any:
        self._prepare()
        failures: list[Exception] = []

        def explain(error: Any) -> Exception:
            return failures[0] if failures else self._error(error)

        method = METHODS[name]
        if method.descriptor.client_streaming:
            request = _noting_failure(request, failures)
        try:
            reply = self._begin(name, method.kind, request, timeout)
            return Replies(reply, explain) if method.descriptor.server_streaming else reply
        except grpc.RpcError as error:
            failure = explain(error)
        raise failure

    def _begin(self, name: str, kind: str, request: Any, timeout: float | None = None) -> Any:
        method = METHODS[name]
        stub = getattr(self._channel, kind)(
            method.path, method.request.SerializeToString, method.response.FromString
        )
        return stub(request, timeout=timeout, metadata=self._metadata(name))

    def _error(self, error: Any) -> NacreError:
        code, message = error.code(), error.details() or ""
        if code == grpc.StatusCode.UNAVAILABLE:
            if "CERTIFICATE_VERIFY_FAILED" in message:
                message = (
                    "its certificate is not from a CA that you trust\n"
                    "  its operator gets the CA with `nacre gateway print-ca`: "
                    "give that to `nacre gateway add --ca`"
                )
            message = f"gateway '{self.target.name}' ({self.target.endpoint}): {message}"
        if code == grpc.StatusCode.UNAUTHENTICATED and self._sign_in:
            message = self._sign_in.advise(message)
        return NacreError(message, code.name)


def _noting_failure(requests: Iterable[Any], failures: list[Exception]) -> Iterator[Any]:
    """gRPC reads requests on a thread of its own, and would hide what went wrong there."""
    try:
        yield from requests
    except Exception as error:
        failures.append(error)
        raise
