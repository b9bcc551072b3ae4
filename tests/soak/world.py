"""One user's gateway and sandboxes, and the operations on them. Each is noted in the model before
it is asked for, and settled there only if it is acknowledged."""

import contextlib
import itertools
import json
from pathlib import Path

from nacre.sdk import Client, NacreError, Sandbox
from tests.lab import Lab, need
from tests.lab.gateway import GatewayUser
from tests.soak.model import CHANGING, OPEN, SECRET, SHUT, Box, Broken, Register, Rules
from tests.soak.upstream import Upstream

_AGENT = Path(__file__).with_name("agent.py").read_text()


def _endpoint(host, doors):
    rules = [{"allow": {"method": "POST", "path": f"/{door}/**"}} for door in doors]
    return {"host": host, "port": 443, "protocol": "rest", "enforcement": "enforce", "rules": rules}


def policy_of(rules):
    paths = [f"mark-{rules.mark}", *(door for door in rules.doors if door != "side")]
    endpoints = [_endpoint("api.example", paths)]
    endpoints += [{"host": "side.example", "port": 443}] * ("side" in rules.doors)
    rule = {"endpoints": endpoints, "binaries": [{"path": need("python3")}]}
    return {"version": 1, "network_policies": {"doors": rule}}


def agent(box):
    return need("python3"), "-I", "-S", "-c", _AGENT, box.name, OPEN, SHUT, *CHANGING


class World:
    def __init__(self, disk):
        self.disk = disk
        self.boxes = {}  # every one that there has been
        self.live = {}  # by slot, those that the gateway may have
        lab = Lab(disk)
        self.upstream = Upstream(lab, self.boxes)
        self.user = GatewayUser(lab, disk)
        self.temporary = disk / "tmp"
        self.temporary.mkdir()
        self.user.env["TMPDIR"] = str(self.temporary)
        self.client = Client(environ=self.user.env)
        self.command = None  # the CLI's process, if the present operation has one
        self._numbers = itertools.count(1)
        credential = {"name": "token", "env_vars": ["API_TOKEN"], "required": True}
        credential |= {"auth_style": "bearer", "header_name": "authorization"}
        profile = {"id": "api", "display_name": "API", "credentials": [credential]}
        profile |= {"endpoints": [_endpoint("api.example", [OPEN])], "binaries": [need("python3")]}
        self._profile = self.user.policy(profile)
        self._policy = disk / "policy.json"
        self._policy.write_text(" ")
        self.client.import_profile(profile)
        self.key = Register(first := self._secret())
        self.client.create_provider("api", "api", {"API_TOKEN": first})

    def sandbox(self, box):
        return Sandbox(box.name, client=self.client)

    def recorded(self, box, role):
        """The id of its "supervisor", "init" or "launcher", or 0. It may be half made."""
        others = {each.id for each in self.live.values() if each is not box}
        for path in self.user.folder_of_state.glob("sandboxes/*/run.json"):
            with contextlib.suppress(OSError, IndexError):
                if path.parent.name not in others:
                    return int(json.loads(path.read_text())[role].split()[0])
        return 0

    def new_box(self, doors, key=None):
        number = next(self._numbers)
        box = Box(f"box{number}", key or self.key, Register(Rules(number, doors)))
        self.boxes[box.name] = box
        return box

    def create(self, box, by_cli):
        (rules,) = box.rules.candidates
        with _changing(box.phase, "Ready"):
            if by_cli:
                flags = ("--provider", "api", "--policy", self._file(rules), "--cpu", "1")
                self._cli(
                    "sandbox", "create", "--name", box.name, "--detach", *flags, "--", *agent(box)
                )
            else:
                wishes = {"policy": policy_of(rules), "providers": ["api"], "command": agent(box)}
                Sandbox(box.name, client=self.client, **wishes).create()

    def delete(self, box, by_cli):
        with _changing(box.phase, "Absent"):
            self._cli("sandbox", "delete", box.name) if by_cli else self.sandbox(box).delete()

    def stop(self, box, by_cli):
        with _changing(box.phase, "Stopped"):
            self._cli("sandbox", "stop", box.name) if by_cli else self.sandbox(box).stop()

    def start(self, box, by_cli):
        with _changing(box.phase, "Ready"):
            self._cli("sandbox", "start", box.name) if by_cli else self.sandbox(box).start()

    def set_policy(self, box, by_cli, doors):
        with _changing(box.rules, rules := Rules(next(self._numbers), doors)):
            if by_cli:
                self._cli("policy", "set", box.name, "--policy", self._file(rules), "--wait")
            else:
                self.sandbox(box).set_policy(policy_of(rules))

    def rotate(self, _box, by_cli):
        with _changing(self.key, key := self._secret()):
            if by_cli:
                flags = ("--credential", "API_TOKEN", "--wait")
                self._cli("provider", "update", "api", *flags, API_TOKEN=key)
            else:
                self.client.update_provider("api", {"API_TOKEN": key})

    def write(self, box, by_cli):
        touch = ("touch", note := f"note-{next(self._numbers)}")
        if by_cli:
            self._cli("sandbox", "exec", "--name", box.name, "--", *touch)
        elif (result := self.sandbox(box).exec(touch)).exit_code:
            raise NacreError(result.stderr)
        box.notes.add(note)

    def run(self, doors):
        """Starts `nacre run`, which goes on until something of it is killed."""
        box = self.new_box(doors, Register(key := self._secret()))
        box.phase.ask("Ready")
        flags = ("--policy", self._file(*box.rules.candidates), "--provider", self._profile)
        flags += ("--pids", "64", "--log", self.disk / "run.jsonl")
        self.command = self.user.popen(*flags, "--", *agent(box), env={"API_TOKEN": key})
        return box

    def outcome(self):
        """Waits for the command. Whatever became of it, it must have said nothing amiss."""
        said = "".join(self.command.communicate(timeout=180))
        if SECRET in said or "Traceback" in said:
            raise Broken(f"a command printed a secret or a traceback:\n{said}")
        return self.command.returncode, said

    def _cli(self, *words, **env):
        self.command = self.user.start(self.user.program, *words, env=env)
        code, said = self.outcome()
        if code:
            raise NacreError(said)

    def _file(self, rules):
        """Written in place, since the disk may be full."""
        with self._policy.open("r+") as file:
            file.write(json.dumps(policy_of(rules)))
            file.truncate()
        return self._policy

    def _secret(self):
        return f"{SECRET}-{next(self._numbers):08}"


@contextlib.contextmanager
def _changing(register, value):
    register.ask(value)
    yield
    register.settle(value)
