"""Where the API is served, and who a caller is there. A stranger gets `Health` at most."""

import asyncio
import contextlib
import logging
import os
import pwd
import ssl
import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import grpc
from msgspec.structs import replace

from nacre._api.local import SOCKET
from nacre._api.methods import MAX_MESSAGE_BYTES
from nacre._gateway.config import Address, Tcp
from nacre._gateway.errors import Denied, SetupError, Unauthenticated
from nacre._gateway.files import read_ca
from nacre._gateway.logons import Logons
from nacre._gateway.oidc.config import ADMIN_ROLE, OWNER_PREFIX, USER_ROLE
from nacre._gateway.rpc import Authenticate, Caller, Dispatcher, Routes
from nacre._gateway.storage import note_needed
from nacre._gateway.store import Record

if TYPE_CHECKING:
    from nacre._gateway.certificates import Authority
    from nacre._gateway.oidc.tokens import Tokens
    from nacre._gateway.state import Gateway

_GRACE_SECONDS = 0.5
_OPTIONS = (
    ("grpc.so_reuseport", 0),  # or a second gateway could share the port
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", 30_000),  # so that the commands of a vanished caller end
    ("grpc.max_metadata_size", 24 << 10),  # room for a token
    ("grpc.absolute_max_metadata_size", 24 << 10),
)

log = logging.getLogger(__name__)


class Loopback(Record, frozen=True, kw_only=True):
    """The port that clients were told of."""

    kind: ClassVar[str] = "listener"

    name: str = "loopback"
    workspace: str = ""
    port: int = 0


class Listeners:
    def __init__(self, gateway: "Gateway", routes: Routes) -> None:
        self._gateway = gateway
        self._routes = routes
        self._servers: list[grpc.aio.Server] = []
        self._opening = asyncio.Lock()
        self._loopback_port = 0
        self.serving = False
        self.logons = Logons(gateway)
        self.tokens: Tokens | None = None

    @property
    def ports(self) -> list[int]:
        """The gateway's own, which no sandbox may reach."""
        config = self._gateway.config
        ports = [each.address.port for each in (config.tcp, config.console, config.monitor) if each]
        ports += self._gateway.console.ports
        return [*ports, self._loopback_port] if self._loopback_port else ports

    async def bind(self) -> None:
        """Takes the addresses. Calls wait until `start`."""
        if tcp := self._gateway.config.tcp:
            self._bind_tcp(tcp)
        if known := await self._gateway.store.get(Loopback, "", "loopback"):
            try:
                self._bind_loopback(known.port)
            except SetupError as error:
                log.warning("%s: run `nacre gateway export-openshell` again", error)
        self._bind_unix()

    async def start(self) -> None:
        note_needed(self._gateway.config, self._gateway.folder)
        for server in self._servers:
            await server.start()
        await self._gateway.console.start()
        self.serving = True

    async def close(self) -> None:
        self.serving = False
        await asyncio.gather(*(server.stop(_GRACE_SECONDS) for server in self._servers))

    async def open_loopback(self) -> Address:
        async with self._opening:
            if not self._loopback_port:
                self._bind_loopback(0)
                await self._servers[-1].start()
            known = await self._gateway.store.get(Loopback, "", "loopback") or Loopback()
            if known.port != self._loopback_port:
                await self._gateway.store.put(replace(known, port=self._loopback_port))
        return Address("127.0.0.1", self._loopback_port)

    def authority(self, listener: str) -> "Authority":
        from nacre._gateway.certificates import Authority

        return Authority(self._gateway.cipher, listener)

    @property
    def owner(self) -> str:
        """The name of the gateway's own user."""
        return (OWNER_PREFIX if self._gateway.config.oidc else "") + own_name()

    def server_pair(self, tcp: Tcp) -> tuple[bytes, bytes]:
        """The key and the certificate."""
        if not tcp.certificate:
            return self.authority("tcp").server(tcp.names)
        key, certificate = self._gateway.folder / tcp.key, self._gateway.folder / tcp.certificate
        try:  # gRPC would not say what is wrong
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
        except OSError as error:
            raise SetupError(
                f"{certificate} and {key} are not a certificate and its unencrypted key, "
                f"both in PEM form: {error.strerror}"
            ) from None
        return key.read_bytes(), certificate.read_bytes()

    def _server(
        self, authenticate: Authenticate, before: Sequence[grpc.aio.ServerInterceptor] = ()
    ) -> grpc.aio.Server:
        dispatcher = Dispatcher(self._gateway, self._routes, authenticate)
        return grpc.aio.server(handlers=[dispatcher], interceptors=before, options=_OPTIONS)

    def _bind_unix(self) -> None:
        """Only our own user can enter the folder. Its path may be too long for an address."""
        owner = Caller(self.owner, local=True, standing="admin", provider="unix")

        async def authenticate(_: object) -> Caller:
            return owner

        path = f"/proc/self/fd/{os.open(self._gateway.folder, os.O_PATH)}/{SOCKET}"
        server = self._server(authenticate)
        try:
            server.add_insecure_port(f"unix:{path}")
        except RuntimeError:
            raise SetupError(f"cannot listen on {self._gateway.folder / SOCKET}") from None
        os.chmod(path, 0o600)
        self._servers.append(server)

    def _bind_loopback(self, port: int) -> None:
        authority = self.authority("loopback")
        credentials = grpc.ssl_server_credentials(
            [authority.server(())], authority.certificate, require_client_auth=True
        )
        server = self._server(partial(self._certified, exported=True))
        self._loopback_port = self._bind_tls(server, Address("127.0.0.1", port), credentials)

    def _bind_tcp(self, tcp: Tcp) -> None:
        """gRPC cannot make a client's certificate optional. With OIDC, it names nobody."""
        gateway = self._gateway
        client_ca = read_ca(gateway.folder, tcp.client_ca).encode() or None
        if oidc := gateway.config.oidc:
            from nacre._gateway.oidc.door import Door
            from nacre._gateway.oidc.tokens import Tokens

            self.tokens = Tokens(oidc, read_ca(gateway.folder, oidc.ca))
            self.tokens.keys.refresh()  # so that the log names a wrong issuer at once
            door = Door(gateway, self.tokens)
            server = self._server(door.authenticate, [door])
        else:
            server = self._server(self._certified)
            client_ca = client_ca or self.authority("tcp").certificate
        credentials = grpc.ssl_server_credentials(
            [self.server_pair(tcp)], client_ca, bool(client_ca)
        )
        self._bind_tls(server, tcp.address, credentials)

    def _bind_tls(
        self, server: grpc.aio.Server, address: Address, credentials: grpc.ServerCredentials
    ) -> int:
        try:
            port = server.add_secure_port(str(address), credentials)
        except RuntimeError:
            raise SetupError(
                f"cannot listen on {address}, which is in use or not this machine's"
            ) from None
        self._servers.append(server)
        return port

    async def _certified(
        self, context: "grpc.aio.ServicerContext[Any, Any]", exported: bool = False
    ) -> Caller:
        """The handshake has checked the certificate. Its units are its roles."""
        from cryptography import x509

        pem = b"".join(context.auth_context()["x509_pem_cert"])
        certificate = x509.load_pem_x509_certificate(pem)
        name, expires = certificate.subject, certificate.not_valid_after_utc.timestamp()
        subjects, roles = (
            tuple(str(each.value) for each in name.get_attributes_for_oid(part))
            for part in (x509.NameOID.COMMON_NAME, x509.NameOID.ORGANIZATIONAL_UNIT_NAME)
        )
        if not any(subjects[:1]):
            reason = "the client certificate names nobody: it needs a common name"
            await self.logons.rejected(context.peer(), "mtls", "connect", reason)
            raise Denied(reason)
        if expires < time.time():  # since the handshake
            reason = "the client certificate has expired"
            await self.logons.rejected(context.peer(), "mtls", "connect", reason)
            raise Unauthenticated(reason)
        caller = Caller(
            subjects[0], False, "admin", roles=roles, expires=expires, exported=exported
        )
        if USER_ROLE in roles and ADMIN_ROLE not in roles:
            caller = caller._replace(standing="user")
        await self.logons.accepted(caller, pem, context.peer())
        return caller


def own_name() -> str:
    with contextlib.suppress(KeyError):
        return pwd.getpwuid(os.getuid()).pw_name
    return str(os.getuid())
