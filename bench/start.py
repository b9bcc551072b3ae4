"""What a sandbox costs with no traffic: its start, and work on files and processes inside it."""

import shlex
import statistics
from collections.abc import Callable, Iterator
from functools import partial

from bench.rig import Rig, Side
from bench.rows import BWRAP, Effort, Row, milliseconds, take_turns
from bench.traffic import compare

GIT = "git -c user.name=bench -c user.email=bench@example.test -c gc.auto=0"
STATUS = "git -C clone status --short"
MAKEFILE = "program: $(patsubst %.c,%.o,$(wildcard *.c))\n\t$(CC) -o $@ $^\n"
UNIT = '#include <stdio.h>\n#include <stdlib.h>\nint {}(void) {{ return puts(getenv("HOME")); }}\n'


def start(rig: Rig, effort: Effort) -> Iterator[Row]:
    """Whole commands in a shell, from a new process to its exit. The CA and bytecode exist."""
    commands = [
        BWRAP,
        shlex.join(rig.user.argv("--", "true")),
        shlex.join(rig.user.argv(*rig.flags, "--", "true")),
    ]
    side = rig.outside()
    with side.shell:
        contestants = [partial(milliseconds, side, command) for command in commands]
        take_turns(1, *contestants)  # compiles bytecode and makes the kept home folder
        bwrap, plain, full = take_turns(effort.short_rounds, *contestants)
    yield Row("Start: `nacre run -- true`", "ms", plain, bwrap, "bubblewrap", at_most=10)
    yield Row("Start with policy, provider and log", "ms", full, bwrap, "bubblewrap", at_most=10)


def chores(rig: Rig, effort: Effort) -> dict[str, str]:
    """Commands by subject. What they work on is made in the work folder."""
    for number in range(effort.files):
        path = rig.user.work / f"tree/{number // 500}/{number // 25}/{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"line {number} of source code\n" * 50)
    units, forks = effort.files // 250 + 1, effort.files // 10
    (source := rig.user.work / "source").mkdir(exist_ok=True)
    (source / "Makefile").write_text(MAKEFILE)
    for name in ("main", *(f"unit{number}" for number in range(1, units))):
        (source / f"{name}.c").write_text(UNIT.format(name))
    side = rig.outside()
    with side.shell:
        side.run(
            f"rm -rf clone && cp -r tree clone && sleep 1 && (cd clone && {GIT} init -q"
            f" && {GIT} add . && {GIT} commit -qm all)"
        )
    return {
        f"Copy, find, grep, delete {effort.files:,} files": "cp -r tree copy"
        " && { find copy -size +1; grep -rc code copy; } >/dev/null && rm -r copy",
        f"`find` in {effort.files:,} files": "find tree -size +1 >/dev/null",
        f"`git status` in {effort.files:,} files": STATUS,
        f"`make` of {units} C files": "make -sBC source",
        f"Start {forks} processes": f"for _ in $(seq {forks}); do /bin/true; done",
    }


def files(rig: Rig, effort: Effort) -> Iterator[Row]:
    """Each chore in a sandbox with policy, provider and log, and in a bare shell, in one folder.

    git's index records each file's owner, who has the uid 1000 inside. For a user with another
    uid, the first `git status` on either side therefore reads every file: that has its own row.
    """

    def medians(measure: Callable[[Side], float]) -> list[float]:
        return compare(rig, effort.long_rounds * 3, measure)

    def status(side: Side) -> float:
        side.run(STATUS)
        return milliseconds(side, STATUS)

    for subject, command in chores(rig, effort).items():
        measure = status if command == STATUS else partial(milliseconds, command=command)
        yield Row(subject, "ms", *medians(measure), "no sandbox", at_most=1.2)
    inside, outside = rig.sandbox(), rig.outside()
    with inside.shell, outside.shell:
        turns = [(status(outside), milliseconds(inside, STATUS)) for _ in range(effort.long_rounds)]
    settled, first = map(statistics.median, zip(*turns, strict=True))
    yield Row("The first `git status` after one outside", "ms", first, settled, "no sandbox")


MEASUREMENTS = (start, files)
