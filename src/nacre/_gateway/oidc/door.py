"""Asks for a token before a call's request is read, so that a stranger cannot fill the memory."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import grpc

from nacre._api import pb
from nacre._api.methods import METHODS
from nacre._gateway.about import health
from nacre._gateway.errors import Refusal, Unauthenticated
from nacre._gateway.oidc.tokens import Tokens
from nacre._gateway.rpc import Call, Caller, status_of

if TYPE_CHECKING:
    from nacre._gateway.state import Gateway

_NAMES = {method.path: method.descriptor.name for method in METHODS.values()}
_MISSING = "missing authorization header"
_ADVICE = "\n  this gateway uses single sign-on: register it with `nacre gateway add --oidc-issuer`"


class Door(grpc.aio.ServerInterceptor):
    def __init__(self, gateway: "Gateway", tokens: Tokens) -> None:
        self._gateway, self._tokens = gateway, tokens

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], details: grpc.HandlerCallDetails
    ) -> Any:
        name = _NAMES.get(details.method, "unknown")
        if name == "Health":
            write = pb.HealthResponse.SerializeToString
            return grpc.stream_unary_rpc_method_handler(self._health, None, write)
        try:
            await self._tokens.caller(_bearer(details.invocation_metadata))
        except Refusal as error:
            code, reason = status_of(error)
        else:
            return await continuation(details)

        async def refuse(_: object, context: "grpc.aio.ServicerContext[Any, Any]") -> None:
            self._gateway.tally.calls[name, code.name] += 1
            with contextlib.suppress(Refusal):  # a stranger hears nothing of the database
                await self._gateway.listeners.logons.rejected(context.peer(), "oidc", name, reason)
            await context.abort(code, reason + _ADVICE * (reason == _MISSING))

        return grpc.stream_stream_rpc_method_handler(refuse)

    async def authenticate(self, context: "grpc.aio.ServicerContext[Any, Any]") -> Caller:
        token = _bearer(context.invocation_metadata())
        caller = await self._tokens.caller(token)
        await self._gateway.listeners.logons.accepted(caller, token.encode(), context.peer())
        return caller

    async def _health(self, _: object, context: object) -> pb.HealthResponse:
        return await health(Call(self._gateway, Caller("", local=False)), pb.HealthRequest())


def _bearer(metadata: Any) -> str:
    headers = [value for name, value in metadata or () if name == "authorization"]
    if not headers:
        raise Unauthenticated(_MISSING)
    scheme, _, token = headers[0].partition(" ")
    if len(headers) > 1 or scheme.lower() != "bearer":
        raise Unauthenticated("a call needs one authorization header, with a bearer token")
    return str(token).strip()
