"""The launcher's work on an engine that shares no file or socket with this machine.

    gateway ── attach socket ──── launcher ══ attach stream ══ steward ──────┐ sockets in
    stand-in ── second listener ──┘      └═══ attach stream ══ supervisor ── pid 1   a volume

Each of the three is a container. The steward and a supervisor end with their streams, and pid 1
with the steward, and then the engine removes them: so it is if the launcher is killed, or cut off.
"""

import contextlib
import os
import select
import signal
import socket
import threading

from nacre._channel.local import Channel
from nacre._channel.message import ChannelError, Message
from nacre._drivers import outpost
from nacre._drivers.container import request, steward, volumes
from nacre._drivers.container.attach import attach
from nacre._drivers.container.identity import OUTPOST_ID, Identity
from nacre._drivers.container.plan import Plan
from nacre._drivers.container.stage import Stage, remove
from nacre._drivers.spec import DriverError
from nacre._sandbox.linux import close_from

_SUPERVISOR = "nacre._supervisor.elsewhere"
_ATTACH = f"{steward.STAGE}/{steward.ATTACH}"
_FIRST_SECONDS = 120.0
_LAST_EVENTS_SECONDS = 10.0


def launch(channel: Channel, layout: Message, terms: Message, stage: Stage) -> None:
    """Returns when the sandbox has ended or is to end. SIGTERM must be blocked."""
    listener, stand_ins = layout.take_fd(), socket.socket(fileno=layout.take_fd())
    process = _stand_for_pid_1()
    threading.Thread(target=_end_on_sigterm, args=[process], daemon=True).start()
    supervisors = _Supervisors(stage, terms, stand_ins)
    try:
        with contextlib.closing(_build(layout, terms, stage, listener, supervisors)) as line:
            channel.send("built", [process])
            channel.close()
            stage.sweep()
            select.select([process, line.fileno()], [], [])
        _kill(process)
        supervisors.await_last_events()
    finally:
        supervisors.close()


def _stand_for_pid_1() -> int:
    """The pidfd of a process that the gateway kills to end the sandbox. It ends with us."""
    ended, _alive = os.pipe()
    if (child := os.fork()) == 0:
        os.dup2(ended, 0)
        close_from(3)
        os.read(0, 1)
        os._exit(0)
    os.close(ended)
    return os.pidfd_open(child)


def _end_on_sigterm(process: int) -> None:
    signal.sigwait([signal.SIGTERM])
    _kill(process)


def _kill(process: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        signal.pidfd_send_signal(process, signal.SIGKILL)


def _build(
    layout: Message, terms: Message, stage: Stage, listener: int, supervisors: "_Supervisors"
) -> Channel:
    """Gives the channel to the steward."""
    engine, name = stage.engine, f"{stage.name}-steward"
    who = Identity(layout.get("uid", int), layout.get("gid", int), os.geteuid())
    if OUTPOST_ID in who[:2]:
        raise DriverError(f"on a distant engine, the id {OUTPOST_ID} is the supervisor's")
    plan = Plan(layout, terms, stage, who)
    kept = volumes.kept_volume(engine, terms.get("layer", str))
    mounts = [
        {"Type": "volume", "Target": steward.STAGE},
        {"Type": "volume", "Target": volumes.KEPT, "Source": kept},
    ]
    words = steward.__name__, f"{_ATTACH}/socket"
    request.create_outpost(stage, terms, name, words, mounts, "none")
    there = volumes.transplant(stage, plan, who, name)
    wire, (line, theirs) = _start(stage, name), Channel.pair()
    threading.Thread(target=outpost.carry, args=[wire, theirs.detach()], daemon=True).start()
    line.send("prepare", [listener])
    os.close(listener)
    supervisors.serve(f"{there}/{steward.ATTACH}")
    _expect(line, "prepared")
    request.create(stage, terms, plan, who, layout.get("hostname", str))
    engine.call("POST", f"/containers/{stage.name}/start")
    line.send("orders", **plan.orders(layout, 0o022, []))
    _expect(line, "built")
    supervisors.check()
    return line


def _start(stage: Stage, name: str) -> int:
    """Gives the outpost's wire."""
    engine = stage.engine
    with attach(engine, name) as wire:
        try:
            engine.call("POST", f"/containers/{name}/start")
            outpost.await_greeting(wire)
        except DriverError as error:
            raise DriverError(
                f"NACRE_SUPERVISOR_IMAGE={engine.supervisor_image}: {error}\n"
                "  build it from this version's deploy/Containerfile"
            ) from None
        return wire.detach()


def _expect(line: Channel, kind: str) -> None:
    try:
        answer = line.receive()
    except ChannelError:
        raise DriverError("the sandbox's containers ended while it was being built") from None
    if answer.kind != kind:
        raise DriverError(answer.get("detail", str))


class _Supervisors:
    """A container for each stand-in that connects."""

    def __init__(self, stage: Stage, terms: Message, listener: socket.socket) -> None:
        self._stage, self._terms, self._listener = stage, terms, listener
        self._making = threading.Lock()  # held for good once the sandbox has ended
        self._tried = threading.Event()
        self._failure: DriverError | None = None
        self._latest: threading.Thread | None = None

    def serve(self, folder: str) -> None:
        """`folder` has pid 1's socket, on the engine's machine."""
        threading.Thread(target=self._accept, args=[folder], daemon=True).start()

    def check(self) -> None:
        """That the first has started, since only a failure to build can be reported."""
        self._tried.wait(_FIRST_SECONDS)
        if self._failure:
            raise self._failure

    def await_last_events(self) -> None:
        if self._latest:
            self._latest.join(_LAST_EVENTS_SECONDS)

    def close(self) -> None:
        self._making.acquire()

    def _accept(self, folder: str) -> None:
        self._listener.setblocking(True)
        while True:
            stand_in = self._listener.accept()[0]
            thread = threading.Thread(target=self._carry, args=[stand_in, folder], daemon=True)
            thread.start()
            self._latest = thread

    def _carry(self, stand_in: socket.socket, folder: str) -> None:
        stage, name = self._stage, f"{self._stage.name}-supervisor-{os.urandom(4).hex()}"
        mounts = [{"Type": "bind", "Source": folder, "Target": _ATTACH, "ReadOnly": True}]
        network = self._terms.get("supervisor_network", str)
        try:
            with stand_in:
                with self._making:
                    request.create_outpost(stage, self._terms, name, [_SUPERVISOR], mounts, network)
                    wire = _start(stage, name)
                self._tried.set()
                outpost.carry(wire, stand_in.detach())
        except DriverError as error:
            self._failure = error
            self._tried.set()
        with contextlib.suppress(DriverError):
            remove(stage.engine, f"/containers/{name}")
