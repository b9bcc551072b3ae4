"""The console's web server. `own` and `team` each add a listener, and a way to sign in."""

import abc
import asyncio
import contextlib
import json
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, get_type_hints

import msgspec
import uvicorn
from grpc import StatusCode
from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Message, Receive, Scope, Send

from nacre._gateway.config import Address
from nacre._gateway.console import decisions, lab, views
from nacre._gateway.console.calls import Visit
from nacre._gateway.console.logins import LOGIN_SECONDS, Login, Logins
from nacre._gateway.rpc import Call, status_of
from nacre._gateway.store import DEFAULT_WORKSPACE

if TYPE_CHECKING:
    from nacre._gateway.state import Gateway

T = TypeVar("T")
Answer = Callable[[Request], Awaitable[Response]]

VIEWS = views.VIEWS | lab.VIEWS
KEY_HEADER = "nacre-key"
WORKSPACE_HEADER = "nacre-workspace"
MAX_BODY_BYTES = 2 << 20

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"  # no text can become markup
    ),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}
_STATUSES = {
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.ABORTED: 409,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.INTERNAL: 500,
    StatusCode.UNIMPLEMENTED: 501,
    StatusCode.UNAVAILABLE: 503,
}


class _Server(uvicorn.Server):
    """A guest in the gateway's loop: it takes no signals, and does not wake to poll."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.closing = asyncio.Event()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def main_loop(self) -> None:
        await self.closing.wait()


class Site(abc.ABC):
    cookie = "nacre_console"

    def __init__(
        self, gateway: "Gateway", listener: socket.socket, origins: list[str], pem: str = ""
    ) -> None:
        """`pem` is the path of a key and its certificate, for HTTPS."""
        self.gateway, self.origins, self._secure = gateway, origins, bool(pem)
        self.logins = Logins()
        answers = self.answers().items()
        routes = [Route(f"/api/{name}", _refusing(f), methods=["POST"]) for name, f in answers]
        files = StaticFiles(directory=Path(__file__).with_name("static"), html=True)
        self._app = Starlette(routes=[*routes, Mount("/", files)])
        config = uvicorn.Config(
            self._guarded,
            interface="asgi3",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            log_config=None,
            log_level="error",
            limit_concurrency=1024,
            timeout_graceful_shutdown=1,
            ssl_certfile=pem or None,
        )
        config.load()
        self._server = _Server(config)
        self._serving = gateway.spawn(self._server.serve([listener]))

    @abc.abstractmethod
    async def admit(self, request: Request) -> Login: ...

    async def renew(self, login: Login) -> None:
        """For one whose token has expired."""
        login.ended.set()

    async def dismiss(self, login: Login) -> None:  # noqa: B027
        """For one that has signed out."""

    def answers(self) -> dict[str, Answer]:
        found = {name: self._view(view) for name, view in VIEWS.items()}
        return found | {"login": self._login, "logout": self._logout, "decisions": self._decisions}

    def set_cookie(self, response: Response, name: str, value: str, seconds: int) -> None:
        path = "/" if self._secure else "/api"  # `__Host-` needs the former
        response.set_cookie(
            name, value, seconds, path=path, secure=self._secure, httponly=True, samesite="strict"
        )

    async def close(self) -> None:
        self.logins.end_all()
        self._server.closing.set()
        await self._serving

    async def _guarded(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Files are the same for everyone. All else is a POST, which says where it comes from."""

        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        headers = Headers(scope=scope)
        own = f"{scope['scheme']}://{','.join(headers.getlist('host'))}"
        origins = ([own], *([[]] if scope["method"] in ("GET", "HEAD") else []))
        answer: Callable[[Scope, Receive, Send], Awaitable[None]] = self._app
        if own not in self.origins:
            answer = PlainTextResponse("Open the link that `nacre console` prints.\n", 421)
        elif headers.getlist("origin") not in origins:
            answer = PlainTextResponse("Only the console's own page may ask this.\n", 403)
        await answer(scope, receive, marked)

    def _found(self, request: Request) -> Login:
        cookie, key = request.cookies.get(self.cookie, ""), request.headers.get(KEY_HEADER, "")
        if login := self.logins.find(cookie, key):
            return login
        raise HTTPException(401, "you are not signed in")

    async def _signed_in(self, request: Request) -> tuple[Login, Visit]:
        if not (login := self._found(request)).valid:
            await asyncio.shield(self.gateway.spawn(self.renew(login)))  # or its token is lost
            login = self._found(request)
        workspace = request.headers.get(WORKSPACE_HEADER) or DEFAULT_WORKSPACE
        return login, Visit(Call(self.gateway, login.caller), workspace)

    async def _login(self, request: Request) -> Response:
        login, what = await self.admit(request), "signed in to the console "
        logons = self.gateway.listeners.logons
        await logons.accepted(login.caller, login.key.encode(), peer_of(request), what)
        response = json_reply({"key": login.key})
        self.set_cookie(response, self.cookie, login.cookie, LOGIN_SECONDS)
        return response

    async def _logout(self, request: Request) -> Response:
        (login := self._found(request)).ended.set()
        await self.dismiss(login)
        response = json_reply({})
        self.set_cookie(response, self.cookie, "", 0)
        return response

    async def _decisions(self, request: Request) -> Response:
        login, visit = await self._signed_in(request)
        wanted = await body_of(request, decisions.Wanted)
        await visit.invoke("ListSandboxes", page_size=1)  # to refuse before the reply begins

        async def lines() -> AsyncIterator[str]:
            async with contextlib.aclosing(decisions.follow(visit, login, wanted)) as stream:
                async for batch in stream:
                    yield f"{json.dumps(batch)}\n"

        return StreamingResponse(lines(), media_type="application/x-ndjson")

    def _view(self, view: views.View) -> Answer:
        kind = get_type_hints(view)["asked"]

        async def answer(request: Request) -> Response:
            _, visit = await self._signed_in(request)
            return json_reply(await view(visit, await body_of(request, kind)))

        return answer


def _refusing(answer: Answer) -> Answer:
    async def endpoint(request: Request) -> Response:
        try:
            return await answer(request)
        except HTTPException as error:
            return json_reply({"error": error.detail}, error.status_code)
        except Exception as error:
            code, text = status_of(error)
            return json_reply({"error": text}, _STATUSES.get(code, 400))

    return endpoint


def json_reply(value: Any, status: int = 200) -> Response:
    return Response(json.dumps(value), status, media_type="application/json")


async def body_of(request: Request, kind: type[T], limit: int = MAX_BODY_BYTES) -> T:
    body = bytearray()
    try:
        async for piece in request.stream():
            body += piece
            if len(body) > limit:
                raise HTTPException(413, f"the request is over {limit} bytes")
        return msgspec.json.decode(body, type=kind)
    except (ValueError, RecursionError, ClientDisconnect) as error:
        raise HTTPException(400, f"the request cannot be read: {error}") from None


def peer_of(request: Request) -> str:
    return str(Address(*request.scope["client"]))
