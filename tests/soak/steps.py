"""A step is one operation, and faults that strike at random points of it. The seed decides both."""

import random
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from nacre.sdk import NacreError
from tests.soak import machine
from tests.soak.checks import Checks
from tests.soak.model import CHANGING, OPEN, SECRET, Broken
from tests.soak.world import World

SLOTS = 3  # the first is the elder's
OPERATIONS = {"delete": 4, "stop": 2, "set_policy": 5, "rotate": 3, "write": 1, "run": 3}
VICTIMS = {"gateway": 2, "supervisor": 5, "pid 1": 3, "CLI": 2, "zygote": 1}
UPSETS = {"full disk": 2, "failing writes": 1, "stall": 1, "reset": 1, "": 8}


def soak(seed, kills, disk):
    began, run = time.monotonic(), None
    print(f"seed {seed}")
    try:
        run = Soak(seed, kills, disk)
        run.all_steps()
    except Exception:
        traceback.print_exc()
        for log in disk.rglob("gateway.log"):
            print("The gateway's log ends:", *log.read_text().splitlines()[-20:], sep="\n  ")
        print(f"FAILED at step {run.step if run else 0} of seed {seed}")
        print(f"  to replay it: make soak ARGS='--seed {seed} --kills {kills}'")
        return 1
    print(f"passed: {run.step} steps in {time.monotonic() - began:.0f} s, with seed {seed}")
    print(f"  {run.kills.total()} kills: {dict(run.kills)}\n  besides: {dict(run.counts)}")
    print(f"  {sum(len(box.arrived) for box in run.world.boxes.values())} requests arrived")
    print(f"  descriptors and MiB: from {run.checks.first_usage} to {run.checks.last_usage}")
    return 0


class Soak:
    def __init__(self, seed, kills, disk):
        self.step, self.kills, self.counts = 0, Counter(), Counter()
        self._seed, self._goal = seed, kills
        self._seconds = {}  # that each kind of operation last took
        self._pool = ThreadPoolExecutor(1)
        self.world = world = World(disk)
        for slot in range(SLOTS):
            world.live[slot] = world.new_box(CHANGING)
            world.create(world.live[slot], by_cli=False)
        self.checks = Checks(world, world.live[0])

    def all_steps(self):
        self.checks.after_step(None, thorough=True)
        while True:
            self.step += 1
            box = self._step(random.Random(f"{self._seed} {self.step}"))
            done = self.kills.total() >= self._goal
            self.checks.after_step(box, thorough=done or self.step % 25 == 0)
            if done:
                return self.checks.at_the_end()

    def _step(self, draw):
        world = self.world
        (name,), (upset,) = _weighted(draw, OPERATIONS, 1), _weighted(draw, UPSETS, 1)
        victims = set(_weighted(draw, VICTIMS, draw.randrange(6)))
        doors = tuple(door for door in CHANGING if draw.random() < 0.5)
        slot = draw.randrange(name in ("delete", "stop"), SLOTS)
        if self.kills.total() > 0.8 * self._goal:  # so that a leak in the gateway can add up
            victims.discard("gateway")
        self._gateway, world.command = world.user.pid, None
        if name == "run":
            return self._run(draw, doors, upset)
        if slot not in world.live:
            name, world.live[slot] = "create", world.new_box(doors)
        elif name != "delete" and world.live[slot].phase.candidates != {"Ready"}:
            name = "start"
        box, by_cli = world.live[slot], "CLI" in victims
        target = box if slot else world.live.get(draw.randrange(1, SLOTS))
        faults = [(draw.random(), victim) for victim in sorted(victims)]
        faults = sorted(faults + [(max(draw.uniform(-1, 1), 0), upset)] * bool(upset))
        print(f"{self.step}: {name} {box.name}", *(f"| {f} at {at:.0%}" for at, f in faults))
        operation = partial(getattr(world, name), box, by_cli, *[doors] * (name == "set_policy"))
        if (0, upset) in faults:
            self._upset(faults.pop(0)[1])
        began, running = time.monotonic(), self._pool.submit(self._timed, operation, (name, by_cli))
        span, hit = self._seconds.get((name, by_cli), 0.5 if by_cli else 0.05), set()
        for at, fault in faults:
            time.sleep(max(0, began + at * span - time.monotonic()))
            if fault in UPSETS:
                self._upset(fault)
            elif (pid := self._victim(fault, target, draw)) and machine.kill(pid):
                hit.add(fault)
        error = running.exception(timeout=300)
        self._calm(upset)
        if "CLI" in hit:
            time.sleep(1)  # a call that it had sent is still carried out, and nothing says when
        self.kills.update(hit)
        self.counts["cut short" if error else "acknowledged"] += 1
        if "pid 1" in hit:
            target.phase.ask("Error")
        no_room = upset in ("full disk", "failing writes")  # where a delete begins unrecorded
        if error and (name in ("create", "start") or (name == "delete" and no_room)):
            box.phase.ask("Error")
        excused = isinstance(error, NacreError) and (
            hit or upset in ("full disk", "failing writes")
        )
        if error and (not excused or SECRET in str(error)):
            raise error
        if error and str(error):
            print("  ", str(error).splitlines()[0])
        return box

    def _timed(self, operation, kind):
        began = time.monotonic()
        operation()
        self._seconds[kind] = min(time.monotonic() - began, 1.5 * self._seconds.get(kind, 1))

    def _victim(self, fault, box, draw):
        """Its process id, if there is one by now."""
        gateway = self._gateway
        if fault == "gateway":
            return gateway
        if fault == "CLI":
            return self.world.command and self.world.command.pid
        if fault == "zygote":
            table = machine.processes().items()
            zygotes = [pid for pid, p in table if p.parent == gateway and "zygote" in p.command]
            return zygotes and draw.choice(zygotes)
        return box and self.world.recorded(box, "init" if fault == "pid 1" else fault)

    def _upset(self, upset):
        if upset == "full disk":
            machine.fill(self.world.disk / "ballast")
        elif upset == "failing writes":  # on a full disk, SQLite can long reuse its journal
            machine.fail_writes(self._gateway)
        elif upset == "stall":
            self.world.upstream.flowing.clear()
        self.world.upstream.resetting = upset == "reset"

    def _calm(self, upset):
        if upset:
            self.counts[upset] += 1
            time.sleep(0.4)  # for traffic to meet it
        (self.world.disk / "ballast").unlink(missing_ok=True)
        machine.allow_writes()
        self.world.upstream.flowing.set()
        self.world.upstream.resetting = False

    def _run(self, draw, doors, upset):
        """Kills part of a `nacre run` while it starts or, half of the time, once it has traffic."""
        world, at = self.world, draw.random() * 2
        victim = draw.choice(["nacre run", "nacre run", "its pid 1"])
        print(f"{self.step}: run | {victim} at {at:.0%}", f"| {upset}" * bool(upset))
        began, box = time.monotonic(), world.run(doors)
        pid = world.command.pid
        if at > 1:
            self.checks.until(lambda: OPEN not in box.latest and f"nothing arrives from {box.name}")
            self._seconds["run"] = time.monotonic() - began
        self._upset(upset)
        time.sleep(at % 1 * self._seconds.get("run", 0.5))
        table = machine.processes()
        inside = [each for each in machine.below(pid, table) if table[each].nested]
        victim = victim if inside else "nacre run"
        self.kills[victim] += machine.kill(pid if victim == "nacre run" else inside[0])
        code, said = world.outcome()
        if not code:
            raise Broken(f"`nacre run` was cut short, and exited with 0:\n{said}")
        box.phase.settle("Absent")
        self._calm(upset)


def _weighted(draw, weights, count):
    return draw.choices(list(weights), list(weights.values()), k=count)
