"""Calls about the gateway itself, and about its caller."""

import os

from nacre import __version__
from nacre._api import pb
from nacre._gateway.errors import Denied
from nacre._gateway.oidc.config import ADMIN_ROLE
from nacre._gateway.rpc import Call, Routes
from nacre._gateway.sandboxes.record import SandboxRecord

_PUSH_SECONDS = 10


async def health(call: Call, request: pb.HealthRequest) -> pb.HealthResponse:
    return pb.HealthResponse(status=pb.SERVICE_STATUS_HEALTHY, version=__version__)


async def whoami(call: Call, request: pb.GetCurrentUserRequest) -> pb.GetCurrentUserResponse:
    caller = call.caller
    roles = list(caller.roles)
    if caller.standing == "admin" and caller.provider != "oidc" and ADMIN_ROLE not in roles:
        roles.append(ADMIN_ROLE)  # which the socket, or a certificate with no role, makes it
    return pb.GetCurrentUserResponse(
        subject=caller.subject,
        display_name=caller.display_name or caller.subject,
        roles=roles,
        scopes=caller.scopes,
        identity_provider=caller.provider,
    )


async def info(call: Call, request: pb.GetGatewayInfoRequest) -> pb.GetGatewayInfoResponse:
    name = call.gateway.config.driver
    able = pb.ComputeDriverCapabilities(driver_name=name, driver_version=__version__)
    able.resource_capabilities.cpu.limit_supported = True
    able.resource_capabilities.memory.limit_supported = True
    return pb.GetGatewayInfoResponse(
        status=pb.SERVICE_STATUS_HEALTHY,
        gateway_version=__version__,
        compute_drivers=[pb.ComputeDriverInfo(name=name, capabilities=able)],
    )


async def describe(call: Call, request: pb.DescribeGatewayRequest) -> pb.DescribeGatewayResponse:
    _require_local(call, "ask about the gateway's process")
    return pb.DescribeGatewayResponse(pid=os.getpid())


async def shutdown(call: Call, request: pb.ShutdownGatewayRequest) -> pb.ShutdownGatewayResponse:
    _require_local(call, "stop the gateway")
    call.gateway.stopping.set()
    return pb.ShutdownGatewayResponse(pid=os.getpid())


async def open_loopback(
    call: Call, request: pb.OpenLoopbackListenerRequest
) -> pb.OpenLoopbackListenerResponse:
    _require_local(call, "open a listener")
    gateway = call.gateway
    address = await gateway.listeners.open_loopback()
    everyone = await gateway.store.all(SandboxRecord, None)
    await gateway.sandboxes.push(everyone).wait(_PUSH_SECONDS)  # one more port is closed to them
    authority = gateway.listeners.authority("loopback")
    client = authority.client(call.caller.subject)
    return pb.OpenLoopbackListenerResponse(
        endpoint=f"https://{address}",
        ca_certificate=authority.certificate,
        client_certificate=client.certificate,
        client_key=client.key,
    )


def _require_local(call: Call, what: str) -> None:
    if not call.caller.local:
        raise Denied(f"only the gateway's own user can {what}, through its Unix socket")


ROUTES: Routes = {
    "Health": health,
    "GetCurrentUser": whoami,
    "GetGatewayInfo": info,
    "DescribeGateway": describe,
    "ShutdownGateway": shutdown,
    "OpenLoopbackListener": open_loopback,
}
