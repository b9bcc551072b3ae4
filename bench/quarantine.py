"""How long an agent goes on after a quarantine begins, against one start of bubblewrap."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bench import nginx
from bench.gateway import PAUSE, serving
from bench.rig import POLICY, Rig
from bench.rows import BWRAP, Effort, Row, milliseconds, take_turns
from nacre.sdk import Sandbox
from tests.lab.gateway import eventually

TRIPWIRE = "quarantine: {denial_burst: {denials: 1, seconds: 1}}\n"
# Prints when it began, and the last time that it saw before a gap. The clock is the host's.
AGENT = f"""
import http.client, os, sys, time
if sys.argv[1] == "trip":
    client = http.client.HTTPSConnection("{nginx.UPSTREAM}")
    client.request("GET", "/v1/small")
    client.getresponse().read()
os.mkdir("/tmp/running")
began = last = time.monotonic()
if sys.argv[1] == "trip":
    client.request("GET", "/denied")
while (now := time.monotonic()) - last < {PAUSE / 2}:
    last = now
    time.sleep(0.0001)
os.rmdir("/tmp/running")
print(began, last)
"""


def quarantine(rig: Rig, effort: Effort) -> Iterator[Row]:
    side = rig.outside()
    policy = POLICY.replace("/usr/bin/wrk", "'/usr/bin/python3*'") + TRIPWIRE
    with (
        side.shell,
        serving(rig, "quarantine") as (_, client),
        Sandbox(policy=policy, client=client) as box,
        ThreadPoolExecutor(1) as pool,
    ):

        def times(mode: str) -> tuple[float, float]:
            """When the quarantine was set off, and when the agent last ran."""
            agent = pool.submit(box.exec, ["/usr/bin/python3", "-IS", "-c", AGENT, mode])
            if mode == "wait":
                running = ["test", "-d", "/tmp/running"]
                eventually(lambda: agent.done() or box.exec(running).exit_code == 0)
            time.sleep(PAUSE)
            asked = time.monotonic()
            if mode == "wait":
                box.quarantine("to measure it")
            eventually(lambda: box.info().quarantine)
            time.sleep(PAUSE)
            box.release()
            began, last = map(float, agent.result().stdout.split())
            if mode == "wait" and not began < asked < last:
                raise RuntimeError("the agent was not running when it was quarantined")
            return began if mode == "trip" else asked, last

        def delay(mode: str) -> float:
            began, last = times(mode)
            return (last - began) * 1000

        def peer() -> float:
            time.sleep(PAUSE)
            return milliseconds(side, BWRAP)

        contestants = peer, partial(delay, "trip"), partial(delay, "wait")
        take_turns(1, *contestants)
        theirs, *ours = take_turns(effort.long_rounds * 3, *contestants)
    for subject, figure in zip(("tripping request", "SDK call"), ours, strict=True):
        yield Row(f"Quarantine: {subject} to frozen", "ms", figure, theirs, "bubblewrap", at_most=1)
