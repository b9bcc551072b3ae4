"""What must hold once a step's faults are over."""

import contextlib
import os
import re
import time
from pathlib import Path

from nacre._api import pb
from nacre.sdk import NacreError
from tests.soak import machine
from tests.soak.model import OPEN, SECRET, Broken

PATIENCE = 60  # seconds for something to come right by itself
_ZYGOTES = 4  # of launchers and of supervisors, and one of each forked ahead of need
_MORE_DESCRIPTORS, _MORE_MIB = 24, 32  # than a process had with every sandbox running
_LOOK_AROUND = "ls; env; cat /proc/[0-9]*/environ; grep -rah made-up /tmp /run /dev/shm ~ ."


class Checks:
    def __init__(self, world, elder):
        """`elder` is the sandbox whose processes are never killed, so that a leak can add up."""
        self._world, self._elder = world, elder
        self._mounts = Path("/proc/self/mountinfo").read_text()
        self._cgroups = machine.abandoned_cgroups()
        self.first_usage, self.last_usage = {}, {}

    def after_step(self, box, thorough):
        world = self._world
        self.until(self._phases)
        for each in world.live.values():
            self.until(self._policy, each)
            self._events(each, thorough)
        running = [each for each in world.live.values() if each.phase.candidates == {"Ready"}]
        now = time.monotonic_ns()
        for each in running:
            self.until(self._traffic, each, now)
            if thorough or each is box:
                self._inside(each)
        self.until(self._leaks, running)
        self.until(self._growth)
        self._files(thorough)

    def at_the_end(self):
        world, elder = self._world, self._elder
        self.until(self._logged, set(elder.arrived))
        for box in list(world.live.values()):
            world.delete(box, by_cli=False)
        self.until(self._phases)
        self.until(self._leaks, [])
        world.user.cli("gateway", "stop")
        self.until(lambda: (left := machine.processes()) and f"processes are left: {left}")
        self._files(thorough=True)

    def until(self, complaint, *arguments):
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                found = complaint(*arguments)
            except NacreError as error:
                found = f"the gateway answers: {error}"
            if self._world.upstream.broken:
                raise self._world.upstream.broken[0]
            if not found:
                return
            if time.monotonic() > deadline:
                raise Broken(f"after {PATIENCE} s, {found}")
            time.sleep(0.04)

    def _phases(self):
        world = self._world
        listed = {info.name: info for info in world.client.sandboxes()}
        for slot, box in list(world.live.items()):
            info = listed.pop(box.name, None)
            phase = info.phase if info else "Absent"
            lost = box.phase.candidates - {"Ready"} and phase == "Ready" and not self._runs(box)
            if phase.endswith("ing") or lost:
                return f"{box.name} is still {phase}"
            doomed = "Absent" in box.phase.candidates and phase in ("Stopped", "Error")
            box.phase.settle(phase)
            if doomed:  # a delete that the disk cut short may yet be finished
                world.delete(box, by_cli=False)
                return f"{box.name} is still there"
            if info:
                box.id = info.id
            else:
                del world.live[slot]
        if listed:
            raise Broken(f"deleted sandboxes are back: {list(listed)}")
        return None

    def _runs(self, box):
        return self._world.recorded(box, "init") in machine.processes()

    def _policy(self, box):
        reply = self._world.user.call("GetPolicy", sandbox=box.name)
        mark = int(re.search(r"mark-(\d+)", reply.text)[1])
        stored = {rules.mark: rules for rules in box.rules.candidates}.get(mark, f"mark {mark}")
        if box.phase.candidates == {"Ready"} and reply.revision.status != pb.POLICY_STATUS_LOADED:
            return f"the policy of {box.name} is {pb.PolicyStatus.Name(reply.revision.status)}"
        return box.rules.settle(stored)

    def _traffic(self, box, since):
        """No call returns a key, so a rotation that was cut short stays open until the next."""
        (rules,) = box.rules.candidates
        quiet = [door for door in (OPEN, *rules.doors) if box.latest.get(door, [0])[0] < since]
        return quiet and f"nothing from {box.name} arrives at {quiet}"

    def _events(self, box, thorough):
        after = 0 if thorough else max(max(box.events, default=0) - 1, 0)
        stored = {e.sequence: e.message for e in self._read_events(box, after)}
        if lost := [n for n, text in box.events.items() if n > after and stored.get(n) != text]:
            raise Broken(f"events of {box.name} were lost or changed: {lost[:10]}")
        box.events |= stored
        if thorough and (found := self._world.user.call("VerifyEvents", sandbox=box.name).problems):
            raise Broken(f"the log of {box.name} does not verify: {found}")

    def _read_events(self, box, after):
        for batch in self._world.user.call("ListEvents", sandbox=box.name, after=after):
            for event in batch.events:
                if SECRET.encode() in event.SerializeToString():
                    raise Broken(f"an event holds a secret: {event}")
                yield event

    def _logged(self, paths):
        self._events(self._elder, thorough=True)
        logged = re.findall(
            r"ALLOWED POST https://api.example(\S+)", "\n".join(self._elder.events.values())
        )
        missing = {path for path in paths if not path.startswith("/side/")} - set(logged)
        return missing and f"{len(missing)} requests have no event, such as {min(missing)}"

    def _inside(self, box):
        seen = self._world.sandbox(box).exec(["sh", "-c", _LOOK_AROUND], timeout=PATIENCE).stdout
        if SECRET in seen or "API_TOKEN=" not in seen:
            raise Broken(f"{box.name} sees a secret, or no placeholder:\n{seen}")
        if lost := box.notes - set(seen.split()):
            raise Broken(f"files of {box.name} were lost: {lost}")

    def _leaks(self, running):
        world = self._world
        known, table, keepers = {world.user.pid}, machine.processes(), 0
        for box in running:
            init, launcher = world.recorded(box, "init"), world.recorded(box, "launcher")
            known |= {init, launcher, world.recorded(box, "supervisor")}
            known.update(machine.below(init, table)[:1])  # the agent
            keepers += launcher in table
        others = {pid: table[pid] for pid in set(table) - known}
        zygotes = [p for p in others.values() if "zygote" in p.command and not p.nested]
        kept = [p for p in others.values() if "keeper" in p.command]
        if len(others) > min(len(zygotes), _ZYGOTES) + min(len(kept), keepers):
            return f"processes are left: {others}"
        folders = set(os.listdir(world.user.folder_of_state / "sandboxes"))
        folders -= {box.id for box in world.live.values()}
        if left := [*folders, *world.temporary.iterdir(), *world.user.work.iterdir()]:
            return f"files are left: {left}"
        if left := machine.abandoned_cgroups() - self._cgroups:
            return f"cgroups are left: {left}"
        return Path("/proc/self/mountinfo").read_text() != self._mounts and "a mount is left"

    def _growth(self):
        pids = {role: self._world.recorded(self._elder, role) for role in ("supervisor", "init")}
        for role, pid in {"gateway": self._world.user.pid, **pids}.items():
            now = self.last_usage[role] = machine.usage(pid)
            first = self.first_usage.setdefault(role, now)
            if now[0] > first[0] + _MORE_DESCRIPTORS or now[1] > first[1] + _MORE_MIB:
                return f"the descriptors and MiB of the {role} have grown from {first} to {now}"
        return None

    def _files(self, thorough):
        for path in self._world.disk.rglob("*"):
            with contextlib.suppress(FileNotFoundError):
                wanted = path.is_file() and (thorough or path.stat().st_size < 1 << 20)
                if wanted and SECRET.encode() in path.read_bytes():
                    raise Broken(f"{path} holds a secret")
