"""Where the API is served, and who a caller is there. No listener takes a stranger."""

import asyncio
import contextlib
import logging
import os
import pwd
import ssl
from typing import TYPE_CHECKING, Any, ClassVar

import grpc
from msgspec.structs import replace

from nacre.api.local import SOCKET
from nacre.api.methods import MAX_MESSAGE_BYTES
from nacre.gateway.config import Address, Tcp
from nacre.gateway.errors import Denied, SetupError
from nacre.gateway.rpc import Authenticate, Caller, Dispatcher, Routes
from nacre.gateway.store import Record

if TYPE_CHECKING:
    from nacre.gateway.certificates import Authority
    from nacre.gateway.state import Gateway

_GRACE_SECONDS = 0.5
_OPTIONS = (
    ("grpc.so_reuseport", 0),  # or a second gateway could share the port
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", 30_000),  # so that the commands of a vanished caller end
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
        self._seen: set[bytes] = set()
        self._opening = asyncio.Lock()
        self._loopback_port = 0
        self.serving = False

    @property
    def ports(self) -> list[int]:
        """The gateway's own, which no sandbox may reach."""
        config = self._gateway.config
        ports = [each.address.port for each in (config.tcp, config.monitor) if each]
        ports += self._gateway.console.ports
        return [*ports, self._loopback_port] if self._loopback_port else ports

    async def bind(self) -> None:
        """Takes the addresses. Calls wait until `start`."""
        if tcp := self._gateway.config.tcp:
            self._bind_tls(tcp.address, self._credentials(tcp))
        if known := await self._gateway.store.get(Loopback, "", "loopback"):
            try:
                self._bind_loopback(known.port)
            except SetupError as error:
                log.warning("%s: run `nacre gateway export-openshell` again", error)
        self._bind_unix()

    async def start(self) -> None:
        for server in self._servers:
            await server.start()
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
        from nacre.gateway.certificates import Authority

        return Authority(self._gateway.cipher, listener)

    def _server(self, authenticate: Authenticate) -> grpc.aio.Server:
        dispatcher = Dispatcher(self._gateway, self._routes, authenticate)
        return grpc.aio.server(handlers=[dispatcher], options=_OPTIONS)

    def _bind_unix(self) -> None:
        """Only our own user can enter the folder. Its path may be too long for an address."""
        owner = Caller(own_name(), local=True, standing="admin", provider="unix")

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
        self._loopback_port = self._bind_tls(Address("127.0.0.1", port), credentials)

    def _bind_tls(self, address: Address, credentials: grpc.ServerCredentials) -> int:
        server = self._server(self._certified)
        try:
            port = server.add_secure_port(str(address), credentials)
        except RuntimeError:
            raise SetupError(
                f"cannot listen on {address}, which is in use or not this machine's"
            ) from None
        self._servers.append(server)
        return port

    def _credentials(self, tcp: Tcp) -> grpc.ServerCredentials:
        folder, authority = self._gateway.folder, self.authority("tcp")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)  # gRPC would not say what is wrong
        pair: tuple[bytes, bytes] = authority.server(tcp.names)
        client_ca = authority.certificate
        if tcp.certificate:
            key, certificate = folder / tcp.key, folder / tcp.certificate
            if not key.resolve().is_relative_to(folder.resolve()):
                raise SetupError(f"a sandbox could read the key {key}: keep it in {folder}")
            try:
                context.load_cert_chain(certificate, key, password="")
            except OSError as error:
                raise SetupError(
                    f"{certificate} and {key} are not a certificate and its unencrypted key, "
                    f"both in PEM form: {error.strerror}"
                ) from None
            pair = key.read_bytes(), certificate.read_bytes()
        if tcp.client_ca:
            try:
                context.load_verify_locations(folder / tcp.client_ca)
            except OSError as error:
                raise SetupError(
                    f"{folder / tcp.client_ca} is not a PEM certificate: {error.strerror}"
                ) from None
            client_ca = (folder / tcp.client_ca).read_bytes()
        return grpc.ssl_server_credentials([pair], client_ca, require_client_auth=True)

    async def _certified(self, context: "grpc.aio.ServicerContext[Any, Any]") -> Caller:
        """The handshake has checked the certificate. Its first use is recorded."""
        facts = context.auth_context()
        subject = b"".join(facts.get("x509_common_name", ())).decode(errors="replace")
        if (certificate := b"".join(facts["x509_pem_cert"])) not in self._seen:
            message = f"user:{subject or 'unknown'} from {context.peer()} [protocol:mtls]"
            change = self._gateway.store.change()
            self._gateway.events.emit(change, "", "auth", message, not subject, subject)
            await change.commit()
            self._seen.add(certificate)
        if not subject:
            raise Denied("the client certificate names nobody: it needs a common name")
        return Caller(subject, local=False, standing="admin")


def own_name() -> str:
    with contextlib.suppress(KeyError):
        return pwd.getpwuid(os.getuid()).pw_name
    return str(os.getuid())
