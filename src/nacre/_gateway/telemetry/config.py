"""`[otlp]` in the gateway's settings."""

from typing import Literal
from urllib.parse import urlsplit

import msgspec


class Otlp(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The files are named from the gateway's folder."""

    endpoint: str
    protocol: Literal["grpc", "http/protobuf"] = "grpc"
    ca: str = ""
    headers_file: str = ""
    traces: bool = True
    events: bool = True
    agent_traces: bool = False

    def __post_init__(self) -> None:
        url = urlsplit(self.endpoint)
        plain = self.endpoint.isascii() and self.endpoint.isprintable() and " " not in self.endpoint
        if not (plain and url.scheme in ("http", "https") and url.hostname and url.port != 0):
            raise ValueError("`endpoint` is a URL such as https://collector.example:4317")
        if "@" in url.netloc or url.query or url.fragment:
            raise ValueError("`endpoint` takes no user and no query: use `headers_file`")
        if self.protocol == "grpc" and url.path.strip("/"):
            raise ValueError('an `endpoint` with a path needs protocol = "http/protobuf"')
        if self.ca and url.scheme == "http":
            raise ValueError("`ca` has no effect on an http:// `endpoint`")

    @property
    def secret_files(self) -> tuple[str, ...]:
        return (self.headers_file,)
