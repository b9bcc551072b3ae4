"""Holds every call to its row of the table, whether it comes by gRPC or from the console."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

from nacre._api.methods import METHODS
from nacre._gateway.access.table import ROWS, Need, Role, need_of
from nacre._gateway.errors import Denied, Unauthenticated
from nacre._gateway.rpc import Call, Handler
from nacre._gateway.sandboxes.streams import Send, sent
from nacre._policy.report import quoted

OVERSTAY_SECONDS = 12 * 3600  # of an open stream, once its token or certificate has expired
_ALL_SCOPES = "openshell:all"


def guarded(name: str, handler: Handler) -> Handler:
    if name not in ROWS:
        raise LookupError(f"{name} has no row in the table of who may call what")
    method = METHODS[name]

    async def unary(call: Call, request: Any) -> Any:
        async with admitted(call, name, need := need_of(name, request)):
            if need.workspace and any(scope.endswith(":write") for scope in need.scopes):
                with call.gateway.workspaces.changing(need.workspace):
                    return await handler(call, request)
            return await handler(call, request)

    async def replies(call: Call, request: Any) -> AsyncGenerator[Any, None]:
        if method.descriptor.server_streaming:
            async with contextlib.aclosing(handler(call, request)) as stream:
                async for reply in stream:
                    yield reply
        else:
            yield await handler(call, request)

    async def stream(call: Call, request: Any) -> AsyncGenerator[Any, None]:
        first = request
        if method.descriptor.client_streaming:
            first = await anext(request, method.request())
            request = _again(first, request)
        async with admitted(call, name, need := need_of(name, first)):
            answers = replies(call, request)
            if call.caller.guest:
                answers = _while_allowed(call, need.workspace, answers)
            async with contextlib.aclosing(answers):
                async for reply in answers:
                    yield reply

    async def one_reply(call: Call, requests: Any) -> Any:
        (reply,) = [reply async for reply in stream(call, requests)]
        return reply

    return {"unary_unary": unary, "stream_unary": one_reply}.get(method.kind, stream)


@contextlib.asynccontextmanager
async def admitted(call: Call, what: str, need: Need) -> AsyncIterator[None]:
    """Permission comes before existence. A denial is recorded, also one from the work inside."""
    workspaces = call.gateway.workspaces
    try:
        if why := refusal(call, what, need):
            raise Denied(why) if call.caller.subject else Unauthenticated(why)
        if need.workspace:
            workspaces.get(need.workspace)
            await call.gateway.tenancy.use(call.caller, need.workspace, need.sandbox)
        yield
    except Denied as denial:
        await workspaces.denials.record(call.caller.subject, what, need.workspace, str(denial))
        raise


def may(call: Call, method: str, workspace: str) -> bool:
    """For what to offer in a workspace. Nothing is recorded."""
    role, scope = ROWS[method]
    return not refusal(call, method, Need(role, (scope,) if scope else (), workspace))


def refusal(call: Call, what: str, need: Need) -> str:
    """Why the caller may not, in words that are the same whether or not the workspace exists."""
    caller, where = call.caller, f"workspace {quoted(need.workspace)}"
    role = call.gateway.workspaces.role(caller, need.workspace)
    if role >= need.role:
        if caller.scopes is None or _ALL_SCOPES in caller.scopes:
            return ""
        lacking = " and ".join(scope for scope in need.scopes if scope not in caller.scopes)
        return lacking and f"{what} needs a token with the scope {lacking}"
    if role == Role.STRANGER:
        return "missing authorization header"
    if role == Role.SIGNED_IN:
        oidc = call.gateway.config.oidc
        fix = (
            f"\n  the token needs {oidc.user_role} in its claim {oidc.roles_claim}" if oidc else ""
        )
        return f"{quoted(caller.subject)} is signed in, but has no role on this gateway{fix}"
    if need.role == Role.PLATFORM:
        wide = ROWS.get(what, (need.role,))[0] < need.role and not need.workspace
        return f"this {what} needs a platform admin" + ", as it is not in one workspace" * wide
    if role == Role.USER:
        return (
            f"{quoted(caller.subject)} is not a member of {where}\n"
            "  `nacre workspace list` shows yours, and --workspace chooses one"
        )
    return f"this {what} needs an admin of {where}"


async def _again(first: Any, rest: AsyncIterator[Any]) -> AsyncIterator[Any]:
    yield first
    async for message in rest:
        yield message


def _while_allowed(
    call: Call, workspace: str, answers: AsyncGenerator[Any, None]
) -> AsyncGenerator[Any, None]:
    """The work gets a task of its own, so that it ends even if the caller has stopped reading."""

    async def pass_on(send: Send[Any]) -> None:
        async with contextlib.aclosing(answers):
            async for reply in answers:
                await send(reply)

    async def expiry(_: object) -> None:
        await asyncio.sleep(call.caller.expires + OVERSTAY_SECONDS - time.time())
        raise Unauthenticated("the sign-in that opened this stream expired long ago: open it again")

    async def removal(_: object) -> None:
        if call.caller.standing != "admin":
            await call.gateway.workspaces.removal(call.caller, workspace)

    return sent(pass_on, expiry, removal)
