"""A thousand sandboxes on one gateway, each making requests, against ten."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from bench.gateway import PAUSE, SOME, create, run, sandbox, serving
from bench.nginx import UPSTREAM
from bench.rig import Rig, Side
from bench.rows import BWRAP, QUICK, Effort, Row, descendants, milliseconds, pss, take_turns
from nacre.sdk import Client, Sandbox

MANY, MANY_IF_QUICK = 1000, 30
EACH_MB, SPARE_MB = 16, 2000
SECONDS_APART = 10
AT_ONCE = 4
# It loads only the first root, which is Nacre's. It ends at its first failed request, and the
# sandbox is then no longer Ready.
AGENT = (
    'sed /END/q "$SSL_CERT_FILE" >/tmp/ca.pem && exec curl -fsS --fail-early --http1.1'
    f" --cacert /tmp/ca.pem --rate {60 // SECONDS_APART}/m -o /dev/null"
    f" -H \"Authorization: Bearer $BENCH_TOKEN\" 'https://{UPSTREAM}/v1/small?[1-100000]'"
)


def fleet(rig: Rig, effort: Effort) -> Iterator[Row]:
    """Each sandbox's main process is a curl that makes an inspected request with the key every ten
    seconds. Create and exec are timed among 10 of them and among 1,000. Then the gateway is killed
    and started again. A failed request, or a sandbox with no request in its log, ends the run."""
    many = MANY_IF_QUICK if effort == QUICK else MANY
    if available_mb() < (needed := many * EACH_MB + SPARE_MB):
        print(f"no fleet rows: they need {needed:,} MB of free memory", file=sys.stderr)
        return
    side = rig.outside()
    with side.shell, serving(rig, "fleet") as (user, client):
        boxes: list[Sandbox] = []
        grow(client, boxes, SOME)
        among_some = steps(client, boxes[0], side, effort)
        began = time.perf_counter()
        grow(client, boxes, many)
        growing = time.perf_counter() - began
        among_many = steps(client, boxes[0], side, effort)
        each = sum(map(pss, descendants(user.pid))) / many
        began = time.perf_counter()
        user.restart()
        client.sandboxes()
        boxes[-1].exec(["true"])
        recovering = time.perf_counter() - began
        for_each(check, boxes)
        if ended := [info.name for info in client.sandboxes() if info.phase != "Ready"]:
            raise RuntimeError(f"a request failed in {', '.join(ended)}")
        for_each(Sandbox.delete, boxes)
    targets = {"Create": 2, "Exec": 2, "Bubblewrap's start": None}
    for (step, at_most), ours, theirs in zip(targets.items(), among_many, among_some, strict=True):
        subject = f"{step} among {many:,} busy sandboxes"
        yield Row(subject, "ms", ours, theirs, f"among {SOME}", at_most=at_most)
    if each:
        yield Row("Each of them with its curl, PSS", "MB", each, EACH_MB, "allowed for")
    yield Row("A killed gateway has them all again", "s", recovering, growing, "creating them")


def grow(client: Client, boxes: list[Sandbox], count: int) -> None:
    def add(box: Sandbox) -> None:
        if available_mb() < SPARE_MB:
            raise RuntimeError(f"memory is short, with {len(boxes)} sandboxes")
        box.create()
        boxes.append(box)

    for_each(add, [sandbox(client, "sh", "-c", AGENT) for _ in range(count - len(boxes))])


def for_each(act: Callable[[Sandbox], None], boxes: list[Sandbox]) -> None:
    with ThreadPoolExecutor(AT_ONCE) as pool:
        list(pool.map(act, boxes))


def steps(client: Client, box: Sandbox, side: Side, effort: Effort) -> list[float]:
    def peer() -> float:
        """Shows how much of a slowdown is the machine's."""
        time.sleep(PAUSE)
        return milliseconds(side, BWRAP)

    contestants = partial(create, client, []), partial(run, box), peer
    take_turns(1, *contestants)
    return take_turns(effort.short_rounds // 2, *contestants)


def check(box: Sandbox) -> None:
    if box.exec(["true"]).exit_code:
        raise RuntimeError(f"a command failed in {box.name}")
    if not any("http_request" in event.ocsf for event in box.events(limit=5)):
        raise RuntimeError(f"{box.name} has logged no request")


def available_mb() -> float:
    return int(re.search(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())[1]) / 1000


MEASUREMENTS = (fleet,)
