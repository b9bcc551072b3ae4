"""The same commands in every contestant, by turns."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from bench import gateway, nginx
from bench.peers.contestants import (
    BARE,
    BUBBLEWRAP,
    NACRE,
    NEED_A_PROXY,
    NGINX,
    RIVALS,
    Contestant,
    contestants,
)
from bench.rig import Rig, Side
from bench.rows import QUICK, Effort, descendants, milliseconds, pss, take_turns
from bench.start import STATUS, chores
from bench.traffic import CURL, wrk
from tests.lab.shell import Shell

FOLDERS = "tree", "clone", "source"  # what `chores` makes
# With -o, curl would open a file for each reply, which one of the rivals makes slow.
MANY = (
    f"{CURL.removesuffix(' -o /dev/null')} --no-progress-meter --parallel --parallel-immediate"
    " --parallel-max 16 -w '%{stderr}%{http_code} %{num_connects}\\n'"
)


@dataclass(frozen=True)
class Heat:
    """A line of the table: a figure or a finding for each contestant to which it applies."""

    subject: str
    unit: str
    results: dict[str, float] | dict[str, bool]
    charted: bool = True


@dataclass
class Race:
    names: list[str]
    heats: list[Heat] = field(default_factory=list)
    absent: dict[str, str] = field(default_factory=dict)  # with the reason


def race(rig: Rig, effort: Effort) -> Race:
    with contestants(rig) as everyone:
        result = Race([each.name for each in everyone])
        for each in everyone:
            if each.name in RIVALS and (reason := why_not(each)):
                result.absent[each.name] = reason
        present = [each for each in everyone if each.name not in result.absent]
        sandboxes = [each for each in present if each.name not in (NGINX, BARE)]
        findings, speeds = traffic(rig, effort, [e for e in present if e.name != BUBBLEWRAP])
        result.heats += [
            cold(effort, sandboxes),
            in_process(rig, effort, sandboxes),
            *memory(effort, sandboxes),
            *speeds,
            *work(rig, effort, [each for each in present if each.name != NGINX]),
            *findings,
        ]
    return result


def why_not(contestant: Contestant) -> str:
    try:
        ended = contestant.user.bare(*contestant.prefix, "true")
    except FileNotFoundError:
        return "not installed"
    if ended.returncode:
        print(f"{contestant.name} cannot run here:\n{ended.stderr}", file=sys.stderr)
    return f"`true` ended with status {ended.returncode}" if ended.returncode else ""


def medians(rounds: int, turns: dict[str, Callable[[], float]]) -> dict[str, float]:
    return dict(zip(turns, take_turns(rounds, *turns.values()), strict=True))


def few(effort: Effort) -> int:
    """Rounds of what takes the slowest contestant seconds."""
    return min(effort.long_rounds, 3)


def cold(effort: Effort, sandboxes: list[Contestant]) -> Heat:
    with contextlib.ExitStack() as shells:
        turns = {}
        for each in sandboxes:
            outside = Side(shells.enter_context(Shell(each.user)), "")
            turns[each.name] = partial(milliseconds, outside, each.command("true"))
        return Heat("Run `true`, from a new process", "ms", medians(effort.long_rounds * 3, turns))


def in_process(rig: Rig, effort: Effort, sandboxes: list[Contestant]) -> Heat:
    """A new sandbox, `true` in it, and its end. For Nacre that is three calls to a gateway."""

    def through_the_sdk() -> bool:
        with gateway.sandbox(client) as box:
            return box.exec(["true"]).exit_code == 0

    def through(library: subprocess.Popen[str]) -> bool:
        print(file=library.stdin, flush=True)
        return library.stdout.readline() == "0\n"

    with gateway.serving(rig, "race") as (_, client), contextlib.ExitStack() as stack:
        turns = {NACRE: partial(gateway.timed, through_the_sdk)}
        for each in sandboxes:
            if each.library:
                library = stack.enter_context(each.user.start(*each.prefix, stderr=None))
                turns[each.name] = partial(gateway.timed, partial(through, library))
        medians(1, turns)
        return Heat("Run `true`, from a library", "ms", medians(effort.long_rounds * 3, turns))


def memory(effort: Effort, sandboxes: list[Contestant]) -> Iterator[Heat]:
    """Of several at once, so that pages which they share, as they would in use, count once."""
    if os.geteuid():
        return  # only root may read every process's memory map
    count = 2 if effort == QUICK else gateway.SOME

    def each_of(contestant: Contestant) -> float:
        with contextlib.ExitStack() as stack:
            pids = set()
            for _ in range(count):
                side = contestant.inside()
                stack.enter_context(side.shell)
                side.run("true")
                pids.add(side.shell.process.pid)
            time.sleep(effort.load_seconds / 2)
            return sum(map(pss, pids.union(*map(descendants, pids)))) / count

    results = {each.name: each_of(each) for each in sandboxes}
    yield Heat(f"PSS of an idle shell, each of {count}", "MB", results)


def traffic(rig: Rig, effort: Effort, online: list[Contestant]) -> tuple[list[Heat], list[Heat]]:
    """What each is seen to do to a request, and how fast."""
    size = effort.download_mib // 4
    large = rig.publish(size)

    def connection(side: Side) -> float:
        return milliseconds(side, f"{CURL} {side.url}/v1/small")

    def rate(side: Side) -> float:
        urls = f"'{side.url}/v1/small?[1-9999999]'"
        side.run(f"timeout {seconds} {MANY} {urls} >/dev/null 2>codes; [ $? = 124 ]")
        codes = side.run("cat codes").split("\n")[:-1]  # the last may be cut short
        if unexpected := set(codes) - {"200 0", "200 1"}:
            raise RuntimeError(f"some requests failed: {unexpected}")
        if codes.count("200 1") > 16:
            print(f"connections were not kept alive for {side.shell.process.args}", file=sys.stderr)
        return len(codes) / seconds

    def download(side: Side) -> float:
        return size * 1000 / milliseconds(side, f"{CURL} {side.url}/{large}")

    seconds = effort.load_seconds / 2 + 0.5
    with contextlib.ExitStack() as stack:
        sides = {each.name: stack.enter_context(trusted(rig, each)) for each in online}
        findings = inspection({name: side for name, side in sides.items() if name != BARE})
        direct = {name: side for name, side in sides.items() if name not in NEED_A_PROXY}
        speeds = [
            Heat(subject, unit, medians(rounds, {n: partial(measure, s) for n, s in among.items()}))
            for subject, unit, measure, rounds, among in (
                ("New TLS connection: one curl", "ms", connection, effort.short_rounds, sides),
                ("Keep-alive requests by curl", "/s", rate, few(effort), sides),
                ("Keep-alive requests by wrk", "/s", wrk, effort.long_rounds, direct),
                (f"Download of {size} MiB", "MiB/s", download, few(effort), sides),
            )
        ]
    rig.check_log()
    return findings, speeds


@contextlib.contextmanager
def trusted(rig: Rig, contestant: Contestant) -> Iterator[Side]:
    """A shell inside, whose `ca.pem` holds two roots: the lab's and the sandbox's."""
    side = rig.sandbox() if contestant.name == NACRE else contestant.inside()
    with side.shell:
        side.run("true")
        if contestant.root:
            root = max(contestant.user.home.glob(contestant.root), key=os.path.getmtime)
            bundle = rig._lab.ca_file.read_text() + root.read_text()
            (contestant.user.work / "ca.pem").write_text(bundle)
        yield side


def inspection(sides: dict[str, Side]) -> list[Heat]:
    """The upstream itself never answers 403. One that lets a POST by is not inspecting."""

    def refuses(side: Side, request: str) -> bool:
        return "status 403" in side.run(f"{CURL} --no-fail -w 'status %{{http_code}}' {request}")

    for name, side in sides.items():
        side.run(f"{CURL} {side.url}/v1/small")
        if not refuses(side, f"-d '' {side.url}/v1/small"):
            raise RuntimeError(f"{name} let a forbidden request pass")
    paths = {name: refuses(side, f"{side.url}/other") for name, side in sides.items()}
    keys = {name: nginx.TOKEN not in side.run("env") for name, side in sides.items()}
    del keys[NGINX]  # it has no inside
    return [
        Heat("Refuses a forbidden method", "", dict.fromkeys(sides, True), charted=False),
        Heat("Refuses a forbidden path", "", paths, charted=False),
        Heat("Keeps the key out of the sandbox", "", keys, charted=False),
    ]


def work(rig: Rig, effort: Effort, workers: list[Contestant]) -> Iterator[Heat]:
    """Without the copy of a whole tree, which would take one of the rivals too long."""

    def chore(side: Side, command: str) -> float:
        if command == STATUS:
            side.run(command)  # renews the index, as in `start.files`
        return milliseconds(side, command)

    commands = {s: c for s, c in chores(rig, effort).items() if not c.startswith("cp ")}
    with contextlib.ExitStack() as stack:
        sides = {}
        for each in workers:
            if each.user is not rig.user:
                rig.user.bare("cp", "-a", *FOLDERS, each.user.work, check=True)
            sides[each.name] = each.inside()
            stack.enter_context(sides[each.name].shell)
            sides[each.name].run("true")
        for subject, command in commands.items():
            turns = {name: partial(chore, side, command) for name, side in sides.items()}
            yield Heat(subject, "ms", medians(few(effort), turns), command == STATUS)
    rig.user.bare("rm", "-r", *FOLDERS, check=True)
