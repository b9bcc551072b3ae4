"""A connection to an operator's service."""

from types import SimpleNamespace
from typing import Any

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message_factory import GetMessageClass

from nacre._audit.text import one_line

_MAX_TEXT = 512


def open_channel(endpoint: str, ca: str, max_reply_bytes: int) -> grpc.aio.Channel:
    """`ca` is in PEM. Without it, an https endpoint is checked against the public roots."""
    scheme, _, place = endpoint.partition("://")
    options = {
        "grpc.enable_http_proxy": 0,
        "grpc.max_receive_message_length": max_reply_bytes,
        "grpc.initial_reconnect_backoff_ms": 100,
        "grpc.max_reconnect_backoff_ms": 1000,  # calls fail until the next attempt
    }
    if scheme == "unix":
        return grpc.aio.insecure_channel(endpoint, list(options.items()))
    place = place.removesuffix("/")
    if scheme == "https":
        trust = grpc.ssl_channel_credentials(ca.encode() or None)
        return grpc.aio.secure_channel(f"dns:///{place}", trust, list(options.items()))
    port = "" if place.rpartition(":")[2].isdecimal() else ":80"
    return grpc.aio.insecure_channel(f"dns:///{place}{port}", list(options.items()))


def stub(channel: grpc.aio.Channel, service: ServiceDescriptor) -> Any:
    """The calls of a service, by their names."""

    def call(method: Any) -> Any:
        sides = (method.client_streaming, method.server_streaming)
        return getattr(channel, "_".join("stream" if side else "unary" for side in sides))(
            f"/{service.full_name}/{method.name}",
            GetMessageClass(method.input_type).SerializeToString,
            GetMessageClass(method.output_type).FromString,
        )

    return SimpleNamespace(**{method.name: call(method) for method in service.methods})


def bearer(token: str) -> tuple[tuple[str, str], ...]:
    """A call's metadata."""
    return (("authorization", f"Bearer {token}"),) if token else ()


def said(text: str) -> str:
    """A service's words, as one short line."""
    line = one_line(text[: _MAX_TEXT + 1].strip())
    return line if len(line) <= _MAX_TEXT else line[:_MAX_TEXT] + "..."
