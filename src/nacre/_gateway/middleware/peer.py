"""The gateway's calls to one middleware service."""

import asyncio
import contextlib
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import grpc

from nacre._extensions import middleware_pb as pb
from nacre._extensions.client import bearer, open_channel, said, stub
from nacre._gateway.errors import Unavailable
from nacre._gateway.extensions import describe, token, trusted_ca
from nacre._gateway.middleware.config import MiddlewareService
from nacre._policy import addresses, hosts
from nacre._policy.model import Middleware
from nacre._supervisor.stages import LEAST_SECONDS, MOST_SECONDS, Limit, Remote, entry_error

if TYPE_CHECKING:
    from nacre._gateway.state import Gateway

MAX_CONFIG_BYTES = 64 << 10
_MAX_REPLY_BYTES = 1 << 20
_PORTS = {"http": 80, "https": 443}
_SERVICE = pb.POOL.FindServiceByName("openshell.middleware.v1.SupervisorMiddleware")
_BEFORE = pb.SUPERVISOR_MIDDLEWARE_PHASE_PRE_CREDENTIALS
_AFTER = pb.SUPERVISOR_MIDDLEWARE_PHASE_PRE_RETURN
_BINDINGS = {  # and the field of `Remote` for each
    (pb.SUPERVISOR_MIDDLEWARE_OPERATION_HTTP_REQUEST, _BEFORE): "requests",
    (pb.SUPERVISOR_MIDDLEWARE_OPERATION_WEBSOCKET_MESSAGE, _BEFORE): "messages",
    (pb.SUPERVISOR_MIDDLEWARE_OPERATION_HTTP_RESPONSE, _AFTER): "replies",
}


class Peer:
    def __init__(self, gateway: "Gateway", service: MiddlewareService) -> None:
        self._gateway = gateway
        self._service = service
        self.remote = Remote(service.grpc_endpoint, trusted_ca(gateway, service))
        self.places: list[tuple[str, int]] = []
        self._channel = open_channel(self.remote.endpoint, self.remote.ca, _MAX_REPLY_BYTES)
        self._calls = stub(self._channel, _SERVICE)

    async def close(self) -> None:
        await self._channel.close()

    def given_to(self, sandbox_id: str) -> Remote:
        return self.remote._replace(token=token(self._gateway.cipher, self._service, sandbox_id))

    async def describe(self) -> None:
        service, request = self._service, pb.MiddlewareDescribeRequest()
        manifest = await describe(self._gateway, service, self._calls.Describe, request)
        limits: dict[str, Any] = {}
        for binding in manifest.bindings:
            kind = _BINDINGS.get((binding.operation, binding.phase))
            if not kind:
                what = f"operation {binding.operation} in phase {binding.phase}"
                raise service.unusable(f"it binds {what}, which is not supported")
            if kind in limits:
                raise service.unusable(f"it has two bindings for {kind}")
            limits[kind] = self._limit(binding, kind)
        if not limits:
            raise service.unusable("its manifest has no bindings")
        self.remote = self.remote._replace(**limits)
        await self.locate()

    def _limit(self, binding: pb.MiddlewareBinding, kind: str) -> Limit:
        service, seconds = self._service, MOST_SECONDS
        if binding.HasField("request_timeout"):
            seconds = binding.request_timeout.ToNanoseconds() / 1e9
        if not LEAST_SECONDS <= seconds <= MOST_SECONDS:
            raise service.unusable(f"its request_timeout for {kind} is not from 10ms to 30s")
        if not binding.max_payload_bytes:
            raise service.unusable(f"its binding for {kind} has no max_payload_bytes")
        size = min(binding.max_payload_bytes, service.max_payload_bytes)
        return Limit(size, min(seconds, service.seconds))

    async def locate(self) -> bool:
        """Finds the `places` to keep sandboxes from. Returns whether they have changed."""
        url = urlsplit(self.remote.endpoint)
        host, port = hosts.normal(url.hostname or ""), url.port or _PORTS[url.scheme]
        before = self.places
        with contextlib.suppress(OSError):
            rows = await asyncio.get_running_loop().getaddrinfo(host, port)
            found = {addresses.parse_address(str(row[4][0])) for row in rows} - {None}
            if any(ip.is_loopback or ip.is_unspecified for ip in found if ip):
                found.update(addresses.HOST_LOOPBACK)
            self.places = [(name, port) for name in sorted({host, *map(str, found)})]
        self.places = self.places or [(host, port)]
        return self.places != before

    async def validate(self, entry: Middleware) -> None:
        service = self._service
        request = pb.ValidateConfigRequest(config=dict(entry.config), middleware_name=service.name)
        if request.config.ByteSize() > MAX_CONFIG_BYTES:
            raise entry_error(entry, "config", f"it is over {MAX_CONFIG_BYTES >> 10} KiB")
        metadata = bearer(token(self._gateway.cipher, service))
        try:
            answer = await self._calls.ValidateConfig(
                request, timeout=service.seconds, metadata=metadata
            )
        except grpc.aio.AioRpcError as error:
            raise Unavailable(
                f"middleware '{service.name}' could not check the policy: {error.code().name}\n"
                "  try again when its service is up"
            ) from None
        if not (answer and answer.valid):
            reason = said(answer.reason) if answer else ""
            message = f"{service.name} refuses it: {reason or 'no reason is given'}"
            raise entry_error(entry, "config", message)
