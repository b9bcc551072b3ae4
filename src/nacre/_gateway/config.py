"""The TOML file of `nacre gateway serve`. With none, there is only the Unix socket."""

import ipaddress
import tomllib
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec

from nacre._drivers.kubernetes.config import Kubernetes
from nacre._drivers.table import DRIVERS, NATIVE
from nacre._gateway.errors import SetupError
from nacre._gateway.files import read_text
from nacre._gateway.interceptors.config import Interceptor
from nacre._gateway.middleware.config import MiddlewareService
from nacre._gateway.oidc.config import Oidc, origin
from nacre._gateway.store.config import Storage
from nacre._gateway.telemetry.config import Otlp
from nacre._gateway.tenancy.config import HostAccess, Quotas
from nacre._policy import hosts


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return hosts.join(self.host, self.port)


def parse_address(text: str) -> Address:
    host, _, port = text.rpartition(":")
    try:
        if host.startswith("[") and host.endswith("]"):
            host = str(ipaddress.IPv6Address(host[1:-1]))
        else:
            ipaddress.IPv4Address(host)
        if port.isdecimal() and 0 < int(port) < 65536:
            return Address(host, int(port))
    except ValueError:
        pass
    raise ValueError(f"{text!r} is not an IP address and a port, such as 127.0.0.1:17670")


class _Listener(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    listen: str

    def __post_init__(self) -> None:
        parse_address(self.listen)

    @property
    def address(self) -> Address:
        return parse_address(self.listen)


class Monitor(_Listener, frozen=True):
    """Health and metrics, over HTTP."""


class Tcp(_Listener, frozen=True):
    """The API, over TLS. The files are named from the gateway's folder."""

    names: tuple[str, ...] = ()  # for a certificate from the gateway's own CA
    certificate: str = ""
    key: str = ""
    client_ca: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.certificate) != bool(self.key):
            raise ValueError("`certificate` and `key` are needed together")
        if self.certificate and self.names:
            raise ValueError("`names` has no effect on your own `certificate`: leave one out")
        if not all(name and name.isascii() for name in self.names):
            raise ValueError("each of `names` is an IP address, or a host name in ASCII")

    @property
    def secret_files(self) -> tuple[str, ...]:
        return (self.key,)


class TeamConsole(_Listener, frozen=True):
    """The console for everyone who can sign in, over HTTPS with the API's certificate."""

    url: str  # as browsers see it
    client_id: str = "nacre-console"
    client_secret_file: str = ""
    audience: str = ""  # these two are what it asks the provider for
    scopes: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(self.url.split("/", 3)[3:]) or not origin(self.url):
            raise ValueError("`url` is https://HOST[:PORT], with no path")

    @property
    def secret_files(self) -> tuple[str, ...]:
        return (self.client_secret_file,)


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    version: Literal[1]
    max_event_bytes: Annotated[int, msgspec.Meta(ge=1 << 16)] | None = None  # None: as it was
    tcp: Tcp | None = None
    oidc: Oidc | None = None
    console: TeamConsole | None = None
    monitor: Monitor | None = None
    driver: str = NATIVE  # these two are for a sandbox that names none
    image: str = ""
    database: Storage | None = None
    kubernetes: Kubernetes | None = None
    host: HostAccess | None = None
    quota: Quotas | None = None
    interceptors: tuple[Interceptor, ...] = ()
    middleware: tuple[MiddlewareService, ...] = ()
    otlp: Otlp | None = None

    def __post_init__(self) -> None:
        if self.driver not in DRIVERS:
            raise ValueError(f"`driver` is one of {', '.join(DRIVERS)}")
        if self.oidc and not self.tcp:
            raise ValueError("`[oidc]` needs `[tcp]`")
        if self.console and not self.oidc:
            raise ValueError("`[console]` needs `[oidc]`")

    @property
    def governing(self) -> list[str]:
        """The settings without which its sandboxes would be stopped, or go ungoverned."""
        names = ["oidc", "host", "quota", "interceptors", "middleware", "otlp", "kubernetes"]
        names += ("driver", "image") if self.tcp else ()  # guests may have only those
        return [name for name in names if getattr(self, name) != getattr(Config(1), name)]


def load_config(path: Path) -> Config:
    try:
        fields = tomllib.loads(read_text(path))
        if "openshell" in fields:
            raise SetupError(f"{path}: OpenShell's gateway settings are not supported")
        for name in ("interceptors", "middleware"):
            if isinstance(fields.get(name), dict):
                raise SetupError(f"{path}: write [[{name}]], with two brackets, for each service")
        return msgspec.convert(fields, Config)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise SetupError(f"{path}: {str(error).replace('`$.', '`')}") from None
