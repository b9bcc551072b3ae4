"""Turns handlers into gRPC services. Every call passes through here, and is authenticated."""

import asyncio
import contextlib
import logging
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from urllib.parse import quote

import grpc

from nacre._api import pb
from nacre._api.methods import METHODS, Method
from nacre._gateway.errors import NotSupported, Refusal
from nacre._gateway.runtime import SandboxError
from nacre._policy.model import PolicyError

if TYPE_CHECKING:
    from nacre._gateway.state import Gateway

_MAX_DETAILS = 7000  # once percent-encoded: clients drop a reply with over 8 KiB of metadata
_PLAIN = "".join(chr(code) for code in range(0x20, 0x7F) if chr(code) != "%")

log = logging.getLogger(__name__)


class Caller(NamedTuple):
    subject: str
    local: bool  # on the Unix socket, and so the gateway's own user
    standing: Literal["admin", "user", "none"] = "none"  # on the platform, before any membership
    provider: Literal["unix", "mtls", "oidc"] = "mtls"
    display_name: str = ""
    roles: tuple[str, ...] = ()  # as the identity provider names them
    scopes: tuple[str, ...] | None = None  # None: scopes are not checked
    expires: float = 0  # when its credential does, in seconds since 1970; 0 for never
    exported: bool = False  # on the loopback listener, with a certificate of our own user's

    @property
    def guest(self) -> bool:
        """Anyone but the gateway's own user."""
        return not (self.local or self.exported)


class Call(NamedTuple):
    gateway: "Gateway"
    caller: Caller
    traceparent: str = ""


# A handler takes a request, or an async iterator of them. For a stream, it is an async generator.
Handler = Callable[[Call, Any], Any]
Routes = Mapping[str, Handler]
Authenticate = Callable[["grpc.aio.ServicerContext[Any, Any]"], Awaitable[Caller]]


class Tally:
    def __init__(self) -> None:
        self.calls: Counter[tuple[str, str]] = Counter()  # by method and status
        self.seconds: defaultdict[str, float] = defaultdict(float)


class Dispatcher(grpc.GenericRpcHandler):
    def __init__(self, gateway: "Gateway", routes: Routes, authenticate: Authenticate) -> None:
        self._gateway = gateway
        self._authenticate = authenticate
        self._handlers = {
            METHODS[name].path: self._wrap(METHODS[name], handler)
            for name, handler in routes.items()
        }

    def service(self, details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any]":
        async def unknown(_: object, context: "grpc.aio.ServicerContext[Any, Any]") -> None:
            await context.abort(*status_of(NotSupported(details.method.rpartition("/")[2])))

        return self._handlers.get(details.method) or grpc.stream_stream_rpc_method_handler(unknown)

    def _wrap(self, method: Method, handler: Handler) -> Any:
        name, tally = method.descriptor.name, self._gateway.tally

        async def serve(request: Any, context: "grpc.aio.ServicerContext[Any, Any]") -> Any:
            code, began = grpc.StatusCode.CANCELLED, time.monotonic()
            try:
                parent = dict(context.invocation_metadata() or ()).get("traceparent", "")
                call = Call(self._gateway, await self._authenticate(context), str(parent))
                reply = await self._answer(method, handler(call, _checked(request)), context)
                code = grpc.StatusCode.OK
                return reply
            except Exception as error:
                if not context.done():
                    code, details = status_of(error)
                    await context.abort(code, details)
            finally:
                tally.calls[name, code.name] += 1
                tally.seconds[name] += time.monotonic() - began

        make = getattr(grpc, f"{method.kind}_rpc_method_handler")
        return make(serve, method.request.FromString, method.response.SerializeToString)

    async def _answer(
        self, method: Method, work: Any, context: "grpc.aio.ServicerContext[Any, Any]"
    ) -> Any:
        if method.descriptor.server_streaming:
            async with contextlib.aclosing(work) as replies:
                async for reply in replies:
                    await context.write(reply)
            return None
        if method.descriptor.client_streaming:
            return await work
        # A caller who leaves must not stop a change between its commit and its effect.
        return await asyncio.shield(self._gateway.spawn(work))


def _checked(request: pb.Message | AsyncIterator[pb.Message]) -> object:
    if getattr(request, "request_id", ""):
        raise NotSupported("request_id")
    return request


def status_of(error: Exception) -> tuple[grpc.StatusCode, str]:
    match error:
        case Refusal():
            code = error.code
        case PolicyError():
            code = grpc.StatusCode.INVALID_ARGUMENT
        case SandboxError():
            code = grpc.StatusCode.FAILED_PRECONDITION
        case _:
            log.error("a call failed", exc_info=error)
            return grpc.StatusCode.INTERNAL, "a fault in the gateway: its log has the details"
    text = str(error).encode(errors="backslashreplace").decode()
    while len(quote(text, _PLAIN)) > _MAX_DETAILS:
        text = text[: min(len(text), _MAX_DETAILS) * 9 // 10] + "..."
    return code, text
