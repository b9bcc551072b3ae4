"""Finds Docker or Podman, and calls version 1.41 of the API."""

import contextlib
import hashlib
import http.client
import json
import os
import socket
import ssl
import struct
from collections.abc import Iterator, Mapping
from typing import IO, Any, NamedTuple
from urllib.parse import quote, urlencode, urlsplit

from nacre._drivers.spec import DriverError

_VERSION = (1, 41)
_PATIENCE_SECONDS = 600.0  # an engine is silent while it unpacks an image
_PING_SECONDS = 30.0
_TLS_PORT = 2376
_KEEPALIVE_SECONDS = 30
_NEEDS_AN_IMAGE = "set NACRE_SUPERVISOR_IMAGE to Nacre's image, to run the supervisor there"
_START = {
    "docker": "start Docker, or set DOCKER_HOST to its socket",
    "podman": "run `systemctl --user start podman.socket`, or set CONTAINER_HOST to its socket",
}
_JOIN = {  # when the socket is closed to us
    "docker": "join the group that owns the socket, which is as good as root, and log in again",
    "podman": "use your own Podman: run `systemctl --user start podman.socket`",
}


class EngineError(DriverError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Engine(NamedTuple):
    name: str  # docker or podman, whichever answered
    path: str  # of a socket, or tcp://HOST:PORT
    rootless: bool = False
    certificates: str = ""  # for TCP, the folder of ca.pem, cert.pem and key.pem
    supervisor_image: str = ""

    @property
    def distant(self) -> bool:
        """Whether it is taken to share no file or socket with this machine."""
        return bool(self.supervisor_image)

    @property
    def address(self) -> tuple[str, int]:
        url = urlsplit(self.path)
        return url.hostname or "localhost", url.port or _TLS_PORT

    def target(self, path: str, /, **query: str) -> str:
        version = "4.0.0" if path.startswith("/libpod/") else "{}.{}".format(*_VERSION)
        return f"/v{version}{quote(path, '/:@')}?{urlencode(query)}"

    def context(self) -> ssl.SSLContext | None:
        if not (folder := self.certificates):
            return None
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_verify_locations(f"{folder}/ca.pem")
            context.load_cert_chain(f"{folder}/cert.pem", f"{folder}/key.pem", password="")
        except OSError as error:
            raise EngineError(
                f"cannot use ca.pem, cert.pem and key.pem in {folder}: {error.strerror}\n"
                "  set DOCKER_CERT_PATH to their folder"
            ) from None
        return context

    def dial(self, seconds: float = _PING_SECONDS) -> socket.socket:
        """With no TLS yet."""
        if self.certificates:
            sock = socket.create_connection(self.address, _PING_SECONDS)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL):
                sock.setsockopt(socket.IPPROTO_TCP, option, _KEEPALIVE_SECONDS)
            sock.settimeout(seconds)
            return sock
        with socket.socket(socket.AF_UNIX) as sock:
            sock.settimeout(seconds)
            sock.connect(self.path)
            return sock.dup()

    def call(self, method: str, path: str, body: object = None, /, **query: str) -> Any:
        data = None if body is None else json.dumps(body).encode()
        with self.stream(
            method, path, data, {"Content-Type": "application/json"}, **query
        ) as reply:
            return json.loads(reply.read() or b"null")

    @contextlib.contextmanager
    def stream(
        self,
        method: str,
        path: str,
        body: bytes | IO[bytes] | None,
        headers: Mapping[str, str],
        /,
        **query: str,
    ) -> Iterator[http.client.HTTPResponse]:
        try:
            with contextlib.closing(_connect(self, _PATIENCE_SECONDS)) as connection:
                connection.request(method, self.target(path, **query), body, headers)
                reply = connection.getresponse()
                if reply.status >= 400:
                    raise EngineError(f"{self.name}: {_complaint(reply.read())}", reply.status)
                yield reply
        except (OSError, http.client.HTTPException, ValueError) as error:
            raise EngineError(f"{self.name} at {self.path}: {error}") from None


def find_engine(driver: str, environ: Mapping[str, str]) -> Engine:
    """`driver` is docker or podman. Podman may stand in for Docker, but not the other way."""
    failure, fix, absent = "", _START[driver], []
    for address, certificates in _candidates(driver, environ):
        image = environ.get("NACRE_SUPERVISOR_IMAGE", "").strip()
        asked = Engine(driver, _path(address, certificates, image), False, certificates, image)
        try:
            engine = _ping(asked)
        except (OSError, http.client.HTTPException, ValueError) as error:
            if isinstance(error, FileNotFoundError):
                absent.append(asked.path)
                continue
            failure = f"cannot use {asked.path}: {getattr(error, 'strerror', None) or error}"
            fix = (_JOIN if isinstance(error, PermissionError) else _START)[driver]
        else:
            if driver in ("docker", engine.name):
                return engine
            failure, fix = f"{asked.path} is Docker's socket", _START[driver]
    failure = failure or f"found no {driver} socket at {' or '.join(absent)}"
    raise DriverError(f"--driver {driver}: {failure}\n  {fix}")


def _candidates(driver: str, environ: Mapping[str, str]) -> list[tuple[str, str]]:
    """Addresses, each with the folder of its certificates if it has any."""
    own = environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}"
    shared = environ.get("DOCKER_HOST", "").strip()
    folder = environ.get("DOCKER_CONFIG") or f"{environ.get('HOME', '')}/.docker"
    if driver == "docker":
        if shared.startswith("tcp://") and environ.get("DOCKER_TLS_VERIFY"):
            return [(shared, os.path.abspath(environ.get("DOCKER_CERT_PATH") or folder))]
        if chosen := (shared, "") if shared else _docker_context(folder, environ):
            return [chosen]
        paths = ["/var/run/docker.sock", f"{own}/docker.sock"]
    elif address := environ.get("CONTAINER_HOST", "").strip():
        return [(address, "")]
    else:
        usual = [f"{own}/podman/podman.sock"] if os.geteuid() else []
        named = [shared.removeprefix("unix://")] if shared.startswith("unix://") else []
        paths = [*named, *usual, "/run/podman/podman.sock"]
    return [(f"unix://{path}", "") for path in paths]


def _docker_context(folder: str, environ: Mapping[str, str]) -> tuple[str, str] | None:
    """What `docker context use` chose."""
    name = environ.get("DOCKER_CONTEXT")
    try:
        name = name or _read_json(f"{folder}/config.json").get("currentContext")
        if not name or name == "default":
            return None
        key = hashlib.sha256(name.encode()).hexdigest()
        meta, tls = (os.path.abspath(f"{folder}/contexts/{part}/{key}") for part in ("meta", "tls"))
        address = str(_read_json(f"{meta}/meta.json")["Endpoints"]["docker"]["Host"])
        return address, f"{tls}/docker" * (address.startswith("tcp://") and os.path.isdir(tls))
    except (OSError, ValueError, LookupError, AttributeError, TypeError):
        if not name:
            return None
        raise DriverError(f"cannot read the Docker context {name!r}\n  set DOCKER_HOST") from None


def _read_json(path: str) -> Any:
    with open(path, "rb") as file:
        return json.load(file)


def _path(address: str, certificates: str, image: str) -> str:
    if address.startswith("unix://"):
        return os.path.abspath(address.removeprefix("unix://"))
    if not address.startswith("tcp://"):
        raise DriverError(
            f"the engine at {address} is not supported: only unix:// and tcp:// are\n"
            "  forward its socket with ssh -L, or run a gateway on that machine"
        )
    if not certificates:
        raise DriverError(
            f"the engine at {address} is not supported without TLS, since keys would cross to it\n"
            "  with --driver docker, set DOCKER_TLS_VERIFY=1 and DOCKER_CERT_PATH"
        )
    if not image:
        raise DriverError(f"the engine at {address} is a distant one\n  {_NEEDS_AN_IMAGE}")
    return address


def _ping(asked: Engine) -> Engine:
    path = asked.path
    with contextlib.closing(_connect(asked, _PING_SECONDS)) as connection:
        owner = 0 if asked.certificates else peer_uid(connection.sock)
        connection.request("GET", "/_ping")
        reply = connection.getresponse()
        reply.read()
    name = "podman" if reply.getheader("Libpod-Api-Version") else "docker"
    version = reply.getheader("Api-Version", "")
    if tuple(int(part) for part in version.split(".") if part.isdecimal()) < _VERSION:
        raise DriverError(f"{path} does not speak the API of Docker 20.10 or Podman 4.3, or later")
    if owner not in (0, os.geteuid()):
        raise DriverError(f"another user's {name.title()} ({path}) is not supported")
    if asked.distant:
        if name == "podman":
            raise DriverError("NACRE_SUPERVISOR_IMAGE with Podman is not supported\n  unset it")
        return asked._replace(name=name)
    if owner and name == "docker":
        raise DriverError(
            f"rootless Docker and Docker Desktop ({path}) count as distant\n  {_NEEDS_AN_IMAGE}"
        )
    return Engine(name, path, rootless=bool(owner))


def peer_uid(sock: socket.socket) -> int:
    credentials = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return int(struct.unpack("iII", credentials)[1])


def _connect(engine: Engine, seconds: float) -> http.client.HTTPConnection:
    connection = http.client.HTTPConnection("localhost", blocksize=1 << 20)
    context, connection.sock = engine.context(), engine.dial(seconds)
    if context:
        connection.sock = context.wrap_socket(connection.sock, server_hostname=engine.address[0])
    return connection


def _complaint(body: bytes) -> str:
    try:
        return str(json.loads(body)["message"])
    except (ValueError, LookupError, TypeError):
        return body.decode(errors="replace").strip()[:1000]
