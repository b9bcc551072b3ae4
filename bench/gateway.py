"""Long-lived sandboxes through the SDK, each step against one start of bubblewrap."""

import contextlib
import itertools
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bench.nginx import TOKEN
from bench.rig import POLICY, PROFILE, Rig
from bench.rows import BWRAP, Effort, Row, descendants, milliseconds, pss, take_turns
from nacre.sdk import Client, Sandbox
from tests.lab.gateway import GatewayUser

BUDGET_MB = 12
PAUSE = 0.2  # seconds before each step, so that none pays for the clean-up after another
SOME = 10
_PROFILE = PROFILE + "binaries: [{path: /usr/bin/curl}]\n"


@contextlib.contextmanager
def serving(rig: Rig, name: str) -> Iterator[tuple[GatewayUser, Client]]:
    """A new gateway, which has the upstream's key."""
    (folder := rig.user.folder / name).mkdir()
    with (
        contextlib.closing(GatewayUser(rig._lab, folder)) as user,
        Client(environ=user.env) as client,
    ):
        client.create_provider("bench", client.import_profile(_PROFILE), {"BENCH_TOKEN": TOKEN})
        yield user, client


def sandbox(client: Client, *command: str) -> Sandbox:
    return Sandbox(policy=POLICY, providers=["bench"], command=command, client=client)


def gateway(rig: Rig, effort: Effort) -> Iterator[Row]:
    """Each SDK call on a running gateway, for a sandbox with a policy and a provider. Then the
    memory and processor time of idle ones, whose main process is a login shell."""
    side = rig.outside()
    with side.shell, serving(rig, "gateway") as (user, client):
        with sandbox(client) as box:
            yield from steps(client, box, partial(milliseconds, side, BWRAP), effort)
        if os.geteuid() == 0:
            yield from idle(client, user, effort)
        else:
            print("no PSS rows: only root may read pid 1's memory map", file=sys.stderr)


def idle(client: Client, user: GatewayUser, effort: Effort) -> Iterator[Row]:
    """The second row also counts the gateway's processes from which sandboxes are forked."""
    with contextlib.ExitStack() as boxes:

        def add(count: int) -> None:
            for _ in range(count):
                boxes.enter_context(sandbox(client)).exec(["true"])
            time.sleep(1)

        add(1)
        (record,) = user.folder_of_state.glob("sandboxes/*/run.json")
        names = json.loads(record.read_text())
        init, supervisor = (int(names[role].split()[0]) for role in ("init", "supervisor"))
        alone = sum(map(pss, {init, supervisor, *descendants(init)}))
        add(SOME - 1)
        theirs, own = descendants(user.pid), {user.pid}
        each = sum(map(pss, theirs)) / SOME
        before = processor_time(theirs), processor_time(own)
        time.sleep(effort.load_seconds)
        after = processor_time(theirs), processor_time(own)
    yield Row("Idle sandbox and supervisor, PSS", "MB", alone, BUDGET_MB, "budget", at_most=1)
    yield Row(f"Each of {SOME}, with what they share", "MB", each, BUDGET_MB, "budget", at_most=1)
    subjects = f"Processor time of {SOME} idle sandboxes", "Processor time of their gateway"
    for subject, began, ended in zip(subjects, before, after, strict=True):
        yield Row(subject, "µs/s", (ended - began) / effort.load_seconds, 1e6, "one core")


def steps(
    client: Client, box: Sandbox, bwrap: Callable[[], float], effort: Effort
) -> Iterator[Row]:
    policies = (POLICY.replace("/v1/", f"/v1/{number}/") for number in itertools.count())
    deletions: list[float] = []

    def change() -> float:
        return timed(lambda: box.set_policy(next(policies)) > 1)

    def peer() -> float:
        time.sleep(PAUSE)
        return bwrap()

    contestants = peer, partial(create, client, deletions), partial(run, box), change
    take_turns(1, *contestants)
    theirs, *ours = take_turns(effort.short_rounds, *contestants)
    ours.append(statistics.median(deletions[1:]))
    targets = {"create to Ready": 4, "exec `true`": 1.5, "policy change in force": 3, "delete": 3}
    for (subject, at_most), figure in zip(targets.items(), ours, strict=True):
        yield Row(f"SDK: {subject}", "ms", figure, theirs, "bubblewrap", at_most=at_most)


def create(client: Client, deletions: list[float]) -> float:
    new = sandbox(client)
    taken = timed(lambda: new.create().phase == "Ready")
    deletions.append(timed(lambda: new.delete() is None))
    return taken


def run(box: Sandbox) -> float:
    return timed(lambda: box.exec(["true"]).exit_code == 0)


def timed(succeeds: Callable[[], bool]) -> float:
    time.sleep(PAUSE)
    began = time.perf_counter()
    if not succeeds():
        raise RuntimeError("a measured step failed")
    return (time.perf_counter() - began) * 1000


def processor_time(processes: set[int]) -> float:
    """In microseconds, of all their threads. The scheduler counts it in nanoseconds."""
    files = (file for pid in processes for file in Path(f"/proc/{pid}").glob("task/*/schedstat"))
    return sum(int(file.read_text().split()[0]) for file in files) / 1000


MEASUREMENTS = (gateway,)
