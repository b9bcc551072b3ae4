"""The launcher forks a keeper, which has the container made. Each removes it if the other ends.

Its layout is the native one's, with `container`. pid 1 ends when the keeper does, and the engine
then removes the container, even if both were killed.
"""

import contextlib
import os
import select
import signal
import socket

from nacre._channel.local import Channel, Reporting
from nacre._channel.message import Message
from nacre._drivers import bundle
from nacre._drivers.container import identity, inside
from nacre._drivers.container.door import CALL_SECONDS, take_call
from nacre._drivers.container.engine import Engine
from nacre._drivers.container.plan import Plan
from nacre._drivers.container.request import create
from nacre._drivers.container.stage import Stage
from nacre._drivers.native.process import serve
from nacre._drivers.spec import DEFAULT_ID, RUNTIME_FOLDER, DriverError

_ENDINGS = (signal.SIGTERM, signal.SIGCHLD)
_LOOK_SECONDS = 1
_KILL_SECONDS = 2  # a paused container may end only when the engine removes it


def run(channel: Channel | None = None) -> None:
    serve(_launch, channel)


def _launch(channel: Channel, layout: Message) -> None:
    if layout.get("cgroups", int):
        raise DriverError("a container takes its limits from `container`, not from cgroups")
    terms = Message("container", layout.get("container", dict))
    signal.pthread_sigmask(signal.SIG_BLOCK, _ENDINGS)  # we must not end before the container has
    umask = os.umask(0o022)
    stage = Stage.make(Engine(*terms.get("engine", list)), terms.get("state", str))
    ended, alive = os.pipe()
    try:
        if stage.engine.distant:
            from nacre._drivers.container.distant import launch

            return launch(channel, layout, terms, stage)
        if (keeper := os.fork()) == 0:
            os.close(alive)
            os.setsid()
            with Reporting(channel):
                _keep(channel, layout, terms, stage, ended, umask)
            channel.close()
            return
        channel.close()
        if "tokens" in layout.fields:
            os.close(layout.take_fd())
        while signal.sigwait(_ENDINGS) != signal.SIGTERM:
            if os.waitpid(keeper, os.WNOHANG)[0]:
                return
        os.close(alive)
        os.waitpid(keeper, 0)
    finally:
        stage.remove()


def _keep(
    channel: Channel, layout: Message, terms: Message, stage: Stage, ended: int, umask: int
) -> None:
    """Returns when the sandbox has ended or is to end."""
    wanted = layout.get("uid", int), layout.get("gid", int)
    who = identity.choose(stage.engine, *wanted)
    plan = Plan(layout, terms, stage, who)
    line, first = _start(stage, plan, terms, who, layout.get("hostname", str))
    try:
        notes = []
        if who[:2] != wanted and (terms.get("named_user", bool) or {*wanted} != {DEFAULT_ID}):
            notes.append(
                "the agent's ids are {}:{} and not {}:{}, since this engine cannot map them".format(
                    *who[:2], *wanted
                )
            )
        resident = "tokens" in layout.fields
        given = [channel.fileno(), *layout.fds[:resident]]
        line.send("orders", given, **plan.orders(layout, umask, notes))
        endings = select.poll()
        for fd in (ended, first):
            endings.register(fd, select.POLLIN)
        if resident:
            os.close(layout.take_fd())
            channel.close()
        else:  # the agent can keep pid 1 too busy to notice
            endings.register(channel.fileno(), select.POLLHUP)
        stage.unmap()
        stage.sweep()
        endings.poll()
    finally:
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(first, signal.SIGKILL)
        select.select([first], [], [], _KILL_SECONDS)


def _start(
    stage: Stage, plan: Plan, terms: Message, who: identity.Identity, hostname: str
) -> tuple[Channel, int]:
    """Gives a channel to pid 1, and its pidfd."""
    door = f"{stage.folder}/runtime{inside.DOOR.removeprefix(RUNTIME_FOLDER)}"
    os.makedirs(f"{door}/{os.path.basename(inside.BUNDLE)}")
    plan.bind(inside.BUNDLE, bundle.ensure(f"{terms.get('state', str)}/bundles", inside.__name__))

    def start(ear: socket.socket) -> socket.socket:
        create(stage, terms, plan, who, hostname)
        stage.engine.call("POST", f"/containers/{stage.name}/start")
        return _accept(ear, stage)

    return take_call(door, start, who.host_uid)


def _accept(ear: socket.socket, stage: Stage) -> socket.socket:
    for _ in range(CALL_SECONDS // _LOOK_SECONDS):
        if select.select([ear], [], [], _LOOK_SECONDS)[0]:
            return ear.accept()[0]
        try:
            if not stage.engine.call("GET", f"/containers/{stage.name}/json")["State"]["Running"]:
                break
        except DriverError:
            break
    raise DriverError(
        f"Nacre's pid 1 did not call from {stage.engine.name}'s container\n"
        "  the engine must run on this kernel and see this machine's files"
    )
