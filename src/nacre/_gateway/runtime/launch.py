"""Has a launcher build a resident sandbox."""

import asyncio
import contextlib
import hashlib
import os
import signal

from nacre._channel.link import Link, listen_at
from nacre._drivers.limits import COUNTED, Limits
from nacre._drivers.native import diagnose
from nacre._drivers.native.cgroups import Cgroups
from nacre._drivers.native.layout import layout_fields
from nacre._drivers.spec import DriverError
from nacre._gateway.runtime.children import Child
from nacre._gateway.runtime.folder import Folder, Run
from nacre._gateway.runtime.prepare import Prepared

GRACE_SECONDS = 7 * 86400.0  # for which a frozen sandbox waits for a supervisor
_DISMISS_SECONDS = 0.1  # ending a process takes a core from the start that is still under way


def begin(
    launcher: Child,
    link: Link,
    prepared: Prepared,
    folder: Folder,
    limits: Limits,
    required: bool,
    notes: list[str],
) -> None:
    """From now on the folder's sockets listen. `limits` are those that need our cgroups.
    Unless they are `required`, one that is not enforced is only noted."""
    with contextlib.ExitStack() as copies:
        paths = [folder.attach, *[folder.elsewhere] * prepared.run.elsewhere]
        listeners = [copies.enter_context(listen_at(path)).fileno() for path in paths]
        doors, held = list[int](), list[int]()
        if any(limits):
            groups = Cgroups(limits, launcher.pid, os.environ)
            doors, (keeper, held) = groups.doors, groups.hand_over()
            Child(keeper, os.pidfd_open(keeper))  # reaped when it ends
            notes += groups.notes
            for fd in (*doors, *held):
                copies.callback(os.close, fd)
            if required and groups.unenforced:
                raise DriverError("\n".join([*groups.unenforced, COUNTED]))
        link.send(
            "layout",
            [*listeners, *doors, *held],
            cgroups=len(doors),
            **terms(prepared.run),
            **layout_fields(prepared.spec),
            **prepared.more_layout,
        )


def terms(run: Run) -> dict[str, object]:
    """For a resident pid 1."""
    hashes = {
        role: hashlib.sha256(token.encode()).hexdigest() for role, token in run.tokens.items()
    }
    return {"tokens": hashes, "grace": GRACE_SECONDS}


async def told(link: Link, step: str) -> Child:
    """Gives pid 1 once it is `built`, or `forked`, which only the native launcher tells."""
    answer = await link.next()
    if answer.kind != step:
        raise diagnose.explain(answer.get("errno", int), answer.get("detail", str))
    return Child.behind(answer.take_fd())


def dismiss(launcher: str) -> None:
    """For its memory: a native one that holds no cgroup, and whose pid 1 is built and recorded."""

    def kill() -> None:
        if child := Child.find(launcher):
            child.signal(signal.SIGKILL)

    asyncio.get_running_loop().call_later(_DISMISS_SECONDS, kill)
