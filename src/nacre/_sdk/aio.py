"""The SDK for asyncio: the same methods, awaited.

Each runs the blocking one on a thread of its own, so any number can wait at once, in any number
of event loops. Cancelling a task ends the stream or command that it awaits, lets any other call
finish, and only then raises.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import threading
from collections.abc import Callable, Coroutine, Mapping, Sequence
from functools import partial, wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from nacre._sdk.client import Client
from nacre._sdk.connection import Token
from nacre._sdk.documents import Source
from nacre._sdk.process import Process
from nacre._sdk.sandbox import Path, Sandbox
from nacre._sdk.streams import Stream, on_cancel
from nacre._sdk.values import Event, Output

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")


async def _on_thread(work: Callable[[], T], undo: Callable[[T], object] | None = None) -> T:
    """`undo` gets a result that came too late for a cancelled task."""
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
    cancels: set[Callable[[], None]] = set()
    cancelled = threading.Event()

    def register(cancel: Callable[[], None]) -> None:
        cancels.add(cancel)
        if cancelled.is_set():
            cancel()

    def run() -> None:
        on_cancel.set(register)
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    waiting = asyncio.wrap_future(outcome)
    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=[run], name="nacre-call", daemon=True).start()
    try:
        await asyncio.wait([waiting])
    except asyncio.CancelledError:
        cancelled.set()
        for cancel in cancels.copy():
            cancel()
        with contextlib.suppress(Exception):
            result = await asyncio.shield(waiting)
            if undo:
                await _on_thread(partial(undo, result))
        raise
    return waiting.result()


def _awaited(
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(self: Any, /, *args: P.args, **options: P.kwargs) -> T:
        return await _on_thread(partial(method, self._blocking, *args, **options))

    return call


def _opened(
    method: Callable[Concatenate[Any, P], Stream[Any]], wrap: Callable[[Any], R]
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]:
    @wraps(method)
    async def call(self: Any, /, *args: P.args, **options: P.kwargs) -> R:
        work = partial(method, self._blocking, *args, **options)
        return wrap(await _on_thread(work, Stream.close))

    return call


class AsyncStream(Generic[T]):
    def __init__(self, stream: Stream[T]) -> None:
        self._blocking = stream

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        if (item := await _on_thread(lambda: next(self._blocking, None))) is None:
            raise StopAsyncIteration
        return item

    async def close(self) -> None:
        self._blocking.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncProcess(AsyncStream[Output]):
    write = _awaited(Process.write)
    close_stdin = _awaited(Process.close_stdin)
    resize = _awaited(Process.resize)
    signal = _awaited(Process.signal)
    wait = _awaited(Process.wait)


class AsyncClient:
    def __init__(
        self,
        gateway: str | None = None,
        *,
        workspace: str | None = None,
        token: Token | None = None,
        environ: Mapping[str, str] | None = None,
    ) -> None:
        self._blocking = Client(gateway, workspace=workspace, token=token, environ=environ)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    close = _awaited(Client.close)
    sandboxes = _awaited(Client.sandboxes)
    providers = _awaited(Client.providers)
    create_provider = _awaited(Client.create_provider)
    update_provider = _awaited(Client.update_provider)
    delete_provider = _awaited(Client.delete_provider)
    import_profile = _awaited(Client.import_profile)
    set_boundary = _awaited(Client.set_boundary)
    boundary = _awaited(Client.boundary)
    delete_boundary = _awaited(Client.delete_boundary)
    proposals = _awaited(Client.proposals)
    approve = _awaited(Client.approve)
    reject = _awaited(Client.reject)


class AsyncSandbox:
    def __init__(
        self,
        name: str = "",
        *,
        policy: Source | None = None,
        providers: Sequence[str] = (),
        command: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        workdir: Path | None = None,
        labels: Mapping[str, str] | None = None,
        template: str = "",
        parent: str = "",
        approval_mode: str = "",
        driver: str = "",
        image: Path = "",
        gpu: bool = False,
        client: AsyncClient | None = None,
    ) -> None:
        self._blocking = Sandbox(
            name,
            policy=policy,
            providers=providers,
            command=command,
            env=env,
            workdir=workdir,
            labels=labels,
            template=template,
            parent=parent,
            approval_mode=approval_mode,
            driver=driver,
            image=image,
            gpu=gpu,
            client=client._blocking if client else None,
        )

    @property
    def name(self) -> str:
        return self._blocking.name

    async def __aenter__(self) -> Self:
        await _on_thread(self._blocking.__enter__, Sandbox.__exit__)
        return self

    async def __aexit__(self, *_: object) -> None:
        await _on_thread(self._blocking.__exit__)

    create = _awaited(Sandbox.create)
    info = _awaited(Sandbox.info)
    stop = _awaited(Sandbox.stop)
    start = _awaited(Sandbox.start)
    suspend = _awaited(Sandbox.suspend)
    resume = _awaited(Sandbox.resume)
    quarantine = _awaited(Sandbox.quarantine)
    release = _awaited(Sandbox.release)
    delete = _awaited(Sandbox.delete)
    exec = _awaited(Sandbox.exec)
    spawn = _opened(Sandbox.spawn, AsyncProcess)
    upload = _awaited(Sandbox.upload)
    download = _awaited(Sandbox.download)
    policy = _awaited(Sandbox.policy)
    set_policy = _awaited(Sandbox.set_policy)
    attach_provider = _awaited(Sandbox.attach_provider)
    detach_provider = _awaited(Sandbox.detach_provider)
    events = _opened(Sandbox.events, AsyncStream[Event])
