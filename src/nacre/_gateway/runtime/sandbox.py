"""A running sandbox, through its pid 1's control channel and its supervisor."""

import asyncio
import contextlib
import socket
import weakref
from collections.abc import AsyncIterable, Awaitable, Callable

from nacre._audit.text import one_line
from nacre._channel.link import Link
from nacre._channel.message import ChannelError, Message
from nacre._gateway.runtime import transfers
from nacre._gateway.runtime.folder import Folder, LastOutput, Run
from nacre._gateway.runtime.grants import Grants, compose
from nacre._gateway.runtime.guide import GUIDE_FOLDER, show_guide
from nacre._gateway.runtime.orders import orders_for, variables
from nacre._gateway.runtime.plan import (
    Command,
    Gone,
    NotStarted,
    Plan,
    Refused,
    SandboxError,
    Transferred,
)
from nacre._gateway.runtime.process import Process
from nacre._gateway.runtime.supervision import Supervision
from nacre._policy.compose import default_policy
from nacre._providers.keys import with_placeholders
from nacre._runner import loopback
from nacre._runner.furnish import with_arguments
from nacre._supervisor.orders import Orders
from nacre._supervisor.tripped import forget_trip

_ANSWER_SECONDS = 60.0
_LAST_OUTPUT_SECONDS = 5.0
_ATTACH_AGAIN_SECONDS = 0.2
_QUARANTINED = "the sandbox is quarantined"
# A login shell, less /etc/profile, which would replace the sandbox's PATH.
_LOGINS = {
    "/bin/bash": (
        *("--norc", "-c"),
        "for f in ~/.bash_profile ~/.bash_login ~/.profile; do"
        ' if [ -r "$f" ]; then . "$f"; break; fi; done; exec -- "$@"',
    ),
    "/bin/sh": ("-c", '[ ! -r ~/.profile ] || . ~/.profile; exec "$@"'),
}


class Sandbox:
    def __init__(
        self,
        run: Run,
        folder: Folder,
        supervision: Supervision,
        stop: Callable[[], Awaitable[None]],
    ) -> None:
        self.notes: list[str] = []  # warnings for the user
        self.cut_off = ""  # why the last plan left it with no network
        self.workdir = run.workdir
        self.tty = run.tty
        self.suspended = False
        self.supervision = supervision
        self.stop = stop  # returns when no process is left, and its events are stored
        self._run = run
        self._folder = folder
        self._control: Link | None = None
        self._listening: asyncio.Task[None] | None = None
        self._grants = Grants(default_policy(), [], [], [])
        self._orders = self._closed = Orders(default_policy(), [], run.trust, None, [], [])
        self._environment = run.environment
        self._changing = asyncio.Lock()
        self._viewers: weakref.WeakSet[Process] = weakref.WeakSet()
        self._dialled: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._code: int | None = None
        self._ended = asyncio.Event()
        self._settled = asyncio.Event()  # attached to pid 1, or never again
        supervision.on_trip = self._cut_forwards

    @property
    def quarantined(self) -> bool:
        return self._orders.quarantined or self.supervision.tripped

    async def connect(self) -> bool:
        """Attach to pid 1. Returns whether the main command has been started."""
        started = await self._attach()
        self._listening = asyncio.create_task(self._listen())
        return started

    async def _attach(self) -> bool:
        if self._control:
            self._control.close()
        self._control = self.supervision.attach()
        self._control.send("hello", role="control", token=self._run.tokens["control"])
        async with asyncio.timeout(_ANSWER_SECONDS):  # `wait_for` can swallow a cancellation
            answer = await self._control.next()
        self.suspended = answer.get("suspended", bool)
        self._settled.set()
        return answer.get("started", bool)

    async def begin(self, argv: list[str], plan: Plan, grants: Grants) -> None:
        """Attach, and start the main command. pid 1 holds it until a supervisor has its orders."""
        self._grants, self._environment = grants, variables(plan, grants, self._run, [])
        request = self._request(Command(argv, tty=self.tty), plan.awaited)
        await self.connect()
        answer = await self._ask("main", shell=not plan.command, **request)
        if answer.kind == "failed":
            reason = one_line(answer.get("reason", str))
            raise NotStarted(f"its command did not start: {reason}", answer.get("code", int) & 0xFF)

    async def release(self) -> None:
        """Let go, once those who watch a main process that has ended have all of its output."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_OUTPUT_SECONDS):
                await self._keep_output()
                for viewer in list(self._viewers) if self._code is not None else ():
                    await viewer.over.wait()
        if self._listening:
            self._listening.cancel()
        if self._control:
            self._control.close()
        self._settled.set()
        self._ended.set()
        await self.supervision.release()

    async def _keep_output(self) -> None:
        if self._code is None:
            return
        with contextlib.suppress(SandboxError):
            viewer = await Process.begin(await self._stream("view", stdin=False), owner=False)
            with contextlib.closing(viewer):
                await viewer.over.wait()  # unread until then, so that the size is bounded
                pieces = [piece async for piece in viewer.output()]
            self._folder.keep_output(LastOutput(self.tty, pieces))

    async def wait(self) -> int | None:
        """The main process's exit code, or None if the sandbox ended without one."""
        await self._ended.wait()
        return self._code

    async def update(self, plan: Plan) -> None:
        """Returns when the plan's rules and keys are in force; its files wait for the next start.
        If they cannot be, it raises, and nothing leaves the sandbox until a later plan can."""
        async with self._changing:
            self.cut_off = ""
            if plan.quarantined:
                await self._push(self._closed._replace(quarantined=True))
                return self._cut_forwards()
            try:
                await self.put_in_force(plan, await asyncio.to_thread(compose, plan))
            except Gone:
                raise
            except Exception as error:
                await self._push(self._closed)
                self.cut_off = str(error)
                raise

    async def put_in_force(self, plan: Plan, grants: Grants) -> None:
        notes = list(grants.notes)
        environment = variables(plan, grants, self._run, notes)
        with contextlib.suppress(OSError):  # a full disk must not keep a policy from applying
            show_guide(f"{self._folder.path}/{GUIDE_FOLDER}", bool(plan.advisor))
        await self._push(orders_for(plan, grants, self._run))
        self._grants, self._environment = grants, environment
        self.notes += [note for note in notes + self.supervision.notes if note not in self.notes]

    async def lift(self) -> None:
        """End a tripwire's quarantine, if one was in force when the last plan took effect."""
        async with self._changing:
            if trip := self.supervision.trip:
                forget_trip(self._folder.path, trip)
                await self._push(self._orders._replace(lifted=trip))

    def _cut_forwards(self) -> None:
        for sock in list(self._dialled):
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)

    async def suspend(self) -> None:
        """Freeze its processes, and cut its connections."""
        async with self._changing:
            await self._ask("suspend", on=True)
            self.suspended = True
            await self._push(self._orders)

    async def resume(self) -> None:
        async with self._changing:
            self.suspended = False
            await self._push(self._orders)
            await self._ask("suspend", on=False)

    async def exec(self, command: Command) -> Process:
        if command.login and (shell := self._run.shell):
            command = command._replace(argv=(shell, *_LOGINS[shell], "nacre", *command.argv))
        return await Process.begin(
            await self._use("exec", **self._request(command)), seconds=command.timeout
        )

    async def attach(self, stdin: bool = True) -> Process:
        """To the main process: its last output, then what it writes from now on."""
        if stdin and self.quarantined:
            raise Refused(_QUARANTINED)
        process = await Process.begin(await self._stream("view", stdin=stdin), owner=stdin)
        self._viewers.add(process)
        return process

    async def upload(
        self, target: str, tar: AsyncIterable[bytes], single_file: bool = False
    ) -> Transferred:
        """Into the folder `target`. A `single_file` is placed as `cp` would place it."""
        return await transfers.upload(await self._transfer("upload", target, single_file), tar)

    async def download(self, source: str, write: Callable[[bytes], Awaitable[None]]) -> Transferred:
        return await transfers.download(await self._transfer("download", source, False), write)

    async def dial(self, port: int) -> socket.socket:
        """A connection to a server on the sandbox's loopback."""

        async def ask(address: str) -> Message:
            with contextlib.closing(await self._use("dial", address=address, port=port)) as stream:
                return await stream.next()

        try:
            sock = await loopback.dial(ask) if 0 < port < 65536 else None
        except ChannelError:
            raise Gone("the sandbox has ended") from None
        if not sock:
            raise Refused(f"nothing in the sandbox listens on port {port}")
        self._dialled.add(sock)
        return sock

    async def _transfer(self, kind: str, path: str, single_file: bool) -> Process:
        if "\0" in path:
            raise Refused("a path cannot hold a NUL")
        if path.partition("/")[0] == "~":  # no shell has seen it
            path = self._environment["HOME"] + path[1:]
        request = self._request(Command([kind]))
        return await Process.begin(
            await self._use(kind, path=path or ".", single=single_file, **request)
        )

    def _request(self, command: Command, awaited: bool = False) -> dict[str, object]:
        keys = self._grants.keys
        env = ({"TERM": "xterm"} if command.tty else {}) | self._environment
        env |= {name: with_placeholders(text, keys) for name, text in command.environment.items()}
        if not command.argv or not command.argv[0]:
            raise Refused("the command is empty")
        if any("\0" in text for text in (*command.argv, *env, *env.values(), command.workdir)):
            raise Refused("a command, its folder and its variables cannot hold a NUL")
        if any(not name or "=" in name for name in env):
            raise Refused("a variable's name cannot be empty, or hold '='")
        cwd = command.workdir or self.workdir
        cwd = cwd if cwd.startswith("/") else f"{self.workdir}/{cwd}"
        argv = [with_placeholders(word, keys) for word in command.argv]
        return {
            "argv": with_arguments(argv, self._grants.profiles),
            "env": env | {"PWD": cwd},
            "cwd": cwd,
            "size": [min(max(count, 0), 0xFFFF) for count in command.size] if command.tty else [],
            "timeout": max(float(command.timeout), 0.0),
            "awaited": awaited,
            "ignored_signals": [],
        }

    async def _push(self, orders: Orders) -> None:
        self._orders = orders
        await self.supervision.push(orders._replace(suspended=self.suspended))

    async def _use(self, kind: str, **fields: object) -> Link:
        if self.quarantined and kind != "download":
            raise Refused(_QUARANTINED)
        if self.suspended and not self.quarantined:
            raise Refused("the sandbox is suspended")
        return await self._stream(kind, **fields)

    async def _stream(self, kind: str, **fields: object) -> Link:
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                await self._settled.wait()
        except TimeoutError:
            raise SandboxError("the sandbox cannot be reached until its supervisor is") from None
        if not self._control or self._control.closed:
            raise Gone("the sandbox has ended")
        try:
            return self._control.open_stream(kind, **fields)
        except ChannelError as error:
            raise Refused(str(error)) from None

    async def _ask(self, kind: str, **fields: object) -> Message:
        with contextlib.closing(await self._stream(kind, **fields)) as stream:
            try:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    with contextlib.closing(await stream.next()) as answer:
                        return answer
            except ChannelError:
                raise Gone("the sandbox has ended") from None
            except TimeoutError:
                raise SandboxError("the sandbox does not answer") from None

    async def _listen(self) -> None:
        while control := self._control:
            with contextlib.closing(control), contextlib.suppress(ChannelError):
                while True:
                    with contextlib.closing(await control.next()) as message:
                        self._code = message.get("code", int) & 0xFF
                    self._ended.set()
            self._settled.clear()
            self._control = None
            while not self._settled.is_set() and await self.supervision.mended():
                try:
                    await self._attach()
                except (ChannelError, TimeoutError):
                    await asyncio.sleep(_ATTACH_AGAIN_SECONDS)
        self._settled.set()
        self._ended.set()
